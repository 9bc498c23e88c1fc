//! Makes the report, once every event is in.

use std::cmp::Reverse;
use std::mem::take;

use anyhow::Result;
use opscope::__command::{OWN_DOMAIN, PATH_DEPTH, PATHS, derive};
use opscope::Report;
use opscope::report::{Column, OpenScope, Order};

use super::span::{Kind, Span};
use super::tree::Tree;
use super::{Collector, pairs, sweep};
use crate::profile::Profile;

/// Open scopes listed. The warning counts them all.
const OPEN_LISTED: usize = 10_000;

impl Collector {
    /// `warnings` are the reader's.
    pub fn finish(mut self, warnings: Vec<String>) -> Result<Profile> {
        let (first, last) = self.extent(|_| true);
        let others = self.extent(|process| !self.recordings.is_own(process));
        take(&mut self.halves.slices)
            .into_values()
            .for_each(|(span, ..)| self.abandon(span, i64::MAX));
        let mut strays = 0;
        for (marks, is_async) in take(&mut self.marks).into_iter().zip([false, true]) {
            strays += pairs::join(marks, is_async, &self.rows.all, &mut self.spans)?;
        }
        pairs::drop_twins(&mut self.spans);
        let unended =
            self.spans.iter().filter(|span| span.kind == Kind::Unfinished && span.end == i64::MAX);
        let counted = [
            (
                self.recordings.unended() as u64,
                "recordings that were not finished, whose latest events may be missing",
            ),
            (unended.count() as u64, "spans that begin and never end, which are in no row"),
            (strays, "ends that match no begin, which are in no row"),
            (self.counters.unreadable, "counter values that are not numbers, which were left out"),
            (self.samples, "stack samples, which have no duration and are in no row"),
            (
                self.recordings.carried_from_missing_parts(),
                "spans that began in an earlier file, whose calls there count as their self time",
            ),
            (self.recordings.lost(), "events that the trace lacks, and so these figures lack too"),
            (
                self.recordings.lost_gpu_records(),
                "records of GPU work that were dropped or invalid, which are in no figure",
            ),
        ];
        let mut report = Report::default();
        report.warnings = [warnings, take(&mut self.recordings.warnings)].concat();
        let counted = counted.into_iter().filter(|&(count, _)| count > 0);
        report.warnings.extend(counted.map(|(count, what)| format!("{what}: {count}")));
        report.wall_ns = self.recordings.wall_ns().unwrap_or(0).max(others.1.abs_diff(others.0));
        report.process = self.recordings.process();
        report.open = self.open_scopes(last);

        let mut tree = Tree::new(self.rows.id(OWN_DOMAIN, "[overflow: paths]")?);
        let sizes = (self.numbered as usize, self.threads.len());
        let span_paths = sweep::run(self.spans, self.pushes, sizes, &mut self.rows, &mut tree)?;
        let watched_ns = |process| self.recordings.length_ns(process).unwrap_or(report.wall_ns);
        report.gpu = self.gpu.charge(&span_paths, watched_ns, &mut self.rows, &mut tree);
        if tree.has_overflowed {
            report.warnings.push(format!(
                "paths past the limit of {PATHS}, or of {PATH_DEPTH} steps, stand in the tree as `[overflow: paths]`"
            ));
        }
        report.paths = tree.into_paths(&self.rows.all);
        report.rows = self.rows.all;
        report.rows.retain(|row| row.count > 0 || row.total_ns > 0 || row.gpu_ns.is_some());
        report.rows.iter_mut().for_each(derive);
        report.sort(Column::Total, Order::Descending);
        report.counters = self.counters.into_rows();
        let memory_series;
        (report.memory, memory_series) =
            self.memory.finish(self.recordings.start().unwrap_or(first), &self.recordings.lanes());
        Ok(Profile { memory_series, rank: self.rank, ..Profile::of(report) })
    }

    fn open_scopes(&self, last: i64) -> Vec<OpenScope> {
        let describe = |span: &Span| {
            let (row, mut scope) = (&self.rows.all[span.row as usize], OpenScope::default());
            (scope.name, scope.domain) = (row.name.clone(), row.domain.clone());
            let thread = self.threads.get(span.track as usize);
            scope.thread = thread.map(|thread| thread.name.as_ref().unwrap_or(&thread.tid).clone());
            scope.age_ns = span.end.min(last).abs_diff(span.start);
            scope
        };
        let unfinished = self.spans.iter().filter(|span| span.kind == Kind::Unfinished);
        let mut open: Vec<_> = unfinished.take(OPEN_LISTED).map(describe).collect();
        open.sort_by_key(|scope| Reverse(scope.age_ns));
        open
    }
}
