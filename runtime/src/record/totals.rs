//! Statistics at one moment, in ticks, summed over threads.

use std::collections::BTreeMap;

use crate::catalog::{IdMap, NameId, PathId};
use crate::metric::RowMetric;
use crate::{Number, buckets};

/// Thirty-two buckets to a power of two: a bucket's middle is within 1.6% of its values.
pub(crate) const BUCKET_BITS: u32 = 5;

#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub(crate) paths: IdMap<PathId, PathTotals>,
    pub(crate) rows: IdMap<NameId, RowTotals>,
    pub(crate) counters: IdMap<NameId, CounterTotals>,
    /// The time of the GPU work that each path launched itself.
    pub(crate) gpu_own_ns: IdMap<PathId, u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct PathTotals {
    pub(crate) count: u64,
    pub(crate) total: u64,
    pub(crate) own: u64,
}

impl PathTotals {
    pub(super) fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.own = self.own.saturating_add(other.own);
    }

    pub(super) fn since(&self, earlier: Option<&Self>) -> Self {
        let earlier = earlier.copied().unwrap_or_default();
        Self {
            count: self.count.saturating_sub(earlier.count),
            total: self.total.saturating_sub(earlier.total),
            own: self.own.saturating_sub(earlier.own),
        }
    }
}

#[derive(Clone)]
pub(crate) struct RowTotals {
    /// Calls by bucket.
    pub(crate) histogram: BTreeMap<usize, u64>,
    pub(crate) total: u64,
    /// Over every call, recursive ones included.
    pub(crate) sum: u64,
    pub(crate) min: u64,
    pub(crate) max: u64,
    pub(crate) extras: Extras,
}

impl Default for RowTotals {
    fn default() -> Self {
        Self {
            histogram: BTreeMap::new(),
            total: 0,
            sum: 0,
            min: u64::MAX,
            max: 0,
            extras: Extras::default(),
        }
    }
}

impl RowTotals {
    pub(crate) fn is_used(&self) -> bool {
        !self.histogram.is_empty() || self.total > 0
    }

    pub(super) fn add(&mut self, other: &Self) {
        for (&bucket, count) in &other.histogram {
            *self.histogram.entry(bucket).or_default() += count;
        }
        self.total = self.total.saturating_add(other.total);
        self.sum = self.sum.saturating_add(other.sum);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.extras.add(&other.extras);
    }

    pub(super) fn since(&self, earlier: Option<&Self>) -> Self {
        let mut new = self.clone();
        if let Some(earlier) = earlier {
            new.total = new.total.saturating_sub(earlier.total);
            new.sum = new.sum.saturating_sub(earlier.sum);
            new.histogram.retain(|bucket, count| {
                *count = count.saturating_sub(earlier.histogram.get(bucket).copied().unwrap_or(0));
                *count > 0
            });
        }
        // A call that ends during the reading may show in the extremes alone, or miss them.
        let clamp = |value: u64, bucket: Option<&usize>| {
            let range = buckets::range::<BUCKET_BITS>(*bucket?);
            Some(value.clamp(*range.start(), *range.end()))
        };
        new.min = clamp(new.min, new.histogram.keys().next()).unwrap_or(u64::MAX);
        new.max =
            clamp(new.max, new.histogram.keys().next_back()).map_or(0, |max| max.max(new.min));
        new
    }
}

/// The arithmetic and the traffic that a call declares.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Work {
    pub(crate) flops: u128,
    pub(crate) bytes: u128,
}

impl Work {
    pub(super) fn add(&mut self, other: Self) {
        self.flops = self.flops.saturating_add(other.flops);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// What only some rows have.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(crate) work: Work,
    /// From start to end, for calls that are timed poll by poll.
    pub(crate) elapsed: Option<u64>,
    pub(crate) waited: u64,
    /// Calls that came through a queue, and their two waits.
    pub(crate) queued: u64,
    pub(crate) dependency_wait: u64,
    pub(crate) worker_wait: u64,
    pub(crate) metrics: Vec<RowMetric>,
}

impl Extras {
    pub(super) fn add(&mut self, other: &Self) {
        self.work.add(other.work);
        if let Some(elapsed) = other.elapsed {
            self.add_elapsed(elapsed);
        }
        self.waited = self.waited.saturating_add(other.waited);
        self.add_queued(other.queued, other.dependency_wait, other.worker_wait);
        RowMetric::add_all(&mut self.metrics, &other.metrics);
    }

    pub(super) fn add_elapsed(&mut self, ticks: u64) {
        self.elapsed = Some(self.elapsed.unwrap_or(0).saturating_add(ticks));
    }

    pub(super) fn add_queued(&mut self, calls: u64, for_dependencies: u64, for_worker: u64) {
        self.queued += calls;
        self.dependency_wait = self.dependency_wait.saturating_add(for_dependencies);
        self.worker_wait = self.worker_wait.saturating_add(for_worker);
    }
}

/// The extremes and the sum cover finite values.
#[derive(Clone, Copy, Default)]
pub(crate) struct CounterTotals {
    pub(crate) updates: u64,
    pub(crate) non_finite: u64,
    pub(crate) min: Number,
    pub(crate) max: Number,
    pub(crate) sum: f64,
}

impl CounterTotals {
    pub(super) fn of(value: Number) -> Self {
        let (non_finite, sum) = if value.is_finite() { (0, value.as_f64()) } else { (1, 0.0) };
        Self { updates: 1, non_finite, min: value, max: value, sum }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.updates += other.updates;
        self.non_finite += other.non_finite;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.sum += other.sum;
    }
}
