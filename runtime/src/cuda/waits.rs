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

/// Opens a wait, on entry to a driver call. opscope's own driver calls are made while the thread is `Busy`, and get
/// none.
pub(super) fn begin(recording: &Recording) {
    // An earlier wait may still be open, since CUPTI makes no exit callback for a call during which it was stopped.
    end();
    OPEN.set(Busy::enter().and_then(|mut busy| busy.recorder_of(recording.epoch)?.open_wait()));
}

/// Closes the wait, on exit from the driver call, whether or not a recording still runs.
pub(super) fn end() {
    OPEN.take().into_iter().for_each(local::close);
}
