//! Tells whether the program's global allocator is a `TrackingAllocator`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether a `TrackingAllocator` has been called. Only zeroed allocations set it, so that the others are spared the
/// check.
pub(crate) static HAS_BEEN_CALLED: AtomicBool = AtomicBool::new(false);

/// Makes a zeroed allocation, and sees whether a tracking allocator has noticed.
pub(crate) fn is_installed() -> bool {
    std::hint::black_box(vec![0_u8; 1]);
    HAS_BEEN_CALLED.load(Relaxed)
}
