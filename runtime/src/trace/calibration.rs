//! Decides the segments that map ticks to nanoseconds, as the trace goes on.
//!
//! The map is monotone, and never changes for a tick that it has reached. So spans that nest in
//! ticks nest in the trace, however long after its children a parent is written.

use opscope_format::clock::{Anchor, Rate, Segment, Timeline};

/// Drift from the monotonic clock up to this much is not corrected. The tolerance doubles with every
/// `SEGMENTS_PER_DOUBLING` segments, which bounds their number.
const TOLERANCE_NS: u64 = 500;
const SEGMENTS_PER_DOUBLING: usize = 1024;

pub(super) struct Calibration {
    start: Anchor,
    timeline: Timeline,
    /// The map can no longer change up to this tick.
    pub(super) settled: u64,
}

impl Calibration {
    /// Ticks that are nanoseconds already need no calibration.
    pub(super) fn new(start: Anchor, counts_ns: bool) -> Self {
        let mut timeline = Timeline::default();
        timeline.add(Segment { from: Anchor { ticks: start.ticks, ns: 0 }, rate: Rate::ONE });
        let settled = if counts_ns { u64::MAX } else { start.ticks };
        Self { start, timeline, settled }
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.timeline.segments()
    }

    /// Nanoseconds from the start to a tick that has been reached.
    #[inline]
    pub(super) fn ns(&self, ticks: u64) -> u64 {
        self.timeline.ns(ticks)
    }

    /// Settles the map up to `ticks`, and gives any new segments to `add`.
    #[inline(always)]
    pub(super) fn reach(
        &mut self,
        ticks: u64,
        now: impl FnOnce() -> Anchor,
        add: impl FnMut(Segment),
    ) {
        if ticks > self.settled {
            self.settle(now()).into_iter().flatten().for_each(add);
            self.settled = self.settled.max(ticks);
        }
    }

    /// Fixes the map up to `now`. If it has drifted from the monotonic clock, this returns two new segments: one
    /// that steers the unused part of the map to meet `now`, and one that goes on from there.
    #[cold]
    fn settle(&mut self, now: Anchor) -> Option<[Segment; 2]> {
        let settled = self.settled;
        if now.ticks <= settled {
            return None;
        }
        self.settled = now.ticks;
        let doublings = self.timeline.segment_count() / SEGMENTS_PER_DOUBLING;
        let since_start = Anchor { ns: now.ns.saturating_sub(self.start.ns), ..now };
        let drift = self.ns(now.ticks).abs_diff(since_start.ns);
        if settled != self.start.ticks && drift <= TOLERANCE_NS << doublings.min(40) {
            return None;
        }
        let from = Anchor { ticks: settled, ns: self.ns(settled) };
        let bend = Segment { from, rate: Rate::between(from, since_start) };
        let from = Anchor { ticks: now.ticks, ns: bend.ns(now.ticks) };
        let segments = [bend, Segment { from, rate: Rate::between(self.start, now) }];
        segments.iter().for_each(|&segment| self.timeline.add(segment));
        Some(segments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_drift_stays_close_monotone_and_small() {
        // A 2.5 GHz counter, against a clock that is slewed by 50 ppm one way and then the other.
        let truth = |ticks: u64| {
            let ns = ticks * 2 / 5;
            let hour = 3_600_000_000_000;
            ns + (ns % (2 * hour)).abs_diff(hour).abs_diff(hour) / 20_000
        };
        let mut timeline = Calibration::new(Anchor { ticks: 0, ns: 0 }, false);
        let mut seen = Vec::new();
        for ticks in (1..864_000).map(|step| step * 250_000_000) {
            timeline.settle(Anchor { ticks, ns: truth(ticks) });
            let ns = timeline.ns(ticks - 1000);
            assert!(ns.abs_diff(truth(ticks - 1000)) < 5_000_000);
            seen.push((ticks - 1000, ns));
        }
        assert!(seen.is_sorted_by_key(|&(_, ns)| ns));
        assert!(seen.iter().all(|&(ticks, ns)| timeline.ns(ticks) == ns));
        assert!(timeline.segments().count() < 16_000);
    }
}
