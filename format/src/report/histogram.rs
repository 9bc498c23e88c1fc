//! The durations of a row's calls, in a form that merges exactly.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::buckets;
use crate::sorting::Arrange;

/// Sixty-four buckets to a power of two: a bucket's middle is within 0.8% of its values.
const BITS: u32 = 6;

/// Calls by bucket. It is stored as pairs of a bucket's least nanoseconds and its count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub(crate) struct Histogram(BTreeMap<usize, u64>);

impl Histogram {
    pub(crate) fn add(&mut self, ns: u64, calls: u64) {
        let count = self.0.entry(buckets::index::<BITS>(ns)).or_default();
        *count = count.saturating_add(calls);
    }

    /// Nearly halves its memory. Adding buckets in order leaves the map's nodes half empty, and collecting fills them.
    pub(crate) fn compact(&mut self) {
        self.0 = std::mem::take(&mut self.0).into_iter().collect();
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.pairs().for_each(|(ns, calls)| self.add(ns, calls));
    }

    /// The 50th, 90th, 99th and 99.9th percentiles.
    pub(super) fn percentiles(&self) -> [Option<u64>; 4] {
        [500, 900, 990, 999].map(|thousandths| self.quantile(thousandths))
    }

    /// The least duration that `thousandths` / 1000 of the calls do not exceed.
    fn quantile(&self, thousandths: u16) -> Option<u64> {
        let calls: u128 = self.0.values().map(|&count| u128::from(count)).sum();
        let (rank, mut seen) = ((calls * u128::from(thousandths)).div_ceil(1000), 0);
        let (&bucket, _) = self.0.iter().find(|&(_, &count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        Some(buckets::middle::<BITS>(bucket))
    }

    /// The time by which the outliers exceed the longest of the other calls, summed. The outliers are the longest tenth
    /// of the calls, and at most 20. With under five calls the result is zero, because there are too few to tell which
    /// are usual.
    pub(super) fn stray_ns(&self, max_ns: u64) -> u64 {
        let calls = self.0.values().copied().fold(0, u64::saturating_add);
        let (mut left, mut strays, mut ns) = ((calls.saturating_add(5) / 10).min(20), 0u128, 0u128);
        for (index, (&bucket, &calls)) in self.0.iter().rev().enumerate() {
            // Use the exact maximum for a single longest call: its bucket's middle would leave part of its time
            // uncounted.
            let each = u128::from(if index == 0 && calls == 1 {
                max_ns
            } else {
                buckets::middle::<BITS>(bucket)
            });
            if calls > left {
                return ns.saturating_sub(strays * each).try_into().unwrap_or(u64::MAX);
            }
            (left, strays, ns) =
                (left - calls, strays + u128::from(calls), ns + u128::from(calls) * each);
        }
        0
    }

    /// The calls that took at most `ns`, going by their buckets' middles.
    pub(super) fn calls_within(&self, ns: u64) -> u64 {
        let within =
            self.0.iter().take_while(|&(&bucket, _)| buckets::middle::<BITS>(bucket) <= ns);
        within.map(|(_, &calls)| calls).fold(0, u64::saturating_add)
    }

    /// The calls that have come since `earlier`.
    ///
    /// The two may have been converted from ticks at slightly different rates. An old call may then have moved to a
    /// neighbouring bucket, so a count that one bucket has lost is subtracted from its neighbours' gains.
    pub(super) fn since(&self, earlier: &Self) -> Self {
        let (mut new, mut moved) = (self.0.clone(), Vec::new());
        let take = |new: &mut BTreeMap<usize, u64>, bucket: usize, calls: u64| {
            let taken = new.get(&bucket).map_or(0, |&has| has.min(calls));
            new.entry(bucket).and_modify(|has| *has -= taken);
            calls - taken
        };
        for (&bucket, &calls) in &earlier.0 {
            moved.push((bucket, take(&mut new, bucket, calls)));
        }
        for (bucket, mut calls) in moved.into_iter().filter(|&(_, calls)| calls > 0) {
            let mut neighbours = [bucket.wrapping_sub(1), bucket + 1];
            neighbours.arrange_by_key(|it| std::cmp::Reverse(new.get(it).copied()));
            neighbours.into_iter().for_each(|it| calls = take(&mut new, it, calls));
        }
        new.retain(|_, calls| *calls > 0);
        Self(new)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = (RangeInclusive<u64>, u64)> {
        self.0.iter().map(|(&bucket, &calls)| (buckets::range::<BITS>(bucket), calls))
    }

    fn pairs(&self) -> impl Iterator<Item = (u64, u64)> {
        self.ranges().map(|(range, calls)| (*range.start(), calls))
    }
}

impl From<Vec<(u64, u64)>> for Histogram {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        let mut histogram = Self::default();
        pairs.into_iter().for_each(|(ns, calls)| histogram.add(ns, calls));
        histogram
    }
}

impl From<Histogram> for Vec<(u64, u64)> {
    fn from(histogram: Histogram) -> Self {
        histogram.pairs().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_calls_that_have_moved_a_bucket_are_not_taken_for_new_ones() {
        for moved_to in [1023, 1024, 1040] {
            let earlier = Histogram::from(vec![(1024, 1_000_000)]);
            let later = Histogram::from(vec![(moved_to, 1_000_002), (50_000, 3)]);
            assert_eq!(later.since(&earlier), Histogram::from(vec![(moved_to, 2), (50_000, 3)]));
        }
    }
}
