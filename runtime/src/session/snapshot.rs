//! Turns the recorder's totals, which are in ids and ticks, into a report.

use std::sync::atomic::Ordering::Relaxed;

use opscope_format::clock::Rate;
use opscope_format::names::Catalog as _;
use opscope_format::record::ArgsWriter;
use opscope_format::totals::Totals;

use crate::catalog::{Interned, NameId, sites};
use crate::record::recording::Open;
use crate::record::{Recording, counters};
use crate::report::{CounterRow, OpenScope, UnreachedSite};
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
    let mut report = totals.to_report(&totals.gpu.times(&Interned), &Interned, at.rate);
    report.wall_ns = wall_ns;
    report.gpu = totals.gpu.section(&Interned, |_| wall_ns);
    report.counters = counter_rows(recording, totals);
    report.open = at.open.iter().map(|scope| open_scope(scope, at)).collect();
    report.unreached = unreached();
    report.warnings = warnings(recording, totals);
    report
}

/// The counters that were updated, and the gauges that stood at some value all along.
fn counter_rows(recording: &Recording, totals: &Totals) -> Vec<CounterRow> {
    let describe = |(id, counter): (NameId, &counters::Counter)| {
        let (last, seen) =
            (counter.value(), totals.counters.get(&id.0).copied().unwrap_or_default());
        let is_shown =
            seen.updates > 0 || (last.as_f64() != 0.0 && id.get().passes(&recording.filter));
        is_shown.then(|| seen.row(Interned.name(id.0), last))
    };
    let mut rows: Vec<_> = counters::all().filter_map(describe).collect();
    rows.sort_by(|a, b| (&a.domain, &a.name).cmp(&(&b.domain, &b.name)));
    rows
}

fn open_scope(open: &Open, at: Moment<'_>) -> OpenScope {
    let (name, mut scope) = (open.name().get(), OpenScope::default());
    (scope.name, scope.domain) = (name.name.to_owned(), name.domain.to_owned());
    scope.thread = open.thread.map(|thread| thread.label(&Interned));
    scope.age_ns = at.rate.ns(at.now.ticks.saturating_sub(open.start));
    scope
}

fn unreached() -> Vec<UnreachedSite> {
    let describe = |site: &sites::Site| {
        let (source, mut unreached) = ((site.source)(), UnreachedSite::default());
        (unreached.file, unreached.line) = (source.file.to_owned(), source.line);
        unreached.name = site.intern().map(|name| name.get().name.to_owned());
        unreached.domain = source.domain.to_owned();
        unreached
    };
    let fresh = sites::listed().filter(|site| site.state() == sites::FRESH);
    let mut sites: Vec<_> = fresh.map(describe).collect();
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
        let has_calls = totals.rows.get(&name.0).is_some_and(|row| !row.histogram.is_empty());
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
                ArgsWriter::MOST_BYTES >> 10,
                ArgsWriter::KEY_BYTES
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
            NameId(*name).get().name
        ));
    }
    for (name, _) in counters::all()
        .filter(|(name, counter)| counter.is_mismatched() && totals.counters.contains_key(&name.0))
    {
        named.push(format!(
            "the counter `{}` got both integers and floats; it keeps the type of its first use",
            name.get().name
        ));
    }
    named.sort();
    warnings.extend(named);
    warnings.extend(recording.filter.warnings());
    warnings.extend(recording.rules.iter().flat_map(|rules| rules.warnings()));
    warnings
}
