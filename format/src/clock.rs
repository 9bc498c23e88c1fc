//! From a recording's clock ticks to nanoseconds.

use std::collections::BTreeMap;

/// One moment, in both ticks and nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Anchor {
    /// The recording's clock.
    pub ticks: u64,
    /// The same moment in nanoseconds.
    pub ns: u64,
}

/// How far the wall clock is ahead of a monotonic one. It is the tightest of a few readings, in case the thread is
/// preempted during one.
pub fn wall_lead_ns(monotonic_ns: impl Fn() -> u64, wall_ns: impl Fn() -> u64) -> i64 {
    let read = || {
        let before = monotonic_ns();
        let wall = wall_ns();
        let after = monotonic_ns();
        (after.wrapping_sub(before), wall.wrapping_sub(before.midpoint(after)) as i64)
    };
    read().min(read()).min(read()).1
}

/// Nanoseconds for each tick, times 2^48.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub u64);

impl Rate {
    const SHIFT: u32 = 48;
    /// The rate of a clock that counts nanoseconds.
    pub const ONE: Self = Self(1 << Self::SHIFT);

    /// The mean rate from one moment to a later one.
    pub fn between(from: Anchor, to: Anchor) -> Self {
        let ns = u128::from(to.ns.saturating_sub(from.ns)) << Self::SHIFT;
        let rate = ns.checked_div(to.ticks.saturating_sub(from.ticks).into());
        rate.map_or(Self::ONE, |rate| Self(rate.try_into().unwrap_or(u64::MAX)))
    }

    /// A duration in nanoseconds, rounded down.
    #[inline]
    pub fn ns(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.0)) >> Self::SHIFT).try_into().unwrap_or(u64::MAX)
    }

    /// A duration in ticks, rounded down.
    pub fn ticks(self, ns: u64) -> u64 {
        ((u128::from(ns) << Self::SHIFT) / u128::from(self.0.max(1))).try_into().unwrap_or(u64::MAX)
    }
}

/// An anchor, and the rate that holds from there to the next one. Its nanoseconds count from the
/// start of the recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    /// Where it begins.
    pub from: Anchor,
    /// The clock's rate within the segment.
    pub rate: Rate,
}

impl Segment {
    /// The time of a tick. A tick before the segment gets the time at which the segment begins.
    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        self.from.ns.saturating_add(self.rate.ns(ticks.saturating_sub(self.from.ticks)))
    }
}

/// The segments of a recording, which together give the time of any tick.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// All segments but the last, keyed by their first tick.
    earlier: BTreeMap<u64, Segment>,
    /// The one that begins last, which nearly every event needs.
    last: Segment,
}

/// Ticks are nanoseconds until a segment says otherwise.
impl Default for Timeline {
    fn default() -> Self {
        let last = Segment { from: Anchor::default(), rate: Rate::ONE };
        Self { earlier: BTreeMap::new(), last }
    }
}

impl Timeline {
    /// Segments may come in any order. One replaces another that begins at the same tick.
    pub fn add(&mut self, mut segment: Segment) {
        if segment.from.ticks >= self.last.from.ticks {
            std::mem::swap(&mut segment, &mut self.last);
        }
        if segment.from.ticks < self.last.from.ticks {
            self.earlier.insert(segment.from.ticks, segment);
        }
    }

    /// The segment that begins last.
    #[inline]
    pub fn last(&self) -> &Segment {
        &self.last
    }

    /// All the segments, in order.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.earlier.values().chain([&self.last])
    }

    /// How many segments there are.
    pub fn segment_count(&self) -> usize {
        self.earlier.len() + 1
    }

    /// The segment that a tick falls in.
    #[inline]
    pub fn segment_at(&self, ticks: u64) -> &Segment {
        if ticks >= self.last.from.ticks { &self.last } else { self.earlier_segment(ticks) }
    }

    fn earlier_segment(&self, ticks: u64) -> &Segment {
        self.earlier.range(..=ticks).next_back().map_or(&self.last, |(_, segment)| segment)
    }

    /// Nanoseconds from the start of the recording to this tick.
    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        self.segment_at(ticks).ns(ticks)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_wall_time_of_an_anchor_leaves_out_the_time_since_it() {
        const LEAD_NS: u64 = 1_000_000_000;
        // Each reading takes 10 ns, and the thread loses its core for 5 ms after the third.
        let now = std::cell::Cell::new(0);
        let monotonic = || now.replace(now.get() + if now.get() == 20 { 5_000_000 } else { 10 });
        let anchor_ns = monotonic();
        let lead_ns = super::wall_lead_ns(monotonic, || LEAD_NS + monotonic());
        assert_eq!(anchor_ns.wrapping_add_signed(lead_ns), LEAD_NS + anchor_ns);
    }
}
