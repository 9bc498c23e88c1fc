//! Opens a file that no other recording is writing.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::{Error, limits, os};

/// Which files that nobody holds may be taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overwrite {
    Any,
    /// Not one that a relative with the same variables made: a child, since this process began,
    /// or an ancestor that has finished its recording.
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
            // Terminals, `/dev/null` and the standard streams are there to be shared.
            let is_taken = os::is_pipe(wanted) && !os::is_standard_stream(wanted) && !lock(&file);
            if !is_taken {
                return Ok(Self::new(file, wanted.to_owned(), false));
            }
        }
        let suffixed = (1..1000).map(|attempt| with_suffix(wanted, attempt));
        for path in (!os::is_pipe(wanted)).then(|| wanted.to_owned()).into_iter().chain(suffixed) {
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

    /// Writes some of `bytes`. While a pipe is full it waits, for as long as `go_on` allows.
    pub(crate) fn write(
        &self,
        bytes: &[u8],
        mut go_on: impl FnMut() -> io::Result<()>,
    ) -> io::Result<usize> {
        loop {
            match (&self.file).write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => go_on()?,
                outcome => return outcome,
            }
            os::wait_until_writable(&self.file, limits::STALL_STEP);
        }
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

/// On a file system without locks, writing is better than refusing.
fn lock(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn take(path: &Path, overwrite: Overwrite) -> io::Result<Option<File>> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
    if !lock(&file) {
        return Ok(None);
    }
    let status = file.metadata()?;
    let is_a_relatives = |written| {
        os::process_start().is_some_and(|start| written > start)
            || author(path).is_some_and(|pid| os::is_ancestor_since(pid, written))
    };
    let is_free = overwrite == Overwrite::Any
        || status.len() == 0
        || !status.modified().is_ok_and(is_a_relatives);
    Ok(is_free.then_some(file))
}

/// The process that wrote a trace or a JSON report: each names it near its start.
fn author(path: &Path) -> Option<u64> {
    const HEAD_BYTES: u64 = 256;
    let mut head = Vec::new();
    File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    #[cfg(feature = "enable")]
    if let Some(pid) = opscope_format::native::author(&head) {
        return Some(pid.into());
    } else if head.starts_with(b"\x1f\x8b") {
        head.clear();
        let text = flate2::read::GzDecoder::new(File::open(path).ok()?);
        text.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    }
    let head = String::from_utf8_lossy(&head);
    head.split_once("\"pid\":")?.1.split(',').next()?.trim().parse().ok()
}

/// `trace.json.gz` gives `trace.4711.json.gz`, then `trace.4711-2.json.gz`.
fn with_suffix(path: &Path, attempt: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".gz").unwrap_or(&name);
    let (stem, extension) = name.split_at(stem.rfind('.').unwrap_or(stem.len()));
    let again = if attempt > 1 { format!("-{attempt}") } else { String::new() };
    path.with_file_name(format!("{stem}.{}{again}{extension}", std::process::id()))
}
