//! Calls that are on no thread's stack: futures, tasks, and whole calls of custom operators.

use std::sync::Arc;

use opscope_format::live::frames::{MOST_ARG_BYTES, Open};
use opscope_format::record::form::NO_FORM;
use opscope_format::record::{Args, Details, Kind, NO_CALL, Queued};

use super::event::Times;
use super::held_scopes::{Absence, HeldScope};
use super::mode::Epoch;
use super::open_calls::Key;
use super::scopes::{Opening, WorkAndArguments};
use super::statistics::{Figure, Node};
use super::{Recorder, Token};
use crate::catalog::{NameId, PathId};
use crate::limits;

/// A call that has begun and is on no stack, so any thread may end it.
pub(super) struct Detached {
    start: u64,
    /// The id of the thread on which it began.
    began_on: u32,
    id: u64,
    parent: u64,
    /// Its place in `Recording::detached`, the list of open calls.
    listed: Key,
    /// Its work and arguments. They are boxed, because most calls have none and a task is moved by value.
    payload: Option<Box<WorkAndArguments>>,
}

/// One call of a custom operator. All work that the call started holds a reference to it, and gives the reference
/// back through [`Recorder::release`]. Releasing the last reference ends the call.
pub(super) struct Call {
    path: PathId,
    detached: Detached,
    outer: Option<Arc<Call>>,
    depth: u32,
    /// Whether it runs inside another call of the same path. If so, only the outer call's time is counted.
    is_recursive: bool,
}

impl Call {
    pub(super) fn id(&self) -> u64 {
        self.detached.id
    }
}

/// A future or a task. It may run in several stretches, such as a future's polls, each on any thread.
pub(crate) struct SuspendableCall {
    pub(crate) epoch: Epoch,
    /// Ticks in its stretches so far.
    pub(super) busy: u64,
    parent: PathId,
    pub(super) name: NameId,
    /// None if it began while paused.
    timed: Option<Timed>,
    owner: Option<Arc<Call>>,
    /// While it is suspended: the scopes that it holds across the `.await`, from the innermost.
    #[expect(
        clippy::box_collection,
        reason = "few calls hold any, and a program may have millions of calls"
    )]
    held: Option<Box<Vec<HeldScope>>>,
}

impl SuspendableCall {
    pub(super) fn new(
        epoch: Epoch,
        (parent, name): (PathId, NameId),
        timed: Option<Timed>,
        owner: Option<Arc<Call>>,
    ) -> Self {
        Self { epoch, busy: 0, parent, name, timed, owner, held: None }
    }

    /// When it began, unless that was during a pause or it is past the limit on listed calls.
    pub(crate) fn start_if_listed(&self) -> Option<u64> {
        let detached = match self.timed.as_ref()? {
            Timed::Plain { detached, .. } => detached,
            Timed::Body => &self.owner.as_ref()?.detached,
        };
        detached.listed.is_listed().then_some(detached.start)
    }
}

/// What follows a stretch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AfterStretch {
    /// The future awaits something. Scopes that it has left open are suspended with it.
    Awaits,
    /// Scopes that are left open go on, as any do that outlive their caller.
    RunsOn,
}

pub(super) enum Timed {
    /// `has_latency` says whether its time from start to end is reported as a latency. It is kept here because it fits in
    /// this enum's padding. As a field of [`SuspendableCall`] it would make every open future larger.
    Plain { detached: Detached, has_latency: bool },
    /// The body of a custom operator. The `owner` field then holds the operator's own call.
    Body,
}

impl Recorder {
    #[inline]
    pub(super) fn owner(&self) -> Option<Arc<Call>> {
        self.frame_values.owner().cloned()
    }

    #[inline(always)]
    fn detach(&mut self, path: PathId, kind: Kind) -> Detached {
        let (id, parent) = (self.new_call_id(), self.running_call());
        self.detach_since(None, path, kind, (id, parent))
    }

    /// Lists a call as open, with the work and arguments in `self.payload`. It began at `start`, or else begins now.
    #[inline(always)]
    pub(super) fn detach_since(
        &mut self,
        start: Option<u64>,
        path: PathId,
        kind: Kind,
        (id, parent): (u64, u64),
    ) -> Detached {
        let began_on = self.thread.id;
        let payload =
            (!self.payload.is_empty()).then(|| Box::new(std::mem::take(&mut self.payload)));
        let packed = payload.as_ref().map_or(&[][..], |payload| payload.args.args().0);
        let args = Args::shortened(&packed[..packed.len().min(MOST_ARG_BYTES)], packed.len());
        let open = Open {
            start: 0,
            thread: None,
            depth: 0,
            path: path.0,
            kind,
            call: id,
            parent,
            args,
            form: NO_FORM,
        };
        let now = || start.unwrap_or_else(|| self.clock().now());
        let (listed, start) = self.recording.detached.insert(began_on, open, now);
        Detached { start, began_on, id, parent, listed, payload }
    }

    /// Counts the call and writes its span to the trace. If `details` states no time, the time from start to end is
    /// counted.
    #[inline(always)]
    fn end_detached(&mut self, node: Node, detached: Detached, details: Details) {
        let elapsed = self.clock().now().saturating_sub(detached.start);
        if details.kind == Kind::Future {
            // The latency is added first, so that a report which counts the call has its latency too.
            self.add_figure(node, Figure::Latency(elapsed));
        }
        self.count(node, details.stated_time.unwrap_or(elapsed));
        detached
            .payload
            .iter()
            .for_each(|payload| self.statistics.add_work(node.lines(), &payload.work));
        if details.stated_time.is_none() && !details.is_recursive {
            self.statistics.add_detached_time(node, elapsed);
        }
        if self.has_trace() {
            self.draw_detached(node, &detached, detached.payload.as_deref(), elapsed, details);
        }
        self.check_if_slow(node, elapsed);
        self.recording.detached.remove(detached.began_on, detached.listed);
    }

    fn draw_detached(
        &mut self,
        node: Node,
        &Detached { start, began_on, id, parent, .. }: &Detached,
        payload: Option<&WorkAndArguments>,
        elapsed: u64,
        details: Details,
    ) {
        self.note_end_of(id);
        if elapsed >= self.statistics.min_ticks().get() {
            let none = WorkAndArguments::default();
            let WorkAndArguments { work, args, .. } = payload.unwrap_or(&none);
            let began_on = if began_on == self.thread.id { 0 } else { began_on };
            let details = Details { call: id, parent, began_on, work: *work, ..details };
            self.note_cut(args);
            self.emit_span(
                Times { path: node.path, start, end: start + elapsed },
                &details,
                args.args(),
            );
        }
    }

    /// Begins a call of the custom operator at `path`. Returns `None` while paused.
    pub(super) fn begin_call(&mut self, path: PathId) -> Option<Arc<Call>> {
        if !self.is_timing() {
            return None;
        }
        let mut outer = self.owner();
        let mut above = std::iter::successors(outer.as_deref(), |call| call.outer.as_deref());
        let is_recursive = above.any(|call| call.path == path);
        // The chain is capped, or an operator that pushes itself for ever would keep every earlier call open.
        if let Some(deepest) = outer.as_ref().filter(|call| call.depth >= limits::CALL_DEPTH) {
            outer = deepest.outer.clone();
            limits::Excess::NestedOperators.add(1);
        }
        let depth = outer.as_ref().map_or(0, |call| call.depth + 1);
        let detached = self.detach(path, Kind::Operator);
        Some(Arc::new(Call { path, detached, outer, depth, is_recursive }))
    }

    #[inline(always)]
    pub(super) fn release(&mut self, call: Option<Arc<Call>>) {
        if call.is_some() {
            self.release_chain(call);
        }
    }

    #[inline(never)]
    fn release_chain(&mut self, mut call: Option<Arc<Call>>) {
        while let Some(ended) = call.and_then(Arc::into_inner) {
            let node = self.node(ended.path);
            let details =
                Details { is_recursive: ended.is_recursive, ..Details::of(Kind::Operator) };
            self.end_detached(node, ended.detached, details);
            call = ended.outer;
        }
    }

    /// Begins a task or a future, with the work and arguments in `self.payload`.
    #[inline(always)]
    pub(crate) fn begin(&mut self, name: NameId, kind: Kind) -> SuspendableCall {
        let (epoch, parent) = (self.epoch(), self.stack.path());
        let (Node { path, .. }, is_custom) = self.child(parent, name);
        if is_custom {
            let name = self.payload.body();
            let owner = self.begin_call(path);
            let timed = owner.as_ref().map(|_| Timed::Body);
            return SuspendableCall::new(epoch, (path, name), timed, owner);
        }
        let timed = self
            .is_timing()
            .then(|| Timed::Plain { detached: self.detach(path, kind), has_latency: true });
        SuspendableCall::new(epoch, (parent, name), timed, self.owner())
    }

    /// Opens a frame on this thread for one stretch of the call, such as a poll. `woken` is its wait for its executor.
    pub(crate) fn resume(
        &mut self,
        activity: &mut SuspendableCall,
        woken: Option<Queued>,
    ) -> Option<Token> {
        let (node, _) = self.child(activity.parent, activity.name);
        self.payload.clear();
        let is_hidden = !self.is_timing();
        let token = match &activity.timed {
            None => self.push_untimed(node.path),
            Some(Timed::Plain { detached, .. }) => {
                self.push_timed(node, Opening { kind: Kind::Poll, call: detached.id, is_hidden })
            }
            Some(Timed::Body) => {
                let call = activity.owner.as_deref().map_or(NO_CALL, Call::id);
                self.push_timed(node, Opening { kind: Kind::BodyPoll, call, is_hidden })
            }
        };
        if let Some(woken) = woken.filter(|_| token.is_some() && activity.timed.is_some()) {
            let depth = self.stack.depth();
            let began = self.stack.top().start.get();
            let ready = woken.ready.min(began);
            self.frame_details[depth].queued.get_or_insert(Queued {
                pushed: ready,
                ready,
                began,
                ..woken
            });
        }
        let token = self.set_owner(token, activity.owner.clone())?;
        for scope in activity.held.take().into_iter().flat_map(|held| held.into_iter().rev()) {
            self.resume_held_scope(scope);
        }
        Some(token)
    }

    /// Closes the frame that [`Self::resume`] opened.
    pub(super) fn suspend(
        &mut self,
        token: Token,
        activity: &mut SuspendableCall,
        next: AfterStretch,
    ) {
        let Some(depth) = self.stack.find(token) else {
            self.close_resumed_scope(token);
            return;
        };
        if depth < self.stack.depth()
            && (next == AfterStretch::Awaits || self.has_resumed_above(token))
        {
            activity.held = Some(Box::new(self.hold_scopes_above(depth, Absence::Waiting)));
        }
        self.close_stretch_at(depth, activity);
    }

    pub(super) fn close_stretch_at(&mut self, depth: usize, activity: &mut SuspendableCall) {
        // What `amend` gave to the stretch belongs to the whole call.
        let late = &mut self.frame_details[depth].payload;
        if let Some(Timed::Plain { detached, .. }) =
            activity.timed.as_mut().filter(|_| !late.is_empty())
        {
            detached.payload.get_or_insert_default().amend(late);
            late.clear();
        }
        activity.busy = activity.busy.saturating_add(self.close_at(depth, None));
    }

    /// Has the report say that only the creation of this call's future is timed.
    pub(crate) fn note_unwrapped(&self, activity: &SuspendableCall) {
        let name = self.recording.catalog.name(activity.name).name;
        self.recording.warning_counts.unwrapped_futures.note(name);
    }

    /// Ends a task, which has no stretches. It counts from start to end, with no self time.
    #[inline(always)]
    pub(crate) fn stop(&mut self, activity: SuspendableCall) {
        if let Some(Timed::Plain { detached, .. }) = activity.timed {
            let (node, _) = self.child(activity.parent, activity.name);
            self.end_detached(node, detached, Details::of(Kind::Task));
        }
        if activity.owner.is_some() {
            self.release(activity.owner);
        }
    }

    pub(crate) fn end(&mut self, mut activity: SuspendableCall) {
        for scope in activity.held.take().into_iter().flat_map(|held| *held) {
            self.end_held_scope(scope);
        }
        let (node, _) = self.child(activity.parent, activity.name);
        let polled = |kind| Details { stated_time: Some(activity.busy), ..Details::of(kind) };
        match activity.timed {
            Some(Timed::Plain { detached, has_latency }) => {
                let kind = if has_latency { Kind::Future } else { Kind::AsyncBody };
                self.end_detached(node, detached, polled(kind));
            }
            Some(Timed::Body) => {
                self.count(node, activity.busy);
                if let Some(Call { detached, .. }) =
                    activity.owner.as_deref().filter(|_| self.has_trace())
                {
                    let elapsed = self.clock().now().saturating_sub(detached.start);
                    self.draw_detached(node, detached, None, elapsed, polled(Kind::AsyncBody));
                }
            }
            None => {}
        }
        self.release(activity.owner);
    }
}
