//! What the profiler asks of the operating system.
//!
//! `--cfg opscope_portable` selects the portable module on Linux too, so that it can be tested.

mod files;
mod mapped;
mod own_file;
#[cfg_attr(all(target_os = "linux", not(opscope_portable)), path = "linux.rs")]
#[cfg_attr(not(all(target_os = "linux", not(opscope_portable))), path = "portable.rs")]
mod platform;
mod process;
mod usage;

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use files::*;
pub(crate) use mapped::*;
pub(crate) use own_file::*;
pub(crate) use platform::*;
pub(crate) use process::*;
pub(crate) use usage::Usage;

/// Locks without regard to poison: the profiler never panics in its host.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The wall clock.
pub(crate) fn unix_ns() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// Prints one line on stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
pub(crate) fn say(message: impl Display) {
    let line = crate::text::printable(&format!("opscope: {message}")) + "\n";
    without_write_signals(|| write_to_stderr(line.as_bytes()));
}
