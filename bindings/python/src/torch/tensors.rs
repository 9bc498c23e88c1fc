//! Enters the blocks of PyTorch's tensors on the CPU in the ledger.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use opscope::__bindings::{host_allocated, host_freed, recording_number};

use super::abi::{Blocks, Symbols, watch_allocator};

static IS_TRACKING: AtomicBool = AtomicBool::new(false);
/// The recording that was running when tracking ended. Its blocks must still be freed, or they would seem to leak.
static ENDED_IN: AtomicU64 = AtomicU64::new(0);

struct Ledger;

impl Blocks for Ledger {
    fn allocated(address: u64, size: u64) {
        if IS_TRACKING.load(Relaxed) {
            host_allocated(address, size);
        }
    }

    fn freeing(address: u64) {
        if IS_TRACKING.load(Relaxed) || recording_number() == Some(ENDED_IN.load(Relaxed)) {
            host_freed(address);
        }
    }
}

pub(super) fn track(symbols: &Symbols, is_on: bool) -> bool {
    static IS_WATCHED: OnceLock<bool> = OnceLock::new();
    let is_tracking = is_on && *IS_WATCHED.get_or_init(|| watch_allocator::<Ledger>(symbols));
    if IS_TRACKING.load(Relaxed) {
        ENDED_IN.store(recording_number().unwrap_or(0), Relaxed);
    }
    IS_TRACKING.store(is_tracking, Relaxed);
    is_tracking == is_on
}

pub(super) fn freeze() {
    IS_TRACKING.store(false, Relaxed);
    ENDED_IN.store(0, Relaxed);
}

/// These two are for a block that the allocator gave out before the recording, or never had.
pub(super) fn add_older(address: u64, size: u64) {
    Ledger::allocated(address, size);
}

pub(super) fn free_older(address: u64) {
    Ledger::freeing(address);
}
