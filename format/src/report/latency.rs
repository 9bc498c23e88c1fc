//! Futures' times from their start to their end.

use serde::{Deserialize, Serialize};

use super::histogram::Histogram;

/// How long a future's calls took from start to end, with the time for which they were suspended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Latency {
    /// Calls that have ended.
    pub count: u64,
    /// The median. Percentiles are within 3%.
    pub p50_ns: u64,
    /// The 90th percentile.
    pub p90_ns: u64,
    /// The 99th percentile.
    pub p99_ns: u64,
    /// The 99.9th percentile.
    pub p999_ns: u64,
    /// The longest call.
    pub max_ns: u64,
    #[serde(default)]
    pub(crate) histogram: Histogram,
}

impl Latency {
    /// Counts `calls` calls of `ns` each. The caller must update `max_ns`.
    pub(crate) fn add_calls(&mut self, ns: u64, calls: u64) {
        self.count = self.count.saturating_add(calls);
        self.histogram.add(ns, calls);
    }

    /// Works out the percentiles.
    pub(super) fn derive(&mut self) {
        [self.p50_ns, self.p90_ns, self.p99_ns, self.p999_ns] =
            self.histogram.percentiles().map(|ns| ns.unwrap_or(0).min(self.max_ns));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.histogram.merge(&other.histogram);
    }
}
