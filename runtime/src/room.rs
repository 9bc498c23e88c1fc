//! The one rule for free space, which every file in a live folder follows.
//!
//! The folder is often on the tmpfs in which the program keeps its shared memory, so opscope must never fill it. Each
//! write leaves a margin free. Where it would not, the files of ended processes give way, oldest first.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use opscope_format::folder::{ENDED, FileName, FolderFile};
use opscope_format::sorting::Arrange;

use crate::os::{self, OwnFile};

/// The margins are shares of the file system's size, or of this if that is less.
const MARGIN_BASE_BYTES: u64 = 512 << 20;

/// What room is wanted for. The value is the margin that it must leave, in eighths. So the statistics still fit when
/// events no longer do, and a ring leaves room for the trace that it is written to.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Buffer = 4,
    Trace = 3,
    Statistics = 2,
    /// A process that has had no room for a black box has nothing else.
    FinalReport = 1,
}

#[derive(Clone)]
pub(crate) struct Room {
    folder: Arc<Path>,
}

/// The files that one folded recording has left.
#[derive(Default)]
struct Leftovers {
    last_written: Option<SystemTime>,
    bytes: u64,
    paths: Vec<PathBuf>,
}

impl Room {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { folder: folder.into() }
    }

    /// Whether a file is in the folder.
    pub(crate) fn holds(&self, file: &Path) -> bool {
        let paths = file.canonicalize().ok().zip(self.folder.canonicalize().ok());
        paths.is_some_and(|(file, folder)| file.starts_with(folder))
    }

    /// How many bytes must come free before `bytes` more may be written. `file` is any file in the folder.
    pub(crate) fn shortfall(file: &File, purpose: Purpose, bytes: u64) -> io::Result<u64> {
        let (free, all) = os::free_and_all_bytes(file)?;
        let margin = all.min(MARGIN_BASE_BYTES) / 8 * purpose as u64;
        // A file system that has no limit gives zeros.
        Ok(if all == 0 { 0 } else { (bytes + margin).saturating_sub(free) })
    }

    /// Makes room for `bytes` more in `file`.
    pub(crate) fn claim(&self, file: &File, purpose: Purpose, bytes: u64) -> io::Result<()> {
        if let shortfall @ 1.. = Self::shortfall(file, purpose, bytes)?
            && !self.free(shortfall)
        {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "its file system is too full"));
        }
        Ok(())
    }

    /// Deletes at least `bytes` of what ended processes have left. If there is not that much it deletes nothing, since
    /// the evidence would be lost for no gain, and returns false.
    pub(crate) fn free(&self, bytes: u64) -> bool {
        let mut all = self.leftovers();
        let total: u64 = all.iter().map(|it| it.bytes).sum();
        if total < bytes {
            return false;
        }
        all.arrange_by_key(|it| it.last_written);
        // Listing thousands of small traces takes long, so enough of them go for the next few writes too.
        let small_files = all.len() / 16;
        let mut freed = 0;
        for (index, oldest) in all.into_iter().enumerate() {
            if freed >= bytes && index >= small_files {
                break;
            }
            for path in oldest.paths {
                let _ = std::fs::remove_file(path);
            }
            freed += oldest.bytes;
        }
        true
    }

    fn leftovers(&self) -> Vec<Leftovers> {
        let ended = self.folder.join(ENDED);
        let files = OwnFile::list(&ended).unwrap_or_default();
        let mut recordings = BTreeMap::<&str, Leftovers>::new();
        for file in &files {
            let path = ended.join(file);
            if let (Some(name), Ok(status)) = (FileName::parse(file), path.symlink_metadata()) {
                let leftovers = recordings.entry(name.recording).or_default();
                leftovers.last_written = leftovers.last_written.max(status.modified().ok());
                leftovers.bytes += os::allocated_bytes(&status);
                leftovers.paths.push(path);
            }
        }
        recordings.into_values().collect()
    }
}
