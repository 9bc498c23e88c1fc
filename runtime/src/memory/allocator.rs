//! The host's allocations.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

#[cfg(recording)]
use {
    super::tracking::{self, is_tracked},
    crate::ledger::{self, Device, installed::HAS_BEEN_CALLED},
    std::sync::atomic::Ordering::Relaxed,
};

/// A global allocator that enters the blocks of another in the recording's ledger.
///
/// ```
/// use opscope::memory::TrackingAllocator;
///
/// #[global_allocator]
/// static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(std::alloc::System, 1024);
/// # fn main() {}
/// ```
///
/// Blocks below the threshold, and all blocks when nothing is recorded, cost a comparison or two.
/// The others take a lock that is mostly their thread's own, or one that all threads share while
/// the peak rises or a trace is written. Compiled out, it is the inner allocator.
#[derive(Debug)]
pub struct TrackingAllocator<A = System> {
    inner: A,
    threshold: usize,
}

impl<A> TrackingAllocator<A> {
    /// Tracks the blocks of at least `threshold` bytes.
    pub const fn new(inner: A, threshold: usize) -> Self {
        Self { inner, threshold }
    }

    #[inline(always)]
    fn entered(&self, size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
        if_recording!(tracking::entered(size, self.threshold, allocate), allocate())
    }

    /// Removes a block from the ledger. Call it before the block is freed, while no other thread can get its
    /// address.
    #[inline(always)]
    fn leaving(&self, block: *mut u8, size: usize) {
        #[cfg(recording)]
        if is_tracked(size, self.threshold) {
            ledger::freed(Device::Host, block.addr() as u64);
        }
    }
}

// SAFETY: each call goes to the inner allocator unchanged, and the bookkeeping never unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for TrackingAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that the inner allocator needs.
        self.entered(layout.size(), || unsafe { self.inner.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        #[cfg(recording)]
        if !HAS_BEEN_CALLED.load(Relaxed) {
            HAS_BEEN_CALLED.store(true, Relaxed);
        }
        // SAFETY: as in `alloc`.
        self.entered(layout.size(), || unsafe { self.inner.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.leaving(block, layout.size());
        // SAFETY: as in `alloc`.
        unsafe { self.inner.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`. After a failure the block is as it was, so this may be tried again.
        let reallocate = || unsafe { self.inner.realloc(block, layout, new_size) };
        #[cfg(recording)]
        if is_tracked(layout.size(), self.threshold) {
            return tracking::reallocated(block, new_size, self.threshold, reallocate);
        }
        self.entered(new_size, reallocate)
    }
}
