//! Address space that is kept for the moment when the process runs out of it, so that the report
//! can still be made. It is never touched, and so takes no memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// The reserve is kept in pieces, so that part of it can be taken again when there is no room for all.
#[cfg(unix)]
const PIECE_BYTES: usize = 4 << 20;

/// The reserve's mappings. Whoever swaps one out of here owns it.
static PIECES: [AtomicPtr<c_void>; 8] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 8];

/// Maps as many of the reserve's pieces as there is room for.
pub(crate) fn keep_reserve() {
    #[cfg(unix)]
    for piece in PIECES.iter().filter(|piece| piece.load(Relaxed).is_null()) {
        // Writable, so that a limit on data counts it too.
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the system chooses the address, so no memory that is in use changes.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), PIECE_BYTES, access, flags, -1, 0) };
        if start != libc::MAP_FAILED {
            give_back(piece.swap(start, Relaxed));
        }
    }
}

/// Unmaps the reserve. Returns false if there was none.
pub(crate) fn release_reserve() -> bool {
    PIECES.iter().filter(|piece| give_back(piece.swap(std::ptr::null_mut(), Relaxed))).count() > 0
}

fn give_back(start: *mut c_void) -> bool {
    #[cfg(unix)]
    if !start.is_null() {
        // SAFETY: it is a mapping of this size, which nothing uses and the caller owns.
        unsafe { libc::munmap(start, PIECE_BYTES) };
    }
    !start.is_null()
}
