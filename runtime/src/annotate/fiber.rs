//! Scopes that leave their thread's stack for a while, as those do that a future holds across an `.await`.

use super::scope::Scope;
#[cfg(recording)]
use crate::{
    ledger::tags::OtherStack,
    record::{Absence, Busy, HeldScope, Recorder, mode::Epoch},
};

/// Scopes that count no time until they are resumed. If this is dropped, they end.
#[derive(Default)]
pub struct SetAside {
    /// Their recording, and the scopes from the innermost.
    #[cfg(recording)]
    held: Option<(Epoch, Vec<HeldScope>)>,
}

impl SetAside {
    /// Takes these scopes off the stack, and all that are open inside them, for work that is not theirs. The outermost comes
    /// first. A filter may have left any of them out.
    pub fn starting_with<'a>(mut scopes: impl Iterator<Item = &'a Scope>) -> Self {
        if_recording!(
            Self::above(Absence::Interrupted, |it| scopes
                .find_map(|scope| it.depth_of(scope.token?))?
                .checked_sub(1)),
            Self {}
        )
    }

    #[cfg(recording)]
    fn above(why: Absence, depth: impl FnOnce(&Recorder) -> Option<usize>) -> Self {
        let hold = || {
            let mut busy = Busy::enter()?;
            let recorder = busy.recorder()?;
            let scopes = recorder.hold_scopes_above(depth(recorder)?, why);
            (!scopes.is_empty()).then(|| (recorder.epoch(), scopes))
        };
        Self { held: crate::is_recording().then(hold).flatten() }
    }

    /// Puts them back, on top of whatever is open now.
    pub fn resume(&mut self) {
        if_recording!(self.give_back(|recorder, scopes| {
            for scope in scopes.into_iter().rev() {
                recorder.resume_held_scope(scope);
            }
        }));
    }

    #[cfg(recording)]
    fn give_back(&mut self, action: impl FnOnce(&mut Recorder, Vec<HeldScope>)) {
        if let Some((epoch, scopes)) = self.held.take()
            && let Some(recorder) = Busy::enter().as_mut().and_then(|it| it.recorder_of(epoch))
        {
            action(recorder, scopes);
        }
    }
}

impl Drop for SetAside {
    fn drop(&mut self) {
        if_recording!(self.give_back(|recorder, scopes| {
            for scope in scopes {
                recorder.end_held_scope(scope);
            }
        }));
    }
}

/// The scopes and tags of a stack that takes turns with others on one thread, such as a greenlet's.
///
/// The thread's first stack needs none. Its scopes stay open while the fibers run, as those round an executor do.
#[derive(Default)]
pub struct Fiber {
    /// While it runs: the frame below its own, which hides the first stack's path.
    #[cfg(recording)]
    root: Option<Scope>,
    #[cfg(recording)]
    scopes: SetAside,
    /// Its own while it waits, and the first stack's while it runs.
    #[cfg(recording)]
    tags: OtherStack,
}

impl Fiber {
    /// No other fiber may be running on this thread.
    pub fn enter(&mut self) {
        #[cfg(recording)]
        {
            self.tags.swap();
            let open_root = || Busy::enter()?.recorder()?.open_root();
            self.root = crate::is_recording().then(|| Scope::new(open_root));
            self.scopes.resume();
        }
    }

    /// Gives whether it has any scope or tag open. If not, a new `Fiber` will do as well for its next turn.
    pub fn leave(&mut self) -> bool {
        if_recording!(
            {
                let root = self.root.take();
                let token = root.as_ref().and_then(|root| root.token);
                // With no root, the recording has begun during this turn, and so all of its scopes are this fiber's.
                self.scopes = SetAside::above(Absence::Waiting, |recorder| {
                    Some(token.and_then(|root| recorder.depth_of(root)).unwrap_or(0))
                });
                self.tags.swap();
                self.scopes.held.is_some() || !self.tags.is_empty()
            },
            false
        )
    }
}
