//! The lock on a whole file that `File::try_lock` takes from Rust 1.89 on, and that the command looks for.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

/// Fails with `WouldBlock` if another holds the lock.
pub(crate) fn try_lock_file(file: &File) -> io::Result<()> {
    set_lock(file, true)
}

pub(crate) fn unlock_file(file: &File) -> io::Result<()> {
    set_lock(file, false)
}

#[cfg(unix)]
fn set_lock(file: &File, is_locked: bool) -> io::Result<()> {
    let operation = if is_locked { libc::LOCK_EX | libc::LOCK_NB } else { libc::LOCK_UN };
    // SAFETY: the descriptor is open for as long as `file` is borrowed.
    match unsafe { libc::flock(std::os::fd::AsRawFd::as_raw_fd(file), operation) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(windows)]
fn set_lock(file: &File, is_locked: bool) -> io::Result<()> {
    if is_locked { Ok(fs4::FileExt::try_lock(file)?) } else { fs4::FileExt::unlock(file) }
}

#[cfg(not(any(unix, windows)))]
fn set_lock(_: &File, _: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
