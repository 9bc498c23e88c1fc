//! Threads and process facts from the standard library alone.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::SystemTime;

/// A number of our own: the standard library does not give the system's.
pub(crate) fn thread_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static ID: u32 = NEXT.fetch_add(1, Relaxed));
    ID.with(|id| *id)
}

pub(crate) fn thread_name() -> Option<String> {
    super::thread_name::rusts_thread_name()
}

/// Calls `callback` among this thread's thread-local destructors, unless the destructor used for that has already
/// run.
pub(crate) fn at_thread_exit(callback: fn()) {
    struct AtExit(Cell<fn()>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.get()();
        }
    }
    thread_local!(static AT_EXIT: AtExit = const { AtExit(Cell::new(|| {})) });
    let _ = AT_EXIT.try_with(|at_exit| at_exit.0.set(callback));
}

pub(crate) fn is_privileged() -> bool {
    super::has_other_effective_ids()
}

pub(crate) fn ancestors() -> impl Iterator<Item = u64> {
    std::iter::empty()
}

pub(crate) fn resident_bytes() -> Option<u64> {
    None
}

pub(crate) fn has_run_since(_: u64, _: SystemTime) -> bool {
    false
}

pub(crate) fn pid_namespace() -> Option<String> {
    None
}

pub(crate) fn process_start() -> Option<SystemTime> {
    None
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn kernel_uses_tsc() -> bool {
    false
}

/// Only Linux takes such a request.
pub(crate) fn ask_for_short_time_slices() {}
