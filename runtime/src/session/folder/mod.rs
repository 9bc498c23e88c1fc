//! This recording's files in a live folder, and its share in looking after that folder.

mod fold;
mod relatives;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use opscope_format::folder::{self, FileName, FolderFile, Request, Status};

use crate::os::{self, OwnFile};
use crate::output::LockedOutput;
use crate::report::Process;
use crate::room::{Purpose, Room};
use crate::{Error, Report};
pub(super) use relatives::Parent;

/// The most bytes that are read of a request. A real one is far shorter.
const REQUEST_BYTES: u64 = 1024;
/// A file this small is written however full the file system is. So a process that has no room can still say so.
const ALWAYS_WRITTEN_BYTES: u64 = 4096;

pub(super) struct Folder {
    /// Absolute, since the program may change its directory.
    pub(super) path: PathBuf,
    /// The prefix of this recording's file names.
    pub(super) name: String,
    pub(super) room: Room,
    /// Whether its locks show which processes are alive. On a network file system they may not.
    pub(super) is_local: bool,
    /// The newest report. Its lock shows that the process is alive, even if it has no black box.
    latest_report: Mutex<Option<LockedOutput>>,
}

/// Whether the command that asked for a capture still wants it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    Standing,
    /// The command wants what has been captured so far.
    Withdrawn,
    /// The command has been killed.
    Abandoned,
}

impl Folder {
    /// Makes the folder if it is missing, makes room in it, and checks that files can be made there.
    pub(super) fn open(given: &Path, process: &Process) -> Result<Self, Error> {
        let open = || {
            let path = std::path::absolute(given)?;
            os::create_private_folder(&path)?;
            let opened = OwnFile::open_folder(&path);
            let folder = Self {
                name: FileName::for_process(process),
                room: Room::new(&path),
                is_local: opened.is_ok_and(|it| it.get().is_some_and(os::is_local)),
                latest_report: Mutex::default(),
                path,
            };
            folder.fold_at_start();
            os::create_private_file(&folder.draft())?;
            std::fs::remove_file(folder.draft()).map(|()| folder)
        };
        open().map_err(|cause| Error::output(given, cause))
    }

    pub(super) fn file(&self, suffix: &str) -> PathBuf {
        self.path.join(format!("{}{suffix}", self.name))
    }

    fn draft(&self) -> PathBuf {
        self.file(folder::DRAFT)
    }

    /// Writes a draft and renames it, so that the file appears whole. There is one draft name, so only one thread
    /// may call this at a time.
    fn put(&self, suffix: &str, text: &str, purpose: Purpose) -> Result<LockedOutput, Error> {
        let path = self.file(suffix);
        let replaced_bytes = path.metadata().map_or(0, |it| os::allocated_bytes(&it));
        let growth = (text.len() as u64).saturating_sub(replaced_bytes);
        let put = || {
            let mut draft = LockedOutput::create_private(&self.draft())?;
            draft.with_file(|mut file| {
                if growth > 0 && text.len() as u64 > ALWAYS_WRITTEN_BYTES {
                    self.room.claim(file, purpose, growth)?;
                }
                os::without_write_signals(|| file.write_all(text.as_bytes()))
            })?;
            draft.rename(&path).map(|()| draft)
        };
        put()
            .inspect_err(|_| _ = std::fs::remove_file(self.draft()))
            .map_err(|cause: io::Error| Error::output(&path, cause))
    }

    pub(super) fn write_report(&self, report: &Report, status: &Status) -> Result<(), Error> {
        let purpose = if report.unfinished { Purpose::Statistics } else { Purpose::FinalReport };
        let written = self.put(folder::REPORT, &status.with_report(report), purpose)?;
        *os::lock(&self.latest_report) = report.unfinished.then_some(written);
        Ok(())
    }

    /// Gives up the lock that shows the process to be recording.
    pub(super) fn close(&self) {
        os::lock(&self.latest_report).take();
    }

    /// Makes the folder again if someone has removed it, and says whether that was so.
    pub(super) fn restore(&self) -> bool {
        !self.path.exists() && os::create_private_folder(&self.path).is_ok()
    }

    /// Removes and returns the request that the command has left, if any. A file of that name that is not a valid,
    /// trusted request is only removed.
    pub(super) fn take_request(&self) -> Option<Request> {
        let path = self.file(folder::REQUEST);
        path.symlink_metadata().ok()?;
        let request = read_request(&path);
        std::fs::remove_file(&path).ok().and(request).map(|(request, _)| request)
    }

    /// The request of the capture that is under way in the folder, if any.
    pub(super) fn standing_request(&self) -> Option<Request> {
        let (request, is_locked) = read_request(&self.path.join(folder::STANDING_REQUEST))?;
        request.rest().filter(|_| is_locked || !self.is_local)
    }

    pub(super) fn demand_for(&self, request: Request) -> Demand {
        if !request.is_standing {
            return Demand::Standing;
        }
        match read_request(&self.path.join(folder::STANDING_REQUEST)) {
            None => Demand::Withdrawn,
            Some((standing, _)) if standing.id != request.id => Demand::Abandoned,
            Some((_, is_locked)) if is_locked || !self.is_local => Demand::Standing,
            Some(_) => Demand::Abandoned,
        }
    }

    /// Writes the answer to a request. A failure is ignored, since the command that asked gives up by itself.
    pub(super) fn answer(&self, request: Request, outcome: Result<(), String>) {
        let _ = self.put(
            &request.answer_suffix(),
            &outcome.err().unwrap_or_default(),
            Purpose::Statistics,
        );
    }

    /// Tells the `opscope run` whose own folder is `launch` that this folder has a recording of its program.
    pub(super) fn announce_to(&self, launch: &Path) {
        use std::hash::{DefaultHasher, Hash, Hasher};
        let mut hasher = DefaultHasher::new();
        self.path.hash(&mut hasher);
        // All the processes of one folder make the same link. It fails for all but the first.
        let _link = launch.join(format!("{:x}{}", hasher.finish(), folder::LINK));
        #[cfg(unix)]
        let _ = std::os::unix::fs::symlink(&self.path, _link);
    }
}

/// Also says whether the command holds its lock on the file.
fn read_request(path: &Path) -> Option<(Request, bool)> {
    let mut file = OwnFile::new(os::open_trusted(path).ok()?);
    let text = io::read_to_string(file.by_ref().take(REQUEST_BYTES)).ok()?;
    Some((Request::from_json(&text)?, file.is_locked()))
}
