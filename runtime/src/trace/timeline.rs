//! Ticks to nanoseconds since the start of the recording.
//!
//! The map is monotone, and never changes for a tick that it has been asked about. So spans that
//! nest in ticks nest in the trace, however long after its children a parent is written.

use crate::record::clock::{Anchor, Clock, Rate};

/// Drift from the monotonic clock that is left alone. It doubles as segments pile up, which
/// bounds their number.
const TOLERANCE_NS: u64 = 500;
const SEGMENTS_PER_DOUBLING: usize = 1024;

#[derive(Clone, Copy)]
struct Segment {
    from: Anchor,
    rate: Rate,
}

impl Segment {
    #[inline]
    fn ns(&self, ticks: u64) -> u64 {
        self.from.ns.saturating_add(self.rate.ns(ticks.saturating_sub(self.from.ticks)))
    }
}

pub(super) struct Timeline {
    clock: Clock,
    start: Anchor,
    earlier: Vec<Segment>,
    last: Segment,
    /// No later tick has been converted.
    checked: u64,
}

impl Timeline {
    pub(super) fn new(clock: Clock, start: Anchor) -> Self {
        let last = Segment { from: start, rate: Rate::between(start, start) };
        let checked = if matches!(clock, Clock::Tsc) { start.ticks } else { u64::MAX };
        Self { clock, start, earlier: Vec::new(), last, checked }
    }

    #[inline]
    pub(super) fn ns(&mut self, ticks: u64) -> u64 {
        if ticks > self.checked {
            self.check(self.clock.anchor());
            self.checked = self.checked.max(ticks);
        }
        let segment =
            if ticks >= self.last.from.ticks { &self.last } else { self.earlier_segment(ticks) };
        segment.ns(ticks).saturating_sub(self.start.ns)
    }

    pub(super) fn duration_ns(&self, ticks: u64) -> u64 {
        self.last.rate.ns(ticks)
    }

    fn earlier_segment(&self, ticks: u64) -> &Segment {
        let after = self.earlier.partition_point(|segment| segment.from.ticks <= ticks);
        self.earlier.get(after.saturating_sub(1)).unwrap_or(&self.last)
    }

    /// Where the map has drifted, bends the part that nobody has seen so that it meets `now`.
    #[cold]
    fn check(&mut self, now: Anchor) {
        if now.ticks <= self.checked {
            return;
        }
        let tolerance = TOLERANCE_NS << (self.earlier.len() / SEGMENTS_PER_DOUBLING).min(40);
        if self.earlier.is_empty() || self.last.ns(now.ticks).abs_diff(now.ns) > tolerance {
            let from = Anchor { ticks: self.checked, ns: self.last.ns(self.checked) };
            let bend = Segment { from, rate: Rate::between(from, now) };
            self.earlier.extend([self.last, bend]);
            let from = Anchor { ticks: now.ticks, ns: bend.ns(now.ticks) };
            self.last = Segment { from, rate: Rate::between(self.start, now) };
        }
        self.checked = now.ticks;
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
        let mut timeline = Timeline::new(Clock::Tsc, Anchor { ticks: 0, ns: 0 });
        let mut seen = Vec::new();
        for ticks in (1..864_000).map(|step| step * 250_000_000) {
            timeline.check(Anchor { ticks, ns: truth(ticks) });
            let ns = timeline.ns(ticks - 1000);
            assert!(ns.abs_diff(truth(ticks - 1000)) < 5_000_000);
            seen.push((ticks - 1000, ns));
        }
        assert!(seen.is_sorted_by_key(|&(_, ns)| ns));
        assert!(seen.iter().all(|&(ticks, ns)| timeline.ns(ticks) == ns));
        assert!(timeline.earlier.len() < 16_000);
    }
}
