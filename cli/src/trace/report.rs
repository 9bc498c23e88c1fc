//! Makes the report of a trace.
//!
//! opscope's recordings are counted as the recorder counts, in ticks and by stored path. So with nothing dropped, the
//! report is the live one.

use std::cmp::Reverse;
use std::mem::take;

use opscope_format::names::IdMap;
use opscope_format::record::unfinished;
use opscope_format::report::Report;
use opscope_format::report::sampled::copy_samples;
use opscope_format::totals::Totals;

use super::memory::lanes;
use super::model::Trace;
use super::periodic;
use super::profile::{Profile, unify_module_names};
use super::sums::Sums;
use super::tally::add;
use crate::read::{Identity, Piece, Recording, Tables};

impl Trace {
    /// Whether the samples cover all of a recording's stored self time, and no more. They do not if its trace lacks
    /// calls, or begins in the middle of some. They are then set against the self times that the events give.
    fn samples_fit(&self, index: usize) -> bool {
        let recording = &self.tables.recordings[index];
        self.samples.sampling.is_none()
            || recording.has_final_reports()
                && recording.from == recording.zero
                && self.untraced_calls(index) == 0
    }

    pub(super) fn samples_fit_stored_reports(&self) -> bool {
        (0..self.tables.recordings.len()).all(|index| self.samples_fit(index))
    }

    /// `needs_events` asks for figures from the events even where a recording has stored its report.
    pub fn into_profile(mut self, needs_events: bool) -> Profile {
        let is_stored =
            |it: &Recording| !needs_events && it.has_reports() && self.tables.uses_own_paths(it);
        let is_stored = Vec::from_iter(self.tables.recordings.iter().map(is_stored));
        let mut warnings = self.take_warnings_for(|recording| !is_stored[recording]);
        let samples_fit = Vec::from_iter((0..is_stored.len()).map(|index| self.samples_fit(index)));
        let (tally, all_sums, memory) =
            (take(&mut self.tally), take(&mut self.sums), take(&mut self.memory));
        let sampled = self.sampled_figures();
        let tables = &self.tables;
        let sampled_ns = self.samples.extent().map_or(0, |(from, to)| to.abs_diff(from));
        let wall_ns = if tables.recordings.is_empty() { sampled_ns } else { wall_ns(tables) };
        let mut reports = Vec::new();
        let all = tables.recordings.iter().zip(tally.into_totals(tables)).zip(all_sums);
        let latest = IdMap::from_iter(tables.recordings.iter().map(|it| (it.first, it.from)));
        for (index, ((recording, totals), mut sums)) in all.enumerate() {
            let mut report = recompute(recording, &totals, &mut sums, tables, wall_ns);
            if !is_stored[index] {
                sampled.add_to_rows(&mut report, index as u32);
            } else if samples_fit[index] {
                report = periodic::stored_report(recording, &sums, report);
                sampled.add_to_rows(&mut report, index as u32);
            } else {
                let mut from_events = report.clone();
                sampled.add_to_rows(&mut from_events, index as u32);
                report = periodic::stored_report(recording, &sums, report);
                copy_samples(&mut report, &from_events);
            }
            // A later part of the recording lists again whatever was still open then.
            if recording.from != latest[&recording.first] {
                report.open.clear();
            }
            if recording.identity.is_some() {
                reports.push(report);
            } else if recording.end.is_some() || report != Report::default() {
                // An importer's report goes first, so that merging keeps the order of its tree.
                reports.insert(0, report);
            }
        }
        let is_one_stored_report = reports.len() == 1 && is_stored.contains(&true);
        let mut report = side_by_side(reports);
        if tables.recordings.iter().any(|recording| recording.lost.gpu_records > 0) {
            opscope_format::report::editing::remove_gpu_rates(&mut report);
        }
        report.sampling = sampled.sampling();
        if report.sampling.is_some() {
            sampled.add_other_rows(&mut report);
        }
        let (memory, memory_series) = memory.finish(tables, &mut warnings);
        if !is_one_stored_report || report.unfinished {
            report.memory = memory;
        }
        if !is_one_stored_report {
            let mut own = tables.recordings.iter().filter(|it| it.identity.is_some());
            let first = own.next().filter(|first| own.all(|other| other.process == first.process));
            report.wall_ns = wall_ns;
            report.process = first.and_then(|first| first.identity.clone());
            report.from_ns = first.map(|first| first.extent().0.abs_diff(first.zero));
        }
        let rank =
            tables.processes.iter().filter(|it| it.recording.is_none()).find_map(|it| it.rank);
        let piece = |it: &Recording| {
            let from_ns = it.extent().0.abs_diff(it.zero);
            Some(Piece::new(Identity::Own(it.identity.clone()?), 0, Some(from_ns), it.length_ns()))
        };
        let recordings = tables
            .recordings
            .iter()
            .filter(|_| report.process.is_none())
            .filter_map(piece)
            .collect();
        let mut profile = Profile { memory_series, rank, recordings, ..Profile::of(report) };
        profile.warn_first(&warnings);
        profile
    }
}

/// The recordings within a lane add up, while lanes run side by side. Other tools' events may cover a longer time.
fn wall_ns(tables: &Tables) -> u64 {
    let lanes = lanes(tables);
    let mut lengths = std::collections::BTreeMap::new();
    for recording in &tables.recordings {
        add(lengths.entry(lanes.get(&recording.process)).or_default(), recording.length_ns());
    }
    lengths.into_values().max().unwrap_or(0)
}

/// The rows, the tree, the counters, the GPU section and the open scopes that a recording's events give.
fn recompute(
    recording: &Recording,
    totals: &Totals,
    sums: &mut Sums,
    tables: &Tables,
    wall_ns: u64,
) -> Report {
    let (dictionary, rate) = (&recording.dictionary, recording.span_rate());
    let mut gpu_times = sums.gpu.times(dictionary);
    for (row, variant, ns, is_own) in take(&mut sums.split_gpu_times) {
        let rest = gpu_times.rows.entry(row).or_default();
        rest.total_ns = rest.total_ns.saturating_sub(ns);
        rest.self_ns = rest.self_ns.saturating_sub(if is_own { ns } else { 0 });
        if rest.total_ns == 0 {
            gpu_times.rows.remove(&row);
        }
        gpu_times.rows.entry(variant).or_default().add(ns, is_own);
    }
    let mut report = totals.to_report(&gpu_times, dictionary, rate);

    let users = sums.sum_busy_times(tables);
    let watched_ns = |&process: &u32| match tables.processes[process as usize].recording {
        _ if recording.identity.is_some() => recording.length_ns(),
        Some(own) => tables.recordings[own as usize].length_ns(),
        None => wall_ns,
    };
    report.gpu = sums.gpu.section(dictionary, |device| {
        users[&device].iter().map(watched_ns).fold(0, u64::saturating_add)
    });
    report.counters = sums.counters.rows();
    let mut open = take(&mut sums.open);
    if recording.identity.is_none() {
        open.reverse();
        open.sort_by_key(|it| Reverse(it.scope.age_ns));
    }
    for it in &mut open {
        it.scope.age_ns = rate.ns(it.scope.age_ns);
    }
    report.open = unfinished::nested(open.into_iter());
    report
}

/// Adds up the rows, trees, counters and GPU work of the recordings in one trace.
fn side_by_side(mut reports: Vec<Report>) -> Report {
    unify_module_names(&mut Vec::from_iter(&mut reports));
    let merged = reports.into_iter().reduce(|mut merged, other| {
        merged.merge(&other);
        merged
    });
    merged.unwrap_or_default()
}
