//! The fast path: scopes that have run on their path before, and that close in order.
//!
//! It takes no lock and has no read-modify-write instruction, but to get a new chunk or a new batch
//! of call ids, or to count cut arguments. Where it would need more, it changes nothing and leaves
//! the scope to the general path in `scopes`.
//!
//! A plain scope has a name and nothing else. A described one may also have work, arguments and a
//! ticket's waits, which its frame keeps until it closes.

use opscope_format::record::{Details, Kind, NO_CALL};

use super::event::{self, Times};
use super::mode::Mode;
use super::place::Place;
use super::scopes::{Closing, Opening};
use super::{Recorder, Token};
use crate::catalog::NameId;

/// What the fast path leaves undone when it closes a plain scope.
pub(super) enum Undone {
    Everything,
    /// The scope is counted. Its event needs a new chunk, and its frame is still on top.
    Event,
}

impl Recorder {
    /// `name` is the site's state, which matches nothing unless it is a name's id.
    #[inline(always)]
    pub(super) fn try_open_plain(&mut self, name: u32, now: impl FnOnce() -> u64) -> Option<Token> {
        let child = self.children.get(self.stack.top().place.key(), name)?;
        let (node, before) = self.statistics.enter(child.lines);
        self.stack.push_shallow(Place::Timed(node), before, now)
    }

    /// `token` is a plain frame's own, or matches no frame.
    #[inline(always)]
    pub(super) fn try_close_plain(&mut self, token: Token, end: u64) -> Result<(), Undone> {
        let frame =
            Some(self.stack.top()).filter(|frame| frame.is(token)).ok_or(Undone::Everything)?;
        let timing = self.stack.plain_timing(frame, end).ok_or(Undone::Everything)?;
        self.statistics
            .try_close(frame.place.lines(), || frame.before(), timing)
            .ok_or(Undone::Everything)?;
        if timing.duration >= self.min_ticks {
            // The statistics took the call, so its duration fits.
            let words =
                event::short_span(frame.place.path(), frame.start.get(), timing.duration as u32);
            self.lane.try_push(words).ok_or(Undone::Event)?;
        }
        self.stack.pop(timing.own);
        Ok(())
    }

    /// Completes [`Undone::Event`].
    pub(super) fn emit_and_pop(&mut self, end: u64) {
        let frame = self.stack.top();
        let (start, own) = (frame.start.get(), self.stack.timing(frame, end).own);
        self.emit(&event::Event::span(frame.place.path(), start, end));
        self.stack.pop(own);
    }

    /// Whether a site's details need no more than to be put in `payload`: the recording is timing,
    /// and has no rules that might single the call out.
    #[inline(always)]
    pub(crate) fn is_ready_for_details(&self) -> bool {
        Mode::now() == self.fast_mode && self.thread_rules.is_none()
    }

    /// Opens a plain scope on any clock.
    #[inline(always)]
    pub(crate) fn try_open_on_any_clock(&mut self, name: u32) -> Option<Token> {
        let clock = self.clock();
        let token =
            (Mode::now() == self.fast_mode).then(|| self.try_open_plain(name, || clock.now()))?;
        Some(token?.on(clock))
    }

    /// Opens a scope with what has been put in `payload`. The recorder is ready for details.
    #[inline(always)]
    pub(crate) fn try_open_described(&mut self, name: NameId) -> Option<Token> {
        let (top, clock) = (&self.stack.top().place, self.clock());
        if top.hides_children() {
            return self.try_open_on_ticket(name);
        }
        let child = self.children.get(top.key(), name.0)?;
        let (lines, is_plain) = (child.lines, self.payload.is_empty());
        if !is_plain {
            let kept = self
                .frame_details
                .get_mut(self.stack.depth() + 1)
                .filter(|_| self.stack.has_shallow_room())?;
            kept.opening = Opening::default();
            (kept.parent, kept.queued, kept.closing) = (NO_CALL, None, Closing::Nested);
            kept.payload.take_from(&mut self.payload);
        }
        let (node, before) = self.statistics.enter(lines);
        let token = self.stack.push_shallow(Place::Timed(node), before, || clock.now())?;
        Some(if is_plain { token.on(clock) } else { token.described() })
    }

    /// The same, for a scope that takes a ticket's waits, or names the ticket's call as its parent.
    #[inline(never)]
    fn try_open_on_ticket(&mut self, name: NameId) -> Option<Token> {
        let (depth, clock) = (self.stack.depth() + 1, self.clock());
        let &child = self.children.get(self.stack.path().key(), name.0)?;
        if !self.stack.has_shallow_room() || depth >= self.frame_details.len() {
            return None;
        }
        let (queued, parent, call) = self.take_from_ticket();
        let kept = &mut self.frame_details[depth];
        kept.opening = Opening { kind: Kind::Scope, call, is_hidden: false };
        (kept.parent, kept.queued, kept.closing) = (parent, queued, Closing::Carried);
        kept.payload.take_from(&mut self.payload);
        let (node, before) = self.statistics.enter(child.lines);
        let token =
            self.stack.push_shallow(Place::Timed(node), before, || clock.now())?.described();
        if call != NO_CALL {
            self.run_call(Some(token), call);
        }
        Some(token)
    }

    /// Closes any frame that is not a plain one on the counter, and gives the ticks that it adds to
    /// its call if it is a poll.
    #[inline(always)]
    pub(super) fn close(&mut self, token: Token) -> u64 {
        let (frame, clock) = (self.stack.top(), self.clock());
        if !frame.is(token.of_frame()) {
            return self.close_in_general(token, None);
        } else if !token.is_described() {
            return self.close_plain_on_any_clock(token);
        }
        let kept = match (frame.place(), self.frame_details.get(self.stack.depth())) {
            (Place::Timed(_), Some(kept)) if kept.closing != Closing::General => kept,
            (Place::Untimed(_), _) => return self.close_untimed(token),
            _ => return self.close_in_general(token, None),
        };
        let end = clock.now();
        let Some(timing) = self.stack.plain_timing(frame, end) else {
            return self.close_in_general(token, Some(end));
        };
        if self.statistics.try_close(frame.place.lines(), || frame.before(), timing).is_none() {
            return self.close_in_general(token, Some(end));
        }
        self.statistics.add_work(frame.place.lines(), &kept.payload.work);
        if kept.closing == Closing::Carried {
            self.close_carried(token, timing.duration);
        } else if timing.duration >= self.min_ticks {
            self.draw_nested(timing.duration);
        }
        self.stack.pop(timing.own);
        0
    }

    /// The span of the top frame.
    #[inline(always)]
    fn top_span(&self, duration: u64) -> Times {
        let start = self.stack.top().start.get();
        Times { path: self.stack.path(), start, end: start + duration }
    }

    #[inline(never)]
    fn draw_nested(&mut self, duration: u64) {
        let depth = self.stack.depth();
        let details =
            Details { work: self.frame_details[depth].payload.work, ..Details::default() };
        self.emit_frame(depth, self.top_span(duration), &details);
    }

    #[inline(never)]
    fn close_untimed(&mut self, token: Token) -> u64 {
        self.stack.pop(0);
        self.leave_frame(token);
        0
    }

    /// The rest of closing a described scope that a ticket has carried here.
    #[inline(never)]
    fn close_carried(&mut self, token: Token, duration: u64) {
        let depth = self.stack.depth();
        let kept = &self.frame_details[depth];
        let (call, parent, queued, work) =
            (kept.opening.call, kept.parent, kept.queued, kept.payload.work);
        if let Some(queued) = &kept.queued {
            self.statistics.add_queue_waits(self.stack.top().place.timed(), queued);
        }
        if duration >= self.min_ticks {
            let span = self.top_span(duration);
            self.emit_frame(
                depth,
                span,
                &Details { call, parent, queued, work, ..Details::default() },
            );
        }
        if call != NO_CALL {
            self.note_end_of(call);
            self.leave_call(token);
        }
    }

    #[inline(never)]
    fn close_plain_on_any_clock(&mut self, token: Token) -> u64 {
        let end = self.clock().now();
        match self.try_close_plain(token.of_frame(), end) {
            Ok(()) => {}
            Err(Undone::Everything) => _ = self.close_in_general(token, Some(end)),
            Err(Undone::Event) => self.emit_and_pop(end),
        }
        0
    }
}
