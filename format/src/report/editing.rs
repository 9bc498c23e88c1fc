//! For the command, which builds reports from other tools' traces and shows parts of reports.
//!
//! These are not methods, so that they stay out of the interface that `opscope` re-exports.

use std::collections::HashSet;

use super::model::LeftOut;
use super::{CounterRow, Latency, Memory, Report, Row};
use crate::names::IdMap;

/// Works out the means, the percentiles, the rates and the times on all threads.
pub fn derive(report: &mut Report) {
    report.rows.iter_mut().for_each(Row::derive);
    report.derive_all_threads();
    withhold_doubtful_rates(report);
}

/// If records of GPU work are missing, a row may have all of its FLOPs and only some of their time. So no row with GPU time
/// keeps its rates.
pub fn withhold_doubtful_rates(report: &mut Report) {
    if report.lost.gpu_records > 0 || report.lost.invalid_gpu_records > 0 {
        remove_gpu_rates(report);
    }
}

/// As [`withhold_doubtful_rates`], for a caller that knows of the loss in another way.
pub fn remove_gpu_rates(report: &mut Report) {
    for row in report.rows.iter_mut().filter(|row| row.gpu_ns.is_some_and(|ns| ns > 0)) {
        row.flops_per_s = None;
        row.bytes_per_s = None;
    }
}

/// Adds the memory of a process that ran beside this one.
pub fn merge_memory(memory: &mut Memory, other: &Memory) {
    memory.merge(other);
}

/// Adds the updates that a counter got after those in its row.
pub fn add_later_updates(counter: &mut CounterRow, later: &CounterRow) {
    super::merge::merge_counter(counter, later);
}

/// Hides the rows that are not kept. They still count in the number of calls, in the shares of
/// self time, and in the total of a split operator.
pub fn retain_rows(report: &mut Report, mut keep: impl FnMut(&Row) -> bool) {
    if report
        .rows
        .iter()
        .any(|row| row.variant.is_some() || row.name.contains(|it: char| it.is_ascii_digit()))
    {
        report.view.whole_tree.get_or_insert_with(|| report.paths.clone());
    }
    for row in report.rows.extract_if(.., |row| !keep(row)) {
        report.left_out.add(LeftOut {
            rows: 1,
            count: row.count,
            self_ns: row.self_ns,
            kernel_ns: 0,
        });
        report.view.hidden.push(row);
    }
}

/// Says that the report has only some of its run's calls, so that it cannot tell how much time is in no row.
pub fn mark_as_part(report: &mut Report) {
    report.view.is_part = true;
}

/// How many rows [`retain_rows`] has hidden, in this report or before it was stored.
pub fn rows_left_out(report: &Report) -> u64 {
    report.left_out.rows
}

/// The time by which a row's few longest calls, its *stray* calls, exceed the longest of the others.
pub fn stray_ns(row: &Row) -> u64 {
    row.histogram.stray_ns(row.max_ns)
}

/// As `stray_ns`, for futures' times from start to end.
pub fn stray_latency_ns(latency: &Latency) -> u64 {
    latency.histogram.stray_ns(latency.max_ns)
}

/// How many of a row's calls took at most `ns`. A call within 2.4% of that may count on either side.
pub fn calls_within(row: &Row, ns: u64) -> u64 {
    row.histogram.calls_within(ns)
}

/// As [`calls_within`], for futures from start to end.
pub fn latencies_within(latency: &Latency, ns: u64) -> u64 {
    latency.histogram.calls_within(ns)
}

/// The rows of `later` with only the counts, self times and percentiles of the calls since `earlier`.
pub fn rows_since(later: &Report, earlier: &Report) -> Vec<Row> {
    let before: IdMap<_, _> = earlier.rows.iter().map(|row| (row.key(), row)).collect();
    let since = |row: &Row| {
        let mut new = row.clone();
        if let Some(before) = before.get(&row.key()) {
            new.count = row.count.saturating_sub(before.count);
            new.self_ns = row.self_ns.saturating_sub(before.self_ns);
            new.histogram = row.histogram.since(&before.histogram);
            if let Some((latency, before)) = new.latency.as_mut().zip(before.latency.as_ref()) {
                latency.count = latency.count.saturating_sub(before.count);
                latency.histogram = latency.histogram.since(&before.histogram);
            }
            new.derive();
        }
        new
    };
    later.rows.iter().map(since).filter(|row| row.count > 0).collect()
}

/// Updates a periodic report with `exact`, a black box's report of the host's calls and of the scopes open on its
/// threads. Returns `None` if `exact` has fewer calls in any row, which only damage can cause.
pub fn with_host_figures(periodic: &Report, exact: &Report) -> Option<Report> {
    let counts: IdMap<_, _> = exact.rows.iter().map(|row| (row.key(), row.count)).collect();
    if periodic.rows.iter().any(|row| counts.get(&row.key()).copied().unwrap_or(0) < row.count) {
        return None;
    }
    let mut report = Report { wall_ns: 0, ..periodic.clone() };
    for row in &mut report.rows {
        let Row { name, domain, module, variant, gpu_ns, gpu_self_ns, metrics, .. } =
            std::mem::take(row);
        *row =
            Row { name, domain, module, variant, gpu_ns, gpu_self_ns, metrics, ..Row::default() };
    }
    for path in &mut report.paths {
        (path.count, path.total_ns, path.self_ns, path.estimate) = (0, 0, 0, None);
    }
    report.merge(exact);
    report.wall_ns = periodic.wall_ns.max(exact.wall_ns);
    report.periodic_at_ns = Some(periodic.wall_ns);
    report.lost.events = periodic.lost.events.max(exact.lost.events);
    // A black box holds a future's current poll, but not the future's arguments. If the poll began before the periodic
    // report was made, that report lists the same future on the same thread, with its arguments.
    let since_ns = exact.wall_ns.saturating_sub(periodic.wall_ns);
    for scope in report.open.iter_mut().filter(|it| it.args.is_none() && it.age_ns > since_ns) {
        let mut same = periodic
            .open
            .iter()
            .filter(|it| (it.thread_id, &it.name) == (scope.thread_id, &scope.name));
        scope.args = same.next().filter(|_| same.next().is_none()).and_then(|it| it.args.clone());
    }
    // Scopes that are on no thread come from the periodic report. They may have ended since, so their ages are not
    // advanced.
    super::open::extend(&mut report.open, &periodic.open, |scope| scope.thread.is_none());
    let rows = exact.rows.iter().map(|row| &row.name);
    let reached: HashSet<_> = rows.chain(exact.open.iter().map(|scope| &scope.name)).collect();
    report.unreached.clone_from(&periodic.unreached);
    report.unreached.retain(|site| site.name.as_ref().is_none_or(|name| !reached.contains(name)));
    Some(report)
}
