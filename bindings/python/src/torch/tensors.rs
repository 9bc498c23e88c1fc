//! Enters the blocks of PyTorch's tensors in the ledger.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use opscope::__bindings::{has_block, host_allocated, host_freed, recording_number};
use opscope::memory::{Device, Pool};

use super::abi::{Blocks, Symbols, watch_cpu, watch_cuda};

static IS_TRACKING: AtomicBool = AtomicBool::new(false);
/// The recording that was running when tracking ended. Its blocks must still be freed, or they would seem to leak.
static ENDED_IN: AtomicU64 = AtomicU64::new(0);
/// Whether the allocators of the CPU and of CUDA are watched.
static WATCHED: OnceLock<(bool, bool)> = OnceLock::new();

pub(super) struct Ledger;

// With no recording a pool's hooks may start one, which must not happen under the allocator's lock.
impl Blocks for Ledger {
    #[inline]
    fn allocated(device: Device, address: u64, size: u64, reused: bool) {
        if !(IS_TRACKING.load(Relaxed) && opscope::is_recording()) {
            return;
        }
        match device {
            Device::Host => host_allocated(address, size),
            gpu => Pool::new(gpu).allocated(address, size, size, reused),
        }
    }

    #[inline]
    fn freeing(device: Device, address: u64) {
        let is_wanted = |number| IS_TRACKING.load(Relaxed) || number == ENDED_IN.load(Relaxed);
        if !recording_number().is_some_and(is_wanted) {
            return;
        }
        match device {
            Device::Host => host_freed(address),
            gpu => Pool::new(gpu).freed(address),
        }
    }
}

/// Gives whether the allocators of the CPU and of CUDA do as they are asked.
pub(super) fn track(symbols: &Symbols, is_on: bool) -> (bool, bool) {
    if IS_TRACKING.load(Relaxed) {
        ENDED_IN.store(recording_number().unwrap_or(0), Relaxed);
    }
    IS_TRACKING.store(is_on, Relaxed);
    if !is_on {
        return (true, true);
    }
    *WATCHED.get_or_init(|| (watch_cpu::<Ledger>(symbols), watch_cuda::<Ledger>(symbols)))
}

/// Enters a block that an allocator gave out before the recording, or never had. Gives false if the ledger has it already,
/// or would not see it freed.
pub(super) fn add_older(device: Device, address: u64, size: u64) -> bool {
    let &(cpu, cuda) = WATCHED.get().unwrap_or(&(false, false));
    let is_watched = if device == Device::Host { cpu } else { cuda };
    let is_new = is_watched && !has_block(device, address);
    if is_new {
        Ledger::allocated(device, address, size, true);
    }
    is_new
}

pub(super) fn freeze() {
    IS_TRACKING.store(false, Relaxed);
    ENDED_IN.store(0, Relaxed);
}
