//! Zeroed memory straight from the system. A page takes no room until it is written, and all of it goes back when it is
//! dropped. An allocator would instead keep every block that a growing arena has left behind.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

pub(crate) struct ZeroedPages(NonNull<[AtomicU64]>);

impl ZeroedPages {
    #[cfg(unix)]
    pub(crate) fn new(words: usize) -> Option<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the system chooses the address, so no memory that is in use changes.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), 8 * words, access, flags, -1, 0) };
        let start = NonNull::new(start).filter(|it| it.as_ptr() != libc::MAP_FAILED)?;
        Some(Self(NonNull::slice_from_raw_parts(start.cast(), words)))
    }

    #[cfg(not(unix))]
    pub(crate) fn new(_: usize) -> Option<Self> {
        None
    }

    pub(crate) fn words(&self) -> NonNull<[AtomicU64]> {
        self.0
    }
}

impl Drop for ZeroedPages {
    fn drop(&mut self) {
        #[cfg(unix)]
        // SAFETY: the range is this mapping's, and its owner has stopped using it.
        unsafe {
            libc::munmap(self.0.as_ptr().cast(), 8 * self.0.len());
        }
    }
}
