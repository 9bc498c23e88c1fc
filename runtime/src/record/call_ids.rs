//! Call ids. Calls that are not plain nested scopes have one, and each thread tracks which call it is working for.
//!
//! A call that is on no stack always has an id, because the list of open scopes is nested by these ids. Work behind
//! a ticket has one only while there is a trace.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use opscope_format::record::{Kind, NO_CALL};

use super::frame_values::FrameValue;
use super::scopes::Opening;
use super::{Recorder, Token};

/// How many ids a thread takes from the recording at a time.
const BATCH: u64 = 256;

#[derive(Default)]
pub(super) struct CallIds {
    unused: Range<u64>,
    /// The call that ended last on this thread, and the stack's newest token at that moment.
    last_ended: (u64, u64),
}

impl Recorder {
    #[inline]
    pub(super) fn new_call_id(&mut self) -> u64 {
        self.call_ids.unused.next().unwrap_or_else(|| {
            let first = self.recording.last_call_id.fetch_add(BATCH, Relaxed) + 1;
            self.call_ids.unused = first + 1..first + BATCH;
            first
        })
    }

    /// The id of the innermost call that this thread is working for, or `NO_CALL`.
    #[inline]
    pub(crate) fn running_call(&self) -> u64 {
        self.frame_values.call()
    }

    /// Gives the innermost scope an id, if it has none. A trace needs that to find the caller of work whose arrow starts
    /// elsewhere.
    pub(crate) fn identify_innermost_scope(&mut self) {
        let depth = self.stack.depth();
        let top = self.stack.top();
        let Some(frame) = top.token().filter(|_| top.place().node().is_some()) else { return };
        self.leave_budget(depth..=depth);
        self.give_details(depth);
        let Opening { kind, call, .. } = self.frame_details[depth].opening;
        if kind != Kind::Scope || call != NO_CALL {
            return;
        }
        let id = self.new_call_id();
        self.frame_details[depth].parent = self.running_call();
        self.frame_details[depth].opening.call = id;
        self.stack.top().leave_fast_path();
        self.run_call(Some(frame.described()), id);
    }

    /// Makes `call` the running one until the frame closes.
    #[inline]
    pub(super) fn run_call(&mut self, frame: Option<Token>, call: u64) {
        if let Some(frame) = frame {
            self.frame_values.push(frame, FrameValue::Call(call));
        }
    }

    #[inline]
    pub(super) fn note_end_of(&mut self, call: u64) {
        if call != NO_CALL {
            self.call_ids.last_ended = (call, self.stack.last_token());
        }
    }

    /// The call that ended last on this thread, if the thread has opened no frame since. A scheduler releases an
    /// operator's dependants at that point, after the operator's own scope has closed.
    #[inline]
    pub(super) fn just_ended_call(&self) -> u64 {
        let (call, token) = self.call_ids.last_ended;
        if token == self.stack.last_token() { call } else { NO_CALL }
    }
}
