//! The time in which a device ran anything, from intervals that overlap and come in any order.

use std::collections::BTreeMap;

/// The most separate intervals that are remembered. Older ones are kept only as a sum.
const REMEMBERED: usize = 32_768;

/// The length of a union of intervals, in bounded memory. It is exact unless an interval comes
/// after tens of thousands of later ones.
#[derive(Default)]
pub struct BusyTime {
    ends: BTreeMap<u64, u64>,
    /// The end of the intervals that have been forgotten. `forgotten_idle` is the idle time between those intervals.
    horizon: u64,
    forgotten_idle: u64,
    /// The length so far.
    pub ns: u64,
}

impl BusyTime {
    /// Adds an interval.
    pub fn add(&mut self, mut start: u64, mut end: u64) {
        if start < self.horizon {
            // The gaps between forgotten intervals are no longer known, so assume that this interval fills them.
            let filled = (end.min(self.horizon) - start).min(self.forgotten_idle);
            (self.ns, self.forgotten_idle, start) =
                (self.ns + filled, self.forgotten_idle - filled, self.horizon);
        }
        if start >= end {
            return;
        }
        let mut known = 0;
        while let Some((&other, &other_end)) =
            self.ends.range(..=end).next_back().filter(|&(_, &other_end)| other_end >= start)
        {
            self.ends.remove(&other);
            (start, end, known) =
                (start.min(other), end.max(other_end), known + (other_end - other));
        }
        self.ends.insert(start, end);
        self.ns += end - start - known;
        if self.ends.len() > REMEMBERED
            && let Some((start, end)) = self.ends.pop_first()
        {
            self.forgotten_idle += if self.horizon == 0 { 0 } else { start - self.horizon };
            self.horizon = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_counts_once_and_memory_is_bounded() {
        let mut busy = BusyTime::default();
        [(50, 60), (10, 20), (15, 30), (12, 13), (30, 55), (100, 101)]
            .into_iter()
            .for_each(|(start, end)| busy.add(start, end));
        assert_eq!(busy.ns, 51);
        (0..100_000).for_each(|step| busy.add(1000 + step * 10, 1004 + step * 10));
        assert_eq!((busy.ns, busy.ends.len()), (400_051, REMEMBERED));
        busy.add(10, 2_000_000);
        assert_eq!(busy.ns, 2_000_000 - 10);
    }
}
