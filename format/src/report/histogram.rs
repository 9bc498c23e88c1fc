//! The durations of a row's calls, in a form that merges exactly.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::buckets;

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

    pub(super) fn merge(&mut self, other: &Self) {
        other.pairs().for_each(|(ns, calls)| self.add(ns, calls));
    }

    /// The least duration that `percent` of the calls do not exceed.
    pub(super) fn percentile(&self, percent: u8) -> Option<u64> {
        let calls: u128 = self.0.values().map(|&count| u128::from(count)).sum();
        let (rank, mut seen) = ((calls * u128::from(percent)).div_ceil(100), 0);
        let (&bucket, _) = self.0.iter().find(|&(_, &count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        Some(buckets::middle::<BITS>(bucket))
    }

    fn pairs(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|(&bucket, &calls)| (*buckets::range::<BITS>(bucket).start(), calls))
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
