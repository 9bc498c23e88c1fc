//! A trace that has been read and linked.

use std::cmp::Reverse;

use opscope_format::Number;
use opscope_format::names::IdMap;
use opscope_format::report::Report;

use super::call::Call;
use super::memory::Memory;
use super::samples::{Figures, Owner, Samples};
use super::sums::Sums;
use super::tally::Tally;
use crate::parallel::sort_in_halves;
use crate::read::{
    ArgumentReader, Counted, FlowPoint, Label, NONE, Origin, Role, Tables, Warning, Window,
};

/// A value over time.
pub struct Chart {
    pub process: u32,
    pub kind: ChartKind,
    pub name: String,
}

/// A drawing has only counters, since the readers draw memory as those.
#[derive(Clone, Copy, PartialEq)]
pub enum ChartKind {
    Counter,
    Memory,
}

/// A point on a chart.
pub struct Point {
    pub time: i64,
    pub value: Number,
    /// An index in [`Trace::charts`].
    pub chart: u32,
}

pub struct Trace {
    pub tables: Tables,
    pub arguments: ArgumentReader,
    /// Every span in the order of the records, unless only a report is wanted.
    pub calls: Vec<Call>,
    pub origins: Vec<Origin>,
    /// For a table: each call's self time, with that of its polls, and the call that released it.
    pub self_times: Vec<u64>,
    pub releasers: IdMap<u32, u32>,
    /// For a drawing, and the last two also for a timeline.
    pub flows: Vec<FlowPoint>,
    pub charts: Vec<Chart>,
    pub points: Vec<Point>,
    pub samples: Samples,
    /// What the samples lack. A report says that itself, and so has none here.
    pub sample_warnings: Vec<Warning>,
    /// Whether only the calls of `--within` were kept.
    pub(super) is_within: bool,
    /// For a report. The sums are by recording.
    pub(super) tally: Tally,
    pub(super) sums: Vec<Sums>,
    pub(super) memory: Memory,
}

pub fn calls_in(report: &Report) -> u64 {
    report.rows.iter().map(|row| row.count).fold(0, u64::saturating_add)
}

impl Trace {
    /// The label of the span that owns a sample. It holds only until the calls are sorted.
    pub fn label_of(&self, owner: Owner) -> u32 {
        self.calls.get(owner.0 as usize).map_or(owner.0, |call| call.label)
    }

    /// The sums of the samples. They must be taken before the calls are sorted.
    pub fn sampled_figures(&self) -> Figures<'_> {
        let mut sums = self.samples.sums(&self.tables, |owner| self.label_of(owner));
        if self.is_within {
            sums.retain(|holder, _| holder.row_name().is_none());
        }
        Figures { samples: &self.samples, tables: &self.tables, sums }
    }

    /// Fills `sample_warnings`, which must be done before the calls are sorted.
    pub fn note_sample_warnings(&mut self) {
        let sampling = self.sampled_figures().sampling();
        let cautions = sampling.iter().flat_map(|sampling| sampling.cautions());
        self.sample_warnings = cautions.map(|text| Warning::Stored(text, None)).collect();
    }

    /// The calls that a recording's stored reports count, and that its events lack.
    pub(super) fn untraced_calls(&self, recording: usize) -> u64 {
        let reports = &self.tables.recordings[recording].reports;
        let counted = reports.iter().map(calls_in).fold(0, u64::saturating_add);
        counted.saturating_sub(self.sums[recording].calls)
    }

    /// Sorts the calls by `group`, then by their starts, and outer ones first. Parents still hold afterwards.
    pub fn sort_calls(&mut self, group: impl Fn(&Call) -> u32 + Sync + Copy) {
        let labels = &self.tables.labels;
        // Markers, and other tools' spans of no length, are in no way inside each other. They keep the file's order.
        let is_imported =
            |label: &Label| self.tables.recordings[label.recording as usize].identity.is_none();
        let is_flat = Vec::from_iter(
            labels.iter().map(|label| label.role == Role::Marker || is_imported(label)),
        );
        let tie = |call: &Call| {
            if call.start == call.end && is_flat[call.label as usize] {
                (true, call.event)
            } else {
                (false, !call.order)
            }
        };
        sort_in_halves(&mut self.calls, |a, b| {
            let times = |call: &Call| (group(call), call.start, Reverse(call.end));
            times(a).cmp(&times(b)).then_with(|| tie(a).cmp(&tie(b)))
        });
        if self.calls.iter().all(|call| call.parent == NONE) {
            return;
        }
        let mut places =
            vec![NONE; self.calls.iter().map(|call| call.order as usize + 1).max().unwrap_or(0)];
        for (call, place) in self.calls.iter().zip(0..) {
            places[call.order as usize] = place;
        }
        for call in &mut self.calls {
            call.parent = places.get(call.parent as usize).copied().unwrap_or(NONE);
        }
    }

    /// The readers' warnings, and what is missing from figures that are computed from the events.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        [self.take_warnings_for(|_| true), self.sample_warnings.clone()].concat()
    }

    /// A recording for which `is_recomputed` is false is shown by its stored report, which has warnings of its own.
    pub(super) fn take_warnings_for(
        &mut self,
        is_recomputed: impl Fn(usize) -> bool,
    ) -> Vec<Warning> {
        let mut counts = Vec::new();
        let mut missing = Vec::new();
        for (index, recording) in self.tables.recordings.iter().enumerate() {
            counts.push((Counted::UnfinishedRecordings, recording.unended_parts));
            if !is_recomputed(index) {
                let calls = self.untraced_calls(index);
                let is_sampled = self.samples.has_process(&self.tables, recording.process);
                missing.extend((calls > 0 && is_sampled).then_some(Warning::UnjoinedCalls(calls)));
                continue;
            }
            let lost_events = recording.lost.events.saturating_add(recording.lost_in_part);
            counts.extend([
                (Counted::LostEvents, lost_events),
                (Counted::LostGpuRecords, recording.lost.gpu_records),
            ]);
            // Fewer calls than were counted are the only sign that `min_duration` has left out short spans.
            let is_comparable = recording.has_reports()
                && lost_events == 0
                && self.tables.uses_own_paths(recording);
            let counted = recording.reports.iter().map(calls_in).fold(0, u64::saturating_add);
            let found = self.sums[index].calls;
            let rows = recording.reports.iter().flat_map(|report| &report.rows);
            let untimed = rows.filter_map(|row| row.estimate).map(|estimate| estimate.untimed);
            if let calls @ 1.. = untimed.fold(0, u64::saturating_add) {
                missing.push(Warning::UntimedCalls(calls));
            } else if is_comparable && found < counted && recording.window == Window::ALL {
                missing.push(Warning::MissingCalls { found, counted });
            }
        }
        for (what, count) in counts {
            self.tables.count(what, count);
        }
        [self.tables.take_warnings(), missing].concat()
    }
}
