//! Call ids. Calls that are not plain nested scopes have one, and each thread tracks which call it is working for.
//!
//! A call that is on no stack always has an id, because the list of open scopes is nested by these ids. Work behind
//! a ticket has one only while there is a trace.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use opscope_format::record::NO_CALL;

use super::frame_values::FrameValue;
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
