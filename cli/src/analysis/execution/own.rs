//! Keeps the spans and the GPU work of opscope's own recordings.

use anyhow::Result;
use opscope_format::names::{Catalog, IdMap, OWN_DOMAIN, ROOT};
use opscope_format::record::{self, Dictionary, GpuWork, Kind, NO_CALL, Record, Thread};
use opscope_format::text::with_variant;

use super::{Builder, Label, NONE, Origin, Role, Span, TrackKey};
use crate::analysis::Collector;
use crate::analysis::guess::tools::gpu_role;

#[derive(Default)]
pub(super) struct OwnSpanState {
    /// Labels, by the replay, the id of a path or of a kernel's name, and what else tells them apart.
    labels: IdMap<(u32, u32, u8), u32>,
    /// Numbers for call ids, which hold only within a replay.
    calls: IdMap<(u32, u64), u32>,
    /// The last thread that was looked up, with its replay and its track.
    last_thread: Option<(u32, Thread, u32)>,
    /// Whether the last record was kept, so that an arrow may belong to it.
    has_last: bool,
    /// The calls that have ended, as a report counts them.
    pub(super) ended_calls: u64,
}

/// The recording that a record belongs to.
#[derive(Clone, Copy)]
struct Source<'a> {
    replay: u32,
    process: u32,
    /// Where its start lies on the file's timeline.
    zero: i64,
    is_native: bool,
    dictionary: &'a Dictionary,
}

impl Source<'_> {
    #[inline]
    fn time(&self, ticks: u64) -> i64 {
        self.zero.saturating_add_unsigned(self.dictionary.timeline.ns(ticks))
    }
}

impl Collector {
    /// Gives a record to the execution, if one is wanted, or else to its replay.
    #[inline]
    pub(in crate::analysis) fn take_record(
        &mut self,
        record: &Record<'_>,
        number: u32,
        is_native: bool,
    ) -> Result<()> {
        let (process, replay) = (self.process, self.recordings.replay(self.process));
        let Some(builder) = &mut self.execution else {
            return self.replays[replay].take(record, number, &mut self.splitter);
        };
        let (zero, dictionary) = (self.recordings.zero(process), self.replays[replay].dictionary());
        let source = Source { replay: replay as u32, process, zero, is_native, dictionary };
        match record {
            Record::Span(span) => builder.own_span(span, number, source),
            Record::Gpu(work) => builder.own_gpu_work(work, number, source),
            Record::Counter(_) => Ok(()),
            _ => self.replays[replay].take(record, number, &mut self.splitter),
        }
    }
}

impl Builder {
    #[inline]
    fn own_track(&mut self, thread: Thread, source: Source<'_>) -> u32 {
        match self.own.last_thread {
            Some((replay, last, track)) if (replay, last) == (source.replay, thread) => track,
            _ if thread.id == 0 => NONE,
            _ => {
                let track = self.track(match source.is_native {
                    true => TrackKey::Native(source.process, thread.id),
                    false => TrackKey::Listed(thread.id - 1),
                });
                let name = &mut self.all.tracks[track as usize].name;
                if thread.name != 0 && name != source.dictionary.name(thread.name).name {
                    *name = thread.label(source.dictionary);
                }
                self.own.last_thread = Some((source.replay, thread, track));
                track
            }
        }
    }

    fn own_operator(&mut self, name: u32, dictionary: &Dictionary) -> Result<u32> {
        let known = dictionary.name(name);
        self.operator(known.domain, &with_variant(dictionary.shown(name), known.variant))
    }

    #[cold]
    fn own_label(&mut self, path: u32, kind: Kind, source: Source<'_>) -> Result<Label> {
        let (step, parent) = (source.dictionary.path(path), |it| source.dictionary.path(it).parent);
        // A custom operator's children have the operator's path as their parent, not its body's. A wait and bound work
        // have the path of the scope that they belong to.
        let (role, paths) = match kind {
            Kind::Scope => (Role::Scope, [path, step.parent]),
            Kind::Poll => (Role::Poll, [path, step.parent]),
            Kind::Body => (Role::Body, [step.parent, parent(step.parent)]),
            Kind::BodyPoll => (Role::Poll, [step.parent, parent(step.parent)]),
            Kind::Wait => (Role::Wait, [path, path]),
            Kind::Bound => (Role::Bound, [path, path]),
            Kind::Future => (Role::Future, [path, step.parent]),
            Kind::Task | Kind::Operator | Kind::AsyncBody => (Role::Task, [path, step.parent]),
        };
        let operator = match kind.own_name().filter(|_| path == ROOT) {
            Some(name) => self.operator(OWN_DOMAIN, &format!("[{name}]"))?,
            None => self.own_operator(step.name, source.dictionary)?,
        };
        Ok(Label { paths, is_written_last: true, ..Label::new(operator, role) })
    }

    #[inline]
    fn own_span(&mut self, span: &record::Span<'_>, number: u32, source: Source<'_>) -> Result<()> {
        let (kind, is_unfinished) =
            span.details.map_or((Kind::Scope, false), |it| (it.kind, it.is_unfinished));
        let is_counted = !matches!(kind, Kind::Poll | Kind::BodyPoll | Kind::Wait | Kind::Bound);
        self.own.ended_calls += u64::from(is_counted && !is_unfinished);
        // An async body is not kept: its polls cover its time, and are given to its operator.
        self.own.has_last = kind != Kind::AsyncBody;
        if !self.own.has_last {
            return Ok(());
        }
        let key = (source.replay, span.path, kind as u8 | u8::from(is_unfinished) << 4);
        let label = match self.own.labels.get(&key) {
            Some(&label) => label,
            None => {
                let label = Label { is_unfinished, ..self.own_label(span.path, kind, source)? };
                let label = self.label(label);
                *self.own.labels.entry(key).or_insert(label)
            }
        };
        let start = source.time(span.start);
        let times = (start, source.time(span.end).max(start));
        let mut kept = Span::new(times, label, self.own_track(span.thread, source), number);
        if let Some(details) = span.details {
            let mut other = |id: u32| self.own_track(Thread { id, name: 0 }, source);
            if details.began_on != 0 {
                kept.track = other(details.began_on);
            }
            if let Some(queued) = &details.queued {
                let releaser = other(queued.released_on);
                // In JSON the pusher is known only from an arrow. Bound work has none, so its releaser is used. Other
                // work's arrow comes later, in `note_arrow`.
                let pusher = if kind == Kind::Bound { releaser } else { other(queued.pusher.id) };
                let [pushed, ready] = [queued.pushed, queued.ready].map(|it| source.time(it));
                kept.origin = self.origin(Origin { pushed, ready, pusher, releaser });
            }
            if details.call != NO_CALL && kind != Kind::Scope {
                let next = self.own.calls.len() as u32;
                kept.call = *self.own.calls.entry((source.replay, details.call)).or_insert(next);
            }
        }
        self.all.spans.push(kept);
        Ok(())
    }

    fn own_gpu_work(&mut self, work: &GpuWork, number: u32, source: Source<'_>) -> Result<()> {
        let key = (source.replay, work.name, u8::MAX);
        let label = match self.own.labels.get(&key) {
            Some(&label) => label,
            None => {
                let name = source.dictionary.name(work.name);
                let operator = self.own_operator(work.name, source.dictionary)?;
                let label = self.label(Label::new(operator, gpu_role(name.domain, name.name)));
                *self.own.labels.entry(key).or_insert(label)
            }
        };
        let start = source.zero.saturating_add_unsigned(work.start_ns);
        let track = self.track(TrackKey::Stream(source.process, work.device, work.stream));
        let times = (start, start.saturating_add_unsigned(work.duration_ns));
        let mut kept = Span::new(times, label, track, number);
        if let Some((thread, ticks)) = work.launch {
            let origin = Origin::at(self.own_track(thread, source), source.time(ticks));
            kept.origin = self.origin(origin);
        }
        self.own.has_last = true;
        self.all.spans.push(kept);
        Ok(())
    }

    /// Notes where the last span or GPU work came from. In JSON an arrow says that.
    pub(in crate::analysis) fn note_arrow(&mut self, thread: u32, time: i64) {
        let pusher = self.track(TrackKey::Listed(thread));
        let Some(last) = self.all.spans.len().checked_sub(1) else { return };
        if !std::mem::take(&mut self.own.has_last) {
            return;
        }
        match self.all.origins.get_mut(self.all.spans[last].origin as usize) {
            Some(origin) => {
                let ready = time.saturating_add_unsigned(origin.ready.abs_diff(origin.pushed));
                *origin = Origin { pushed: time, ready, pusher, ..*origin };
            }
            // Only GPU work gets a new origin here. An older trace's spans go to `Guess`, and their arrows must not be
            // attached to whichever span was kept last.
            None if self.all.labels[self.all.spans[last].label as usize].role.is_on_gpu() => {
                self.all.spans[last].origin = self.origin(Origin::at(pusher, time));
            }
            None => {}
        }
    }
}
