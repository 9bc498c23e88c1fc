//! The host's allocations.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ledger::installed::HAS_BEEN_CALLED;
use crate::ledger::{self, Device};
use crate::record::Busy;
use crate::{ENABLED, os};
use opscope_format::report::units;

/// For this many failed allocations, the outputs are written at once. A program that survives more is probing how
/// much memory it can get.
const URGENT_FAILURES: u64 = 3;

/// How often one of the profiler's own allocations is retried after the reserve of address space has been released.
const RETRIES: usize = 4;

/// The lowest threshold of any allocator that has tracked a block, or `usize::MAX`.
static THRESHOLD: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The size from which the host's blocks are tracked, if any are. It may make trial allocations to find out. The
/// ledger must be open, and the thread `Busy`, so that those stay out of the ledger.
pub(crate) fn tracking_threshold() -> Option<usize> {
    let known = || Some(THRESHOLD.load(Relaxed)).filter(|&size| size != usize::MAX);
    let ask = |power: u32| {
        known().or_else(|| {
            let mut block = Vec::<u8>::new();
            block.try_reserve_exact(1 << power).ok()?;
            std::hint::black_box(block);
            known()
        })
    };
    ledger::is_open().then(|| [10, 16, 20, 24].into_iter().find_map(ask))?
}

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
    fn tracks(&self, size: usize) -> bool {
        ENABLED && size >= self.threshold && ledger::is_open()
    }

    #[inline(always)]
    fn entered(&self, size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
        let block = allocate();
        if ENABLED && block.is_null() {
            return failed(size, &allocate);
        } else if self.tracks(size) {
            if THRESHOLD.load(Relaxed) > self.threshold {
                THRESHOLD.store(self.threshold, Relaxed);
            }
            ledger::allocated(Device::Host, block.addr() as u64, size as u64);
        }
        block
    }

    /// Removes a block from the ledger. Call it before the block is freed, while no other thread can get its
    /// address.
    #[inline(always)]
    fn leaving(&self, block: *mut u8, size: usize) {
        if self.tracks(size) {
            ledger::freed(Device::Host, block.addr() as u64);
        }
    }
}

/// Handles a failed allocation. Rust usually aborts next, with no panic and no exit handler. So the outputs are
/// written now, in the address space that `os::keep_reserve` kept for this.
#[cold]
fn failed(size: usize, allocate: &dyn Fn() -> *mut u8) -> *mut u8 {
    let had_reserve = os::release_reserve();
    if Busy::enter().is_none() {
        // The profiler's own allocation must not end the program. It is retried several times, because another
        // thread may be here too, and take the reserve again just before this one can use the space.
        let retry = |_| {
            os::release_reserve();
            Some(allocate()).filter(|block| !block.is_null())
        };
        let block = (0..RETRIES).find_map(retry).unwrap_or(std::ptr::null_mut());
        // The reserve is smaller each time, and what is left of it is still there for the report.
        if had_reserve {
            os::keep_reserve();
        }
        return block;
    }
    if ledger::failed(Device::Host, size as u64).is_some_and(|number| number <= URGENT_FAILURES) {
        write_outputs(size);
    }
    if had_reserve {
        os::keep_reserve();
    }
    std::ptr::null_mut()
}

fn write_outputs(size: usize) {
    let busy = Busy::enter();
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
        self.entered(layout.size(), || unsafe { self.inner.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if ENABLED && !HAS_BEEN_CALLED.load(Relaxed) {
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
        self.leaving(block, layout.size());
        self.entered(new_size, || {
            // SAFETY: as in `alloc`. After a failure the block is as it was, so this may be tried again.
            let moved = unsafe { self.inner.realloc(block, layout, new_size) };
            if moved.is_null() && self.tracks(layout.size()) {
                ledger::allocated(Device::Host, block.addr() as u64, layout.size() as u64);
            }
            moved
        })
    }
}
