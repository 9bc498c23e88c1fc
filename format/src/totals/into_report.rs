//! Turns totals, which are in ids and ticks, into a report's rows and tree.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{BUCKET_BITS, FINE_BUCKET_BITS, GpuTime, GpuTimes, RowTotals, Totals};
use crate::buckets;
use crate::clock::Rate;
use crate::names::{Catalog, IdMap, Name};
use crate::report::{Column, Order, PathRow, QueueWaits, Report, Row, merge_cows_by_key};

impl Totals {
    /// A report that has only rows and paths. `gpu` is from [`GpuTotals::times`](super::GpuTotals::times).
    pub fn to_report(&self, gpu: &GpuTimes, catalog: &impl Catalog, rate: Rate) -> Report {
        let used = self.rows.iter().filter(|(_, row)| row.is_used()).map(|(name, _)| name);
        let mut bound = IdMap::<u32, u64>::default();
        for (&id, path) in self.paths.iter().filter(|(_, path)| path.bound > 0) {
            let sum = bound.entry(catalog.path(id).name).or_default();
            *sum = sum.saturating_add(path.bound);
        }
        let names = BTreeSet::from_iter(used.chain(gpu.rows.keys()).chain(bound.keys()));
        let unused = RowTotals::default();
        let middle = if self.has_fine_buckets {
            buckets::middle::<FINE_BUCKET_BITS>
        } else {
            buckets::middle::<BUCKET_BITS>
        };
        let describe = |name: &u32| {
            let totals = self.rows.get(name).unwrap_or(&unused);
            let mut row = row(catalog.name(*name), totals, gpu.rows.get(name), rate, middle);
            if let Some(&bound) = bound.get(name) {
                row.self_ns = rate.ns(totals.own.saturating_add(bound));
            }
            row
        };
        let shown = self.shown_paths(gpu, catalog);
        let mut report =
            Report { paths: self.tree(&shown, gpu, catalog, rate), ..Report::default() };
        // Two ids can stand for the same name, and their rows are then merged.
        let rows = names.into_iter().map(describe).map(Cow::Owned);
        merge_cows_by_key(&mut report.rows, rows, Row::key, Row::merge);
        if !self.estimates.is_empty() {
            let of_path = |id| self.estimates.get(id).copied().unwrap_or_default();
            super::estimates::apply(&mut report, &Vec::from_iter(shown.iter().map(of_path)), rate);
        }
        report.derive_all_threads();
        report.sort(Column::Total, Order::Descending);
        report
    }

    /// The paths that have calls or time, and those above them.
    fn shown_paths(&self, gpu: &GpuTimes, catalog: &impl Catalog) -> BTreeSet<u32> {
        let used = self.paths.iter().filter(|(_, it)| it.count > 0 || it.total > 0 || it.bound > 0);
        let mut shown = BTreeSet::new();
        for &path in used.map(|(path, _)| path).chain(gpu.paths.keys()) {
            catalog.ancestry(path).all(|path| shown.insert(path));
        }
        shown
    }

    fn tree(
        &self,
        shown: &BTreeSet<u32>,
        gpu: &GpuTimes,
        catalog: &impl Catalog,
        rate: Rate,
    ) -> Vec<PathRow> {
        let index: IdMap<u32, usize> = shown.iter().copied().zip(0..).collect();
        let describe = |id: &u32| {
            let (path, times) =
                (catalog.path(*id), self.paths.get(id).copied().unwrap_or_default());
            let (name, gpu) = (catalog.name(path.name), gpu.paths.get(id));
            PathRow {
                parent: index.get(&path.parent).copied(),
                name: name.name.to_owned(),
                domain: name.domain.to_owned(),
                module: name.module.map(str::to_owned),
                variant: name.variant.map(str::to_owned),
                count: times.count,
                total_ns: rate.ns(times.total),
                self_ns: rate.ns(times.own.saturating_add(times.bound)),
                estimate: None,
                bound_ns: 0,
                left_out_ns: 0,
                gpu_ns: gpu.map(|gpu| gpu.total_ns),
                gpu_self_ns: gpu.map(|gpu| gpu.self_ns),
                #[cfg(feature = "samples")]
                stacks: Vec::new(),
            }
        };
        shown.iter().map(describe).collect()
    }
}

fn row(
    name: Name<'_>,
    totals: &RowTotals,
    gpu: Option<&GpuTime>,
    rate: Rate,
    middle: fn(usize) -> u64,
) -> Row {
    let optional = &totals.optional;
    let mut row = Row {
        name: name.name.to_owned(),
        domain: name.domain.to_owned(),
        module: name.module.map(str::to_owned),
        variant: name.variant.map(str::to_owned),
        metrics: optional.metrics.clone(),
        count: totals.histogram.values().copied().fold(0, u64::saturating_add),
        total_ns: rate.ns(totals.total),
        self_ns: rate.ns(totals.own),
        sum_ns: rate.ns(totals.sum),
        min_ns: rate.ns(totals.min.min(totals.max)),
        max_ns: rate.ns(totals.max),
        gpu_ns: gpu.map(|gpu| gpu.total_ns),
        gpu_self_ns: gpu.map(|gpu| gpu.self_ns),
        elapsed_ns: optional.elapsed.map(|ticks| rate.ns(ticks)),
        waited_ns: rate.ns(optional.waited),
        queue: (optional.queued > 0).then(|| QueueWaits {
            count: optional.queued,
            dependency_wait_ns: rate.ns(optional.dependency_wait),
            worker_wait_ns: rate.ns(optional.worker_wait),
        }),
        flops: Some(optional.work.flops).filter(|&flops| flops > 0),
        bytes: Some(optional.work.bytes).filter(|&bytes| bytes > 0),
        ..Row::default()
    };
    for (&bucket, &calls) in &totals.histogram {
        row.histogram.add(rate.ns(middle(bucket)), calls);
    }
    row.histogram.compact();
    for (&bucket, &calls) in &optional.latencies {
        let latency = row.latency.get_or_insert_default();
        latency.add_calls(rate.ns(middle(bucket)), calls);
        latency.max_ns = rate.ns(optional.most_latency);
    }
    row.derive();
    row
}
