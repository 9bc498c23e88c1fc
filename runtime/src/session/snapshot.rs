//! Turns the recorder's totals, which are in ids and ticks, into a report.

use std::sync::atomic::Ordering::Relaxed;

use opscope_format::clock::Rate;
use opscope_format::live::frames::Open;
use opscope_format::names::Catalog as _;
use opscope_format::record::ArgsWriter;
use opscope_format::sorting::Arrange;
use opscope_format::totals::Totals;

use crate::catalog::{NameId, PathId, sites};
use crate::limits::Excess;
use crate::record::{Recording, counters, recording};
use crate::report::{CounterRow, Process, SlowCall, UnreachedSite};
use crate::{Report, limits};

/// One moment of a recording, as a report needs it.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub(super) now: opscope_format::clock::Anchor,
    pub(super) rate: Rate,
    pub(super) open: &'a [Open],
}

pub(super) fn report(
    recording: &Recording,
    totals: &Totals,
    wall_ns: u64,
    at: Moment<'_>,
) -> Report {
    let catalog = &recording.catalog.stored();
    let mut report = totals.to_report(&totals.gpu.times(catalog), catalog, at.rate);
    report.wall_ns = wall_ns;
    report.gpu = totals.gpu.section(catalog, |_| wall_ns);
    report.counters = counter_rows(recording, totals);
    let age_ns = |scope: &Open| at.rate.ns(at.now.ticks.saturating_sub(scope.start));
    let unfinished = at.open.iter().map(|scope| scope.describe(catalog, age_ns(scope)));
    report.open = opscope_format::record::unfinished::nested(unfinished);
    report.unreached = unreached();
    report.warnings = warnings(recording, totals);
    let overhead = recording.overhead_warning(&report, totals.most_calls_on_thread, at.rate);
    report.warnings.extend(overhead);
    report
}

/// The calls that `dump_on` has caught in the last `wall_ns`.
pub(super) fn slow_calls(
    recording: &Recording,
    process: &Process,
    wall_ns: u64,
    at: Moment<'_>,
) -> Vec<SlowCall> {
    let mut calls = Vec::new();
    for caught in recording.slow_calls.newest() {
        if at.rate.ns(at.now.ticks.saturating_sub(caught.end)) > wall_ns {
            break;
        }
        let name = recording.catalog.name(caught.row);
        let start =
            caught.end.saturating_sub(caught.duration).saturating_sub(recording.start.ticks);
        let mut call = SlowCall::default();
        call.name = name.name.to_owned();
        call.domain = name.domain.to_owned();
        call.start_unix_ns = process.start_unix_ns.saturating_add(at.rate.ns(start));
        call.elapsed_ns = at.rate.ns(caught.duration);
        call.pid = process.pid;
        calls.push(call);
    }
    calls
}

/// The counters that were updated, and the gauges that stood at some value all along.
fn counter_rows(recording: &Recording, totals: &Totals) -> Vec<CounterRow> {
    let describe = |(id, counter): (NameId, &counters::Counter)| {
        let (last, seen) =
            (counter.value(), totals.counters.get(&id.0).copied().unwrap_or_default());
        let is_shown =
            seen.updates > 0 || (last.as_f64() != 0.0 && id.lasting().passes(&recording.filter));
        is_shown.then(|| seen.row(recording.catalog.stored().name(id.0), last))
    };
    let mut rows: Vec<_> = counters::all().filter_map(describe).collect();
    rows.arrange_by(|a, b| (&a.domain, &a.name).cmp(&(&b.domain, &b.name)));
    rows
}

fn unreached() -> Vec<UnreachedSite> {
    let describe = |site: &sites::Site| {
        let (source, mut unreached) = ((site.source)(), UnreachedSite::default());
        (unreached.file, unreached.line) = (source.file.to_owned(), source.line);
        unreached.name = site.intern().map(|name| name.lasting().name.to_owned());
        unreached.domain = source.domain.to_owned();
        unreached
    };
    let fresh = sites::listed().filter(|site| site.state() == sites::FRESH);
    let mut sites: Vec<_> = fresh.map(describe).collect();
    sites.arrange();
    sites
}

fn warnings(recording: &Recording, totals: &Totals) -> Vec<String> {
    let mut warnings = overflow_warnings(recording, totals);
    if let Some(gap_ns) = Some(recording.gap_ns().unsigned_abs()).filter(|&ns| ns >= 1_000_000) {
        warnings.push(format!(
            "the processor's counter and the system's clock parted by {}, as in a suspend; times follow the counter, so only calls that were open then are affected",
            opscope_format::report::units::time(gap_ns)
        ));
    }
    let warning_counts = &recording.warning_counts;
    let counted = [
        (
            warning_counts.cut_arguments.load(Relaxed),
            format!(
                "events had their arguments cut at {} KiB, or a key at {} bytes",
                ArgsWriter::MOST_BYTES >> 10,
                ArgsWriter::KEY_BYTES
            ),
        ),
        (
            warning_counts.ignored_updates.load(Relaxed),
            "updates were ignored, because their counters were made past the limits on run-time names".to_owned(),
        ),
        (
            recording::SKIPPED_IN_HANDLERS.load(Relaxed),
            "calls in signal handlers were left out, because the signal had interrupted the allocator and they needed memory".to_owned(),
        ),
        (
            warning_counts.abandoned_scopes.load(Relaxed),
            "scopes were still open when their threads ended, and are in no row".to_owned(),
        ),
        (
            Excess::BatchTickets.count(),
            format!("tickets past the first {} of a batch are not linked to its work", limits::BATCH_TICKETS),
        ),
        (
            Excess::ThreadNames.count(),
            format!("threads are shown by id, because threads' names have filled their {} MiB", limits::LABEL_BYTES[0] >> 20),
        ),
        (
            Excess::NestedOperators.count(),
            format!("custom operators were nested over {} deep, and did not keep their callers open", limits::CALL_DEPTH),
        ),
        (
            Excess::SpanNumbers.count(),
            format!("`tracing` spans got no number, because {} of their name were alive", limits::SPAN_NUMBERS),
        ),
        (
            totals.gpu.runs_past_launchers(),
            format!("runs of kernels have the launcher `[overflow: launchers]`, past the limit of {} pairs of a kernel and a path", opscope_format::limits::LAUNCHERS),
        ),
    ];
    for (count, what) in counted {
        if count > 0 {
            warnings.push(format!("{count} {what}"));
        }
    }
    if let calls @ 1.. = recording.detached.ever_unlisted() {
        warnings.push(format!(
            "{calls} futures or tasks began while over {} were open: they are timed, but not listed while open, and their waits for the executor are not recorded",
            limits::LISTED_CALLS
        ));
    }
    let mut named = Vec::new();
    for (name, _) in totals.rows.iter().filter(|(_, row)| row.sum == u64::MAX) {
        named.push(format!(
            "the times of `{}` passed 2^64 clock ticks, and stopped there",
            recording.catalog.name(NameId(*name)).name
        ));
    }
    for (name, _) in counters::all()
        .filter(|(name, counter)| counter.is_mismatched() && totals.counters.contains_key(&name.0))
    {
        named.push(format!(
            "the counter `{}` got both integers and floats; it keeps the type of its first use",
            name.lasting().name
        ));
    }
    for name in warning_counts.unmatched_amendments.all() {
        named.push(format!("`amend` found no scope named `{name}` open on its thread"));
    }
    for name in warning_counts.unwrapped_futures.all() {
        named.push(format!(
            "`{name}` returns a future that cannot be wrapped, so only its creation is timed: use `async_scope!` where it is awaited"
        ));
    }
    named.arrange();
    warnings.extend(named);
    warnings.extend(recording.filter.warnings());
    warnings.extend(recording.rules.iter().flat_map(|rules| rules.warnings()));
    warnings
}

fn overflow_warnings(recording: &Recording, totals: &Totals) -> Vec<String> {
    let (catalog, mut warnings) = (&recording.catalog, Vec::new());
    let has_calls =
        |name: NameId| totals.rows.get(&name.0).is_some_and(|row| !row.histogram.is_empty());
    if has_calls(NameId::TOO_MANY_NAMES) || recording.warning_counts.names_overflowed.load(Relaxed)
    {
        warnings.push(format!(
            "names past the limits on run-time names ({} of them, {} KiB each, {} MiB in all; for objects, {} times that in the life of the process) are charged to `{}`",
            limits::RUN_TIME_NAMES,
            limits::NAME_BYTES >> 10,
            limits::ALL_NAME_BYTES >> 20,
            limits::LASTING_ALLOWANCES,
            NameId::TOO_MANY_NAMES.lasting().name
        ));
    }
    let cuts = [
        (PathId::TOO_MANY, format!("paths past the limit of {}", limits::PATHS)),
        (PathId::TOO_DEEP, format!("paths of over {} steps", limits::PATH_DEPTH)),
    ];
    for (cut, what) in cuts {
        let is_under = |id: u32| catalog.path(PathId(id)).parent == cut;
        let has_gpu_work = totals.gpu.launched_ns.keys().any(|&id| is_under(id));
        if has_gpu_work || totals.paths.iter().any(|(&id, it)| it.count > 0 && is_under(id)) {
            let name = catalog.name(catalog.path(cut).row).name;
            warnings.push(format!(
                "{what} stand in the tree under `{name}`, without their callers; the rows are exact, but for those callers' time on all threads{}",
                if has_gpu_work { " and their GPU totals" } else { "" }
            ));
        }
    }
    if has_calls(NameId::TOO_DEEP) {
        let (depth, name) = (limits::STACK_DEPTH, NameId::TOO_DEEP.lasting().name);
        warnings
            .push(format!("scopes over {depth} deep are not timed, and are counted as `{name}`"));
    }
    warnings
}
