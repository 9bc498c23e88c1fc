//! Work that crosses a queue.

use std::sync::Arc;

use opscope_format::record::{NO_CALL, Queued};

use super::activity::Call;
use super::clock::Clock;
use super::mode::{Epoch, Mode};
use super::{Recorder, Token};
use crate::catalog::PathId;

/// What a ticket carries.
pub(crate) struct TicketContents {
    pub(crate) epoch: Epoch,
    clock: Clock,
    path: PathId,
    owner: Option<Arc<Call>>,
    /// The call that was running at the push.
    parent: u64,
    /// With a trace: the call that had just ended at the push, which therefore did not release it.
    ended_before: Option<u64>,
    /// None if it was made while paused.
    queued: Option<Queued>,
    /// Whether the work's step is skipped. With None, the step under way decides.
    is_skipped: Option<bool>,
}

/// Which step of a schedule the work behind a ticket belongs to.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// The one in which it was pushed, however late it runs.
    OfThePush,
    /// Whichever the pushing code follows: the work may be a thread that lasts for many steps.
    Inherited,
}

/// A ticket that has been entered. The first scope inside takes its arrow and its waits.
pub(super) struct Arrival {
    ticket: Token,
    queued: Queued,
}

impl TicketContents {
    pub(crate) fn ready(&mut self) {
        if let Some(queued) = &mut self.queued {
            queued.ready = self.clock.now();
        }
    }

    /// Whether the trace needs to know who makes it ready.
    #[inline]
    pub(crate) fn wants_releaser(&self) -> bool {
        self.ended_before.is_some() && self.queued.is_some()
    }

    /// Whether a custom operator stays open until this is given back.
    pub(crate) fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The same path and owner, for work that runs many times: no arrow and no waits.
    pub(crate) fn repeat(&self) -> Self {
        Self { owner: self.owner.clone(), queued: None, ..*self }
    }
}

impl Recorder {
    pub(crate) fn hand_off(&mut self, step: Step) -> TicketContents {
        let is_fixed = matches!(step, Step::OfThePush) && self.recording.has_schedule;
        let is_skipped =
            self.brought_step().or_else(|| is_fixed.then(|| Mode::now().is_skipping()));
        let queued = self.is_timing().then(|| {
            let pushed = self.clock().now();
            let pusher = self.state.thread;
            Queued { pusher, pushed, ready: pushed, began: pushed, ..Queued::default() }
        });
        TicketContents {
            epoch: self.epoch(),
            clock: self.clock(),
            path: self.stack.path(),
            owner: self.owner(),
            parent: self.running_call(),
            ended_before: self.has_trace().then(|| self.just_ended_call()),
            queued,
            is_skipped,
        }
    }

    /// Notes who has met the work's last dependency: the call that has ended on this thread since
    /// the push, or else the one that is running, unless that made the push.
    pub(crate) fn note_releaser(&self, contents: &mut TicketContents) {
        let ended = Some(self.just_ended_call())
            .filter(|&call| call != NO_CALL && Some(call) != contents.ended_before);
        let running = Some(self.running_call()).filter(|&call| call != contents.parent);
        if let Some(queued) = &mut contents.queued {
            queued.released_by = ended.or(running).unwrap_or(NO_CALL);
            queued.released_on = self.state.thread.id;
        }
    }

    pub(crate) fn take_over(&mut self, contents: TicketContents) -> Option<Token> {
        let token = self.push_untimed(contents.path);
        self.arrival = token.zip(contents.queued).map(|(ticket, queued)| Arrival {
            ticket,
            queued: Queued { began: contents.clock.now(), ..queued },
        });
        self.run_call(token, contents.parent);
        if token.is_some() && contents.parent != NO_CALL {
            // They must name their parent, which the fast path cannot.
            self.stack.top().place.hide_children();
        }
        self.steps.extend(token.zip(contents.is_skipped));
        self.choose_path();
        self.set_owner(token, contents.owner)
    }

    pub(crate) fn discard(&mut self, contents: TicketContents) {
        self.release(contents.owner);
    }

    #[inline]
    pub(super) fn claim_arrival(&mut self) -> Option<Queued> {
        let arrival = self.arrival.take()?;
        self.choose_path();
        Some(arrival.queued)
    }

    /// Drops what the frame brought, if it is a ticket's.
    #[inline]
    pub(super) fn leave_ticket(&mut self, closed: Token) {
        let was_unclaimed = self.arrival.take_if(|arrival| arrival.ticket == closed).is_some();
        if was_unclaimed || !self.steps.is_empty() {
            self.steps.retain(|&(ticket, _)| ticket != closed);
            self.choose_path();
        }
    }

    /// Whether the step is skipped, if the work that is running has brought its own.
    #[inline]
    pub(super) fn brought_step(&self) -> Option<bool> {
        self.steps.last().map(|&(_, is_skipped)| is_skipped)
    }

    /// Work that ends steps itself goes on in the next one.
    pub(crate) fn follow_steps(&mut self) {
        self.steps.clear();
        self.choose_path();
    }
}
