//! The general path: first calls, custom operators, polls, waits, pauses, collectors, very deep
//! stacks, and any order of closing.

use std::cell::Cell;
use std::sync::Arc;

use opscope_format::record::{Args, ArgsWriter, Details, Kind, NO_CALL, Queued, Work};

use super::event::Times;
use super::frame_values::FrameValue;
use super::mode::Mode;
use super::place::Place;
use super::recording::may_allocate;
use super::rules::Probes;
use super::stack::Timing;
use super::statistics::{Node, TotalsBefore};
use super::suspendable::Call;
use super::{Form, Recorder, Token};
use crate::catalog::{NameId, PathId};
use crate::limits;

thread_local! {
    static USES: Cell<u64> = const { Cell::new(0) };
}

/// For tests: how often this thread has opened or closed a scope on the general path.
pub fn general_path_uses() -> u64 {
    USES.get()
}

/// What a call has besides its name: its flops and bytes, and its arguments.
#[derive(Default)]
pub(crate) struct WorkAndArguments {
    pub(crate) work: Work,
    pub(crate) args: ArgsWriter,
    /// For a custom operator: whether its body is Python code.
    pub(crate) is_python: bool,
}

impl WorkAndArguments {
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.work = Work::default();
        self.args.clear();
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.work.flops | self.work.bytes == 0 && self.args.args().0.is_empty()
    }

    /// Takes over the work and the arguments. `other` gets the memory of the old arguments.
    #[inline(always)]
    pub(super) fn take_from(&mut self, other: &mut Self) {
        self.work = other.work;
        if !other.args.args().0.is_empty() || !self.args.args().0.is_empty() {
            std::mem::swap(&mut self.args, &mut other.args);
        }
    }

    /// Adds work, and arguments that replace any with the same keys.
    pub(super) fn amend(&mut self, later: &Self) {
        self.work.add(later.work);
        if !later.args.args().is_empty() {
            self.args.update(&later.args);
        }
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
    /// The id of the call that the frame is, or that it is a poll or the body of.
    pub(super) call: u64,
    /// Whether it is left out of the trace.
    pub(super) is_hidden: bool,
}

impl Opening {
    /// The value of the frame's `call` word, by which a list of open scopes joins a poll or a body to its call.
    fn call_word(self) -> u64 {
        match self.kind {
            Kind::Poll => self.call << 1 | 1,
            Kind::Body | Kind::BodyPoll => self.call << 1,
            _ => 0,
        }
    }
}

/// What a frame that is not plain keeps until it closes.
#[derive(Default)]
pub(super) struct FrameDetails {
    /// The frame that they were stored for. If that has closed, they are left over.
    pub(super) frame: Option<Token>,
    pub(super) payload: WorkAndArguments,
    pub(super) opening: Opening,
    pub(super) parent: u64,
    pub(super) queued: Option<Queued>,
    /// Whether the fast path may close it.
    pub(super) is_fast: bool,
    probes: Option<Probes>,
}

impl Recorder {
    /// Opens a scope, with the work and arguments in `self.payload`.
    #[inline(never)]
    pub(crate) fn open(&mut self, name: NameId) -> Option<Token> {
        USES.set(USES.get() + 1);
        self.can_open(name).then_some(())?;
        let (node, is_custom) = self.child(self.stack.path(), name);
        if is_custom {
            let (body, _) = self.child(node.path, self.payload.body());
            let Some(call) = self.begin_call(node.path) else {
                return self.push_untimed(body.path);
            };
            let opening = Opening { kind: Kind::Body, call: call.id(), is_hidden: false };
            let token = self.push_timed(body, opening);
            return self.set_owner(token, Some(call));
        }
        if !self.is_timing() {
            return self.push_untimed(node.path);
        }
        if self.budget.is_some() {
            self.add_sampler(name);
            let (work, is_fast) = (self.payload.work, Mode::now() == self.fast_mode);
            let budgeted = is_fast
                .then(|| self.try_open_budgeted_with_work(name, &work, Form::default()))
                .flatten();
            return budgeted.or_else(|| self.push_timed(node, Opening::default()));
        }
        let is_plain = self.payload.is_empty()
            && !self.stack.top().place.hides_children()
            && !self.is_singled_out(node)
            && self.stack.depth() < limits::PLAIN_DEPTH;
        if is_plain {
            return Some(self.push(Place::Timed(node), false)?.on(self.clock()));
        }
        self.push_timed(node, Opening::default())
    }

    /// Makes the `FrameDetails` at `depth` those of the frame there, which may have been opened with none.
    pub(super) fn give_details(&mut self, depth: usize) {
        let (frame, kept) = (&self.stack.frames()[depth], &mut self.frame_details[depth]);
        if kept.frame == frame.token() {
            return;
        }
        *kept = FrameDetails { frame: frame.token(), ..FrameDetails::default() };
        // Only a scope with work is described in its frame alone.
        if frame.has_description() {
            kept.payload.work = frame.work().widen();
            if frame.arg_words().is_empty() || !may_allocate() {
                return;
            }
            let words = frame.arg_words().iter().map(|word| word.get());
            match frame.form() {
                Some(form) => form.pack(words, &mut kept.payload.args),
                None => {
                    for (key, value) in Args(&Vec::from_iter(words.flat_map(u64::to_le_bytes))) {
                        kept.payload.args.push(key, value);
                    }
                }
            }
        }
    }

    /// Opens a frame for a wait. It has no row, and its time is left out of its caller's self time.
    pub(crate) fn open_wait(&mut self) -> Option<Token> {
        let place = Place::Waiting(self.stack.path());
        let opening = Opening { kind: Kind::Wait, ..Opening::default() };
        self.payload.clear();
        self.is_timing().then(|| self.push_described(place, opening, None, NO_CALL))?
    }

    #[inline]
    pub(super) fn push_untimed(&mut self, path: PathId) -> Option<Token> {
        self.push(Place::Untimed(path), false).map(Token::described)
    }

    pub(super) fn push_timed(&mut self, node: Node, mut opening: Opening) -> Option<Token> {
        let (queued, parent) = match self.stack.top().place.hides_children() {
            true if opening.kind == Kind::Scope => {
                let (queued, parent, call) = self.take_from_ticket();
                if opening.call == NO_CALL {
                    opening.call = call;
                }
                (queued, parent)
            }
            // A poll or a body is part of a call that has its id and its parent already.
            true => (self.claim_arrival(), NO_CALL),
            false if opening.kind == Kind::Scope && opening.call != NO_CALL => {
                (None, self.running_call())
            }
            false => (None, NO_CALL),
        };
        self.push_described(Place::Timed(node), opening, queued, parent)
    }

    fn push_described(
        &mut self,
        place: Place,
        opening: Opening,
        queued: Option<Queued>,
        parent: u64,
    ) -> Option<Token> {
        let depth = self.stack.depth() + 1;
        // A frame past the depth limit is not pushed, so collectors started for it would never be stopped.
        let probed =
            place.node().filter(|&node| self.is_probed(node) && depth <= limits::STACK_DEPTH);
        let probes = probed.and_then(|node| self.start_probes(node));
        let is_singled_out = place.node().is_some_and(|node| self.is_singled_out(node));
        let kept = &mut self.frame_details[depth];
        kept.is_fast =
            opening.kind == Kind::Scope && !is_singled_out && depth <= limits::PLAIN_DEPTH;
        (kept.opening, kept.parent, kept.queued, kept.probes) = (opening, parent, queued, probes);
        kept.payload.take_from(&mut self.payload);
        let token = self.push(place, true).map(Token::described);
        if opening.call != NO_CALL {
            self.run_call(token, opening.call);
        }
        token
    }

    #[inline(always)]
    fn push(&mut self, place: Place, has_details: bool) -> Option<Token> {
        if self.stack.is_full() && !self.grow_stack() {
            return None;
        }
        let (clock, nothing) = (self.clock(), TotalsBefore { path: 0, row: 0 });
        let before = place.node().map_or(nothing, |node| self.statistics.totals(node));
        let kept = has_details.then(|| &mut self.frame_details[self.stack.depth() + 1]);
        let token = self.stack.push(place, before, |frame, token| {
            if let Some(kept) = kept {
                kept.frame = Some(token);
                frame.describe(token, kept.opening.call_word(), kept.payload.args.args().0);
            }
            if place.is_untimed() { 0 } else { clock.now() }
        });
        if token.is_some() && !place.is_untimed() {
            self.note_time(self.stack.top().start.get());
        }
        // The first timed scope inside a ticket must take the ticket's waits, even with other frames between them.
        if self.arrival.is_some() {
            self.stack.top().place.set_hides_children(true);
        }
        token
    }

    pub(super) fn fit_frame_details(&mut self) {
        self.frame_details.resize_with(self.stack.frames().len() + 1, FrameDetails::default);
    }

    /// Makes the stack larger. At the depth limit it counts the call in the overflow row, and returns false.
    #[cold]
    fn grow_stack(&mut self) -> bool {
        if !may_allocate() {
            return false;
        }
        let grown = self.stack.grow();
        self.fit_frame_details();
        if !grown && self.is_timing() {
            let node = self.node(PathId::TOO_DEEP);
            self.count(node, 0);
            if self.has_trace() {
                self.statistics.count_dropped_event();
            }
        }
        grown
    }

    /// Makes `call` the owner of the work inside the frame, until the frame closes.
    #[inline]
    pub(super) fn set_owner(
        &mut self,
        token: Option<Token>,
        call: Option<Arc<Call>>,
    ) -> Option<Token> {
        match token {
            Some(token) => self.frame_values.push(token, FrameValue::Owner(call)),
            None => self.release(call),
        }
        token
    }

    /// Closes any frame, in any order. A token of another recording does nothing.
    #[inline(never)]
    pub(super) fn close_in_general(&mut self, token: Token, end: Option<u64>) {
        match self.stack.find(token) {
            Some(depth) => _ = self.close_at(depth, end),
            None => _ = self.close_resumed_scope(token),
        }
    }

    /// Closes the frame at `depth`. For a poll, it returns the ticks to add to the call's busy time.
    pub(super) fn close_at(&mut self, depth: usize, end: Option<u64>) -> u64 {
        USES.set(USES.get() + 1);
        if self.budget.is_some() {
            self.leave_budget(depth..=self.stack.depth());
        }
        let frame = &self.stack.frames()[depth];
        let (place, token, top) = (frame.place(), frame.token(), self.stack.depth());
        let (mut own, mut counted, mut excess) = (0, 0, 0);
        if !place.is_untimed() {
            let end = end.unwrap_or_else(|| self.clock().now());
            self.note_time(end);
            let timing = self.stack.timing_at(depth, end);
            if self.budget.is_some() && depth == top {
                excess = self.stack.inner_time(self.stack.top()).saturating_sub(timing.duration);
            }
            self.give_details(depth);
            if depth < top {
                self.pass_on_probes(depth);
            }
            if let Some((node, probes)) = place.node().zip(self.frame_details[depth].probes.take())
            {
                self.stop_probes(node, probes);
            }
            (own, counted) = (timing.own, self.charge(depth, timing));
            self.draw(depth, timing);
            if let Some(node) =
                place.node().filter(|_| self.frame_details[depth].opening.kind == Kind::Scope)
            {
                self.check_if_slow(node, timing.duration);
            }
        }
        self.stack.remove(depth, own);
        if let Some(node) = place.node().filter(|_| excess > 0) {
            self.take_back(node.lines(), excess);
        }
        if depth < top {
            self.frame_details[depth..=top].rotate_left(1);
        }
        if let Some(token) = token {
            self.leave_frame(token.described());
        }
        counted
    }

    /// If a recursive call of the same row outlives the frame at `depth`, hands it the frame's collectors. `charge`
    /// does the same for the frame's time.
    #[cold]
    fn pass_on_probes(&mut self, depth: usize) {
        let node_at = |recorder: &Self, depth: usize| recorder.stack.frames()[depth].place().node();
        let row = node_at(self, depth).map(|node| node.row_at);
        let heir = (depth + 1..=self.stack.depth()).find(|&later| {
            node_at(self, later)
                .is_some_and(|node| Some(node.row_at) == row && self.is_probed(node))
        });
        if let Some(heir) = heir.filter(|_| self.frame_details[depth].probes.is_some()) {
            self.frame_details[heir].probes = self.frame_details[depth].probes.take();
        }
    }

    /// The scope that the wait at `depth` is charged to.
    fn waiter(&self, depth: usize) -> Option<Node> {
        self.stack.frames()[1..depth].iter().rev().find_map(|frame| frame.place().node())
    }

    fn charge(&mut self, depth: usize, timing: Timing) -> u64 {
        let (frame, kept) = (&self.stack.frames()[depth], &self.frame_details[depth]);
        let Some(node) = frame.place().node() else {
            self.waiter(depth)
                .into_iter()
                .for_each(|it| self.statistics.add_waited(it, timing.own));
            return 0;
        };
        let (before, counted) = match kept.opening.kind {
            Kind::Body | Kind::BodyPoll => (self.statistics.totals(node), timing.own),
            _ => (frame.before(), timing.duration),
        };
        self.statistics.add_time(node, before, counted, timing.own);
        self.statistics.add_work(node.lines(), &kept.payload.work);
        kept.queued.iter().for_each(|queued| self.statistics.add_queue_waits(node, queued));
        // A recursive call that outlives this one will overwrite the totals when it ends. Its starting totals are
        // set to include this call's time up to its own start.
        for later in self.stack.above(depth) {
            if later.place().node().is_some_and(|other| other.row_at == node.row_at) {
                let lead = later.start.get().saturating_sub(frame.start.get());
                later.row_total.set(before.row.saturating_add(lead));
                if later.place() == frame.place() {
                    later.path_total.set(before.path.saturating_add(lead));
                }
            }
        }
        if matches!(kept.opening.kind, Kind::Scope | Kind::Body) {
            self.count(node, counted);
        }
        counted
    }

    fn draw(&mut self, depth: usize, timing: Timing) {
        let Opening { kind, call, is_hidden } = self.frame_details[depth].opening;
        self.note_end_of(call);
        if !self.follow_beginning_of_trace()
            || timing.duration < self.statistics.min_ticks().get()
            || is_hidden
        {
            return;
        }
        let (frame, kept) = (&self.stack.frames()[depth], &self.frame_details[depth]);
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
        let (path, start) = (node.map_or(PathId::ROOT, |node| node.path), frame.start.get());
        self.emit_frame(depth, Times { path, start, end: start + timing.duration }, &details);
    }
}
