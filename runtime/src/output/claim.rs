//! Opens a file that no other recording is writing.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::os::{self, FileId, OwnFile};
use crate::{Error, limits};

/// Which existing files may be overwritten, among those that no recording has locked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overwrite {
    Any,
    /// Any file except one that a related process with the same `OPSCOPE_*` variables may have written: a child,
    /// since this process began, or an ancestor that has finished its recording.
    Older,
}

/// An open output, locked and not yet truncated.
pub(crate) struct LockedOutput {
    file: Mutex<OwnFile>,
    pub(crate) id: FileId,
    pub(crate) path: PathBuf,
    /// Kept because the program may change its working directory.
    pub(crate) absolute_path: PathBuf,
    /// False for a pipe or a device.
    pub(crate) is_seekable: bool,
}

impl LockedOutput {
    /// Opens and locks `wanted`. If another recording has it, this uses a name with a suffix, and says so on stderr
    /// and in `warnings`.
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
                return Self::new(file, wanted, false)
                    .map_err(|cause| Error::output(wanted, cause));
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
                return Self::new(file, &path, true).map_err(|cause| Error::output(&path, cause));
            }
        }
        Err(Error::output(wanted, io::Error::other("it and every suffixed name are taken")))
    }

    /// Makes a file that only this user can read, in place of whatever has its name.
    pub(crate) fn create_private(path: &Path) -> io::Result<Self> {
        let file = os::create_private_file(path)?;
        lock(&file);
        Self::new(file, path, true)
    }

    fn new(file: File, path: &Path, is_seekable: bool) -> io::Result<Self> {
        let (id, absolute_path) = (FileId::of(&file.metadata()?), std::path::absolute(path)?);
        Ok(Self {
            file: Mutex::new(OwnFile::new(file)),
            id,
            path: path.to_owned(),
            absolute_path,
            is_seekable,
        })
    }

    /// Whether some recording is writing this file.
    pub(crate) fn is_held(path: &Path) -> bool {
        os::open_trusted(path).is_ok_and(|file| os::is_file_locked(&file))
    }

    pub(crate) fn rename(&mut self, to: &Path) -> io::Result<()> {
        std::fs::rename(&self.absolute_path, to).map(|()| self.absolute_path = to.to_owned())
    }

    /// Lends the file, which it first opens again if the program has closed its descriptor.
    pub(crate) fn with_file<R>(
        &self,
        action: impl FnOnce(&File) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut own = os::lock(&self.file);
        if let Some(file) = own.get() {
            return action(file);
        }
        let closed =
            |why: &str| io::Error::other(format!("the program closed its descriptor, and {why}"));
        *own = self.reopen().map_err(|cause| closed(&cause.to_string()))?;
        action(own.get().ok_or_else(|| closed("goes on doing so"))?)
    }

    fn reopen(&self) -> io::Result<OwnFile> {
        let (path, another) =
            (&self.absolute_path, || io::Error::other("its path names another file now"));
        if FileId::at(path) != Some(self.id) {
            return Err(another());
        }
        let mut file = match self.is_seekable {
            true => OpenOptions::new().read(true).write(true).open(path)?,
            false => os::open_stream(path)?,
        };
        if FileId::of(&file.metadata()?) != self.id {
            return Err(another());
        }
        if self.is_seekable {
            lock(&file)
                .then_some(())
                .ok_or_else(|| io::Error::other("another recording has taken it"))?;
            file.seek(SeekFrom::End(0))?;
        }
        Ok(OwnFile::new(file))
    }

    /// Writes some of `bytes`. While a pipe is full it waits, for as long as `go_on` allows.
    pub(crate) fn write(
        &self,
        bytes: &[u8],
        mut go_on: impl FnMut() -> io::Result<()>,
    ) -> io::Result<usize> {
        loop {
            match self.with_file(|mut file| file.write(bytes)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => go_on()?,
                outcome => return outcome,
            }
            self.with_file(|file| {
                os::wait_until_writable(file, limits::STALL_STEP);
                Ok(())
            })?;
        }
    }

    pub(crate) fn truncate(&self, length: u64) -> Result<(), Error> {
        if self.is_seekable {
            self.with_file(|file| file.set_len(length)).map_err(|cause| self.error(cause))
        } else {
            Ok(())
        }
    }

    pub(crate) fn error(&self, cause: io::Error) -> Error {
        Error::output(&self.path, cause)
    }
}

impl Drop for LockedOutput {
    fn drop(&mut self) {
        // Closing the file would not release the lock, which a child shares between its fork and its exec.
        os::lock(&self.file).get().map(os::unlock_file);
    }
}

/// Returns false only if another holds the lock. On a file system without locks, writing is better than refusing.
fn lock(file: &File) -> bool {
    !os::try_lock_file(file).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn take(path: &Path, overwrite: Overwrite) -> io::Result<Option<File>> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
    if !lock(&file) {
        return Ok(None);
    }
    let status = file.metadata()?;
    // Another recording may just have renamed a new report over this file, and unlocked the old one that was opened
    // here.
    if FileId::at(path) != Some(FileId::of(&status)) {
        return Ok(None);
    }
    let is_a_relatives = |written| {
        os::process_start().is_some_and(|start| written > start)
            || author(path).is_some_and(|pid| {
                os::ancestors().any(|it| it == pid) && os::has_run_since(pid, written)
            })
    };
    let is_free = overwrite == Overwrite::Any
        || status.len() == 0
        || !status.modified().is_ok_and(is_a_relatives);
    Ok(is_free.then_some(file))
}

/// The id of the process that wrote a trace or a JSON report. Both kinds of file have it near their start.
fn author(path: &Path) -> Option<u64> {
    let head = first_bytes(path)?;
    if let Some(pid) = opscope_format::native::author(&head) {
        return Some(pid.into());
    }
    let head = String::from_utf8_lossy(&head);
    head.split_once("\"pid\":")?.1.split(',').next()?.trim().parse().ok()
}

/// The start of a file, after any decompression.
pub(super) fn first_bytes(path: &Path) -> Option<Vec<u8>> {
    const HEAD_BYTES: u64 = 256;
    let mut head = Vec::new();
    File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    if head.starts_with(b"\x1f\x8b") {
        head.clear();
        let text = flate2::read::GzDecoder::new(File::open(path).ok()?);
        text.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    }
    Some(head)
}

/// `trace.json.gz` gives `trace.4711.json.gz`, then `trace.4711-2.json.gz`.
fn with_suffix(path: &Path, attempt: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".gz").unwrap_or(&name);
    let (stem, extension) = name.split_at(stem.rfind('.').unwrap_or(stem.len()));
    let again = if attempt > 1 { format!("-{attempt}") } else { String::new() };
    path.with_file_name(format!("{stem}.{}{again}{extension}", std::process::id()))
}
