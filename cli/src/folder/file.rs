//! Opens the files of a live folder, which may be moved aside while they are being read.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use opscope_format::folder::{ENDED, FileName, FolderFile};

pub struct PlainFile(pub File);

impl FolderFile for PlainFile {
    fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path).map(Self)
    }

    fn list(folder: &Path) -> io::Result<Vec<String>> {
        let entries = std::fs::read_dir(folder)?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
    }

    fn is_locked(&self) -> bool {
        let taken = self.0.try_lock_shared();
        if taken.is_ok() {
            let _ = self.0.unlock();
        }
        matches!(taken, Err(TryLockError::WouldBlock))
    }

    fn is_removed(&self) -> bool {
        #[cfg(unix)]
        return self.0.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) == 0);
        #[cfg(not(unix))]
        false
    }
}

impl Read for PlainFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes)
    }
}

impl Seek for PlainFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// Opens a trace where it was found, or where a fold has moved it since.
pub(super) fn open_trace(path: &Path) -> io::Result<File> {
    let name = path.file_name().and_then(|name| name.to_str());
    match (PlainFile::open(path), name.filter(|name| FileName::parse(name).is_some())) {
        (Err(error), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            PlainFile::open(&path.with_file_name(ENDED).join(name)).map(|it| it.0)
        }
        (opened, _) => opened.map(|it| it.0),
    }
}
