//! The general path: scopes with details, waits, pauses, other clocks, and any order of closing.

use std::sync::Arc;

use super::activity::Call;
use super::args::{Args, Fact, Value};
use super::chosen::Probes;
use super::clock::Clock;
use super::event::{Event, Kind, Origin};
use super::place::{NodeRef, Place};
use super::stack::Timing;
use super::totals::Work;
use super::{Recorder, Token};
use crate::catalog::{NameId, PathId, Role};
use crate::{limits, os};

/// What a call brings besides its name.
#[derive(Default)]
pub(crate) struct Payload {
    pub(crate) work: Work,
    pub(crate) args: Args,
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
        self.work == Work::default() && self.args.bytes().is_empty()
    }

    /// The name of a custom operator's own code.
    pub(super) fn body(&self) -> NameId {
        if self.is_python { NameId::PYTHON_BODY } else { NameId::BODY }
    }

    /// Lists the work among the arguments, so that a trace alone gives the same report.
    pub(super) fn show_work(&mut self) {
        for (fact, amount) in [(Fact::Flops, self.work.flops), (Fact::Bytes, self.work.bytes)] {
            if amount > 0 {
                self.args.state(
                    fact,
                    amount.try_into().map_or(Value::Float(amount as f64), Value::Unsigned),
                );
            }
        }
    }
}

/// How a timed frame counts.
#[derive(Clone, Copy, Default)]
pub(super) struct Counting {
    /// One stretch of an [`Activity`](super::Activity), which counts the call itself.
    pub(super) poll: bool,
    /// A custom operator's body, whose time is its self time.
    pub(super) body: bool,
    /// Left out of the trace.
    pub(super) hidden: bool,
}

/// What a frame of the general path keeps until it closes.
#[derive(Default)]
pub(super) struct Extra {
    counting: Counting,
    payload: Payload,
    origin: Option<Origin>,
    too_deep_to_draw: bool,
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
            let token = self.push_timed(body, Counting { body: true, ..Counting::default() });
            return self.set_owner(token, Some(call));
        }
        if !self.is_timing() {
            return self.push_untimed(node.path());
        }
        let is_plain = self.payload.is_empty() && self.arrival.is_none() && !self.is_probed(node);
        if is_plain
            && matches!(self.clock(), Clock::Tsc)
            && self.stack.depth() < limits::DRAWN_DEPTH
        {
            return self.push(Place::Timed(node));
        }
        self.push_timed(node, Counting::default())
    }

    /// As [`Self::open`], for a plain name whose arguments may change before it closes.
    #[cfg(feature = "tracing")]
    pub(crate) fn open_amendable(&mut self, name: NameId) -> Option<Token> {
        let node = self.child(self.stack.path(), name);
        match self.is_timing() {
            true => self.push_timed(node, Counting::default()),
            false => self.push_untimed(node.path()),
        }
    }

    /// Updates the arguments of a scope from [`Self::open_amendable`].
    #[cfg(feature = "tracing")]
    pub(crate) fn amend(&mut self, token: Token, newer: &Args) {
        if let Some(depth) = self.stack.find(token)
            && !self.stack.frames()[depth].place().is_untimed()
        {
            self.extras[depth].payload.args.update(newer);
            self.note_late_arguments(self.stack.frames()[depth].place.path().get().source, newer);
        }
    }

    /// Opens a frame that has no row, and whose time is nobody's self time.
    pub(crate) fn open_wait(&mut self) -> Option<Token> {
        let place = Place::Waiting(self.stack.path());
        self.payload.clear();
        self.is_timing().then(|| self.push_general(place, Counting::default(), None))?
    }

    #[inline]
    pub(super) fn push_untimed(&mut self, path: PathId) -> Option<Token> {
        self.push(Place::Untimed(path)).map(Token::general)
    }

    pub(super) fn push_timed(&mut self, node: NodeRef, counting: Counting) -> Option<Token> {
        let origin = self.claim_arrival();
        self.push_general(Place::Timed(node), counting, origin)
    }

    fn push_general(
        &mut self,
        place: Place,
        counting: Counting,
        origin: Option<Origin>,
    ) -> Option<Token> {
        let depth = self.stack.depth() + 1;
        if self.extras.len() <= depth {
            self.extras.resize_with(depth + 1, Extra::default);
        }
        // The deepest frame may find no room, and would then never stop its collectors.
        let probed =
            place.node().filter(|&node| self.is_probed(node) && depth <= limits::STACK_DEPTH);
        let probes = probed.and_then(|node| self.start_probes(node));
        let extra = &mut self.extras[depth];
        (extra.counting, extra.origin, extra.probes) = (counting, origin, probes);
        extra.too_deep_to_draw = depth > limits::DRAWN_DEPTH;
        std::mem::swap(&mut extra.payload, &mut self.payload);
        self.push(place).map(Token::general)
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
            let (mut extras, mut plain) = (std::mem::take(&mut self.extras), None);
            let extra = match token.is_general() {
                true => &mut extras[depth],
                false => plain.insert(Extra::default()),
            };
            if let Some((node, probes)) = place.node().zip(extra.probes.take()) {
                self.stop_probes(node, probes);
            }
            (own, counted) = (timing.own, self.charge(depth, timing, extra));
            self.draw(depth, timing, extra);
            self.extras = extras;
        }
        self.stack.remove(depth, own);
        if depth < top && depth < self.extras.len() {
            let last = top.min(self.extras.len() - 1);
            self.extras[depth..=last].rotate_left(1);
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
        if let Some(heir) = heir.filter(|_| self.extras[depth].probes.is_some()) {
            self.extras[heir].probes = self.extras[depth].probes.take();
        }
    }

    fn charge(&self, depth: usize, timing: Timing, extra: &Extra) -> u64 {
        let frame = &self.stack.frames()[depth];
        let Some(node) = frame.place().node() else {
            if let Some(waiter) =
                self.stack.frames()[1..depth].iter().rev().find_map(|frame| frame.place().node())
            {
                let mut extras = os::lock(&waiter.row.extras);
                extras.waited = extras.waited.saturating_add(timing.own);
            }
            return 0;
        };
        let (before, counted) = match extra.counting.body {
            true => (node.totals(), timing.own),
            false => ((frame.path_total.get(), frame.row_total.get()), timing.duration),
        };
        node.add_time(before, counted, timing.own, u64::saturating_add);
        if !extra.counting.poll {
            node.count(counted);
        }
        if extra.payload.work != Work::default() || extra.origin.is_some() {
            let mut extras = os::lock(&node.row.extras);
            extras.work.add(extra.payload.work);
            if let Some(origin) = extra.origin {
                extras.add_queued(1, origin.dependency_wait(), origin.worker_wait());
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

    fn draw(&mut self, depth: usize, timing: Timing, extra: &mut Extra) {
        if !self.has_trace() || timing.duration < self.min_ticks || extra.counting.hidden {
            return;
        }
        let frame = &self.stack.frames()[depth];
        let name = frame.place().node().map_or(NameId::WAIT, |node| node.name);
        let overlaps = self.stack.above(depth).iter().any(|later| !later.place().is_untimed());
        let kind = if overlaps || extra.too_deep_to_draw { Kind::Async } else { Kind::Span };
        extra.payload.show_work();
        let args = &mut extra.payload.args;
        if extra.counting.poll {
            args.state(Fact::Poll, Value::Bool(true));
        }
        if extra.counting.body {
            args.state(Fact::OwnTime, Value::Ticks(timing.own));
        } else if kind == Kind::Async {
            args.state(Fact::SelfTime, Value::Ticks(timing.own));
        }
        let start = frame.start.get();
        let event = Event::new(kind, name, start, start + timing.duration);
        self.emit_with(Event { origin: extra.origin, ..event }, args);
    }
}
