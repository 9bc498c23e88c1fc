//! Work that crosses a queue.

use std::sync::Arc;

use super::activity::Call;
use super::clock::Clock;
use super::event::Origin;
use super::mode::{Epoch, Mode};
use super::{Recorder, Token};
use crate::catalog::PathId;

/// What a ticket carries.
pub(crate) struct Handoff {
    pub(crate) epoch: Epoch,
    clock: Clock,
    path: PathId,
    owner: Option<Arc<Call>>,
    /// None if it was made while paused.
    origin: Option<Origin>,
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
    origin: Origin,
}

impl Handoff {
    pub(crate) fn ready(&mut self) {
        if let Some(origin) = &mut self.origin {
            origin.ready = self.clock.now();
        }
    }

    /// Whether a custom operator stays open until this is given back.
    pub(crate) fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The same path and owner, for work that runs many times: no arrow and no waits.
    pub(crate) fn repeat(&self) -> Self {
        Self { owner: self.owner.clone(), origin: None, ..*self }
    }
}

impl Recorder {
    pub(crate) fn hand_off(&mut self, step: Step) -> Handoff {
        let is_fixed = matches!(step, Step::OfThePush) && self.recording.has_schedule;
        let is_skipped =
            self.brought_step().or_else(|| is_fixed.then(|| Mode::now().is_skipping()));
        let origin = self.is_timing().then(|| {
            let pushed = self.clock().now();
            Origin { thread: self.state.thread, pushed, ready: pushed, began: pushed }
        });
        Handoff {
            epoch: self.epoch(),
            clock: self.clock(),
            path: self.stack.path(),
            owner: self.owner(),
            origin,
            is_skipped,
        }
    }

    pub(crate) fn take_over(&mut self, handoff: Handoff) -> Option<Token> {
        let token = self.push_untimed(handoff.path);
        self.arrival = token.zip(handoff.origin).map(|(ticket, origin)| Arrival {
            ticket,
            origin: Origin { began: handoff.clock.now(), ..origin },
        });
        self.steps.extend(token.zip(handoff.is_skipped));
        self.choose_path();
        self.set_owner(token, handoff.owner)
    }

    pub(crate) fn discard(&mut self, handoff: Handoff) {
        self.release(handoff.owner);
    }

    #[inline]
    pub(super) fn claim_arrival(&mut self) -> Option<Origin> {
        let arrival = self.arrival.take()?;
        self.choose_path();
        Some(arrival.origin)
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
