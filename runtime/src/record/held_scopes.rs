//! Scopes that a future holds across an `.await`.
//!
//! Left on the stack, such a scope would take the time of every other task on its thread. So when a poll ends, each
//! frame above it becomes a call that is suspended and resumed with the future, until its guard is dropped. A guard
//! cannot leave its thread, so these calls stay with the thread's recorder.

use std::sync::Arc;

use opscope_format::record::{Kind, NO_CALL};

use super::suspendable::{Call, SuspendableCall, Timed};
use super::{Recorder, Token};
use crate::catalog::{IdMap, PathId};

enum Held {
    Call(SuspendableCall),
    /// A frame with no row, such as a ticket's or a wait's. Only its path and its owner are restored.
    Path(PathId, Option<Arc<Call>>),
}

#[derive(Default)]
pub(super) struct HeldScopes {
    /// By the token of the guard, without its flags.
    suspended: IdMap<Token, Held>,
    /// Those that are on the stack now, in its order: the guard's token, the frame's, and the scope.
    resumed: Vec<(Token, Token, Held)>,
}

impl Recorder {
    /// Suspends every frame above `depth`, and lists their guards from the outermost.
    #[cold]
    pub(super) fn hold_scopes_above(&mut self, depth: usize, guards: &mut Vec<Token>) {
        while let Some(frame) = self.stack.top().token().filter(|_| self.stack.depth() > depth) {
            let resumed = &mut self.held_scopes.resumed;
            let (guard, held) = match resumed.pop_if(|(_, open, _)| *open == frame) {
                Some((guard, _, held)) => (guard, held),
                None => (frame, self.convert_top_frame(frame)),
            };
            let held = self.close_held_frame(self.stack.depth(), held);
            self.held_scopes.suspended.insert(guard, held);
            guards.push(guard);
        }
        guards.reverse();
    }

    /// Makes the top frame the first stretch of a call that began with it.
    fn convert_top_frame(&mut self, frame: Token) -> Held {
        let (depth, owner) = (self.stack.depth(), self.owner());
        let Some(node) = self.stack.top().place().node() else {
            return Held::Path(self.stack.path(), owner);
        };
        self.give_details(depth);
        let timed = match self.frame_details[depth].opening.kind {
            Kind::Scope => {
                self.leave_call(frame.described());
                let id = match self.frame_details[depth].opening.call {
                    NO_CALL => self.new_call_id(),
                    id => id,
                };
                let kept = &mut self.frame_details[depth];
                (kept.opening.kind, kept.opening.call, kept.parent) = (Kind::Poll, id, NO_CALL);
                self.payload = std::mem::take(&mut kept.payload);
                let (start, ids) = (self.stack.top().start.get(), (id, self.running_call()));
                Timed::Plain(self.detach_since(Some(start), node.path, Kind::Future, ids))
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

    fn close_held_frame(&mut self, depth: usize, mut held: Held) -> Held {
        match &mut held {
            Held::Call(call) => self.close_stretch_at(depth, call),
            Held::Path(..) => _ = self.close_at(depth, None),
        }
        held
    }

    /// Puts a scope back on the stack, unless its guard has been dropped since.
    #[cold]
    pub(super) fn resume_held_scope(&mut self, guard: Token) {
        let Some(held) = self.held_scopes.suspended.remove(&guard) else { return };
        let frame = match &held {
            Held::Call(call) => self.resume(call, None),
            Held::Path(path, owner) => {
                let frame = self.push_untimed(*path);
                self.set_owner(frame, owner.clone())
            }
        };
        match frame {
            Some(frame) => self.held_scopes.resumed.push((guard, frame.of_frame(), held)),
            None => _ = self.held_scopes.suspended.insert(guard, held),
        }
    }

    /// For a guard whose own frame is gone. If it is a held scope's, that scope ends.
    #[cold]
    pub(super) fn end_held_scope(&mut self, guard: Token) {
        let (guard, HeldScopes { suspended, resumed }) = (guard.of_frame(), &mut self.held_scopes);
        let held = match resumed.iter().rposition(|(other, ..)| *other == guard) {
            Some(index) => {
                let (_, frame, held) = resumed.remove(index);
                self.stack.find(frame).map(|depth| self.close_held_frame(depth, held))
            }
            None => suspended.remove(&guard),
        };
        match held {
            Some(Held::Call(call)) => self.end(call),
            Some(Held::Path(_, owner)) => self.release(owner),
            None => {}
        }
    }
}
