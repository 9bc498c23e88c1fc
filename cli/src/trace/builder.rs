//! Takes records, and links their spans once all are in.

use std::cmp::Reverse;
use std::mem::take;

use anyhow::Result;
use opscope_format::Number;
use opscope_format::limits::PATH_DEPTH;
use opscope_format::names::{Catalog, DEFAULT_DOMAIN, IdMap};
use opscope_format::record::{Details, Kind, NO_CALL};

use super::call::{Call, Frame, Placing};
use super::lifetimes;
use super::memory::Memory;
use super::model::{Chart, ChartKind, Point, Trace};
use super::nesting::{Nesting, Pass};
use super::parents::{Ids, Linker};
use super::samples::{Claimant, Owner, Samples};
use super::sums::{EndedCall, Sums};
use super::tally::{Tally, add};
use super::within::Within;
use crate::read::names::Names;
use crate::read::{
    Drawn, FlowPoint, Label, NONE, Options, Origin, Purpose, Reader, Record, Sink, Span, Splitter,
    Tables, room,
};

impl Trace {
    /// Reads the files that `feed` gives to the reader.
    pub fn read(
        options: &Options,
        feed: impl FnOnce(&mut Reader<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut builder = Builder {
            purpose: options.purpose,
            keeps_calls: options.keeps_calls(),
            keeps_charts: options.keeps_charts,
            within: options.within.as_deref().map(Within::new),
            ..Builder::default()
        };
        let mut reader = Reader::new(options, &mut builder);
        feed(&mut reader)?;
        let (mut tables, arguments) = reader.finish()?;
        let (self_times, releasers) = builder.link(&mut tables)?;
        let Builder { calls, origins, flows, charts, points, samples, tally, sums, memory, .. } =
            builder;
        let mut trace = Self {
            sample_warnings: Vec::new(),
            tables,
            arguments,
            calls,
            origins,
            self_times,
            releasers,
            flows,
            charts,
            points,
            samples,
            is_within: options.within.is_some(),
            tally,
            sums,
            memory,
        };
        if options.purpose > Purpose::Report {
            trace.note_sample_warnings();
        }
        Ok(trace)
    }
}

/// A span that had not ended. It is held back until it is known that no later part has it too.
struct Unfinished {
    call: Call,
    ids: Ids,
    part: usize,
}

#[derive(Default)]
struct Builder {
    purpose: Purpose,
    keeps_calls: bool,
    keeps_charts: bool,
    within: Option<Within>,
    /// By track.
    frames: Vec<Vec<Frame>>,
    calls: Vec<Call>,
    origins: Vec<Origin>,
    /// By the index of a call, up to the last that has any.
    ids: Vec<Ids>,
    unfinished: Vec<Unfinished>,
    tally: Tally,
    /// By recording.
    sums: Vec<Sums>,
    memory: Memory,
    /// Where rows are split: the variant of each call, by its recording and its id. A poll or a body takes the variant
    /// of its call, which ends later. So such parts are counted at the end.
    variants: IdMap<(u32, u64), String>,
    parts: Vec<(u32, Details)>,
    flows: Vec<FlowPoint>,
    chart_ids: Names,
    charts: Vec<Chart>,
    points: Vec<Point>,
    samples: Samples,
}

impl Sink for Builder {
    #[inline]
    fn take(
        &mut self,
        record: &Record<'_>,
        tables: &mut Tables,
        splitter: &mut Splitter,
    ) -> Result<()> {
        if self.sums.len() < tables.recordings.len() {
            self.sums.resize_with(tables.recordings.len(), Sums::default);
        }
        match *record {
            Record::Span(ref span) => return self.span(span, tables, splitter),
            Record::Counter { process, name, time, value, .. } if self.keeps_charts => {
                let name = match name.domain {
                    DEFAULT_DOMAIN => name.name.to_owned(),
                    domain => format!("{domain}:{}", name.name),
                };
                self.plot(process, ChartKind::Counter, &name, time, value)?;
            }
            Record::Memory(ref change) if self.keeps_charts => {
                let total = Number::Float(change.total as f64);
                self.plot(change.process, ChartKind::Memory, change.device, change.time, total)?;
            }
            Record::Counter { .. } | Record::Memory(_) if self.purpose > Purpose::Report => {}
            Record::Counter { recording, name, time, value, is_update, .. } => {
                let window = tables.recordings[recording as usize].window;
                if time < window.to {
                    self.sums[recording as usize].counters.add(
                        name,
                        time,
                        value,
                        is_update && time >= window.from,
                    )?;
                }
            }
            Record::Memory(ref change) => self.memory.update(change, tables),
            Record::Samples(ref record) => return self.samples.add(record),
            Record::Flow(point) => room::push(&mut self.flows, point),
            Record::Point { process, name, time, value } => {
                self.plot(process, ChartKind::Counter, name, time, value)?;
            }
        }
        Ok(())
    }
}

impl Builder {
    fn plot(
        &mut self,
        process: u32,
        kind: ChartKind,
        name: &str,
        time: i64,
        value: Number,
    ) -> Result<()> {
        let owner = 2 * u64::from(process) + kind as u64;
        let chart = self.chart_ids.id(itoa::Buffer::new().format(owner), name)?;
        if chart as usize == self.charts.len() {
            self.charts.push(Chart { process, kind, name: name.to_owned() });
        }
        room::push(&mut self.points, Point { time, value, chart });
        Ok(())
    }

    #[inline]
    fn span(
        &mut self,
        span: &Span<'_>,
        tables: &mut Tables,
        splitter: &mut Splitter,
    ) -> Result<()> {
        let label = *tables.label(span.label);
        let recording = &mut tables.recordings[label.recording as usize];
        let sums = &mut self.sums[label.recording as usize];
        if label.kind.is_some() {
            sums.reached = sums.reached.max(Some(span.end));
        } else {
            recording.reached = recording.reached.max(span.end);
        }
        let ends_before_part =
            recording.from > recording.zero && recording.window.to <= recording.from;
        if ends_before_part || !recording.window.overlaps(span.start, span.end) {
            return Ok(());
        }
        let part = recording.parts;
        let &Span { start, end, track, event, .. } = span;
        if let Some(kind) = label.kind.filter(|_| !label.is_unfinished) {
            sums.calls += u64::from(!matches!(
                kind,
                Kind::Poll | Kind::BodyPoll | Kind::Wait | Kind::Bound | Kind::Lifetime
            ));
        }
        if self.within.as_mut().is_some_and(|within| !within.has(span.label, tables)) {
            self.claim_samples((track, start, end), &label, Owner::LEFT_OUT, tables);
            return Ok(());
        }
        let mut call = Call {
            start,
            end,
            label: span.label,
            track,
            event,
            origin: NONE,
            parent: NONE,
            order: NONE,
        };
        // For a stored report, the host's spans are read only so that they can claim samples.
        if self.purpose == Purpose::Report
            || self.purpose == Purpose::StoredReport && label.kind.is_none()
        {
            call.label = self.sum(span, &label, tables, splitter)?;
        }
        let mut ids = Ids::default();
        if self.keeps_calls {
            if let Some(&origin) = span.origin {
                call.origin = self.origins.len() as u32;
                room::push(&mut self.origins, origin);
            }
            if let Some(&Details { call, parent, queued, .. }) = span.details {
                ids =
                    Ids { call, parent, released_by: queued.map_or(NO_CALL, |it| it.released_by) };
            }
        }
        if label.is_unfinished {
            room::push(&mut self.unfinished, Unfinished { call, ids, part });
        } else {
            self.keep(call, &label, ids, tables);
        }
        Ok(())
    }

    #[inline(always)]
    fn claim_samples(
        &mut self,
        (track, start, end): (u32, i64, i64),
        label: &Label,
        owner: Owner,
        tables: &Tables,
    ) {
        if self.samples.sampling.is_some()
            && let Some(kind) = label.kind.filter(|kind| kind.is_on_stack())
        {
            let recording = &tables.recordings[label.recording as usize];
            let start = recording.on_timeline(start);
            // A killed process's trace may end at its last heartbeat, but its threads ran on in the scopes that they
            // left open. Those last samples are the ones that show a crash. A process that still runs is read after
            // the sampler has ended, so it has no such samples.
            let is_open_for_good = label.is_unfinished && recording.is_unfinished();
            let end = if is_open_for_good { i64::MAX } else { recording.on_timeline(end) };
            let may_overlap = label.drawn == Drawn::Apart;
            self.samples.claim(tables, track, &Claimant { start, end, owner, kind, may_overlap });
        }
    }

    #[inline(always)]
    fn keep(&mut self, call: Call, label: &Label, ids: Ids, tables: &Tables) {
        let order = self.calls.len() as u32;
        let owner = Owner(if self.keeps_calls { order } else { call.label });
        self.claim_samples((call.track, call.start, call.end), label, owner, tables);
        if self.purpose == Purpose::StoredReport {
            return;
        }
        // A drawing needs parents only where spans may partly overlap. opscope draws such spans apart.
        let needs_parent = self.purpose != Purpose::Drawing
            || tables.recordings[label.recording as usize].identity.is_none();
        if label.kind.is_some_and(Kind::is_on_stack) && needs_parent {
            if self.frames.len() <= call.track as usize {
                self.frames.resize_with(call.track as usize + 1, Vec::new);
            }
            let frame = Frame { start: call.start, end: call.end, label: call.label, call: order };
            room::push(&mut self.frames[call.track as usize], frame);
        }
        if self.keeps_calls {
            room::push(&mut self.calls, Call { order, ..call });
        }
        while ids != Ids::default()
            && self.purpose != Purpose::Drawing
            && self.ids.len() < self.calls.len()
        {
            let is_own = self.ids.len() == order as usize;
            room::push(&mut self.ids, if is_own { ids } else { Ids::default() });
        }
    }

    /// Adds the figures that need only the span itself. Returns its label, which a split may have changed.
    #[inline]
    fn sum(
        &mut self,
        span: &Span<'_>,
        label: &Label,
        tables: &mut Tables,
        splitter: &mut Splitter,
    ) -> Result<u32> {
        let sums = &mut self.sums[label.recording as usize];
        let mut id = span.label;
        let Some(kind) = label.kind else {
            sums.add_gpu_work(span, label, tables);
            return Ok(id);
        };
        if label.is_unfinished {
            sums.list_as_open(span, label, tables);
            return Ok(id);
        }
        // An importer has split its rows already, and its paths with them.
        let recording = &tables.recordings[label.recording as usize];
        if splitter.is_on() && recording.identity.is_some() {
            let details = span.details.copied().unwrap_or_default();
            if matches!(kind, Kind::Poll | Kind::Body | Kind::BodyPoll | Kind::AsyncBody) {
                self.parts.push((self.calls.len() as u32, details));
                return Ok(id);
            }
            if let Some(variant) =
                splitter.variant(recording.dictionary.name(label.name).variant, span.args)
            {
                id = with_variant(tables, label, &variant)?;
                if details.call != NO_CALL {
                    self.variants.insert((label.recording, details.call), variant);
                }
            }
        }
        self.tally.add_labels(tables);
        if kind == Kind::Scope && span.details.is_none() {
            self.tally.count(id, span.end.abs_diff(span.start));
            return Ok(id);
        }
        let recording = &tables.recordings[label.recording as usize];
        let details = span.details.copied().unwrap_or(Details::of(kind));
        self.tally.count_detailed(id, (span.start, span.end), &details, recording.bounds());
        if matches!(kind, Kind::Future | Kind::Task | Kind::Operator)
            && recording.identity.is_some()
        {
            room::push(
                &mut sums.ended,
                EndedCall { name: label.name, start: span.start, end: span.end },
            );
        }
        Ok(id)
    }

    /// Returns each call's self time and releaser, if a table is wanted.
    fn link(&mut self, tables: &mut Tables) -> Result<(Vec<u64>, IdMap<u32, u32>)> {
        self.sums.resize_with(tables.recordings.len(), Sums::default);
        for (recording, sums) in tables.recordings.iter_mut().zip(&mut self.sums) {
            let reached = sums.reached.filter(|_| recording.identity.is_some());
            recording.reached =
                reached.map_or(i64::MIN, |it| recording.on_timeline(it)).max(recording.reached);
            sums.forget_open_before(recording.parts);
        }
        // They were listed from the outermost, and a stack has its frames from the innermost.
        let mut unfinished = take(&mut self.unfinished);
        unfinished.sort_by_key(|it| (it.call.end, Reverse(it.call.start), Reverse(it.call.event)));
        for Unfinished { call, ids, part } in unfinished {
            let label = *tables.label(call.label);
            if part == tables.recordings[label.recording as usize].parts {
                self.keep(call, &label, ids, tables);
            }
        }
        self.samples.finish(tables)?;
        self.split_parts(tables)?;
        if self.purpose == Purpose::Explanation {
            lifetimes::relabel_as_futures(tables, &mut self.calls, &self.ids, &mut self.frames);
        }

        let placings = Placing::of_all(tables);
        let mut nesting =
            Nesting { containers: vec![NONE; self.calls.len()], self_times: Vec::new() };
        if self.purpose == Purpose::Table || self.purpose <= Purpose::Report {
            nesting.self_times = vec![0; self.calls.len()];
        }
        let mut tally = Some(&mut self.tally).filter(|_| self.purpose <= Purpose::Report);
        if let Some(tally) = &mut tally {
            tally.add_labels(tables);
        }
        let mut pass = Pass { placings: &placings, tally, nesting: &mut nesting };
        let mut frames = take(&mut self.frames);
        let have_overlaps =
            frames.iter_mut().zip(0..).map(|(frames, track)| pass.run(track, frames));
        let have_overlaps = have_overlaps.collect::<Result<Vec<_>>>()?;
        let mut releasers = IdMap::default();
        if self.purpose == Purpose::Drawing {
            for (call, &container) in self.calls.iter_mut().zip(&nesting.containers) {
                call.parent = container;
            }
        } else if self.keeps_calls {
            let mut linker = Linker {
                tables,
                placings: &placings,
                calls: &mut self.calls,
                origins: &self.origins,
                ids: &take(&mut self.ids),
                containers: &nesting.containers,
                frames: &frames,
                have_overlaps: &have_overlaps,
                wholes: IdMap::default(),
                scopes: Default::default(),
            };
            linker.link();
            let bound_work = linker.bound_work(&nesting.self_times);
            self.samples.move_to_binders(&bound_work);
            if self.purpose == Purpose::Table {
                releasers = linker.join_parts(&bound_work, &mut nesting.self_times);
            } else {
                self.split_bound_time(&bound_work, &nesting.self_times);
            }
        }
        if self.purpose <= Purpose::Report {
            self.split_gpu_times(tables);
        }
        Ok((nesting.self_times, releasers))
    }

    fn split_parts(&mut self, tables: &mut Tables) -> Result<()> {
        let parts = take(&mut self.parts);
        for (index, details) in &parts {
            let call = &mut self.calls[*index as usize];
            let label = *tables.label(call.label);
            if let Some(variant) = self.variants.get(&(label.recording, details.call)) {
                call.label = with_variant(tables, &label, variant)?;
            }
            self.tally.add_labels(tables);
            let bounds = tables.recordings[label.recording as usize].bounds();
            self.tally.count_detailed(call.label, (call.start, call.end), details, bounds);
        }
        for frame in self.frames.iter_mut().flatten().filter(|_| !parts.is_empty()) {
            frame.label = self.calls[frame.call as usize].label;
        }
        Ok(())
    }

    /// Bound work is charged by path. This moves its time to the variant of the call that bound it.
    fn split_bound_time(&mut self, bound_work: &[(u32, u32)], self_times: &[u64]) {
        for &(work, binder) in bound_work {
            let time = self_times[work as usize];
            let (unsplit, _) = self.tally.figures(self.calls[work as usize].label);
            unsplit.own = unsplit.own.saturating_sub(time);
            add(&mut self.tally.figures(self.calls[binder as usize].label).0.own, time);
        }
    }

    /// The time of GPU work is charged by path, and so to rows that are not split. This notes the variants of the calls
    /// that it was launched under.
    fn split_gpu_times(&mut self, tables: &Tables) {
        for work in self.calls.iter().filter(|call| tables.label(call.label).role.is_on_gpu()) {
            let owner = tables.label(work.label);
            let recording = &tables.recordings[owner.recording as usize];
            let row_of = |label: &Label| recording.dictionary.path(label.path).name;
            let above =
                std::iter::successors(Some(work), |call| self.calls.get(call.parent as usize));
            let mut moved = Vec::new();
            for label in above.skip(1).take(PATH_DEPTH.into()).map(|call| tables.label(call.label))
            {
                let is_above =
                    || recording.dictionary.ancestry(owner.path).any(|path| path == label.path);
                let row = row_of(label);
                if label.recording == owner.recording
                    && recording.identity.is_some()
                    && label.name != row
                    && !moved.contains(&row)
                    && is_above()
                {
                    moved.push(row);
                    let ns = recording.bounds().length_inside(work.start, work.end);
                    self.sums[owner.recording as usize].split_gpu_times.push((
                        row,
                        label.name,
                        ns,
                        row == row_of(owner),
                    ));
                }
            }
        }
    }
}

/// The label of a call whose row is that of `variant`. Its path is not split.
fn with_variant(tables: &mut Tables, label: &Label, variant: &str) -> Result<u32> {
    let recording = &mut tables.recordings[label.recording as usize];
    let name =
        recording.derived_name(label.name, |name| name.variant = Some(variant.to_owned()))?;
    Ok(tables.label_id(Label { name, ..*label }))
}
