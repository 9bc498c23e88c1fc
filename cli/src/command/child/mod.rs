//! Waits for a program that the command has started, and deals with signals meanwhile.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "other.rs")]
mod system;

pub use system::{Interruptions, Job, run_in_foreground};
