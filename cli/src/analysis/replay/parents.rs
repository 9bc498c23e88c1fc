//! Finds the parent of each call: the individual call that it ran under.
//!
//! A path gives only the parent's operator, and a call id identifies the parent only if the parent has an id. A plain
//! scope is found by looking at what was open on a thread at some moment: when a future began, when work was pushed, or
//! when a kernel was launched. Each such moment is a *question*, which is answered when `nesting` reaches that moment
//! with the thread's stack.

use opscope_format::names::{Catalog, IdMap, ROOT};
use opscope_format::record::{Details, Dictionary, GpuWork, Kind, NO_CALL, Span};
use opscope_format::totals::GpuTimes;

use super::nesting::{Frame, OpenFrame};
use super::tally::Tally;
use crate::analysis::add;
use crate::analysis::calls::{CallKind, CallTable, NONE};

/// A span or a piece of GPU work, identified by its event's number.
#[derive(Clone, Copy)]
struct Item {
    number: u32,
    path: u32,
    /// None for GPU work, whose path is its owner's.
    kind: Option<Kind>,
    duration: u64,
}

/// The ids that a span gives, where it gives any.
#[derive(Clone, Copy, Default)]
struct Ids {
    call: u64,
    parent: u64,
    released_by: u64,
}

/// What the records say about each call's parent.
#[derive(Default)]
pub struct Links {
    /// The calls that are no frames: those on no stack, and GPU work.
    items: Vec<Item>,
    last_item: Option<Item>,
    ids: IdMap<u32, Ids>,
    /// The event number of the call with each id. `bodies` has that of each custom operator's async body.
    calls: IdMap<u64, u32>,
    bodies: IdMap<u64, u32>,
    /// For each thread: the moments at which to look at its stack, each with the item whose parent is sought.
    questions: IdMap<u32, Vec<(u64, Item)>>,
}

impl Links {
    pub fn add_span(&mut self, span: &Span<'_>, details: &Details, number: u32) {
        let (&Details { kind, call, parent, .. }, duration) = (details, span.end - span.start);
        let item = Item { number, path: span.path, kind: Some(kind), duration };
        self.last_item = (!details.is_unfinished).then_some(item);
        if details.is_unfinished {
            return;
        }
        let released_by = details.queued.map_or(NO_CALL, |queued| queued.released_by);
        if (call, parent, released_by) != (NO_CALL, NO_CALL, NO_CALL) {
            self.ids.insert(number, Ids { call, parent, released_by });
        }
        match kind {
            Kind::AsyncBody => _ = self.bodies.insert(call, number),
            Kind::Scope | Kind::Task | Kind::Future | Kind::Operator if call != NO_CALL => {
                self.calls.insert(call, number);
            }
            _ => {}
        }
        if !kind.is_on_stack() {
            self.items.push(item);
            let began_on = if details.began_on == 0 { span.thread.id } else { details.began_on };
            if kind != Kind::AsyncBody {
                self.note_origin(began_on, span.start);
            }
        }
        if let Some(queued) = details.queued.filter(|queued| queued.pusher.id != 0) {
            self.note_origin(queued.pusher.id, queued.pushed);
        }
    }

    pub fn add_gpu_work(&mut self, work: &GpuWork, number: u32) {
        let item = Item { number, path: work.owner, kind: None, duration: work.duration_ns };
        self.items.push(item);
        self.last_item = Some(item);
        if work.parent != NO_CALL {
            self.ids.insert(number, Ids { parent: work.parent, ..Ids::default() });
        }
        if let Some((thread, time)) = work.launch {
            self.note_origin(thread.id, time);
        }
    }

    /// Notes the thread and the time at which the last span or GPU work began, was pushed or was launched.
    pub fn note_origin(&mut self, thread: u32, time: u64) {
        if let Some(item) = self.last_item {
            self.questions.entry(thread).or_default().push((time, item));
        }
    }

    /// Makes a linker. A `table` holds nanoseconds, so one may be given only if the ticks are nanoseconds.
    pub fn linker<'a>(
        self,
        table: Option<&'a mut CallTable>,
        gpu: &'a mut GpuTimes,
        dictionary: &'a Dictionary,
    ) -> Linker<'a> {
        let (pending, answered_early, table_paths) = Default::default();
        Linker { links: self, pending, answered_early, table, table_paths, gpu, dictionary }
    }
}

/// Answers the questions as the threads are walked. It fills in a table of calls if there is one,
/// and moves GPU time to the variants of the rows that launched it.
pub struct Linker<'a> {
    links: Links,
    /// The current thread's questions, the latest last.
    pending: Vec<(u64, Item)>,
    /// The last tick that [`Self::answer_early`] has been given on this thread.
    answered_early: Option<u64>,
    table: Option<&'a mut CallTable>,
    /// The index in the table's paths for each path id.
    table_paths: IdMap<u32, u32>,
    gpu: &'a mut GpuTimes,
    dictionary: &'a Dictionary,
}

impl Linker<'_> {
    pub fn begin_thread(&mut self, thread: u32) {
        self.pending = self.links.questions.remove(&thread).unwrap_or_default();
        self.pending.sort_unstable_by_key(|&(time, _)| time);
        self.answered_early = None;
    }

    /// Answers the pending questions about moments after `time`, or all of them if it is `None`. `stack` has the frames
    /// that end after those moments.
    #[inline]
    pub fn answer_after(&mut self, time: Option<u64>, stack: &[OpenFrame], tally: &Tally) {
        while let Some((at, item)) = self.pending.pop_if(|&mut (at, _)| Some(at) > time) {
            let open = &stack[..stack.partition_point(|it| it.frame.start <= at)];
            if item.kind.is_none() {
                self.split_gpu_time(item, open, tally);
            }
            self.adopt(item, at, open, tally);
        }
    }

    /// Tries the questions about the tick `time` against the frames that begin at that tick. Those frames leave the
    /// stack before the frames that end at that tick are pushed. The questions stay pending, so the latter are tried
    /// too.
    pub fn answer_early(&mut self, time: u64, stack: &[OpenFrame], tally: &Tally) {
        if self.answered_early.replace(time) != Some(time) {
            let open = &stack[..stack.partition_point(|it| it.frame.start <= time)];
            for index in self.pending.partition_point(|&(at, _)| at < time)..self.pending.len() {
                self.adopt(self.pending[index].1, time, open, tally);
            }
        }
    }

    /// Takes a frame whose self time is known. `outside` has the frames round it.
    pub fn closed(&mut self, frame: &Frame, own: u64, outside: &[OpenFrame], tally: &Tally) {
        let (kind, number) = (frame.kind(), frame.number);
        let (path, duration) = (tally.path_id(frame.slot()), frame.end - frame.start);
        let item = Item { number, path, kind: Some(kind), duration };
        let charged = match kind {
            Kind::Poll => self.call_of(number, kind),
            Kind::BodyPoll => self.links.bodies.get(&self.ids(number).call).copied(),
            _ => self.add_row(item).then_some(number),
        };
        if let Some((table, charged)) = self.table.as_mut().zip(charged) {
            add(&mut table.get(charged).self_ns, own);
        }
        // Only a scope with no id gets its parent here. The parent of queued work is the scope that pushed it, whatever
        // its worker had open.
        if kind == Kind::Scope && self.ids(number).call == NO_CALL {
            self.adopt(item, frame.start, outside, tally);
        }
    }

    /// Adds the calls that are no frames, and follows the ids where the stacks gave no parent.
    pub fn finish(mut self) {
        self.gpu.rows.retain(|_, time| time.total_ns > 0 || time.self_ns > 0);
        std::mem::take(&mut self.links.items).into_iter().for_each(|item| _ = self.add_row(item));
        let Some(table) = self.table else { return };
        let find = |id: u64| self.links.calls.get(&id).copied().unwrap_or(NONE);
        for (&number, ids) in &self.links.ids {
            let whole = find(ids.call);
            let is_part = whole != NONE && whole != number;
            let call = table.get(number);
            if call.parent == NONE {
                call.parent = if is_part { whole } else { find(ids.parent) };
            }
            if ids.released_by != NO_CALL {
                table.get(if is_part { whole } else { number }).released_by = find(ids.released_by);
            }
        }
    }

    fn ids(&self, number: u32) -> Ids {
        self.links.ids.get(&number).copied().unwrap_or_default()
    }

    /// The event number of the call that a span belongs to. That is the span's own number, unless it is a poll or a
    /// body.
    fn call_of(&self, number: u32, kind: Kind) -> Option<u32> {
        match kind {
            Kind::Poll | Kind::Body | Kind::BodyPoll => {
                self.links.calls.get(&self.ids(number).call).copied()
            }
            Kind::Wait | Kind::Bound => None,
            _ => Some(number),
        }
    }

    /// Adds the item to the table of calls. Returns false if there is no table.
    fn add_row(&mut self, item: Item) -> bool {
        let Some(table) = &mut self.table else { return false };
        let ancestry = self.dictionary.ancestry(item.path);
        let new = Vec::from_iter(ancestry.take_while(|id| !self.table_paths.contains_key(id)));
        for id in new.into_iter().rev() {
            let path = self.dictionary.path(id);
            let parent = self.table_paths.get(&path.parent).copied().unwrap_or(NONE);
            self.table_paths.insert(id, table.paths.len() as u32);
            table.paths.push((parent, self.dictionary.shown(path.name)));
        }
        let kind = match item.kind {
            None => CallKind::Gpu,
            Some(Kind::Task) => CallKind::Task,
            Some(Kind::Future | Kind::AsyncBody) => CallKind::Future,
            Some(Kind::Operator) => CallKind::Operator,
            Some(_) => CallKind::Scope,
        };
        let call = table.add(item.number, kind, item.duration);
        call.path = self.table_paths.get(&item.path).copied().unwrap_or(NONE);
        if kind == CallKind::Gpu {
            call.self_ns = item.duration;
        }
        true
    }

    /// Makes the innermost of the `open` frames the item's parent, if its stored path and ids
    /// agree. They do not for work that a ticket has carried to this thread. `at` is when the item
    /// began, or was pushed or launched.
    fn adopt(&mut self, item: Item, at: u64, open: &[OpenFrame], tally: &Tally) {
        let child = item.kind.map_or(Some(item.number), |kind| self.call_of(item.number, kind));
        let Some(child) = child.filter(|_| self.table.is_some()) else { return };
        // A plain nested scope has no ids to go by.
        let ids = self.links.ids.get(&child);
        let ids_agree = |open| ids.is_none_or(|ids| ids.parent == self.nearest_id(open));
        let mut parent = None;
        for (index, OpenFrame { frame, .. }) in open.iter().enumerate().rev() {
            let Some(call) = self.call_of(frame.number, frame.kind()).filter(|&it| it != child)
            else {
                continue;
            };
            // A frame that begins or ends at exactly that tick may be the item's sibling or even its child, so a
            // mismatch there does not end the search.
            let is_tied = at == frame.start || at == frame.end;
            let agrees = self.paths_agree(item, tally.path_id(frame.slot()), frame.kind())
                && ids_agree(&open[..=index]);
            if agrees || !is_tied {
                parent = agrees.then_some(call);
                break;
            }
        }
        if let Some((table, parent)) = self.table.as_mut().zip(parent) {
            table.get(child).parent = parent;
        }
    }

    /// Whether the item has the path that it would get directly under such a frame.
    fn paths_agree(&self, item: Item, frame_path: u32, frame_kind: Kind) -> bool {
        let Some(kind) = item.kind else { return item.path == frame_path };
        // A body stands for its operator.
        let path_of = |path: u32, kind: Kind| match kind {
            Kind::Body | Kind::BodyPoll => self.dictionary.path(path).parent,
            _ => path,
        };
        let (path, outer) = (path_of(item.path, kind), path_of(frame_path, frame_kind));
        // Recursion is folded, so the item's path may also be the frame's path or one of its ancestors.
        self.dictionary.path(path).parent == outer
            || self.dictionary.ancestry(outer).any(|above| above == path)
    }

    /// The id that a call would name as its parent, if it began inside these frames.
    fn nearest_id(&self, open: &[OpenFrame]) -> u64 {
        let ids = open.iter().rev().map(|it| self.ids(it.frame.number));
        ids.flat_map(|ids| [ids.call, ids.parent]).find(|&id| id != NO_CALL).unwrap_or(NO_CALL)
    }

    /// The time of GPU work is charged by path, and so to rows that are not split. This moves it to
    /// the variants of the calls that were open round its launch.
    fn split_gpu_time(&mut self, work: Item, open: &[OpenFrame], tally: &Tally) {
        let mut moved = Vec::new();
        for slot in open.iter().rev().map(|it| it.frame.slot()) {
            let (path, variant) = (tally.path_id(slot), tally.name_id(slot));
            let whole = self.dictionary.path(path).name;
            let is_above = || self.dictionary.ancestry(work.path).any(|above| above == path);
            if variant == whole || path == ROOT || moved.contains(&whole) || !is_above() {
                continue;
            }
            moved.push(whole);
            let is_own = whole == self.dictionary.path(work.path).name;
            let rest = self.gpu.rows.entry(whole).or_default();
            rest.total_ns = rest.total_ns.saturating_sub(work.duration);
            rest.self_ns = rest.self_ns.saturating_sub(if is_own { work.duration } else { 0 });
            self.gpu.rows.entry(variant).or_default().add(work.duration, is_own);
        }
    }
}
