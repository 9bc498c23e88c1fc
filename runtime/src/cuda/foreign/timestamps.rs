//! The clock that CUPTI puts on its records, which must be the recording's.
//!
//! From 12.6 Update 2 to 13.0, each registration of a timestamp callback over an earlier one spoils the times of
//! kernels in all later tracing. So ours is registered only when CUPTI does not have it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::cupti::Cupti;
use crate::record::clock::{self, Clock};

super::functions!(ClockReader {
    cuptiGetTimestamp(*mut u64);
});

/// It is loaded apart from CUPTI's other functions, because a recording can do without it.
static READER: OnceBox<ClockReader> = OnceBox::new();
/// A test's clock, or null.
static INJECTED_CLOCK: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
/// Whether our callback has been registered since CUPTI was last finalised.
static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
/// Whether `cuptiGetTimestamp` gave our time just after the registration. NVIDIA does not say that it uses the
/// callback, so only then does a different time prove that the callback is gone.
static SHOWS_OUR_CLOCK: AtomicBool = AtomicBool::new(false);
static WAS_REPLACED: AtomicBool = AtomicBool::new(false);

/// `library` must be the CUPTI that the process uses.
pub(super) fn load_reader(library: &Path) {
    if let Ok(reader) = ClockReader::load(library) {
        let _ = READER.set(Box::new(reader));
    }
}

/// Makes CUPTI use `clock`, and returns CUPTI's status. Call it before any tracing is switched on.
pub(super) fn use_clock(cupti: &Cupti, clock: Clock) -> u32 {
    let injected =
        if let Clock::Called(now) = clock { now as *mut () } else { std::ptr::null_mut() };
    INJECTED_CLOCK.store(injected, Relaxed);
    if IS_REGISTERED.load(Relaxed) {
        if !SHOWS_OUR_CLOCK.load(Relaxed) || cupti_gives_our_time() {
            return 0;
        }
        WAS_REPLACED.store(true, Relaxed);
    }
    // SAFETY: the callback is a plain function.
    let status = unsafe { (cupti.cuptiActivityRegisterTimestampCallback)(timestamp) };
    IS_REGISTERED.store(status == 0, Relaxed);
    SHOWS_OUR_CLOCK.store(cupti_gives_our_time(), Relaxed);
    status
}

/// Whether our callback had to be registered again, after another tool had replaced it.
pub(super) fn was_replaced() -> bool {
    WAS_REPLACED.load(Relaxed)
}

/// Notes that CUPTI has been finalised, which drops its callbacks.
pub(super) fn note_finalised() {
    IS_REGISTERED.store(false, Relaxed);
    WAS_REPLACED.store(false, Relaxed);
}

fn cupti_gives_our_time() -> bool {
    let Some(reader) = READER.get() else { return false };
    let before = timestamp();
    let mut time = 0;
    // SAFETY: `time` is writable.
    let status = unsafe { (reader.cuptiGetTimestamp)(&mut time) };
    status == 0 && (before..=timestamp()).contains(&time)
}

extern "C" fn timestamp() -> u64 {
    let injected = INJECTED_CLOCK.load(Relaxed);
    if injected.is_null() {
        return clock::monotonic_ns();
    }
    // SAFETY: anything but null was stored from a `fn() -> u64`.
    unsafe { std::mem::transmute::<*mut (), fn() -> u64>(injected)() }
}
