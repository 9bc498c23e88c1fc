//! Brings the report in a killed or running process's trace up to date with that trace's events.
//!
//! The report's host calls come from the black box, and are exact. Its other figures are those of the last periodic
//! report. The events cannot simply replace them, because a ring, a pause or a full buffer leaves events out.
//! `memory` does the same for memory.

use std::collections::BTreeSet;

use opscope_format::names::Catalog;
use opscope_format::report::{Gpu, OpenScope, Report, Row, editing, open};

use super::sums::Sums;
use crate::read::Recording;

/// A report and a trace give the start of one call within this much of each other, plus a share of the call's age.
/// Listing the open scopes takes time, and the two convert ticks at slightly different rates.
const START_TOLERANCE_NS: u64 = 1_000_000;
const AGE_PER_TOLERANCE: u64 = 10_000;

/// The reports of a recording's parts as one, with whatever the events have that is newer.
pub fn stored_report(recording: &Recording, sums: &Sums, from_events: Report) -> Report {
    let mut report = recording.reports[0].clone();
    for later in &recording.reports[1..] {
        report.merge(later);
    }
    if !report.unfinished {
        return report;
    }
    let made_at_ns = report.periodic_at_ns.take();
    let is_later =
        |time: i64| made_at_ns.map(|ns| time > recording.zero.saturating_add_unsigned(ns));
    report.counters = sums.counters.update_rows(std::mem::take(&mut report.counters), is_later);
    if let Some(made_at_ns) = made_at_ns {
        report.open = still_open(recording, sums, &report.open, made_at_ns);
    }
    let gpu_ns = |report: &Report| report.gpu.as_ref().map(Gpu::total_ns);
    if gpu_ns(&from_events) > gpu_ns(&report) {
        replace_gpu_figures(&mut report, from_events);
    }
    report
}

/// Leaves out the scopes that have ended since `made_at_ns`. A report has no ids of calls, so a scope is
/// recognised by its name and its start.
fn still_open(
    recording: &Recording,
    sums: &Sums,
    scopes: &[OpenScope],
    made_at_ns: u64,
) -> Vec<OpenScope> {
    let mut candidates = BTreeSet::new();
    for (index, scope) in scopes.iter().enumerate().filter(|(_, it)| it.thread.is_none()) {
        candidates.insert((&*scope.domain, &*scope.name, scope.age_ns, index));
    }
    let mut has_ended = vec![false; scopes.len()];
    for call in &sums.ended {
        let since_start = |time| recording.on_timeline(time).abs_diff(recording.zero);
        let start_ns = since_start(call.start);
        if start_ns > made_at_ns || since_start(call.end) <= made_at_ns {
            continue;
        }
        let name = recording.dictionary.name(call.name);
        let age_ns = made_at_ns - start_ns;
        let tolerance_ns = START_TOLERANCE_NS + age_ns / AGE_PER_TOLERANCE;
        let key = |age_ns| (name.domain, name.name, age_ns, 0);
        let younger = candidates.range(..key(age_ns)).next_back();
        let older = candidates.range(key(age_ns)..).next();
        let nearest = younger
            .into_iter()
            .chain(older)
            .copied()
            .filter(|key| (key.0, key.1) == (name.domain, name.name))
            .min_by_key(|key| key.2.abs_diff(age_ns))
            .filter(|key| key.2.abs_diff(age_ns) <= tolerance_ns);
        if let Some(key @ (.., index)) = nearest {
            candidates.remove(&key);
            has_ended[index] = true;
        }
    }
    open::select(scopes, |index| !has_ended[index])
}

fn replace_gpu_figures(report: &mut Report, from_events: Report) {
    for row in &mut report.rows {
        row.gpu_ns = None;
        row.gpu_self_ns = None;
    }
    for path in &mut report.paths {
        path.gpu_ns = None;
        path.gpu_self_ns = None;
    }
    let mut gpu_only = Report::default();
    for row in from_events.rows.into_iter().filter(|row| row.gpu_ns.is_some()) {
        let mut bare = Row::default();
        bare.name = row.name;
        bare.domain = row.domain;
        bare.module = row.module;
        bare.variant = row.variant;
        bare.gpu_ns = row.gpu_ns;
        bare.gpu_self_ns = row.gpu_self_ns;
        gpu_only.rows.push(bare);
    }
    gpu_only.paths = from_events.paths;
    for path in &mut gpu_only.paths {
        path.count = 0;
        path.total_ns = 0;
        path.self_ns = 0;
    }
    // A merge keeps only the unreached sites that both reports have, and no process.
    gpu_only.unreached.clone_from(&report.unreached);
    let (process, from_ns) = (report.process.take(), report.from_ns);
    report.merge(&gpu_only);
    (report.process, report.from_ns) = (process, from_ns);
    report.gpu = from_events.gpu;
    editing::derive(report);
}
