//! What the C and Python bindings use. It is not part of the API, and may change in any release.

use std::path::PathBuf;

pub use opscope_format::text::printable;

pub use crate::annotate::fiber::{Fiber, SetAside};
pub use crate::session::{counting_workers, parse_switch, parse_time, set_option};
use crate::{Config, Error, Report, os};
#[cfg(recording)]
use crate::{ledger, record, session};

/// Names this thread in the recordings that it has yet to join. It is for languages whose thread names the system
/// does not know.
pub fn name_this_thread(name: &str) {
    #[cfg(recording)]
    if let Some(busy) = record::Busy::enter() {
        record::name_this_thread(busy.may_lock(), name);
    }
}

/// Registers fork handlers for the bindings' locks. Those come first in the lock order, so `before` runs before the
/// runtime takes its own locks.
pub fn at_fork(before: extern "C" fn(), after: extern "C" fn()) {
    if_recording!(session::watch_forks());
    os::at_fork(before, after, after);
}

/// Finishes the running recording as the end of the process would. `report` then gives its report.
pub fn finish_unattended() {
    if_recording!(session::finish_now());
}

/// Why the outputs of the last recording are incomplete, until the next one starts.
pub fn failure_of_last_finish() -> Option<Error> {
    if_recording!(session::failure_of_last_finish(), None)
}

/// Notes that a child is being started in a way that inherits nothing. Gives what the child must pass to
/// [`become_worker`]: the live folder, and the name of its parent. Without a folder it gives nothing, and the report says
/// that a child was not recorded.
pub fn note_child() -> Option<(PathBuf, String)> {
    if_recording!(session::note_child(), None)
}

/// Gives a worker that has inherited nothing what a fork would have: its next site starts a recording in its parent's
/// folder. `config` has the parent's options, and `parent` is from its [`note_child`].
pub fn become_worker(config: Config, parent: (PathBuf, String)) {
    if_recording!(session::become_worker(config, parent));
}

/// Adds a warning to the running recording's reports.
pub fn add_warning(warning: &str) {
    if_recording!(session::add_warning(warning));
}

/// The running recording's number among those of this process, from 1.
#[inline]
pub fn recording_number() -> Option<u64> {
    if_recording!(record::mode::Mode::now().epoch().map(|epoch| epoch.0), None)
}

/// Ends a step of the schedule, unless the program has called `step`. Its first call starts the count anew.
pub fn step_by_default() {
    #[cfg(recording)]
    if crate::is_recording() {
        session::step(session::Stepper::Framework);
    }
}

/// Whether the ledger has a block at this address. On a GPU, only one that a pool has handed out counts.
pub fn has_block(device: crate::memory::Device, address: u64) -> bool {
    if_recording!(ledger::has_block(device, address), false)
}

/// Enters a block of the host's from an allocator that is not Rust's.
pub fn host_allocated(address: u64, size: u64) {
    if_recording!(ledger::allocated(ledger::Device::Host, address, size));
}

/// To be called before another thread can be given that block.
pub fn host_freed(address: u64) {
    if_recording!(ledger::freed(ledger::Device::Host, address));
}

/// Keeps the rows that `opscope report` would with `--filter` and `--top`.
pub fn select(report: &mut Report, globs: &str, top: Option<usize>) -> Result<(), Error> {
    let filter = opscope_format::filter::Filter::parse(globs)?;
    opscope_format::report::selecting::keep(report, &filter, top);
    Ok(())
}

/// Makes relative paths in the variables mean what they mean now, however late they are read.
pub fn keep_working_directory() {
    if_recording!(session::keep_working_directory());
}

/// Prints a line on stderr, without the lock that a forked child may find held.
pub fn say(message: &str) {
    os::say(message);
}
