//! Turns the recorder's totals, which are in ids and ticks, into a report.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use crate::catalog::{IdMap, NameId, PathId, sites};
use crate::record::clock::{Anchor, Rate};
use crate::record::recording::Open;
use crate::record::totals::{BUCKET_BITS, RowTotals, Totals};
use crate::record::{Recording, counters};
use crate::report::{
    self, Column, CounterRow, OpenScope, Order, PathRow, QueueWaits, Row, UnreachedSite,
};
use crate::{Number, Report, buckets, limits};

pub(super) fn report(
    recording: &Recording,
    mut totals: Totals,
    open: &[Open],
    now: Anchor,
) -> Report {
    let rate = Rate::between(recording.start, now);
    totals.paths.retain(|_, path| path.count > 0 || path.total > 0);
    let gpu = GpuTimes::of(&totals.gpu_own_ns);
    for &path in gpu.paths.keys() {
        totals.paths.entry(path).or_default();
        totals.rows.entry(path.get().row).or_default();
    }
    let mut report = Report {
        paths: paths(&totals, &gpu, rate),
        counters: counter_rows(recording, &totals),
        open: open
            .iter()
            .map(|scope| open_scope(scope, rate.ns(now.ticks.saturating_sub(scope.start))))
            .collect(),
        unreached: unreached(),
        warnings: warnings(recording, &totals),
        ..Report::default()
    };
    report::merge_by_key(&mut report.rows, &rows(&totals, &gpu, rate), Row::key, Row::merge);
    report.sort(Column::Total, Order::Descending);
    report.lost.events = recording.lost_events();
    report.lost.gpu_records = recording.incidents.dropped_gpu_records.load(Relaxed);
    report.lost.invalid_gpu_records = recording.incidents.invalid_gpu_records.load(Relaxed);
    report
}

/// GPU total and self time.
#[derive(Default)]
struct GpuTimes {
    paths: IdMap<PathId, (u64, u64)>,
    rows: IdMap<NameId, (u64, u64)>,
}

impl GpuTimes {
    /// Work counts in the total of each path above its owner, and once for each of their rows.
    fn of(own_ns: &IdMap<PathId, u64>) -> Self {
        let mut times = Self::default();
        for (&owner, &ns) in own_ns {
            let add = |(total, own): &mut (u64, u64), is_own: bool| {
                (*total, *own) =
                    (total.saturating_add(ns), own.saturating_add(if is_own { ns } else { 0 }));
            };
            let mut rows = BTreeSet::new();
            for path in owner.ancestry() {
                add(times.paths.entry(path).or_default(), path == owner);
                if rows.insert(path.get().row) {
                    add(times.rows.entry(path.get().row).or_default(), path == owner);
                }
            }
        }
        times
    }
}

fn rows(totals: &Totals, gpu: &GpuTimes, rate: Rate) -> Vec<Row> {
    let mut own: IdMap<NameId, u64> = IdMap::default();
    for (path, times) in &totals.paths {
        let ticks = own.entry(path.get().row).or_default();
        *ticks = ticks.saturating_add(times.own);
    }
    let describe = |(name, times): (&NameId, &RowTotals)| {
        let (gpu_ns, gpu_self_ns) = gpu.rows.get(name).copied().unzip();
        let is_used = times.is_used() || gpu_ns.is_some();
        let own = own.get(name).copied().unwrap_or(0);
        is_used.then(|| {
            let mut row = Row { gpu_ns, gpu_self_ns, ..row(*name, times, own, rate) };
            row.derive();
            row
        })
    };
    totals.rows.iter().filter_map(describe).collect()
}

fn row(name: NameId, totals: &RowTotals, own: u64, rate: Rate) -> Row {
    let (name, extras) = (name.get(), &totals.extras);
    let mut row = Row {
        name: name.name.to_owned(),
        domain: name.domain.to_owned(),
        module: name.module.map(str::to_owned),
        variant: name.variant.map(str::to_owned),
        metrics: extras.metrics.clone(),
        count: totals.histogram.values().sum(),
        total_ns: rate.ns(totals.total),
        self_ns: rate.ns(own),
        sum_ns: rate.ns(totals.sum),
        min_ns: rate.ns(totals.min.min(totals.max)),
        max_ns: rate.ns(totals.max),
        elapsed_ns: extras.elapsed.map(|ticks| rate.ns(ticks)),
        waited_ns: rate.ns(extras.waited),
        queue: (extras.queued > 0).then(|| QueueWaits {
            count: extras.queued,
            dependency_wait_ns: rate.ns(extras.dependency_wait),
            worker_wait_ns: rate.ns(extras.worker_wait),
        }),
        flops: Some(extras.work.flops).filter(|&flops| flops > 0),
        bytes: Some(extras.work.bytes).filter(|&bytes| bytes > 0),
        ..Row::default()
    };
    for (&bucket, &calls) in &totals.histogram {
        row.histogram.add(rate.ns(buckets::middle::<BUCKET_BITS>(bucket)), calls);
    }
    row
}

/// The paths that have time, and those above them.
fn paths(totals: &Totals, gpu: &GpuTimes, rate: Rate) -> Vec<PathRow> {
    let mut shown = BTreeSet::new();
    for path in totals.paths.keys() {
        path.ancestry().all(|path| shown.insert(path));
    }
    let index: IdMap<PathId, usize> = shown.iter().copied().zip(0..).collect();
    let describe = |path: &PathId| {
        let (name, times) =
            (path.get().row.get(), totals.paths.get(path).copied().unwrap_or_default());
        let (gpu_ns, gpu_self_ns) = gpu.paths.get(path).copied().unzip();
        PathRow {
            gpu_ns,
            gpu_self_ns,
            parent: index.get(&path.get().parent).copied(),
            name: name.name.to_owned(),
            domain: name.domain.to_owned(),
            module: name.module.map(str::to_owned),
            variant: name.variant.map(str::to_owned),
            count: times.count,
            total_ns: rate.ns(times.total),
            self_ns: rate.ns(times.own),
        }
    };
    shown.iter().map(describe).collect()
}

/// The counters that were updated, and the gauges that stood at some value all along.
fn counter_rows(recording: &Recording, totals: &Totals) -> Vec<CounterRow> {
    let describe = |(id, counter): (NameId, &counters::Counter)| {
        let (name, last, seen) =
            (id.get(), counter.value(), totals.counters.get(&id).copied().unwrap_or_default());
        let finite = seen.updates - seen.non_finite;
        let (min, max, mean) = match finite {
            0 => (last, last, Number::Float(last.as_f64())),
            _ => (seen.min, seen.max, Number::Float(seen.sum / finite as f64)),
        };
        let is_shown = seen.updates > 0 || (last.as_f64() != 0.0 && recording.filter.accepts(name));
        let (name, domain) = (name.name.to_owned(), name.domain.to_owned());
        is_shown.then_some(CounterRow {
            name,
            domain,
            updates: seen.updates,
            last,
            min,
            max,
            mean,
            non_finite: seen.non_finite,
        })
    };
    let mut rows: Vec<_> = counters::all().filter_map(describe).collect();
    rows.sort_by(|a, b| (&a.domain, &a.name).cmp(&(&b.domain, &b.name)));
    rows
}

fn open_scope(scope: &Open, age_ns: u64) -> OpenScope {
    let (name, thread) = (scope.name.get(), scope.thread.map(|thread| thread.name()));
    OpenScope { name: name.name.to_owned(), domain: name.domain.to_owned(), thread, age_ns }
}

fn unreached() -> Vec<UnreachedSite> {
    let fresh = sites::listed().filter(|site| site.state() == sites::FRESH);
    let mut sites: Vec<_> = fresh
        .map(|site| (site, (site.source)()))
        .map(|(site, source)| UnreachedSite {
            file: source.file.to_owned(),
            line: source.line,
            name: site.intern().map(|name| name.get().name.to_owned()),
            domain: source.domain.to_owned(),
        })
        .collect();
    sites.sort();
    sites
}

fn warnings(recording: &Recording, totals: &Totals) -> Vec<String> {
    let mut warnings = Vec::new();
    let overflows = [
        (
            NameId::TOO_MANY_NAMES,
            format!(
                "names past the limits on run-time names ({} of them, {} KiB each, {} MiB in all)",
                limits::RUN_TIME_NAMES,
                limits::NAME_BYTES >> 10,
                limits::ALL_NAME_BYTES >> 20
            ),
        ),
        (NameId::TOO_MANY_PATHS, format!("paths past the limit of {}", limits::PATHS)),
        (
            NameId::TOO_DEEP,
            format!(
                "paths of over {} steps, and untimed scopes over {} deep,",
                limits::PATH_DEPTH,
                limits::STACK_DEPTH
            ),
        ),
    ];
    for (name, what) in overflows {
        let has_calls = totals.rows.get(&name).is_some_and(|row| !row.histogram.is_empty());
        if has_calls
            || (name == NameId::TOO_MANY_NAMES
                && recording.incidents.names_overflowed.load(Relaxed))
        {
            warnings.push(format!("{what} are charged to `{}`", name.get().name));
        }
    }
    let incidents = &recording.incidents;
    let counted = [
        (
            &incidents.cut_arguments,
            format!(
                "events had their arguments cut at {} KiB, or a key at {} bytes",
                limits::ARGUMENT_BYTES >> 10,
                limits::KEY_BYTES
            ),
        ),
        (
            &incidents.abandoned_scopes,
            "scopes were still open when their threads ended, and are in no row".to_owned(),
        ),
    ];
    for (count, what) in counted {
        warnings.extend(
            Some(count.load(Relaxed))
                .filter(|&count| count > 0)
                .map(|count| format!("{count} {what}")),
        );
    }
    let mut named = Vec::new();
    for (name, _) in totals.rows.iter().filter(|(_, row)| row.sum == u64::MAX) {
        named.push(format!(
            "the times of `{}` passed 2^64 clock ticks, and stopped there",
            name.get().name
        ));
    }
    for (name, _) in counters::all()
        .filter(|(name, counter)| counter.is_mismatched() && totals.counters.contains_key(name))
    {
        named.push(format!(
            "the counter `{}` got both integers and floats; it keeps the type of its first use",
            name.get().name
        ));
    }
    named.sort();
    warnings.extend(named);
    warnings.extend(recording.filter.warnings());
    warnings.extend(recording.choices.iter().flat_map(|choices| choices.warnings()));
    warnings
}
