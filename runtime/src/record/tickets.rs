//! Tickets, as the recorder sees them. A ticket carries a path from the code that pushes work to a queue, to the
//! thread that runs the work.

use std::sync::Arc;

use opscope_format::record::{NO_CALL, Queued, Thread};

use super::clock::Clock;
use super::frame_values::FrameValue;
use super::mode::{Epoch, Mode};
use super::suspendable::Call;
use super::{Recorder, Token};
use crate::catalog::PathId;

/// What a ticket carries. Engines move tickets about, so it is kept small.
pub(crate) struct TicketContents {
    pub(crate) epoch: Epoch,
    clock: Clock,
    path: PathId,
    owner: Option<Arc<Call>>,
    /// The call that was running at the push.
    parent: u64,
    /// The call that had just ended at the push. It ended too early to be the one that released the work.
    ended_before: u64,
    /// This field and the next four become those of [`Queued`].
    pusher: Thread,
    pushed: u64,
    ready: u64,
    released_by: u64,
    released_on: u32,
    /// Whether the work gets queue waits and an arrow in the trace. It is false for a ticket made while paused, and
    /// for a copy from `repeat`.
    is_timed: bool,
    /// Whether it is for one call of a closure from `bind_each`, and was not made while paused.
    is_bound_work: bool,
    has_trace: bool,
    /// Whether the work's step is skipped. With None, the step under way decides.
    is_skipped: Option<bool>,
}

/// Which step of a schedule the work behind a ticket belongs to.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// The one in which it was pushed, however late it runs.
    OfThePush,
    /// The step that the pushing code itself is bound to, or else whichever is under way. The work may be a thread
    /// that lasts for many steps.
    Inherited,
}

/// A ticket that has been entered. The first scope inside takes its arrow and its waits.
pub(super) struct EnteredTicket {
    pub(super) ticket: Token,
    queued: Queued,
}

impl TicketContents {
    #[inline]
    pub(crate) fn ready(&mut self) {
        if self.is_timed {
            self.ready = self.clock.now();
        }
    }

    /// Whether a trace needs to know which call makes the work ready.
    #[inline]
    pub(crate) fn wants_releaser(&self) -> bool {
        self.has_trace && self.is_timed
    }

    /// Whether the ticket keeps a custom operator's call open, until it is entered and left, or discarded.
    #[inline]
    pub(crate) fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The same path and owner, for work that runs many times: no arrow and no waits.
    #[inline]
    pub(crate) fn repeat(&self) -> Self {
        Self { owner: self.owner.clone(), is_timed: false, ..*self }
    }

    /// For a ticket whose work another ticket carries. It is recorded as bound work is: with a span that says where it
    /// came from, and with no row.
    pub(crate) fn share_work(&mut self) {
        self.is_bound_work |= std::mem::take(&mut self.is_timed);
    }

    /// As `repeat`, for one call of a closure from `bind_each`.
    #[inline]
    pub(crate) fn for_bound_work(&self) -> Self {
        Self { is_bound_work: self.is_timed, ..self.repeat() }
    }
}

impl Recorder {
    #[inline(always)]
    pub(crate) fn hand_off(&mut self, step: Step) -> TicketContents {
        let is_fixed = matches!(step, Step::OfThePush) && self.recording.has_schedule;
        let is_skipped =
            self.brought_step().or_else(|| is_fixed.then(|| Mode::now().is_skipping()));
        let is_timed = self.is_timing();
        let pushed = if is_timed { self.clock().now() } else { 0 };
        TicketContents {
            epoch: self.epoch(),
            clock: self.clock(),
            path: self.stack.path(),
            owner: self.owner(),
            parent: if self.has_trace() { self.running_call() } else { NO_CALL },
            ended_before: self.just_ended_call(),
            pusher: self.thread,
            pushed,
            ready: pushed,
            released_by: NO_CALL,
            released_on: 0,
            is_timed,
            is_bound_work: false,
            has_trace: self.has_trace(),
            is_skipped,
        }
    }

    /// Notes which call met the work's last dependency. That is the call that has just ended on this thread, if it
    /// ended after the push. Otherwise it is the running call, unless that call made the push.
    #[inline]
    pub(crate) fn note_releaser(&self, contents: &mut TicketContents) {
        let ended = Some(self.just_ended_call())
            .filter(|&call| call != NO_CALL && call != contents.ended_before);
        let running = Some(self.running_call()).filter(|&call| call != contents.parent);
        contents.released_by = ended.or(running).unwrap_or(NO_CALL);
        contents.released_on = self.thread.id;
    }

    /// Enters a ticket: pushes an untimed frame with its path. It takes the owner out of `contents`, and leaves the
    /// other fields.
    #[inline(always)]
    pub(crate) fn take_over(&mut self, contents: &mut TicketContents) -> Option<Token> {
        self.arrival = None;
        let Some(ticket) = self.push_untimed(contents.path) else {
            self.release(contents.owner.take());
            return None;
        };
        if contents.is_timed {
            let TicketContents { pusher, pushed, ready, released_by, released_on, .. } = *contents;
            let began = contents.clock.now();
            let queued = Queued { pusher, pushed, ready, began, released_by, released_on };
            self.arrival = Some(EnteredTicket { ticket, queued });
        }
        self.run_call(Some(ticket), contents.parent);
        // Scopes inside the ticket must take its waits and name their parent. A plain scope does neither, so that
        // path is blocked.
        if self.arrival.is_some() || contents.parent != NO_CALL {
            self.stack.top().place.set_hides_children(true);
        }
        if let Some(is_skipped) = contents.is_skipped {
            self.frame_values.push(ticket, FrameValue::IsStepSkipped(is_skipped));
            self.choose_path();
        }
        if contents.is_bound_work && self.is_timing() {
            let TicketContents { pusher, pushed, .. } = *contents;
            let origin = Queued {
                pusher,
                pushed,
                ready: pushed,
                released_on: pusher.id,
                ..Queued::default()
            };
            self.begin_bound_work(ticket, origin);
        }
        self.set_owner(Some(ticket), contents.owner.take())
    }

    pub(crate) fn discard(&mut self, contents: &mut TicketContents) {
        self.release(contents.owner.take());
    }

    /// Takes the entered ticket's waits, for a timed frame that is about to open on a frame with `HIDES_CHILDREN`
    /// set.
    #[inline(always)]
    pub(super) fn claim_arrival(&mut self) -> Option<Queued> {
        if self.running_call() == NO_CALL {
            self.stack.top().place.set_hides_children(false);
        }
        self.arrival.take().map(|arrival| arrival.queued)
    }

    /// As `claim_arrival`, for a scope. Returns its waits, its parent and its call id. Only the first scope inside
    /// a ticket gets waits and an id.
    #[inline(always)]
    pub(super) fn take_from_ticket(&mut self) -> (Option<Queued>, u64, u64) {
        let queued = self.claim_arrival();
        let call = if queued.is_some() && self.has_trace() { self.new_call_id() } else { NO_CALL };
        (queued, self.running_call(), call)
    }

    /// Whether the running work's step is skipped, if its ticket carried a step.
    #[inline]
    pub(super) fn brought_step(&self) -> Option<bool> {
        self.frame_values.is_step_skipped()
    }

    /// Forgets the steps that tickets carried. Work that calls `step` itself then belongs to the step under way.
    pub(crate) fn follow_steps(&mut self) {
        self.frame_values.remove_steps();
        self.choose_path();
    }
}
