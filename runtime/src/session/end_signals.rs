//! Prints the report when SIGINT or SIGTERM ends the process.
//!
//! A report that goes to stderr or into a pipe is written only at the finish, so those signals would leave nothing of
//! it. Only such a recording catches them, and only if the program has left them at their default. The process still
//! ends by the signal.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::time::Duration;

use super::lifecycle::{LifecycleTurn, TURN_TIMEOUT};
use crate::os;
use crate::record::Busy;

/// How long the finish may take before the process ends without it.
const FINISH_TIME: Duration = Duration::from_secs(5);

/// The id of the process whose periodic thread looks for a caught signal, or zero. These atomics order no other memory.
static CATCHING_IN: AtomicU32 = AtomicU32::new(0);
/// The first signal that was caught, or zero.
static CAUGHT: AtomicI32 = AtomicI32::new(0);

/// The periodic thread must be running.
pub(super) fn catch() {
    // The kernel does not end a container's first process by a signal's default action.
    if std::process::id() != 1 {
        CAUGHT.store(0, Relaxed);
        CATCHING_IN.store(std::process::id(), Relaxed);
        os::catch_end_signals(on_signal);
    }
}

/// Gives the signals back to the program once the recording has finished, and ends the process if one has come.
pub(super) fn release() {
    if CATCHING_IN.swap(0, Relaxed) == std::process::id() {
        os::release_end_signals(on_signal);
        if let signal @ 1.. = CAUGHT.load(Relaxed) {
            os::end_by_signal(signal);
        }
    }
}

extern "C" fn on_signal(signal: c_int) {
    // A handler that the program installed later, such as tokio's, may call the one that it replaced. Without opscope
    // it would have found none to call.
    if !os::is_handled_by(signal, on_signal) {
        return;
    }
    // A forked child inherits the handler, but not the recording.
    if CATCHING_IN.load(Relaxed) == std::process::id() {
        let _ = CAUGHT.compare_exchange(0, signal, Relaxed, Relaxed);
        // The interrupted thread is held, as if it were dead already. But one that is inside the profiler or the
        // allocator may have a lock that the finish needs, and must go on.
        if Busy::enter().is_none() || os::holds_any_lock() || os::interrupts_allocator() {
            return;
        }
        std::thread::sleep(FINISH_TIME + Duration::from_secs(1));
    }
    os::end_by_signal(signal);
}

/// If a signal has been caught, finishes the recording and ends the process. The periodic thread calls it. Another
/// thread does the finish, which may hang on an output or on a lock.
pub(super) fn end_if_caught() {
    let signal = CAUGHT.load(Relaxed);
    if signal == 0 || CATCHING_IN.load(Relaxed) != std::process::id() {
        return;
    }
    let finish = || {
        if let Some(turn) = LifecycleTurn::take(Busy::for_good(), TURN_TIMEOUT) {
            turn.end_unattended();
        }
    };
    if std::thread::Builder::new().spawn(finish).is_ok() {
        std::thread::sleep(FINISH_TIME);
    }
    os::end_by_signal(signal);
}
