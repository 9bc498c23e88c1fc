//! What the profiler asks of the operating system.
//!
//! `--cfg opscope_portable` selects the portable module on Linux too, so that it can be tested.

#[cfg(recording)]
mod end_signals;
#[cfg(recording)]
mod file_lock;
#[cfg(recording)]
mod files;
#[cfg(recording)]
mod folder_file;
#[cfg(recording)]
mod folder_variable;
#[cfg(recording)]
mod handler;
#[cfg(recording)]
mod locks;
#[cfg(recording)]
mod mapped;
#[cfg(recording)]
mod own_file;
#[cfg(recording)]
#[cfg_attr(all(target_os = "linux", not(opscope_portable)), path = "linux.rs")]
#[cfg_attr(not(all(target_os = "linux", not(opscope_portable))), path = "portable.rs")]
mod platform;
mod process;
#[cfg(recording)]
mod reserve;
#[cfg(recording)]
mod thread_name;
mod usage;
#[cfg(recording)]
mod zeroed_pages;

use std::fmt::Display;

pub(crate) use process::*;
pub(crate) use usage::Usage;
#[cfg(recording)]
pub(crate) use {
    end_signals::*, file_lock::*, files::*, folder_variable::folder_as_given,
    handler::interrupts_allocator, locks::*, mapped::*, opscope_format::folder::unix_ns,
    own_file::*, platform::*, reserve::*, zeroed_pages::ZeroedPages,
};

/// Prints one line on stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
pub(crate) fn say(message: impl Display) {
    let line = crate::text::printable(&format!("opscope: {message}")) + "\n";
    without_write_signals(|| write_to_stderr(line.as_bytes()));
}
