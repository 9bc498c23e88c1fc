//! The host's allocations.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use crate::ledger::{self, Device};
use crate::report::units;
use crate::{ENABLED, os};

/// Failures that are written out at once. A program that survives more is probing for memory.
const URGENT_FAILURES: u64 = 3;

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
/// The others take one lock that all threads share. Compiled out, it is the inner allocator.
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
    fn tracks(&self, size: usize) -> bool {
        ENABLED && size >= self.threshold && ledger::is_open()
    }

    #[inline(always)]
    fn entered(&self, block: *mut u8, size: usize) -> *mut u8 {
        if ENABLED && block.is_null() {
            failed(size);
        } else if self.tracks(size) {
            ledger::allocated(Device::Host, block.addr() as u64, size as u64);
        }
        block
    }

    /// Before the block is given back, while no other thread can have its address.
    #[inline(always)]
    fn leaving(&self, block: *mut u8, size: usize) {
        if self.tracks(size) {
            ledger::freed(Device::Host, block.addr() as u64);
        }
    }
}

/// Rust's usual answer to a failed allocation is to abort, with no panic and no exit handler. So
/// the outputs are written now.
#[cold]
fn failed(size: usize) {
    if ledger::failed(Device::Host, size as u64).is_none_or(|number| number > URGENT_FAILURES) {
        return;
    }
    let busy = crate::record::Busy::enter();
    match super::snapshot().failures.last() {
        Some(failure) => os::say(failure),
        None => os::say(format_args!("an allocation of {} failed", units::bytes(size as u128))),
    }
    crate::dump().unwrap_or_else(os::say);
    drop(busy);
}

// SAFETY: each call goes to the inner allocator unchanged, and the bookkeeping never unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for TrackingAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that the inner allocator needs.
        self.entered(unsafe { self.inner.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        self.entered(unsafe { self.inner.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.leaving(block, layout.size());
        // SAFETY: as in `alloc`.
        unsafe { self.inner.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        self.leaving(block, layout.size());
        // SAFETY: as in `alloc`.
        let moved = unsafe { self.inner.realloc(block, layout, new_size) };
        if moved.is_null() {
            self.entered(block, layout.size());
        }
        self.entered(moved, new_size)
    }
}
