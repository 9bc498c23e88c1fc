//! The lock on a whole file that `File::try_lock` takes from Rust 1.89 on, and that the command looks for.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

#[derive(Clone, Copy)]
enum Lock {
    Exclusive,
    Shared,
    None,
}

/// Fails with `WouldBlock` if another holds the lock.
pub(crate) fn try_lock_file(file: &File) -> io::Result<()> {
    set_lock(file, Lock::Exclusive)
}

pub(crate) fn unlock_file(file: &File) -> io::Result<()> {
    set_lock(file, Lock::None)
}

/// Whether another holds the lock. Those who only ask this do not get in each other's way.
pub(crate) fn is_file_locked(file: &File) -> bool {
    let taken = set_lock(file, Lock::Shared).and_then(|()| unlock_file(file));
    taken.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

#[cfg(unix)]
fn set_lock(file: &File, lock: Lock) -> io::Result<()> {
    let operation = match lock {
        Lock::Exclusive => libc::LOCK_EX | libc::LOCK_NB,
        Lock::Shared => libc::LOCK_SH | libc::LOCK_NB,
        Lock::None => libc::LOCK_UN,
    };
    // SAFETY: the descriptor is open for as long as `file` is borrowed.
    match unsafe { libc::flock(std::os::fd::AsRawFd::as_raw_fd(file), operation) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(windows)]
fn set_lock(file: &File, lock: Lock) -> io::Result<()> {
    match lock {
        Lock::Exclusive => Ok(fs4::FileExt::try_lock(file)?),
        Lock::Shared => Ok(fs4::FileExt::try_lock_shared(file)?),
        Lock::None => fs4::FileExt::unlock(file),
    }
}

#[cfg(not(any(unix, windows)))]
fn set_lock(_: &File, _: Lock) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
