//! Marks the driver's blocking calls as waits, as `opscope::waiting` would.
//!
//! The time for which a read-back blocks is then not its self time, and `explain` knows that the
//! thread was held up by the GPU.

use std::cell::Cell;

use crate::record::{Busy, Recording, Token, local};

thread_local! {
    /// The wait of the driver call that this thread is in.
    static OPEN: Cell<Option<Token>> = const { Cell::new(None) };
}

/// To be called at the entry of the call. opscope's own calls are made while busy, and get no mark.
pub(super) fn begin(recording: &Recording) {
    // CUPTI gives no exit for a call during which it was stopped.
    end();
    OPEN.set(Busy::enter().and_then(|mut busy| busy.recorder_of(recording.epoch)?.open_wait()));
}

/// To be called at its exit, whether or not a recording still runs.
pub(super) fn end() {
    OPEN.take().into_iter().for_each(local::close);
}
