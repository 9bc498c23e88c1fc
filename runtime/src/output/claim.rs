//! Opens a file that no other recording is writing.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::{Error, os};

/// Which files that nobody holds may be taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overwrite {
    Any,
    /// Not one written since this process began: a child with the same variables made that.
    Older,
}

/// An open output, locked and not yet truncated.
pub(crate) struct Claimed {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    /// False for a pipe or a device.
    pub(crate) is_seekable: bool,
}

/// The descriptors of the open outputs, for a forked child to close.
static OPEN: [AtomicI32; 8] = [const { AtomicI32::new(-1) }; 8];

pub(crate) fn close_inherited() {
    let descriptors = OPEN.iter().map(|slot| slot.swap(-1, Relaxed));
    descriptors.filter(|&descriptor| descriptor >= 0).for_each(os::close_inherited);
}

fn replace_descriptor(old: i32, new: i32) {
    OPEN.iter().any(|slot| slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok());
}

impl Claimed {
    /// Takes `wanted`, or else a suffixed name, which it says on stderr and in `warnings`.
    pub(crate) fn open(
        wanted: &Path,
        overwrite: Overwrite,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Error> {
        if wanted.metadata().is_ok_and(|file| !file.is_file()) || os::is_standard_stream(wanted) {
            let file = os::open_stream(wanted).map_err(|cause| Error::output(wanted, cause))?;
            return Ok(Self::new(file, wanted.to_owned(), false));
        }
        let suffixed = (1..1000).map(|attempt| with_suffix(wanted, attempt));
        for path in std::iter::once(wanted.to_owned()).chain(suffixed) {
            if let Some(file) =
                take(&path, overwrite).map_err(|cause| Error::output(&path, cause))?
            {
                if path != wanted {
                    let warning =
                        format!("{wanted:?} belongs to another recording; writing {path:?}");
                    os::say(&warning);
                    warnings.push(warning);
                }
                return Ok(Self::new(file, path, true));
            }
        }
        Err(Error::output(wanted, io::Error::other("it and every suffixed name are taken")))
    }

    fn new(file: File, path: PathBuf, is_seekable: bool) -> Self {
        replace_descriptor(-1, os::descriptor(&file));
        Self { file, path, is_seekable }
    }

    pub(crate) fn truncate(&self, length: u64) -> Result<(), Error> {
        if self.is_seekable {
            self.file.set_len(length).map_err(|cause| self.error(cause))
        } else {
            Ok(())
        }
    }

    pub(crate) fn error(&self, cause: io::Error) -> Error {
        Error::output(&self.path, cause)
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        replace_descriptor(os::descriptor(&self.file), -1);
        // Closing would not do: a child between its fork and its exec shares the lock.
        let _ = self.file.unlock();
    }
}

fn take(path: &Path, overwrite: Overwrite) -> io::Result<Option<File>> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
    // On a file system without locks, writing is better than refusing.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Ok(None);
    }
    let status = file.metadata()?;
    let is_recent = || {
        os::process_start()
            .zip(status.modified().ok())
            .is_some_and(|(start, written)| written > start)
    };
    Ok((overwrite == Overwrite::Any || status.len() == 0 || !is_recent()).then_some(file))
}

/// `trace.json.gz` gives `trace.4711.json.gz`, then `trace.4711-2.json.gz`.
fn with_suffix(path: &Path, attempt: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".gz").unwrap_or(&name);
    let (stem, extension) = name.split_at(stem.rfind('.').unwrap_or(stem.len()));
    let again = if attempt > 1 { format!("-{attempt}") } else { String::new() };
    path.with_file_name(format!("{stem}.{}{again}{extension}", std::process::id()))
}
