//! The newest calls that passed a limit of `dump_on`, for reports and `opscope top`.

use std::sync::Mutex;

use opscope_format::limits::SLOW_CALLS;

use crate::catalog::NameId;
use crate::os;

#[derive(Clone, Copy)]
pub(crate) struct CaughtCall {
    pub(crate) row: NameId,
    /// In ticks.
    pub(crate) end: u64,
    pub(crate) duration: u64,
}

/// The newest comes first.
#[derive(Default)]
pub(crate) struct SlowCalls(Mutex<[Option<CaughtCall>; SLOW_CALLS]>);

impl SlowCalls {
    /// It neither waits nor allocates. A call that finds the list in use is only in the trace.
    pub(super) fn note(&self, call: CaughtCall) {
        if let Some(mut calls) = os::try_lock(&self.0) {
            calls.rotate_right(1);
            calls[0] = Some(call);
        }
    }

    pub(crate) fn newest(&self) -> impl Iterator<Item = CaughtCall> + use<> {
        let calls = *os::lock(&self.0);
        calls.into_iter().flatten()
    }
}
