//! This recording's files in a live folder.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use opscope_format::live::folder::{self, Request, Status};

use crate::output::LockedOutput;
use crate::report::Process;
use crate::{Error, Report, os};

/// The most bytes that are read of a request. A real one is far shorter.
const REQUEST_BYTES: u64 = 1024;

pub(super) struct Folder {
    /// Absolute, since the program may change its directory.
    pub(super) path: PathBuf,
    /// The prefix of this recording's file names. No other recording has it, on any machine.
    name: String,
}

impl Folder {
    /// Makes the folder if it is missing, and checks that files can be made in it.
    pub(super) fn open(given: &Path, process: &Process) -> Result<Self, Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let host = String::from_iter(
            process.host.chars().take(64).map(|c| if is_plain(c) { c } else { '_' }),
        );
        let name = format!("{host}-{}-{:x}", process.pid, process.start_unix_ns / 1000);
        let open = || {
            let folder = Self { path: std::path::absolute(given)?, name };
            os::create_private_folder(&folder.path)?;
            os::create_private_file(&folder.draft())?;
            std::fs::remove_file(folder.draft()).map(|()| folder)
        };
        open().map_err(|cause| Error::output(given, cause))
    }

    pub(super) fn file(&self, suffix: &str) -> PathBuf {
        self.path.join(format!("{}{suffix}", self.name))
    }

    fn draft(&self) -> PathBuf {
        self.file(".draft")
    }

    /// Writes a draft and renames it, so that the file appears whole. There is one draft name, so only one thread
    /// may call this at a time.
    fn put(&self, suffix: &str, text: &str) -> Result<(), Error> {
        let path = self.file(suffix);
        let put = || {
            let mut draft = LockedOutput::create_private(&self.draft())?;
            os::without_write_signals(|| {
                draft.with_file(|mut file| file.write_all(text.as_bytes()))
            })?;
            draft.rename(&path)
        };
        put()
            .inspect_err(|_| _ = std::fs::remove_file(self.draft()))
            .map_err(|cause: io::Error| Error::output(&path, cause))
    }

    pub(super) fn write_report(&self, report: &Report, status: &Status) -> Result<(), Error> {
        self.put(folder::REPORT, &status.with_report(report))
    }

    /// Makes the folder again if someone has removed it, and says whether that was so.
    pub(super) fn restore(&self) -> bool {
        !self.path.exists() && os::create_private_folder(&self.path).is_ok()
    }

    /// Removes and returns the request that the command has left, if any. A file of that name that is not a valid,
    /// trusted request is only removed.
    pub(super) fn take_request(&self) -> Option<Request> {
        let (path, mut text) = (self.file(folder::REQUEST), String::new());
        path.symlink_metadata().ok()?;
        let read = os::open_trusted(&path)
            .map(os::OwnFile::new)
            .ok()
            .and_then(|file| file.get()?.take(REQUEST_BYTES).read_to_string(&mut text).ok());
        std::fs::remove_file(&path).ok().and(read).and_then(|_| Request::from_json(&text))
    }

    /// Writes the answer to a request. A failure is ignored, since the command that asked gives up by itself.
    pub(super) fn answer(&self, request: Request, outcome: Result<(), String>) {
        let _ = self.put(&request.answer_suffix(), &outcome.err().unwrap_or_default());
    }
}
