//! Values that are attached to a few of the stack's frames. Each applies to the work inside its frame, until the
//! frame closes.

use std::sync::Arc;

use opscope_format::record::NO_CALL;

use super::bound_work::BoundWork;
use super::suspendable::Call;
use super::{Recorder, Token};

pub(super) enum FrameValue {
    /// The id of the call that the work belongs to.
    Call(u64),
    /// The call of the custom operator that owns the work.
    Owner(Option<Arc<Call>>),
    /// Whether the step of the schedule that a ticket has carried was skipped.
    IsStepSkipped(bool),
    BoundWork(BoundWork),
}

impl FrameValue {
    const CALL: usize = 0;
    const OWNER: usize = 1;
    const STEP: usize = 2;
    const BOUND_WORK: usize = 3;

    #[inline(always)]
    fn kind(&self) -> usize {
        match self {
            Self::Call(_) => Self::CALL,
            Self::Owner(_) => Self::OWNER,
            Self::IsStepSkipped(_) => Self::STEP,
            Self::BoundWork(_) => Self::BOUND_WORK,
        }
    }
}

#[derive(Default)]
pub(super) struct FrameValues {
    /// Each value with its frame's token, in the order of the stack.
    values: Vec<(Token, FrameValue)>,
    /// How many there are of each kind. Most kinds are absent, and are then not searched for.
    counts: [usize; 4],
}

impl FrameValues {
    #[inline(always)]
    fn innermost(&self, kind: usize) -> Option<&(Token, FrameValue)> {
        (self.counts[kind] > 0).then(|| self.values.iter().rfind(|(_, it)| it.kind() == kind))?
    }

    #[inline(always)]
    pub(super) fn call(&self) -> u64 {
        match self.innermost(FrameValue::CALL) {
            Some(&(_, FrameValue::Call(call))) => call,
            _ => NO_CALL,
        }
    }

    #[inline(always)]
    pub(super) fn owner(&self) -> Option<&Arc<Call>> {
        match self.innermost(FrameValue::OWNER) {
            Some((_, FrameValue::Owner(owner))) => owner.as_ref(),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn is_step_skipped(&self) -> Option<bool> {
        match self.innermost(FrameValue::STEP) {
            Some(&(_, FrameValue::IsStepSkipped(is_skipped))) => Some(is_skipped),
            _ => None,
        }
    }

    pub(super) fn frame_of_bound_work(&self) -> Option<Token> {
        self.innermost(FrameValue::BOUND_WORK).map(|&(frame, _)| frame)
    }

    /// Attaches a value to the frame that has just been opened. One that says "none" is kept only to hide an outer one.
    #[inline(always)]
    pub(super) fn push(&mut self, frame: Token, value: FrameValue) {
        let count = &mut self.counts[value.kind()];
        if *count > 0 || !matches!(value, FrameValue::Call(NO_CALL) | FrameValue::Owner(None)) {
            *count += 1;
            self.values.push((frame, value));
        }
    }

    /// Takes the last of a frame's values that `is_wanted`. Tokens grow up the stack, so the search passes only the frames
    /// that were opened after it.
    #[inline(always)]
    fn take(
        &mut self,
        frame: Token,
        is_wanted: impl Fn(&FrameValue) -> bool,
    ) -> Option<FrameValue> {
        let later = self.values.iter().enumerate().rev().take_while(|(_, (it, _))| *it >= frame);
        let (index, _) =
            later.into_iter().find(|(_, (it, value))| *it == frame && is_wanted(value))?;
        let is_last = index + 1 == self.values.len();
        let (_, value) = if is_last { self.values.pop()? } else { self.values.remove(index) };
        self.counts[value.kind()] -= 1;
        Some(value)
    }

    #[inline(always)]
    pub(super) fn remove_call(&mut self, frame: Token) {
        let is_call = |value: &FrameValue| matches!(value, FrameValue::Call(_));
        if self.values.last().is_some_and(|(last, value)| *last == frame && is_call(value)) {
            // A call's id owns nothing, so forgetting it only saves the check for that.
            std::mem::forget(self.values.pop());
            self.counts[FrameValue::CALL] -= 1;
        } else {
            self.take(frame, is_call);
        }
    }

    pub(super) fn remove_steps(&mut self) {
        self.values.retain(|(_, value)| value.kind() != FrameValue::STEP);
        self.counts[FrameValue::STEP] = 0;
    }

    /// Gives the owners, from the innermost.
    pub(super) fn into_owners(self) -> impl Iterator<Item = Arc<Call>> {
        self.values.into_iter().rev().filter_map(|(_, value)| match value {
            FrameValue::Owner(owner) => owner,
            _ => None,
        })
    }
}

impl Recorder {
    /// Drops what was attached to a frame that has been popped.
    #[inline(always)]
    pub(super) fn leave_frame(&mut self, closed: Token) {
        self.arrival.take_if(|arrival| arrival.ticket == closed);
        if self.frame_values.values.last().is_some_and(|&(frame, _)| frame >= closed) {
            self.drop_values_of(closed);
        }
    }

    #[inline(never)]
    fn drop_values_of(&mut self, closed: Token) {
        let mut owner = None;
        while let Some(value) = self.frame_values.take(closed, |_| true) {
            match value {
                FrameValue::Call(_) => {}
                FrameValue::Owner(call) => owner = call,
                FrameValue::IsStepSkipped(_) => self.choose_path(),
                FrameValue::BoundWork(work) => self.end_bound_work(&work),
            }
        }
        // The owner goes last, so that its call encloses the bound work.
        self.release(owner);
    }
}
