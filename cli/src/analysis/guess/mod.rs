//! The figures of spans that do not say which path they are on: those of other tools, and those of
//! traces that opscope wrote before it stored paths.
//!
//! A few bytes of each event are kept. Once all are in, `pairs` joins begins to ends, `sweep` walks
//! the spans in order of time to guess the tree, and `gpu` charges PyTorch's kernels to their paths.

mod execution;
mod gpu;
mod older;
mod pairs;
mod span;
mod sweep;
pub mod tools;
mod tree;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::mem::take;

use anyhow::Result;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use opscope_format::limits::{PATH_DEPTH, PATHS};
use opscope_format::names::OWN_DOMAIN;
use opscope_format::report::{Column, OpenScope, Order, Report, editing};

pub use gpu::busy_ns;

use super::calls::CallTable;
use super::collect::Thread;
use super::finish::OPEN_LISTED;
use super::split::Splitter;
use crate::chrome::{Event, Phase, text};
use gpu::Gpu;
use older::UnmatchedEvents;
use pairs::Mark;
use span::{Kind, Push, Rows, Span};
use tree::Tree;

/// Where an event stands in its file.
#[derive(Clone, Copy)]
pub struct EventPosition {
    pub process: u32,
    pub track: u32,
    pub number: u32,
    /// Whether opscope recorded its process.
    pub is_own: bool,
}

#[derive(Default)]
pub struct Guess {
    rows: Rows,
    spans: Vec<Span>,
    /// The begin and end events: first those on threads, and then the async ones.
    marks: [Vec<Mark>; 2],
    pushes: Vec<Push>,
    halves: UnmatchedEvents,
    gpu: Gpu,
    processes: HashMap<u32, tools::Process>,
    /// The rows of MXNet's frames, tasks and events, which have no self time. See `tools::begins_range`.
    ranges: HashSet<u32>,
    pub keeps_exact_names: bool,
    /// One more than the greatest number of any event that has been kept.
    numbers: usize,
}

pub struct Guessed {
    /// With rows, a tree, GPU work and open scopes.
    pub report: Report,
    pub gaps: Gaps,
}

/// Events that make no whole span, or one that cannot be right.
#[derive(Clone, Copy)]
pub struct Gaps {
    pub unended: u64,
    pub stray_ends: u64,
    pub overruns: u64,
}

impl Guess {
    /// Takes an event. Returns the times that it covers, if it is part of a span.
    #[inline]
    pub fn take(
        &mut self,
        event: &Event<'_>,
        phase: Phase,
        position: EventPosition,
        split: &mut Splitter,
    ) -> Result<Option<(i64, i64)>> {
        let times = match phase {
            Phase::FlowStart | Phase::FlowEnd if position.is_own => {
                return self.older_arrow(event, phase, position).map(|()| None);
            }
            Phase::Complete => self.complete(event, position, split)?,
            Phase::AsyncBegin if position.is_own => self.older_begin(event, position, split)?,
            Phase::AsyncEnd if position.is_own && self.older_end(event, position)? => {
                (event.time()?, event.time()?)
            }
            Phase::Begin | Phase::End | Phase::AsyncBegin | Phase::AsyncEnd => {
                self.mark(event, phase, position, split)?
            }
            _ => return Ok(None),
        };
        self.numbers = position.number as usize + 1;
        Ok(Some(times))
    }

    pub fn name_process(&mut self, process: u32, name: &str) {
        self.processes.insert(process, tools::Process::of(name));
    }

    pub fn process_name(&self, process: u32) -> Option<&str> {
        if let tools::Process::Named(name) = self.processes.get(&process)? {
            Some(name)
        } else {
            None
        }
    }

    #[inline]
    fn name<'a>(&self, event: &Event<'a>, position: EventPosition) -> Result<Cow<'a, str>> {
        Ok(match text(event.name)? {
            exact if self.keeps_exact_names || position.is_own => exact,
            Cow::Borrowed(name) => tools::grouped_name(name),
            Cow::Owned(name) => tools::grouped_name(&name).into_owned().into(),
        })
    }

    /// The row of an event that begins a span.
    #[inline]
    fn row(
        &mut self,
        event: &Event<'_>,
        position: EventPosition,
        split: &mut Splitter,
    ) -> Result<u32> {
        let recorded =
            event.variant.filter(|_| position.is_own).map(|it| text(Some(it))).transpose()?;
        let added = split.is_on().then(|| {
            let args = split.pack(event.args, position.is_own);
            split.variant(recorded.as_deref(), args.args())
        });
        let added = added.flatten();
        let variant = added.as_deref().or(recorded.as_deref());
        self.rows.split_id(&text(event.cat)?, &self.name(event, position)?, variant)
    }

    #[inline]
    fn complete(
        &mut self,
        event: &Event<'_>,
        position: EventPosition,
        split: &mut Splitter,
    ) -> Result<(i64, i64)> {
        let (category, (start, end)) = (text(event.cat)?, event.interval()?);
        let times = (start, end.unwrap_or(start));
        let name = text(event.name)?;
        if (!position.is_own || category == OWN_DOMAIN)
            && tools::repeats_others(event, &category, &name)
        {
            return Ok(times);
        }
        if position.is_own && end.is_some() {
            let span = Span::new(
                Kind::Call,
                self.row(event, position, split)?,
                position.track,
                times,
                position.number,
            );
            self.older_span(span, &super::own_json::details(event, 0), false);
            return Ok(times);
        }
        if end.is_some() && self.gpu.work(event, (&category, &name), position, times)? {
            return Ok(times);
        }
        if category == "Op"
            && let Some(process) = self
                .processes
                .get(&position.process)
                .filter(|it| !matches!(it, tools::Process::Named(_)))
                .cloned()
        {
            // TensorFlow's process for all streams repeats the kernels of the others. It is used only if the device has
            // no process for a single stream.
            let has_streams = |all: u64| {
                self.processes.values().any(|it| matches!(*it, tools::Process::Stream { device, domain: "gpu_kernel", .. } if device == all))
            };
            if !matches!(process, tools::Process::AllStreams { device } if has_streams(device)) {
                let row = self.row(event, position, split)?;
                self.gpu.on_stream(&process, (&name, row), position, times)?;
            }
            return Ok(times);
        }
        let is_launch = self.gpu.caller(event, &category, position.number);
        let kind = match end {
            None => Kind::Unfinished,
            Some(_) if is_launch => Kind::Launch,
            Some(_) => Kind::Call,
        };
        let row = self.row(event, position, split)?;
        self.spans.push(Span::new(
            kind,
            row,
            position.track,
            (start, end.unwrap_or(i64::MAX)),
            position.number,
        ));
        Ok(times)
    }

    fn mark(
        &mut self,
        event: &Event<'_>,
        phase: Phase,
        position: EventPosition,
        split: &mut Splitter,
    ) -> Result<(i64, i64)> {
        let is_end = matches!(phase, Phase::End | Phase::AsyncEnd);
        let is_async = matches!(phase, Phase::AsyncBegin | Phase::AsyncEnd);
        let (mut key, mut may_be_twin) = (position.track.into(), false);
        if is_async {
            let (id, is_local) = event.async_id()?;
            let whose =
                (is_local.then_some(position.process), text(event.cat)?, text(event.scope)?, &id);
            (key, may_be_twin) = (FixedState::default().hash_one(whose), id == text(event.tid)?);
        }
        let time = event.time()?;
        let row = match is_end {
            true => self.rows.id(&text(event.cat)?, &self.name(event, position)?)?,
            false => self.row(event, position, split)?,
        };
        if tools::begins_range(
            phase,
            &text(event.cat)?,
            may_be_twin,
            self.processes.get(&position.process),
        ) {
            self.ranges.insert(row);
        }
        let mark = Mark::new(key, time, position.number, row, is_end, may_be_twin);
        self.marks[usize::from(is_async)].push(mark);
        Ok((time, time))
    }

    /// Keeps each piece of GPU work, for an execution.
    pub fn keep_gpu_work(&mut self) {
        self.gpu.kept = Some(Vec::new());
    }

    /// Makes spans of the begins and the ends.
    fn join_pairs(&mut self) -> Result<Gaps> {
        take(&mut self.halves.slices)
            .into_values()
            .for_each(|(span, _)| self.abandon(span, i64::MAX));
        let mut stray_ends = 0;
        for (marks, is_async) in take(&mut self.marks).into_iter().zip([false, true]) {
            stray_ends += pairs::join(marks, is_async, &self.rows.all, &mut self.spans)?;
        }
        pairs::drop_twins(&mut self.spans);
        let ranges = self
            .spans
            .iter_mut()
            .filter(|it| it.kind == Kind::Call && self.ranges.contains(&it.row));
        ranges.for_each(|span| span.kind = Kind::Task);
        self.gpu.find_launchers(&mut self.spans, &self.rows.all);
        let is_unended = |span: &&Span| span.kind == Kind::Unfinished && span.end == i64::MAX;
        let unended = self.spans.iter().filter(is_unended).count() as u64;
        Ok(Gaps { unended, stray_ends, overruns: self.gpu.overruns() })
    }

    /// Guesses the call tree and makes the report. `last` is the latest time in the trace, and `watched_ns` takes a
    /// process.
    pub fn finish(
        mut self,
        threads: &[Thread],
        last: i64,
        watched_ns: impl Fn(u32) -> u64,
        mut calls: Option<&mut CallTable>,
    ) -> Result<Guessed> {
        let gaps = self.join_pairs()?;
        let mut report = Report::default();
        report.open = self.open_scopes(threads, last);

        let mut tree = Tree::new(self.rows.id(OWN_DOMAIN, "[overflow: paths]")?);
        let (sizes, rows) = ((self.numbers, threads.len()), &mut self.rows);
        // Guessed calls are added to the table before any replay's, so the table's paths can follow the tree's
        // numbering.
        let span_paths =
            sweep::run(self.spans, self.pushes, sizes, rows, &mut tree, calls.as_deref_mut())?;
        report.gpu =
            self.gpu.charge(&span_paths, watched_ns, rows, &mut tree, calls.as_deref_mut());
        if tree.has_overflowed {
            report.warnings.push(format!(
                "paths past the limit of {PATHS}, or of {PATH_DEPTH} steps, stand in the tree as `[overflow: paths]`"
            ));
        }
        if let Some(calls) = calls {
            calls.paths = tree.names(&rows.all);
        }
        report.paths = tree.into_paths(&rows.all);
        report.rows = self.rows.all;
        report.rows.retain(|row| row.count > 0 || row.total_ns > 0 || row.gpu_ns.is_some());
        editing::derive(&mut report);
        report.sort(Column::Total, Order::Descending);
        Ok(Guessed { report, gaps })
    }

    fn open_scopes(&self, threads: &[Thread], last: i64) -> Vec<OpenScope> {
        let describe = |span: &Span| {
            let (row, mut scope) = (&self.rows.all[span.row as usize], OpenScope::default());
            (scope.name, scope.domain) = (row.name.clone(), row.domain.clone());
            scope.thread = threads.get(span.track as usize).map(|thread| thread.label().to_owned());
            scope.age_ns = span.end.min(last).abs_diff(span.start);
            scope
        };
        let unfinished = self.spans.iter().filter(|span| span.kind == Kind::Unfinished);
        let mut open: Vec<_> = unfinished.take(OPEN_LISTED).map(describe).collect();
        open.sort_by_key(|scope| Reverse(scope.age_ns));
        open
    }
}
