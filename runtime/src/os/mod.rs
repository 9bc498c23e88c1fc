//! What the profiler asks of the operating system.
//!
//! `--cfg opscope_portable` selects the portable module on Linux too, so that it can be tested.

mod end_signals;
mod file_lock;
mod files;
mod folder_file;
mod folder_variable;
mod handler;
mod locks;
mod mapped;
mod own_file;
#[cfg_attr(all(target_os = "linux", not(opscope_portable)), path = "linux.rs")]
#[cfg_attr(not(all(target_os = "linux", not(opscope_portable))), path = "portable.rs")]
mod platform;
mod process;
mod reserve;
mod thread_name;
mod usage;

use std::fmt::Display;

pub(crate) use end_signals::*;
pub(crate) use file_lock::*;
pub(crate) use files::*;
pub(crate) use folder_variable::folder_as_given;
pub(crate) use handler::interrupts_allocator;
pub(crate) use locks::*;
pub(crate) use mapped::*;
pub(crate) use opscope_format::folder::unix_ns;
pub(crate) use own_file::*;
pub(crate) use platform::*;
pub(crate) use process::*;
pub(crate) use reserve::*;
pub(crate) use usage::Usage;

/// Prints one line on stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
pub(crate) fn say(message: impl Display) {
    let line = crate::text::printable(&format!("opscope: {message}")) + "\n";
    without_write_signals(|| write_to_stderr(line.as_bytes()));
}
