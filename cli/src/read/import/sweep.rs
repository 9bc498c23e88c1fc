//! Walks the spans in the order of their starts, gives each a path, and sends it on when it ends.
//!
//! A span stands under the nearest span that contains it: the one that began last among those that end no earlier. A
//! span that merely overlaps it is a sibling. Work that came from another thread stands under what that thread was in.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use opscope_format::chrome::nests;
use opscope_format::limits::STACK_DEPTH;
use opscope_format::names::{Catalog, IdMap, Name, OWN_DOMAIN, ROOT};
use opscope_format::record::{Args, Details, Kind};

use super::first_release::OwnSpans;
use super::gpu::{Gpu, Work};
use super::pairs::too_deep;
use super::pending::{Class, Pending};
use super::tools;
use super::tree::Tree;
use crate::parallel::sort_in_halves;
use crate::read::context::Context;
use crate::read::record::{Drawn, NEVER, NONE, Origin, Record, Role, Span};
use crate::read::room;
use crate::read::tables::Label;
use crate::read::warning::{Counted, Warning};

/// A position in the call tree, under which a span begins.
#[derive(Clone, Copy, Default)]
struct Position {
    path: u32,
    /// The path of the innermost scope, which owns waits and GPU work. It differs from `path` in a custom operator's body.
    scope: u32,
    /// The custom operators whose calls are open there, as a path in `Sweep::operators`. The path in the call tree does
    /// not tell, because recursion in it is folded.
    operators: u32,
}

struct Open {
    span: Pending,
    label: u32,
    inside: Position,
    /// The thread that waits for it, if it is autograd's.
    caller: u32,
    /// The earliest end of this span and of those below it on the stack.
    first_end: i64,
}

pub struct Sweep<'a, 'c> {
    context: &'a mut Context<'c>,
    recording: u32,
    own: OwnSpans,
    gpu: Gpu,
    /// The latest time in the trace, at which spans that never end are cut off.
    last: i64,
    tree: Tree,
    /// A tree whose names are the paths of custom operators that are open inside each other.
    operators: Tree,
    /// For each track, its open spans in the order of their starts.
    stacks: IdMap<u32, Vec<Open>>,
    /// For each of autograd's threads, the thread that it works for.
    callers: IdMap<u32, u32>,
    /// By the number of an event: whether it has launched GPU work, and where it was pushed if it has yet to begin.
    has_launched: Vec<bool>,
    pushed_from: IdMap<u32, Position>,
    /// The index of the GPU work after that of the latest launch.
    next_work: usize,
    /// Whether async slices stand beside threads. Some tools give every span an async id, and the ids are then threads.
    has_threads: bool,
    gpu_roles: IdMap<(u32, u32), Role>,
    /// For each process that stands for a GPU, a process that has launched work on it.
    launching_processes: IdMap<u32, u32>,
}

impl<'a, 'c> Sweep<'a, 'c> {
    pub fn new(
        context: &'a mut Context<'c>,
        recording: u32,
        own: OwnSpans,
        gpu: Gpu,
        last: i64,
    ) -> Result<Self> {
        let overflow = context
            .recording(recording)
            .name_id(Name::plain(OWN_DOMAIN, "[overflow: paths]"), false)?;
        let launchers =
            gpu.works.iter().map(|work| work.launcher as usize).filter(|&it| it != NONE as usize);
        let mut has_launched = vec![false; launchers.clone().max().map_or(0, |it| it + 1)];
        for event in launchers {
            has_launched[event] = true;
        }
        Ok(Self {
            context,
            recording,
            own,
            gpu,
            last,
            tree: Tree::new(overflow),
            operators: Tree::new(0),
            stacks: IdMap::default(),
            callers: IdMap::default(),
            has_launched,
            pushed_from: IdMap::default(),
            next_work: 0,
            has_threads: false,
            gpu_roles: IdMap::default(),
            launching_processes: IdMap::default(),
        })
    }

    /// Returns the process that has launched work on each process that stands for a GPU.
    pub fn run(mut self, mut spans: Vec<Pending>) -> Result<IdMap<u32, u32>> {
        self.has_threads = spans.iter().any(|span| !span.is_async && span.class != Class::Repeat);
        self.find_autograd_callers(&spans);
        // Both are popped from the back, and the spans give up their memory as they go.
        let order = |span: &Pending| Reverse((span.start, Reverse(span.end), span.rank()));
        sort_in_halves(&mut spans, |a, b| order(a).cmp(&order(b)));
        let origins = self.own.extras.iter().filter_map(|(&event, it)| Some((event, it.origin?)));
        let mut pushes = Vec::from_iter(origins.filter(|(_, origin)| origin.pusher != NONE));
        pushes.sort_unstable_by_key(|&(event, origin)| Reverse((origin.pushed, event)));
        let mut waited = Vec::new();
        while let Some(span) = room::pop(&mut spans) {
            let is_due = |&mut (event, it): &mut (u32, Origin)| {
                it.pushed < span.start || it.pushed == span.start && event == span.event
            };
            while let Some((event, origin)) = pushes.pop_if(is_due) {
                self.pushed_from.insert(
                    event,
                    self.position_at(origin.pusher, origin.pushed).unwrap_or_default(),
                );
            }
            if self.own.is_placed_by_parts(&span) { waited.push(span) } else { self.begin(span)? }
        }
        let mut tracks = Vec::from_iter(self.stacks.keys().copied());
        tracks.sort_unstable();
        for track in tracks {
            self.close_until(track, NEVER)?;
        }
        self.place_by_parts(&waited)?;
        self.launch(NONE, None, ROOT)?;
        if self.tree.has_overflowed {
            self.context.tables.warnings.push(Warning::PathsOverflow);
        }
        Ok(self.launching_processes)
    }

    /// PyTorch runs a GPU's backward pass on a thread of its own, while the caller blocks. The trace does not name the
    /// caller, so it is taken to be the thread with the most spans among the process's other threads.
    fn find_autograd_callers(&mut self, spans: &[Pending]) {
        let tables = &self.context.tables;
        let recording = &tables.recordings[self.recording as usize];
        let is_step = |name: &u32| tools::is_backward_step(recording.dictionary.name(*name).name);
        let steps = foldhash::HashSet::from_iter(recording.added_names().filter(is_step));
        let mut threads = std::collections::BTreeMap::<u32, (u64, bool)>::new();
        for span in spans.iter().filter(|span| !steps.is_empty() && !span.is_async) {
            let (count, has_steps) = threads.entry(span.track).or_default();
            *count += 1;
            *has_steps |= steps.contains(&span.name);
        }
        let process = |track: u32| tables.tracks[track as usize].process;
        let is_named =
            |track: u32| tools::is_autograd_thread(tables.tracks[track as usize].name_or_id());
        for (&track, &(count, _)) in threads.iter().filter(|(_, (_, has_steps))| *has_steps) {
            // On a CPU the caller runs the steps itself. So unless its name says otherwise, a thread with steps may be
            // such a caller, and a thread with far fewer spans is not what it works for.
            let may_call = |&(&other, &(others, has_steps)): &(&u32, &(u64, bool))| {
                let is_likely = if is_named(track) {
                    !is_named(other)
                } else {
                    !has_steps && 10 * others > count
                };
                is_likely && process(other) == process(track)
            };
            if let Some((&caller, _)) =
                threads.iter().rev().filter(may_call).max_by_key(|(_, (count, _))| count)
            {
                self.callers.insert(track, caller);
            }
        }
    }

    /// The position inside the nearest span on a track that lasts until `time`.
    #[inline]
    fn position_at(&self, track: u32, time: i64) -> Option<Position> {
        Some(self.stacks.get(&track)?.iter().rfind(|open| open.span.end >= time)?.inside)
    }

    /// The position inside the nearest span that contains this one. opscope says which of its scopes were closed before
    /// one that began inside them, and those count as containing it.
    #[inline]
    fn container(&self, span: &Pending) -> Option<Position> {
        let was_closed_early = |open: &Open| {
            matches!(span.class, Class::Own(_))
                && self.own.extras.get(&open.span.event).is_some_and(|it| it.details.overlaps)
        };
        let mut stack = self.stacks.get(&span.track)?.iter();
        Some(stack.rfind(|open| open.span.end >= span.end || was_closed_early(open))?.inside)
    }

    /// Sends on the spans of a track that have ended by `time`, in the order of their ends.
    #[inline]
    fn close_until(&mut self, track: u32, time: i64) -> Result<()> {
        loop {
            let stack = self.stacks.entry(track).or_default();
            let Some(end) = stack.last().map(|top| top.first_end).filter(|&end| end <= time) else {
                return Ok(());
            };
            let index = stack.iter().rposition(|open| open.span.end == end).unwrap_or(0);
            let closed = stack.remove(index);
            for above in index..stack.len() {
                let below = above.checked_sub(1).map_or(NEVER, |below| stack[below].first_end);
                stack[above].first_end = below.min(stack[above].span.end);
            }
            self.send(&closed.span, closed.label, closed.caller)?;
        }
    }

    #[inline]
    fn begin(&mut self, span: Pending) -> Result<()> {
        let kind = match span.class {
            Class::Call | Class::DriverCall => Kind::Scope,
            Class::Range => Kind::Task,
            Class::Own(kind) => kind,
            Class::Repeat | Class::Marker => {
                let role = if span.class == Class::Repeat { Role::Repeat } else { Role::Marker };
                let label = Label::uncounted(self.recording, span.name, role, Drawn::OnTrack);
                let label = self.label_id(&span, label);
                return self.send(&span, label, NONE);
            }
        };
        self.close_until(span.track, span.start)?;
        let container = self.container(&span);
        let caller = self.callers.get(&span.track).copied().filter(|_| container.is_none());
        let pushed_from = self.pushed_from.remove(&span.event);
        let position = pushed_from
            .or(container)
            .or_else(|| self.position_at(caller?, span.start))
            .unwrap_or_default();
        let (path, inside) = self.place(&span, kind, position);
        let name = if kind.own_name().is_some() { self.tree.path(path).name } else { span.name };
        let mut label = Label::on_path(self.recording, path, name, kind);
        label.blocks_origin |= caller.is_some();
        if span.is_async && self.has_threads {
            label.role = Role::Task;
        }
        let is_driver_call = span.class == Class::DriverCall;
        let mut work_ended = None;
        if self.has_launched.get(span.event as usize) == Some(&true) {
            work_ended = self.launch(
                span.event,
                Some(&span),
                if is_driver_call { position.scope } else { path },
            )?;
        }
        if is_driver_call {
            let name = self.context.recording(self.recording).dictionary.name(name).name;
            label.role = match work_ended {
                _ if tools::is_synchronising(name) => Role::Sync,
                Some(end) if tools::is_copy(name) && end <= span.end => Role::Sync,
                Some(_) => Role::Launch,
                None => Role::Scope,
            };
        }
        let label = self.label_id(&span, label);
        if !kind.is_on_stack() {
            return self.send(&span, label, NONE);
        }
        let stack = self.stacks.entry(span.track).or_default();
        let first_end = stack.last().map_or(NEVER, |top| top.first_end).min(span.end);
        stack.push(Open { span, label, inside, caller: caller.unwrap_or(NONE), first_end });
        ensure!(
            stack.len() <= STACK_DEPTH,
            too_deep(&self.context.recording(self.recording).dictionary, span.name, span.start)
        );
        Ok(())
    }

    /// Returns a span's path, and the position of the spans inside it.
    #[inline]
    fn place(&mut self, span: &Pending, kind: Kind, position: Position) -> (u32, Position) {
        match kind {
            Kind::Wait | Kind::Bound => (position.scope, position),
            // A body and its sub-operators are all children of the custom operator.
            Kind::Body | Kind::BodyPoll => {
                let operator = self.tree.child(position.path, self.own.operators[&span.name], true);
                let path = self.tree.child(operator, span.name, false);
                let is_recursive =
                    self.operators.names(position.operators).any(|above| above == operator);
                self.own.note_body(span, [operator, path], is_recursive);
                let operators = if is_recursive {
                    position.operators
                } else {
                    self.operators.child(position.operators, operator, false)
                };
                (path, Position { path: operator, scope: path, operators })
            }
            _ => {
                let path = self.tree.child(position.path, span.name, false);
                if kind == Kind::Poll {
                    self.own.note_poll(span, path);
                }
                (path, Position { path, scope: path, ..position })
            }
        }
    }

    fn place_by_parts(&mut self, waited: &[Pending]) -> Result<()> {
        for span in waited {
            let Class::Own(kind) = span.class else { continue };
            let path = self
                .own
                .path(span)
                .unwrap_or_else(|| self.tree.child(ROOT, span.name, kind == Kind::Operator));
            let label = self.label_id(span, Label::on_path(self.recording, path, span.name, kind));
            self.send(span, label, NONE)?;
        }
        for (span, path, details) in self.own.polled_bodies(waited) {
            if !self.context.draws() {
                let label = self
                    .label_id(&span, Label::on_path(self.recording, path, span.name, details.kind));
                let plain = Span::plain(label, span.track, (span.start, span.end), NONE);
                self.context.emit(&Record::Span(Span { details: Some(&details), ..plain }))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn label_id(&mut self, span: &Pending, mut label: Label) -> u32 {
        self.tree.define_in(&mut self.context.recording(self.recording).dictionary);
        label.is_unfinished = span.end == NEVER;
        if let Some(extras) = self.own.extras.get(&span.event) {
            label.is_unfinished = extras.details.is_unfinished;
            label.drawn = if nests(&extras.details) { Drawn::OnTrack } else { Drawn::Apart };
        }
        self.context.tables.label_id(label)
    }

    #[inline]
    fn send(&mut self, span: &Pending, label: u32, caller: u32) -> Result<()> {
        let mut end = span.end;
        if end == NEVER && !self.context.draws() {
            self.context.tables.count(Counted::UnendedSpans, 1);
            end = self.last.max(span.start);
        }
        let mut record = Span::plain(label, span.track, (span.start, end), span.event);
        let from_caller = (caller != NONE).then(|| Origin::at(caller, span.start));
        record.origin = from_caller.as_ref();
        if let Some(extras) = self.own.extras.get(&span.event) {
            record.details = Some(&extras.details);
            record.origin = extras.origin.as_ref().or(record.origin);
            record.args = Args(&extras.args);
        }
        self.context.emit(&Record::Span(record))
    }

    /// Sends on the GPU work that has this `launcher`, as that of the path `owner`. Returns when the last of it ended.
    fn launch(&mut self, launcher: u32, span: Option<&Pending>, owner: u32) -> Result<Option<i64>> {
        self.tree.define_in(&mut self.context.recording(self.recording).dictionary);
        // Launches mostly come in the order of the file, which spares the search.
        let works = &self.gpu.works;
        if works.get(self.next_work).is_none_or(|work| work.launcher != launcher) {
            self.next_work = works.partition_point(|work| work.launcher < launcher);
        }
        let works = &works[self.next_work..];
        let origin = span.map(|span| Origin::at(span.track, span.start));
        let mut last_end = None;
        for &Work { times, name, track, event, stream, bytes, .. } in
            works.iter().take_while(|it| it.launcher == launcher)
        {
            let tables = &mut self.context.tables;
            let dictionary = &tables.recordings[self.recording as usize].dictionary;
            let operator = self.tree.path(owner).name;
            let role = *self.gpu_roles.entry((name, operator)).or_insert_with(|| {
                let (name, operator) = (dictionary.name(name), dictionary.name(operator));
                tools::gpu_role(
                    name.domain,
                    name.name,
                    if operator.domain == "cpu_op" { operator.name } else { "" },
                )
            });
            if let Some(span) = span {
                let [device, host] =
                    [track, span.track].map(|it| tables.tracks[it as usize].process);
                self.launching_processes.entry(device).or_insert(host);
            }
            let (device, stream) = self.gpu.streams[stream as usize];
            let uncounted = Label::uncounted(self.recording, name, role, Drawn::OnTrack);
            let label = tables.label_id(Label {
                path: owner,
                stream: (device, stream.unwrap_or(0)),
                ..uncounted
            });
            let mut details = Details::default();
            details.work.bytes = bytes.into();
            let plain = Span::plain(label, track, times, event);
            self.context.emit(&Record::Span(Span {
                details: Some(&details),
                origin: origin.as_ref(),
                ..plain
            }))?;
            self.next_work += 1;
            last_end = last_end.max(Some(times.1));
        }
        Ok(last_end)
    }
}
