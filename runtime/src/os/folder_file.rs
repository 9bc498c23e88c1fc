//! Reads a live folder from inside a program, which may close any descriptor at any time.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;

use opscope_format::folder::FolderFile;

use super::OwnFile;

impl FolderFile for OwnFile {
    fn open(path: &Path) -> io::Result<Self> {
        super::open_in_folder(path, OpenOptions::new().read(true)).map(Self::new)
    }

    /// The standard library's `read_dir` panics if its descriptor is closed under it, so this asks the kernel itself.
    #[cfg(target_os = "linux")]
    fn list(folder: &Path) -> io::Result<Vec<String>> {
        // An entry has two numbers of 64 bits, its own length in 16 bits, a byte for its type, and then its name.
        const LENGTH_AT: usize = 16;
        const NAME_AT: usize = 19;
        let folder = Self::open_folder(folder)?;
        let mut names = Vec::new();
        let mut buffer = vec![0_u8; 32 << 10];
        loop {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(folder.file()?);
            // SAFETY: the pointer and the length are those of `buffer`.
            let filled = unsafe {
                libc::syscall(libc::SYS_getdents64, descriptor, buffer.as_mut_ptr(), buffer.len())
            };
            let filled = usize::try_from(filled).map_err(|_| io::Error::last_os_error())?;
            if filled == 0 {
                return Ok(names);
            }
            let mut entries = &buffer[..filled];
            while let Some(&length) = entries.get(LENGTH_AT..).and_then(<[u8]>::first_chunk) {
                let (entry, rest) = entries.split_at(u16::from_ne_bytes(length).into());
                let name = std::ffi::CStr::from_bytes_until_nul(&entry[NAME_AT..]);
                names.extend(name.ok().and_then(|it| it.to_str().ok()).map(str::to_owned));
                entries = rest;
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn list(folder: &Path) -> io::Result<Vec<String>> {
        let entries = std::fs::read_dir(folder)?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
    }

    /// A descriptor that the program has closed tells nothing, and it is safer to take a process for alive.
    fn is_locked(&self) -> bool {
        self.get().is_none_or(super::is_file_locked)
    }

    fn is_removed(&self) -> bool {
        self.file().and_then(File::metadata).is_ok_and(|it| !super::has_name(&it))
    }
}

impl OwnFile {
    /// Opens a folder, to list it or to lock it.
    pub(crate) fn open_folder(folder: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_DIRECTORY);
        options.read(true).open(folder).map(Self::new)
    }
}
