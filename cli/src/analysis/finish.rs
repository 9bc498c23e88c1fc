//! Makes the report, once every event is in.

use std::mem::take;

use anyhow::Result;
use opscope_format::Report;

use super::Collector;
use super::calls::CallTable;
use super::guess::Gaps;
use super::recordings::{LOST_EVENTS, LOST_GPU_RECORDS};
use crate::chrome::LONGEST_SPAN_NS;
use crate::input::{CUT_SHORT, LEFT_OUT};
use crate::profile::{Profile, unify_module_names};

/// The most open scopes that are listed. The warning counts them all.
pub const OPEN_LISTED: usize = 10_000;

const NOT_FINISHED: &str = "recordings that were not finished, whose latest events may be missing";

/// Whether a report from a trace's events says that the trace stops early.
pub fn warns_of_missing_end(warnings: &[String]) -> bool {
    warnings.iter().any(|it| it.contains(NOT_FINISHED) || it.contains(CUT_SHORT))
}

/// Whether a report's warnings say that the trace lacks events.
pub fn warns_of_loss(warnings: &[String]) -> bool {
    warnings
        .iter()
        .any(|it| [LEFT_OUT, LOST_EVENTS, LOST_GPU_RECORDS].iter().any(|words| it.contains(words)))
}

impl Collector {
    /// Makes the profile. `warnings` are those from reading the file.
    pub fn finish(self, warnings: Vec<String>) -> Result<Profile> {
        self.finish_with_calls(warnings).map(|(profile, _)| profile)
    }

    pub(super) fn finish_with_calls(
        mut self,
        mut warnings: Vec<String>,
    ) -> Result<(Profile, Option<CallTable>)> {
        let (first, last) = self.extent(|_| true).unwrap_or_default();
        let others = self.extent(|process| !self.recordings.is_own(process));
        let others_ns = others.map_or(0, |(first, last)| last.abs_diff(first));
        let wall_ns = self.recordings.wall_ns().unwrap_or(0).max(others_ns);
        let is_stored =
            |replay: &super::replay::Replay| !self.needs_events && replay.has_stored_report();
        let is_stored = Vec::from_iter(self.replays.iter().map(is_stored));

        let watched_ns = |process| self.recordings.length_ns(process).unwrap_or(wall_ns);
        let guess = take(&mut self.guess);
        let mut guessed = guess.finish(&self.threads, last, watched_ns, self.calls.as_mut())?;
        warnings.extend(self.warnings_on_events(guessed.gaps, |replay| !is_stored[replay]));
        guessed.report.counters = take(&mut self.counters).into_rows();

        let (mut reports, lengths_ns) = (Vec::new(), self.recordings.replay_lengths_ns());
        for (index, replay) in take(&mut self.replays).into_iter().enumerate() {
            reports.push(if is_stored[index] {
                replay.into_stored_report(lengths_ns[index])?
            } else {
                replay.recompute(lengths_ns[index], self.calls.as_mut())?
            });
        }
        let start = self.recordings.start().unwrap_or(first);
        let (memory, memory_series) = self.memory.finish(start, &self.recordings, &mut warnings);
        let has_guesses = others.is_some() || guessed.report != Report::default();
        let is_one_stored_report = is_stored == [true] && !has_guesses;
        // The guessed report goes first, so that merging keeps the order of its tree.
        reports.splice(..0, has_guesses.then_some(guessed.report));
        let mut report = side_by_side(reports);
        if !is_one_stored_report || report.unfinished {
            report.memory = memory;
        }
        if !is_one_stored_report {
            report.wall_ns = wall_ns;
            report.process = self.recordings.process();
        }
        warnings.extend(take(&mut report.warnings).into_iter().chain(self.splitter.warnings()));
        report.warnings = warnings;
        Ok((Profile { memory_series, rank: self.rank, ..Profile::of(report) }, self.calls))
    }

    /// Warnings about what is missing from figures that were computed from events. `is_recomputed` takes the index of a
    /// replay.
    pub(super) fn warnings_on_events(
        &mut self,
        gaps: Gaps,
        is_recomputed: impl Fn(usize) -> bool,
    ) -> Vec<String> {
        let counted = [
            (self.recordings.unended() as u64, NOT_FINISHED),
            (
                gaps.unended + self.own_json.unended() as u64,
                "spans that begin and never end, which are in no row",
            ),
            (gaps.stray_ends, "ends that match no begin, which are in no row"),
            (
                gaps.overruns,
                "GPU work that outlasts later work on its stream, so that its time cannot be right",
            ),
            (self.counters.unreadable, "counter values that are not numbers, which were left out"),
            (self.samples, "stack samples, which have no duration and are in no row"),
        ];
        let counted = counted.into_iter().chain(self.recordings.gaps(is_recomputed));
        let counted = counted.filter(|it| it.0 > 0).map(|(count, what)| format!("{what}: {count}"));
        let others = self.extent(|process| !self.recordings.is_own(process));
        let stretched = others.filter(|(first, last)| last.abs_diff(*first) > LONGEST_SPAN_NS);
        let stretched = stretched.map(|_| "its events lie over a year apart, so some of their times, and the wall time, cannot be right".to_owned());
        take(&mut self.warnings).into_iter().chain(counted).chain(stretched).collect()
    }
}

/// Adds up the rows, trees, counters and GPU work of the recordings in one trace.
fn side_by_side(mut reports: Vec<Report>) -> Report {
    unify_module_names(&mut Vec::from_iter(&mut reports));
    let merged = reports.into_iter().reduce(|mut merged, mut other| {
        // Otherwise `merge` would take a copy of a recording for a later part of it.
        other.process = None;
        merged.merge(&other);
        merged
    });
    merged.unwrap_or_default()
}
