//! The figures of one of opscope's recordings, from its records.
//!
//! It counts as the recorder does, in ticks and by stored path, so with nothing dropped the report is the live one.
//! Figures that need only the span itself are counted as each span is read. Self time and the totals of recursive calls
//! depend on nesting, so `nesting` computes them at the end.

mod nesting;
mod parents;
mod periodic;
mod tally;

use anyhow::Result;
use opscope_format::clock::Rate;
use opscope_format::live::frames;
use opscope_format::names::{Catalog, IdMap};
use opscope_format::record::unfinished::{self, Unfinished};
use opscope_format::record::{Details, Dictionary, GpuWork, Kind, NO_CALL, Record, Span};
use opscope_format::report::Report;
use opscope_format::totals::GpuTotals;

use super::calls::CallTable;
use super::counters::Counters;
use super::guess::busy_ns;
use super::split::Splitter;
use super::{add, finish};
use crate::limits;
use nesting::Frame;
use parents::Links;
use periodic::EndedCall;
use tally::Tally;

#[derive(Default)]
pub struct Replay {
    dictionary: Dictionary,
    tally: Tally,
    /// Each thread's frames, in the order in which they ended.
    threads: Vec<(u32, Vec<Frame>)>,
    thread_places: IdMap<u32, usize>,
    /// The thread that the last frame was on, as an index in `threads`.
    last_thread: usize,
    /// The self times that spans state, by their numbers.
    stated_times: IdMap<u32, u64>,
    /// Present if the caller wants each call's parent, or rows are split.
    links: Option<Links>,
    /// Where rows are split: the variant of each call that has an id. `waiting` holds polls and bodies until their
    /// call's variant is known.
    variants: IdMap<u64, String>,
    waiting: Vec<(u32, Span<'static>, Details)>,
    /// Unfinished spans. Their ages are in ticks.
    open: Vec<Unfinished>,
    /// The bytes of text in `open`. They need a limit, because a native trace stores a name once however often it is
    /// used.
    open_bytes: usize,
    /// The system's ids of the threads that have open scopes, where the records have other ids.
    pub system_ids: IdMap<u32, Option<u32>>,
    /// The futures, tasks and custom operators that have ended. A periodic report may still list them as open.
    ended: Vec<EndedCall>,
    counters: Counters,
    gpu: GpuTotals,
    gpu_runs: IdMap<u64, Vec<(u64, u64)>>,
    rate: Option<Rate>,
    /// The number of files that hold parts of the recording. `stored` has the reports that those files end with.
    parts: usize,
    stored: Vec<Report>,
}

impl Replay {
    pub fn new(keeps_links: bool) -> Self {
        Self { links: keeps_links.then(Links::default), ..Self::default() }
    }

    pub fn dictionary(&self) -> &Dictionary {
        &self.dictionary
    }

    pub fn begin_part(&mut self) {
        self.parts += 1;
        // A scope that was open at the end of an earlier part may have ended since. If not, this part lists it again.
        self.open.clear();
        self.open_bytes = 0;
    }

    pub fn add_stored_report(&mut self, report: Report) {
        self.stored.push(report);
    }

    /// Whether every part ends with its report.
    pub fn has_stored_report(&self) -> bool {
        self.stored.len() == self.parts
    }

    /// Whether the stored report needs nothing from the events.
    pub fn has_final_report(&self) -> bool {
        self.has_stored_report() && self.stored.last().is_none_or(|report| !report.unfinished)
    }

    /// The calls that the parts' reports count, if every part has one.
    pub fn calls_in_stored_report(&self) -> Option<u64> {
        self.has_stored_report()
            .then(|| self.stored.iter().map(calls_in).fold(0, u64::saturating_add))
    }

    /// Takes a record. `number` tells its event from all others.
    #[inline]
    pub fn take(&mut self, record: &Record<'_>, number: u32, split: &mut Splitter) -> Result<()> {
        match record {
            Record::Span(span) if span.details.is_none() && self.links.is_none() => {
                let slot = self.tally.slot(span.path, &self.dictionary);
                self.tally.count(slot, span.end - span.start);
                self.keep(span, Frame::new(span, Kind::Scope, slot, number));
            }
            Record::Span(span) => self.detailed_span(span, number, split)?,
            Record::Gpu(work) => self.gpu_work(work, number),
            Record::Counter(counter) => {
                let (name, is_update) = (self.dictionary.name(counter.name), record.is_event());
                self.counters.add(
                    name.domain,
                    name.name,
                    counter.time.into(),
                    counter.value,
                    is_update,
                )?;
            }
            Record::End(end) => {
                self.rate = Some(end.rate);
                self.stored.extend(end.report.cloned());
            }
            definition => self.dictionary.learn(definition),
        }
        Ok(())
    }

    /// Notes where the last span or GPU work was pushed or launched. In JSON an arrow says that.
    pub fn note_origin(&mut self, thread: u32, time: u64) {
        self.links.iter_mut().for_each(|links| links.note_origin(thread, time));
    }

    #[inline]
    fn keep(&mut self, span: &Span<'_>, frame: Frame) {
        if self.threads.get(self.last_thread).is_none_or(|&(id, _)| id != span.thread.id) {
            let new = self.threads.len();
            self.last_thread = *self.thread_places.entry(span.thread.id).or_insert(new);
            self.threads.extend((self.last_thread == new).then(|| (span.thread.id, Vec::new())));
        }
        self.threads[self.last_thread].1.push(frame);
    }

    fn detailed_span(&mut self, span: &Span<'_>, number: u32, split: &mut Splitter) -> Result<()> {
        let details = span.details.copied().unwrap_or_default();
        self.links.iter_mut().for_each(|links| links.add_span(span, &details, number));
        if details.is_unfinished {
            self.list_as_open(span);
            return Ok(());
        }
        if matches!(details.kind, Kind::Future | Kind::Task | Kind::Operator) {
            self.ended.push(EndedCall { path: span.path, start: span.start, end: span.end });
        }
        let mut variant = None;
        if split.is_on() {
            // A poll or a body takes the variant of its call, which ends later and has the arguments.
            if matches!(details.kind, Kind::Poll | Kind::Body | Kind::BodyPoll | Kind::AsyncBody) {
                let &Span { thread, path, start, end, .. } = span;
                let span =
                    Span { thread, path, start, end, details: None, args: Default::default() };
                self.waiting.push((number, span, details));
                return Ok(());
            }
            let name = self.dictionary.name(self.dictionary.path(span.path).name);
            variant = split.variant(name.variant, span.args);
            if let Some(variant) = variant.as_ref().filter(|_| details.call != NO_CALL) {
                self.variants.insert(details.call, variant.clone());
            }
        }
        self.count(span, &details, variant.as_deref(), number)
    }

    fn count(
        &mut self,
        span: &Span<'_>,
        details: &Details,
        variant: Option<&str>,
        number: u32,
    ) -> Result<()> {
        let slot = match variant {
            Some(variant) => self.tally.split_slot(span.path, variant, &mut self.dictionary)?,
            None => self.tally.slot(span.path, &self.dictionary),
        };
        let (duration, stated) = (span.end - span.start, details.stated_time.unwrap_or(0));
        let (counted, total) = match details.kind {
            Kind::Scope => (Some(duration), 0),
            Kind::Poll | Kind::Wait | Kind::Bound => (None, 0),
            Kind::Body => (Some(stated), stated),
            Kind::BodyPoll => (None, stated),
            Kind::Task | Kind::Operator => {
                (Some(duration), if details.is_recursive { 0 } else { duration })
            }
            Kind::Future | Kind::AsyncBody => (Some(stated), 0),
        };
        counted.into_iter().for_each(|ticks| self.tally.count(slot, ticks));
        let (row, path) = self.tally.figures(slot);
        add(&mut row.total, total);
        add(&mut path.total, total);
        row.optional.work.add(details.work);
        if details.kind == Kind::Future {
            row.optional.add_latency(duration);
        }
        if let Some(queued) = details.queued.filter(|_| details.kind != Kind::Bound) {
            row.optional.add_queued(1, queued.dependency_wait(), queued.worker_wait());
        }
        if details.kind.is_on_stack() {
            self.stated_times.extend(details.stated_time.map(|ticks| (number, ticks)));
            let frame = Frame::new(span, details.kind, slot, number);
            self.keep(span, frame.stating_its_time(details.stated_time.is_some()));
        }
        Ok(())
    }

    fn list_as_open(&mut self, span: &Span<'_>) {
        if self.open.len() < finish::OPEN_LISTED && self.open_bytes < limits::ALL_NAME_BYTES {
            let mut listed = frames::describe(span, &self.dictionary, span.end - span.start);
            let scope = &mut listed.scope;
            scope.thread_id = scope
                .thread_id
                .and_then(|id| self.system_ids.get(&id).copied().unwrap_or(Some(id)));
            let texts = [
                Some(&scope.domain),
                Some(&scope.name),
                scope.thread.as_ref(),
                scope.args.as_ref(),
            ];
            self.open_bytes += texts.into_iter().flatten().map(String::len).sum::<usize>();
            self.open.push(listed);
        }
    }

    fn gpu_work(&mut self, work: &GpuWork, number: u32) {
        self.gpu.add_run(work.name, work.duration_ns, work.bytes());
        // If the trace does not define the owner's path, the work is unattributed.
        let is_known = self.dictionary.path(work.owner).name != 0;
        let work = &GpuWork { owner: if is_known { work.owner } else { 0 }, ..*work };
        self.gpu.charge(work.name, work.owner, work.duration_ns);
        let end_ns = work.start_ns.saturating_add(work.duration_ns);
        self.gpu_runs.entry(work.device).or_default().push((work.start_ns, end_ns));
        self.links.iter_mut().for_each(|links| links.add_gpu_work(work, number));
    }

    /// The reports of the parts, as one, with whatever the events have that is newer. `watched_ns` is the length of
    /// the recording's parts.
    pub fn into_stored_report(mut self, watched_ns: u64) -> Result<Report> {
        let mut report = self.take_stored_report().unwrap_or_default();
        if report.unfinished {
            self.update_periodic(&mut report, watched_ns)?;
        }
        Ok(report)
    }

    fn take_stored_report(&mut self) -> Option<Report> {
        std::mem::take(&mut self.stored).into_iter().reduce(|mut whole, part| {
            whole.merge(&part);
            whole
        })
    }

    /// The rows, the tree, the counters, the GPU section and the open scopes that the events give.
    /// `watched_ns` is the length of the recording's parts.
    pub fn recompute(mut self, watched_ns: u64, calls: Option<&mut CallTable>) -> Result<Report> {
        for (number, span, details) in std::mem::take(&mut self.waiting) {
            let variant = self.variants.get(&details.call).cloned();
            self.count(&span, &details, variant.as_deref(), number)?;
        }
        let mut gpu_times = self.gpu.times(&self.dictionary);
        let links = self.links.take();
        let mut linker = links.map(|links| links.linker(calls, &mut gpu_times, &self.dictionary));
        for (thread, frames) in std::mem::take(&mut self.threads) {
            nesting::walk(thread, frames, &self.stated_times, &mut self.tally, linker.as_mut())?;
        }
        linker.into_iter().for_each(parents::Linker::finish);

        let rate = self.rate.unwrap_or(self.dictionary.timeline.last().rate);
        let stored = self.has_stored_report().then(|| self.take_stored_report()).flatten();
        let mut report = self.tally.into_totals().to_report(&gpu_times, &self.dictionary, rate);
        self.gpu.busy_ns =
            self.gpu_runs.into_iter().map(|(it, runs)| (it, busy_ns(runs))).collect();
        report.gpu = self.gpu.section(&self.dictionary, |_| watched_ns);
        report.counters = self.counters.into_rows();
        self.open.iter_mut().for_each(|it| it.scope.age_ns = rate.ns(it.scope.age_ns));
        report.open = unfinished::nested(self.open);
        let counted = stored.filter(|stored| stored.lost.events == 0).map_or(0, |it| calls_in(&it));
        report.warnings.extend(missing_calls(calls_in(&report), counted));
        Ok(report)
    }
}

fn calls_in(report: &Report) -> u64 {
    report.rows.iter().map(|row| row.count).fold(0, u64::saturating_add)
}

/// A warning if the events hold fewer calls than the stored report counts. This is the only sign that `min_duration`
/// has left out short spans. Use it only for a trace that dropped no events, since drops have a warning of their own.
pub fn missing_calls(found: u64, counted: u64) -> Option<String> {
    (found < counted).then(|| {
        format!(
            "the events hold {found} of the {counted} calls that the stored report counts, \
             as when `min_duration` leaves out short ones"
        )
    })
}
