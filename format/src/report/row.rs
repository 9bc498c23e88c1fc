//! One operator's statistics.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::merge::{add, either};
use super::model::is_zero;
use super::{Estimate, Latency, RowMetric};

/// All the calls of one operator, wherever they were made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// Its name.
    pub name: String,
    /// Its domain.
    pub domain: String,
    /// The module of a function that was given no name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// Where rows are split by `Config::split_by`, the arguments of these calls: `m=2, n=3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// Calls that have ended.
    pub count: u64,
    /// Their time. Recursion on one thread counts once, and a future only while it is polled.
    pub total_ns: u64,
    /// The total, without the spans and the marked waits inside it on its thread.
    pub self_ns: u64,
    /// The self time of all that ran in it and under it, on any thread. A row that the command has
    /// split by an argument has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_threads_ns: Option<u64>,
    /// The shortest call.
    pub min_ns: u64,
    /// The longest call.
    pub max_ns: u64,
    /// The mean over every call.
    pub mean_ns: u64,
    /// The median. Percentiles are within 3%.
    pub p50_ns: u64,
    /// The 90th percentile.
    pub p90_ns: u64,
    /// The 99th percentile.
    pub p99_ns: u64,
    /// The 99.9th percentile.
    #[serde(default)]
    pub p999_ns: u64,
    /// The time of the GPU work launched in it, and under it on any thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_ns: Option<u64>,
    /// The part of `gpu_ns` that it launched itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_self_ns: Option<u64>,
    /// For futures and operators that complete later: from start to end, over all calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed_ns: Option<u64>,
    /// For futures and operators that complete later: the distribution of their times from start to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
    /// Time in waits that were marked with `waiting`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub waited_ns: u64,
    /// For calls that came through a queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueWaits>,
    /// The sum of the `flops` that calls declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flops: Option<u128>,
    /// The sum of the `bytes` that calls declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u128>,
    /// `flops` over the GPU time, or else the elapsed time, or else the time of the calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flops_per_s: Option<f64>,
    /// `bytes` over the same time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_per_s: Option<f64>,
    /// Present if any of its times is an estimate, under `Config::overhead`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    /// What attached collectors counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<RowMetric>,
    /// Present if the command took stack samples. As JSON, its keys stand beside the others.
    #[cfg(feature = "samples")]
    #[serde(flatten)]
    pub sampled: Option<Box<super::sampled::RowSamples>>,
    /// The sum of the durations of all calls, recursive ones included.
    #[serde(default)]
    pub(crate) sum_ns: u64,
    #[serde(default)]
    pub(crate) histogram: Histogram,
}

/// The time between push and start, summed over calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueWaits {
    /// Calls that came through a queue.
    pub count: u64,
    /// From the push until the dependencies were met.
    pub dependency_wait_ns: u64,
    /// From when the dependencies were met until a thread began the call.
    pub worker_wait_ns: u64,
}

impl Row {
    /// The sum of the durations of all its calls. Unlike in `total_ns`, a recursive call counts again.
    pub fn sum_ns(&self) -> u64 {
        self.sum_ns
    }

    /// Each range of nanoseconds that has calls, with their number, from the shortest to the longest.
    /// A call may stand in a range that is up to 3% away from its duration.
    pub fn histogram(&self) -> impl Iterator<Item = (RangeInclusive<u64>, u64)> {
        self.histogram.ranges()
    }

    /// The fields that identify the row across reports.
    pub(crate) fn key(&self) -> (String, String, Option<String>, Option<String>) {
        (self.domain.clone(), self.name.clone(), self.module.clone(), self.variant.clone())
    }

    /// The 50th, 90th, 99th and 99.9th percentiles.
    pub(super) fn percentiles(&self) -> [u64; 4] {
        let within = |ns: Option<u64>| ns.unwrap_or(self.mean_ns).min(self.max_ns).max(self.min_ns);
        self.histogram.percentiles().map(within)
    }

    /// The calls that `elapsed_ns` sums. A `tracing` span counts once there, and once for each entry in `count`.
    pub fn latency_count(&self) -> u64 {
        self.latency.as_ref().map_or(self.count, |latency| latency.count)
    }

    /// Works out the figures that follow from the others.
    pub(crate) fn derive(&mut self) {
        self.mean_ns = self.sum_ns.checked_div(self.count).unwrap_or(0);
        [self.p50_ns, self.p90_ns, self.p99_ns, self.p999_ns] = self.percentiles();
        self.latency.iter_mut().for_each(Latency::derive);
        // An operator that only launches its work returns before the work is done, so rates prefer GPU time or elapsed
        // time.
        let ns = self.gpu_ns.filter(|&ns| ns > 0).or(self.elapsed_ns).unwrap_or(self.sum_ns);
        let rate = |amount: Option<u128>| {
            amount.filter(|_| ns > 0).map(|amount| amount as f64 * 1e9 / ns as f64)
        };
        (self.flops_per_s, self.bytes_per_s) = (rate(self.flops), rate(self.bytes));
        #[cfg(feature = "samples")]
        self.derive_rates_on_cpu();
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        #[cfg(feature = "samples")]
        self.merge_samples(other);
        if other.count > 0 {
            self.min_ns =
                if self.count == 0 { other.min_ns } else { self.min_ns.min(other.min_ns) };
        }
        self.max_ns = self.max_ns.max(other.max_ns);
        add([
            (&mut self.count, other.count),
            (&mut self.total_ns, other.total_ns),
            (&mut self.self_ns, other.self_ns),
            (&mut self.sum_ns, other.sum_ns),
            (&mut self.waited_ns, other.waited_ns),
        ]);
        self.all_threads_ns =
            either(self.all_threads_ns, other.all_threads_ns, u64::saturating_add);
        other.latency.iter().for_each(|other| self.latency.get_or_insert_default().merge(other));
        self.gpu_ns = either(self.gpu_ns, other.gpu_ns, u64::saturating_add);
        self.gpu_self_ns = either(self.gpu_self_ns, other.gpu_self_ns, u64::saturating_add);
        self.elapsed_ns = either(self.elapsed_ns, other.elapsed_ns, u64::saturating_add);
        self.flops = either(self.flops, other.flops, u128::saturating_add);
        self.bytes = either(self.bytes, other.bytes, u128::saturating_add);
        self.queue = either(self.queue, other.queue, |left, right| QueueWaits {
            count: left.count.saturating_add(right.count),
            dependency_wait_ns: left.dependency_wait_ns.saturating_add(right.dependency_wait_ns),
            worker_wait_ns: left.worker_wait_ns.saturating_add(right.worker_wait_ns),
        });
        self.estimate = Estimate::sum(self.estimate, other.estimate);
        RowMetric::add_all(&mut self.metrics, &other.metrics);
        self.histogram.merge(&other.histogram);
        self.derive();
    }
}
