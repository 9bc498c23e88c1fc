//! The general path: scopes with details, waits, pauses, other clocks, and any order of closing.

use std::sync::Arc;

use opscope_format::record::{ArgsWriter, Details, Kind, NO_CALL, Queued, Work};

use super::activity::Call;
use super::clock::Clock;
use super::event::Event;
use super::place::{NodeRef, Place};
use super::rules::Probes;
use super::stack::Timing;
use super::{Recorder, Token};
use crate::catalog::{NameId, PathId, Role};
use crate::{limits, os};

/// What a call brings besides its name.
#[derive(Default)]
pub(crate) struct Payload {
    pub(crate) work: Work,
    pub(crate) args: ArgsWriter,
    /// For a custom operator: whether its body is Python code.
    pub(crate) is_python: bool,
}

impl Payload {
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.work = Work::default();
        self.args.clear();
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.work == Work::default() && self.args.args().is_empty()
    }

    /// The name of a custom operator's own code.
    pub(super) fn body(&self) -> NameId {
        if self.is_python { NameId::PYTHON_BODY } else { NameId::BODY }
    }
}

/// What kind of timed frame is being opened.
#[derive(Clone, Copy, Default)]
pub(super) struct Opening {
    pub(super) kind: Kind,
    /// The id of the call that it is a poll or the body of.
    pub(super) call: u64,
    /// Whether it is left out of the trace.
    pub(super) is_hidden: bool,
}

/// What a frame of the general path keeps until it closes.
#[derive(Default)]
pub(super) struct FrameDetails {
    opening: Opening,
    parent: u64,
    payload: Payload,
    queued: Option<Queued>,
    probes: Option<Probes>,
}

impl Recorder {
    /// Opens a scope, with what has been put in `payload`.
    pub(crate) fn open(&mut self, name: NameId) -> Option<Token> {
        let node = self.child(self.stack.path(), name);
        if name.get().role == Role::Custom {
            let body = self.child(node.path(), self.payload.body());
            let Some(call) = self.begin_call(node.path()) else {
                return self.push_untimed(body.path());
            };
            let opening = Opening { kind: Kind::Body, call: call.id(), is_hidden: false };
            let token = self.push_timed(body, opening);
            return self.set_owner(token, Some(call));
        }
        if !self.is_timing() {
            return self.push_untimed(node.path());
        }
        let is_plain = self.payload.is_empty()
            && self.arrival.is_none()
            && !self.stack.top().place.hides_children()
            && !self.is_probed(node);
        if is_plain
            && matches!(self.clock(), Clock::Tsc)
            && self.stack.depth() < limits::PLAIN_DEPTH
        {
            return self.push(Place::Timed(node));
        }
        self.push_timed(node, Opening::default())
    }

    /// As [`Self::open`], for a plain name whose arguments may change before it closes.
    #[cfg(feature = "tracing")]
    pub(crate) fn open_amendable(&mut self, name: NameId) -> Option<Token> {
        let node = self.child(self.stack.path(), name);
        match self.is_timing() {
            true => self.push_timed(node, Opening::default()),
            false => self.push_untimed(node.path()),
        }
    }

    /// Updates the arguments of a scope from [`Self::open_amendable`].
    #[cfg(feature = "tracing")]
    pub(crate) fn amend(&mut self, token: Token, newer: &ArgsWriter) {
        if let Some(depth) = self.stack.find(token)
            && !self.stack.frames()[depth].place().is_untimed()
        {
            self.frame_details[depth].payload.args.update(newer);
            self.note_late_arguments(self.stack.frames()[depth].place.path().get().source, newer);
        }
    }

    /// Opens a frame that has no row, and whose time is nobody's self time.
    pub(crate) fn open_wait(&mut self) -> Option<Token> {
        let place = Place::Waiting(self.stack.path());
        let opening = Opening { kind: Kind::Wait, ..Opening::default() };
        self.payload.clear();
        self.is_timing().then(|| self.push_general(place, opening, None))?
    }

    #[inline]
    pub(super) fn push_untimed(&mut self, path: PathId) -> Option<Token> {
        self.push(Place::Untimed(path)).map(Token::general)
    }

    pub(super) fn push_timed(&mut self, node: NodeRef, opening: Opening) -> Option<Token> {
        let queued = self.claim_arrival();
        self.push_general(Place::Timed(node), opening, queued)
    }

    fn push_general(
        &mut self,
        place: Place,
        mut opening: Opening,
        queued: Option<Queued>,
    ) -> Option<Token> {
        // A scope directly on a ticket's frame does not belong to the scope round it on this thread.
        let is_carried = opening.kind == Kind::Scope
            && (queued.is_some() || self.stack.top().place.hides_children());
        let parent = if is_carried { self.running_call() } else { NO_CALL };
        if is_carried && queued.is_some() {
            opening.call = self.new_call_id();
        }
        let depth = self.stack.depth() + 1;
        if self.frame_details.len() <= depth {
            self.frame_details.resize_with(depth + 1, FrameDetails::default);
        }
        // The deepest frame may find no room, and would then never stop its collectors.
        let probed =
            place.node().filter(|&node| self.is_probed(node) && depth <= limits::STACK_DEPTH);
        let probes = probed.and_then(|node| self.start_probes(node));
        let kept = &mut self.frame_details[depth];
        (kept.opening, kept.parent, kept.queued, kept.probes) = (opening, parent, queued, probes);
        std::mem::swap(&mut kept.payload, &mut self.payload);
        let token = self.push(place).map(Token::general);
        if opening.call != NO_CALL {
            self.run_call(token, opening.call);
        }
        token
    }

    #[inline(always)]
    fn push(&mut self, place: Place) -> Option<Token> {
        if self.stack.is_full() && !self.grow_stack() {
            return None;
        }
        let clock = self.clock();
        self.stack.push(place, || if place.is_untimed() { 0 } else { clock.now() })
    }

    /// At the limit, counts the call in the overflow row.
    #[cold]
    fn grow_stack(&mut self) -> bool {
        let grown = self.stack.grow();
        if grown {
            *os::lock(&self.state.frames) = Arc::clone(self.stack.frames());
        } else if self.is_timing() {
            self.node(PathId::TOO_DEEP).count(0);
            if self.has_trace() {
                self.state.dropped_events.increment();
            }
        }
        grown
    }

    /// Makes `call` the owner of the work above the frame, until that closes.
    #[inline]
    pub(super) fn set_owner(
        &mut self,
        token: Option<Token>,
        call: Option<Arc<Call>>,
    ) -> Option<Token> {
        match token {
            Some(token) if call.is_some() || !self.owners.is_empty() => {
                self.owners.push((token, call))
            }
            _ => self.release(call),
        }
        token
    }

    /// Gives the ticks that the frame adds to its call. A token of another recording does nothing.
    pub(super) fn close(&mut self, token: Token, end: Option<u64>) -> u64 {
        let Some(depth) = self.stack.find(token) else {
            return 0;
        };
        let (place, top) = (self.stack.frames()[depth].place(), self.stack.depth());
        let (mut own, mut counted) = (0, 0);
        if place.is_untimed() {
            self.leave_ticket(token);
        } else {
            let end = end.unwrap_or_else(|| self.clock().now());
            let timing = self.stack.timing_at(depth, end);
            if depth < top && token.is_general() {
                self.pass_on_probes(depth);
            }
            // The list is moved out, which is cheaper than moving its entry.
            let (mut all_kept, mut plain) = (std::mem::take(&mut self.frame_details), None);
            let kept = match token.is_general() {
                true => &mut all_kept[depth],
                false => plain.insert(FrameDetails::default()),
            };
            if let Some((node, probes)) = place.node().zip(kept.probes.take()) {
                self.stop_probes(node, probes);
            }
            (own, counted) = (timing.own, self.charge(depth, timing, kept));
            self.draw(depth, timing, kept);
            self.frame_details = all_kept;
        }
        self.leave_call(token);
        self.stack.remove(depth, own);
        if depth < top && depth < self.frame_details.len() {
            let last = top.min(self.frame_details.len() - 1);
            self.frame_details[depth..=last].rotate_left(1);
        }
        if let Some(index) = self.owners.iter().rposition(|&(owner, _)| owner == token) {
            let (_, call) = self.owners.remove(index);
            self.release(call);
        }
        counted
    }

    /// A recursive call that outlives this one takes over its collectors, as it does its time.
    #[cold]
    fn pass_on_probes(&mut self, depth: usize) {
        let node_at = |recorder: &Self, depth: usize| recorder.stack.frames()[depth].place().node();
        let row = node_at(self, depth).map(|node| node.name);
        let heir = (depth + 1..=self.stack.depth()).find(|&later| {
            node_at(self, later).is_some_and(|node| Some(node.name) == row && self.is_probed(node))
        });
        if let Some(heir) = heir.filter(|_| self.frame_details[depth].probes.is_some()) {
            self.frame_details[heir].probes = self.frame_details[depth].probes.take();
        }
    }

    /// The scope that the wait at `depth` is charged to.
    fn waiter(&self, depth: usize) -> Option<NodeRef> {
        self.stack.frames()[1..depth].iter().rev().find_map(|frame| frame.place().node())
    }

    fn charge(&self, depth: usize, timing: Timing, kept: &FrameDetails) -> u64 {
        let frame = &self.stack.frames()[depth];
        let Some(node) = frame.place().node() else {
            if let Some(waiter) = self.waiter(depth) {
                let mut optional = os::lock(&waiter.row.optional);
                optional.waited = optional.waited.saturating_add(timing.own);
            }
            return 0;
        };
        let (before, counted) = match matches!(kept.opening.kind, Kind::Body | Kind::BodyPoll) {
            true => (node.totals(), timing.own),
            false => ((frame.path_total.get(), frame.row_total.get()), timing.duration),
        };
        node.add_time(before, counted, timing.own, u64::saturating_add);
        if matches!(kept.opening.kind, Kind::Scope | Kind::Body) {
            node.count(counted);
        }
        if kept.payload.work != Work::default() || kept.queued.is_some() {
            let mut optional = os::lock(&node.row.optional);
            optional.work.add(kept.payload.work);
            if let Some(queued) = kept.queued {
                optional.add_queued(1, queued.dependency_wait(), queued.worker_wait());
            }
        }
        // A recursive call that outlives this one takes over the time up to its own start.
        for later in self.stack.above(depth) {
            if later.place().node().is_some_and(|other| other.name == node.name) {
                let lead = later.start.get().saturating_sub(frame.start.get());
                later.row_total.set(before.1.saturating_add(lead));
                if later.place() == frame.place() {
                    later.path_total.set(before.0.saturating_add(lead));
                }
            }
        }
        counted
    }

    fn draw(&mut self, depth: usize, timing: Timing, kept: &FrameDetails) {
        let Opening { kind, call, is_hidden } = kept.opening;
        self.note_end_of(call);
        if !self.has_trace() || timing.duration < self.min_ticks || is_hidden {
            return;
        }
        let frame = &self.stack.frames()[depth];
        let node = frame.place().node().or_else(|| self.waiter(depth));
        let overlaps = self.stack.above(depth).iter().any(|later| !later.place().is_untimed());
        let is_deep = depth > limits::PLAIN_DEPTH;
        let states_time = overlaps || is_deep || matches!(kind, Kind::Body | Kind::BodyPoll);
        let details = Details {
            overlaps,
            depth: if is_deep { depth as u32 } else { 0 },
            stated_time: states_time.then_some(timing.own),
            call,
            parent: kept.parent,
            queued: kept.queued,
            work: kept.payload.work,
            ..Details::of(kind)
        };
        let (path, start) = (node.map_or(PathId::ROOT, |node| node.path()), frame.start.get());
        self.emit_span(
            Event::span(path, start, start + timing.duration),
            &details,
            &kept.payload.args,
        );
    }
}
