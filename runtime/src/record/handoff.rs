//! Work that crosses a queue.

use std::sync::Arc;

use super::activity::Call;
use super::clock::Clock;
use super::event::Origin;
use super::mode::Epoch;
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
    pub(crate) fn hand_off(&mut self) -> Handoff {
        let origin = self.is_timing().then(|| {
            let pushed = self.clock().now();
            Origin { thread: self.state.thread, pushed, ready: pushed }
        });
        Handoff {
            epoch: self.epoch(),
            clock: self.clock(),
            path: self.stack.path(),
            owner: self.owner(),
            origin,
        }
    }

    pub(crate) fn take_over(&mut self, handoff: Handoff) -> Option<Token> {
        let token = self.push_untimed(handoff.path);
        self.set_arrival(
            token.zip(handoff.origin).map(|(ticket, origin)| Arrival { ticket, origin }),
        );
        self.set_owner(token, handoff.owner)
    }

    pub(crate) fn discard(&mut self, handoff: Handoff) {
        self.release(handoff.owner);
    }

    #[inline]
    pub(super) fn claim_arrival(&mut self) -> Option<Origin> {
        self.arrival.as_ref()?;
        self.set_arrival(None).map(|arrival| arrival.origin)
    }

    pub(super) fn drop_arrival(&mut self, closed: Token) {
        if self.arrival.as_ref().is_some_and(|arrival| arrival.ticket == closed) {
            self.set_arrival(None);
        }
    }
}
