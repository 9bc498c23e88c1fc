//! What `TrackingAllocator` does beside allocating.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ledger::{self, Device, Reallocation};
use crate::os;
use crate::record::Busy;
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

#[inline(always)]
pub(super) fn is_tracked(size: usize, threshold: usize) -> bool {
    size >= threshold && ledger::is_open()
}

/// Allocates a block, and enters it in the ledger.
#[inline(always)]
pub(super) fn entered(size: usize, threshold: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if block.is_null() {
        return failed(size, &allocate);
    } else if is_tracked(size, threshold) {
        if THRESHOLD.load(Relaxed) > threshold {
            THRESHOLD.store(threshold, Relaxed);
        }
        ledger::allocated(Device::Host, block.addr() as u64, size as u64);
    }
    block
}

/// Reallocates a block that is large enough to be in the ledger.
#[inline(never)]
pub(super) fn reallocated(
    block: *mut u8,
    new_size: usize,
    threshold: usize,
    reallocate: impl Fn() -> *mut u8,
) -> *mut u8 {
    // The block leaves the ledger first, while no other thread can get its address.
    let Some(reallocation) = Reallocation::begin(block.addr() as u64) else {
        return entered(new_size, threshold, reallocate);
    };
    let moved = reallocate();
    if moved.is_null() {
        // It goes back before the failure is noted, so that it is among that failure's holders.
        reallocation.undo(block.addr() as u64);
        return failed(new_size, &std::ptr::null_mut);
    }
    if is_tracked(new_size, threshold) {
        reallocation.finish(moved.addr() as u64, new_size as u64);
    }
    moved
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
