//! Scopes that a future holds across an `.await`.
//!
//! Left on the stack, such a scope would take the time of every other task on its thread. So when a poll ends, each
//! frame above it becomes a call that is suspended and resumed with the future, until its guard is dropped. It ends with
//! the future at the latest. That covers a cancellation, and a guard of `tracing`'s that has moved to another thread.

use std::sync::Arc;

use opscope_format::record::{Kind, NO_CALL};

use super::suspendable::{Call, SuspendableCall, Timed};
use super::{Recorder, Token, vendor_scopes};
use crate::catalog::PathId;

enum Held {
    Call(SuspendableCall),
    /// A frame with no row, such as a ticket's or a wait's. Only its path and its owner are restored.
    Path(PathId, Option<Arc<Call>>),
}

/// Why scopes leave the stack.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absence {
    /// They wait for something, and become futures, which have a latency.
    Waiting,
    /// Other work runs inside them that is not theirs. They end as an async body does, with no latency.
    Interrupted,
}

pub(crate) struct HeldScope {
    /// The token that its guard has, without the flags.
    guard: Token,
    held: Held,
}

impl Recorder {
    /// Whether a scope has been resumed above this frame, and is still open.
    #[inline]
    pub(super) fn has_resumed_above(&self, frame: Token) -> bool {
        self.resumed_scopes.last().is_some_and(|&(other, _)| other > frame)
    }

    /// The depth of a guard's frame, which may be one that has been resumed.
    pub(crate) fn depth_of(&self, guard: Token) -> Option<usize> {
        let guard = vendor_scopes::recorded(guard)?.of_frame();
        let resumed = self.resumed_scopes.iter().rfind(|(_, scope)| scope.guard == guard);
        self.stack.find(resumed.map_or(guard, |&(frame, _)| frame))
    }

    /// Opens an untimed frame that hides the path, the owner and the call of those below it.
    pub(crate) fn open_root(&mut self) -> Option<Token> {
        let root = self.push_untimed(PathId::ROOT);
        self.run_call(root, NO_CALL);
        self.set_owner(root, None)
    }

    /// Suspends every frame above `depth`. Returns them from the innermost.
    #[cold]
    pub(crate) fn hold_scopes_above(&mut self, depth: usize, why: Absence) -> Vec<HeldScope> {
        let mut scopes = Vec::new();
        while let Some(frame) = self.stack.top().token().filter(|_| self.stack.depth() > depth) {
            let mut scope = match self.resumed_scopes.pop_if(|(open, _)| *open == frame) {
                Some((_, scope)) => scope,
                None => HeldScope { guard: frame, held: self.convert_top_frame(frame, why) },
            };
            self.close_held_frame(self.stack.depth(), &mut scope);
            scopes.push(scope);
        }
        scopes
    }

    /// Makes the top frame the first stretch of a call that began with it.
    fn convert_top_frame(&mut self, frame: Token, why: Absence) -> Held {
        let (depth, owner) = (self.stack.depth(), self.owner());
        let Some(node) = self.stack.top().place().node() else {
            return Held::Path(self.stack.path(), owner);
        };
        self.give_details(depth);
        let timed = match self.frame_details[depth].opening.kind {
            Kind::Scope => {
                self.frame_values.remove_call(frame.described());
                let id = match self.frame_details[depth].opening.call {
                    NO_CALL => self.new_call_id(),
                    id => id,
                };
                let kept = &mut self.frame_details[depth];
                (kept.opening.kind, kept.opening.call, kept.parent) = (Kind::Poll, id, NO_CALL);
                self.payload = std::mem::take(&mut kept.payload);
                let (start, ids) = (self.stack.top().start.get(), (id, self.running_call()));
                let detached = self.detach_since(Some(start), node.path, Kind::Future, ids);
                Timed::Plain { detached, has_latency: why == Absence::Waiting }
            }
            Kind::Body => {
                self.frame_details[depth].opening.kind = Kind::BodyPoll;
                Timed::Body
            }
            // The stretch of another call, which counts itself.
            _ => return Held::Path(node.path, owner),
        };
        let path = self.recording.catalog.path(node.path);
        let place = (path.parent, path.source);
        Held::Call(SuspendableCall::new(self.epoch(), place, Some(timed), owner))
    }

    fn close_held_frame(&mut self, depth: usize, scope: &mut HeldScope) {
        match &mut scope.held {
            Held::Call(call) => self.close_stretch_at(depth, call),
            Held::Path(..) => _ = self.close_at(depth, None),
        }
    }

    #[cold]
    pub(crate) fn resume_held_scope(&mut self, mut scope: HeldScope) {
        let frame = match &mut scope.held {
            Held::Call(call) => self.resume(call, None),
            Held::Path(path, owner) => {
                let frame = self.push_untimed(*path);
                self.set_owner(frame, owner.clone())
            }
        };
        match frame {
            Some(frame) => self.resumed_scopes.push((frame.of_frame(), scope)),
            None => self.end_held_scope(scope),
        }
    }

    /// For a guard whose own frame is gone. If its scope has been resumed, that ends.
    #[cold]
    pub(super) fn close_resumed_scope(&mut self, guard: Token) -> Option<()> {
        let index = self.resumed_scopes.iter().rposition(|(_, it)| it.guard == guard.of_frame())?;
        let (frame, mut scope) = self.resumed_scopes.remove(index);
        self.close_held_frame(self.stack.find(frame)?, &mut scope);
        self.end_held_scope(scope);
        Some(())
    }

    #[cold]
    pub(crate) fn end_held_scope(&mut self, scope: HeldScope) {
        match scope.held {
            Held::Call(call) => self.end(call),
            Held::Path(_, owner) => self.release(owner),
        }
    }
}
