//! Files whose descriptors the program may close, and use again for files of its own.
//!
//! A daemon does that to every descriptor that it does not know. So each use, and the close, first
//! checks that the number still stands for the same open file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::sync::Mutex;

use system::Fingerprint;

/// The open `OwnFile`s, for a forked child to close.
static OPEN: Mutex<Vec<Fingerprint>> = Mutex::new(Vec::new());

pub(crate) struct OwnFile {
    file: ManuallyDrop<File>,
    fingerprint: Fingerprint,
}

impl OwnFile {
    pub(crate) fn new(file: File) -> Self {
        let mut open = super::lock(&OPEN);
        let (file, fingerprint) = system::adopt(file);
        open.push(fingerprint);
        Self { file: ManuallyDrop::new(file), fingerprint }
    }

    /// Gives nothing if the program has closed the descriptor.
    pub(crate) fn get(&self) -> Option<&File> {
        self.fingerprint.holds().then_some(&self.file)
    }

    /// As [`Self::get`], with an error.
    pub(crate) fn file(&self) -> io::Result<&File> {
        self.get().ok_or_else(|| io::Error::other("the program closed its descriptor"))
    }
}

impl Read for OwnFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file()?.read(bytes)
    }
}

impl Seek for OwnFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file()?.seek(to)
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        let mut open = super::lock(&OPEN);
        let place = open.iter().position(|it| *it == self.fingerprint);
        // The file may have been opened again under the same descriptor. The descriptor then belongs to the newer
        // `OwnFile`, and stays open.
        let removed = place.map(|place| open.swap_remove(place)).filter(|it| !open.contains(it));
        if removed.is_some_and(Fingerprint::holds) {
            // SAFETY: this is the file's last use.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

/// Keeps such files from being opened or closed during a fork.
pub(crate) struct FilesForFork(super::Guard<'static, Vec<Fingerprint>>);

impl FilesForFork {
    pub(crate) fn lock() -> Self {
        Self(super::lock(&OPEN))
    }

    pub(crate) fn close_in_child(mut self) {
        self.0.drain(..).filter(|it| it.holds()).for_each(system::close);
    }
}

#[cfg(unix)]
mod system {
    use std::ffi::c_int;
    use std::fs::File;
    use std::os::fd::{AsRawFd, FromRawFd};

    /// Our descriptors are moved to this number or higher. A program is given the lowest free number, so it seldom
    /// reuses one this high. That makes reuse between a check and the write after it all but impossible.
    const HIGH_DESCRIPTOR: c_int = 500;

    #[derive(Clone, Copy, PartialEq)]
    pub(super) struct Fingerprint {
        descriptor: c_int,
        file: Option<(libc::dev_t, libc::ino_t)>,
        mark: c_int,
    }

    impl Fingerprint {
        fn of(descriptor: c_int) -> Self {
            // SAFETY: `status` is plain data, which the call fills. A closed descriptor gives an error.
            let file = unsafe {
                let mut status: libc::stat = std::mem::zeroed();
                (libc::fstat(descriptor, &mut status) == 0)
                    .then_some((status.st_dev, status.st_ino))
            };
            Self { descriptor, file, mark: mark(descriptor, false) }
        }

        pub(super) fn holds(self) -> bool {
            Self::of(self.descriptor) == self
        }
    }

    /// Sets or reads the mark that tells our descriptor from one that the program has opened on the same file. The
    /// mark is an unusual choice of signal for asynchronous I/O, which is never switched on.
    fn mark(descriptor: c_int, set: bool) -> c_int {
        const SET_SIGNAL: c_int = 10;
        const GET_SIGNAL: c_int = 11;
        const UNUSUAL_SIGNAL: c_int = 61;
        if !cfg!(target_os = "linux") {
            return 0;
        }
        // SAFETY: neither request takes a pointer.
        unsafe {
            libc::fcntl(descriptor, if set { SET_SIGNAL } else { GET_SIGNAL }, UNUSUAL_SIGNAL)
        }
    }

    pub(super) fn adopt(file: File) -> (File, Fingerprint) {
        // SAFETY: the request takes no pointer, and gives a new descriptor that nothing else owns.
        let file = unsafe {
            match libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR) {
                -1 => file,
                high => File::from_raw_fd(high),
            }
        };
        mark(file.as_raw_fd(), true);
        let fingerprint = Fingerprint::of(file.as_raw_fd());
        (file, fingerprint)
    }

    pub(super) fn close(inherited: Fingerprint) {
        // SAFETY: the descriptor's `OwnFile` is no longer in the list, and so will not close it again.
        unsafe { libc::close(inherited.descriptor) };
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::File;

    #[derive(Clone, Copy, PartialEq)]
    pub(super) struct Fingerprint;

    impl Fingerprint {
        pub(super) fn holds(self) -> bool {
            true
        }
    }

    pub(super) fn adopt(file: File) -> (File, Fingerprint) {
        (file, Fingerprint)
    }

    pub(super) fn close(_: Fingerprint) {}
}
