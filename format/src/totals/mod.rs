//! Statistics in ids and ticks, and the roll-ups that turn them into a report.
//!
//! The runtime fills these from its threads, and the command from a trace's events. Both then take
//! the same steps to a report, which is why the two agree.

mod busy;
mod counters;
mod estimates;
mod gpu;
mod into_report;

use std::collections::BTreeMap;

pub use busy::BusyTime;
pub use counters::CounterTotals;
pub use estimates::EstimateTotals;
pub use gpu::{GpuTime, GpuTimes, GpuTotals};

use crate::metric::RowMetric;
use crate::names::IdMap;
use crate::record::Work;

/// Thirty-two buckets to a power of two: a bucket's middle is within 1.6% of its values.
pub const BUCKET_BITS: u32 = 5;

/// A report's own buckets. Times that are nanoseconds already lose nothing more in these.
pub const FINE_BUCKET_BITS: u32 = 6;

/// The statistics of some stretch of time, summed over threads.
#[derive(Clone, Default)]
pub struct Totals {
    /// By the id of a path.
    pub paths: IdMap<u32, PathTotals>,
    /// By the id of a path. Only a recording with a budget for overhead has any.
    pub estimates: IdMap<u32, EstimateTotals>,
    /// By the id of a name.
    pub rows: IdMap<u32, RowTotals>,
    /// By the id of a name.
    pub counters: IdMap<u32, CounterTotals>,
    /// The most calls that any one thread has ended, and how many of those it left untimed. Only a recorder sets them.
    pub most_calls_on_thread: (u64, u64),
    /// What ran on GPUs.
    pub gpu: GpuTotals,
    /// Whether the histograms have [`FINE_BUCKET_BITS`], and not [`BUCKET_BITS`].
    pub has_fine_buckets: bool,
}

impl Totals {
    /// Adds those of other threads, or of another stretch of time.
    pub fn add(&mut self, other: &Self) {
        other.paths.iter().for_each(|(&id, it)| self.paths.entry(id).or_default().add(it));
        other.rows.iter().for_each(|(&id, it)| self.rows.entry(id).or_default().add(it));
        other.counters.iter().for_each(|(&id, it)| self.counters.entry(id).or_default().add(it));
        self.gpu.add(&other.gpu);
        for (&id, estimate) in &other.estimates {
            self.estimates.entry(id).or_default().add(estimate);
        }
        let (calls, untimed) = &mut self.most_calls_on_thread;
        *calls = calls.saturating_add(other.most_calls_on_thread.0);
        *untimed = untimed.saturating_add(other.most_calls_on_thread.1);
    }
}

/// The figures of one path.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct PathTotals {
    /// Calls that have ended.
    pub count: u64,
    /// Their time, with recursion counted once.
    pub total: u64,
    /// Their self time.
    pub own: u64,
    /// Time in closures that they gave to `bind_each`, on any thread. A report adds it to the self time. It is kept apart
    /// because it may exceed the total.
    pub bound: u64,
}

impl PathTotals {
    /// Adds other calls.
    pub fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.total = self.total.saturating_add(other.total);
        self.own = self.own.saturating_add(other.own);
        self.bound = self.bound.saturating_add(other.bound);
    }
}

/// The figures of one row.
#[derive(Clone)]
pub struct RowTotals {
    /// Calls by bucket.
    pub histogram: BTreeMap<usize, u64>,
    /// Their time, with recursion counted once.
    pub total: u64,
    /// Their self time.
    pub own: u64,
    /// Their time, recursive calls included.
    pub sum: u64,
    /// The shortest call, or `u64::MAX` if there is none.
    pub min: u64,
    /// The longest.
    pub max: u64,
    /// What only some rows have.
    pub optional: OptionalTotals,
}

impl Default for RowTotals {
    fn default() -> Self {
        let (histogram, optional) = Default::default();
        Self { histogram, total: 0, own: 0, sum: 0, min: u64::MAX, max: 0, optional }
    }
}

impl RowTotals {
    /// Whether it has calls or time.
    pub fn is_used(&self) -> bool {
        !self.histogram.is_empty()
            || self.total > 0
            || self.own > 0
            || self.optional.elapsed.is_some()
    }

    /// Adds other calls.
    pub fn add(&mut self, other: &Self) {
        add_calls(&mut self.histogram, &other.histogram);
        self.total = self.total.saturating_add(other.total);
        self.own = self.own.saturating_add(other.own);
        self.sum = self.sum.saturating_add(other.sum);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.optional.add(&other.optional);
    }
}

fn add_calls(histogram: &mut BTreeMap<usize, u64>, more: &BTreeMap<usize, u64>) {
    for (&bucket, count) in more {
        let sum = histogram.entry(bucket).or_default();
        *sum = sum.saturating_add(*count);
    }
}

/// The figures that only some rows have.
#[derive(Clone, Default)]
pub struct OptionalTotals {
    /// What the calls declared.
    pub work: Work,
    /// From start to end, for calls that are timed poll by poll.
    pub elapsed: Option<u64>,
    /// A histogram of the times that `elapsed` sums, as calls by bucket.
    pub latencies: BTreeMap<usize, u64>,
    /// The longest of them.
    pub most_latency: u64,
    /// Time in marked waits.
    pub waited: u64,
    /// Calls that came through a queue.
    pub queued: u64,
    /// Their wait for their dependencies.
    pub dependency_wait: u64,
    /// Their wait for a worker.
    pub worker_wait: u64,
    /// What attached collectors counted.
    pub metrics: Vec<RowMetric>,
}

impl OptionalTotals {
    /// Adds those of other calls.
    pub fn add(&mut self, other: &Self) {
        self.work.add(other.work);
        if let Some(elapsed) = other.elapsed {
            self.add_elapsed(elapsed);
        }
        add_calls(&mut self.latencies, &other.latencies);
        self.most_latency = self.most_latency.max(other.most_latency);
        self.waited = self.waited.saturating_add(other.waited);
        self.add_queued(other.queued, other.dependency_wait, other.worker_wait);
        RowMetric::add_all(&mut self.metrics, &other.metrics);
    }

    /// Counts one future's time from start to end, which falls in `bucket`.
    pub fn add_latency(&mut self, ticks: u64, bucket: usize) {
        self.add_elapsed(ticks);
        *self.latencies.entry(bucket).or_default() += 1;
        self.most_latency = self.most_latency.max(ticks);
    }

    fn add_elapsed(&mut self, ticks: u64) {
        self.elapsed = Some(self.elapsed.unwrap_or(0).saturating_add(ticks));
    }

    /// Adds calls that came through a queue, with the sums of their two waits.
    pub fn add_queued(&mut self, calls: u64, for_dependencies: u64, for_worker: u64) {
        self.queued = self.queued.saturating_add(calls);
        self.dependency_wait = self.dependency_wait.saturating_add(for_dependencies);
        self.worker_wait = self.worker_wait.saturating_add(for_worker);
    }
}
