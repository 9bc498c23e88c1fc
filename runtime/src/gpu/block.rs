//! Memory on a device whose API shows no addresses.

#[cfg(recording)]
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::device::Device;
#[cfg(recording)]
use crate::{ledger, memory};

/// Memory that is in the ledger until this is dropped. Keep it beside the buffer that it stands for.
#[derive(Debug)]
#[must_use = "the memory counts as freed when this is dropped"]
#[non_exhaustive]
pub struct Block {
    #[cfg(recording)]
    device: Device,
    #[cfg(recording)]
    address: u64,
    #[cfg(recording)]
    is_live: AtomicBool,
}

impl Block {
    #[cfg(recording)]
    pub(super) fn new(device: Device, bytes: u64, name: &str) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 20);
        // The gap keeps neighbours from serving as one block of a pool's.
        let address = NEXT.fetch_add(bytes.wrapping_add(1), Relaxed);
        if takes_blocks() {
            ledger::allocated(device, address, bytes);
            memory::name(device, address, name);
        }
        Self { device, address, is_live: AtomicBool::new(bytes > 0) }
    }

    #[cfg(not(recording))]
    #[inline]
    pub(super) fn new(_: Device, _: u64, _: &str) -> Self {
        Self {}
    }

    /// A made-up address, with room for the block's bytes after it, for the hooks of a [`Pool`](crate::memory::Pool).
    #[inline]
    pub fn address(&self) -> u64 {
        if_recording!(self.address, 0)
    }

    /// Counts it as freed now.
    #[inline]
    pub fn free(&self) {
        #[cfg(recording)]
        if self.is_live.swap(false, Relaxed) && takes_blocks() {
            ledger::freed(self.device, self.address);
        }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        self.free();
    }
}

#[cfg(recording)]
fn takes_blocks() -> bool {
    super::running().is_none_or(|recording| recording.gpu.takes_blocks.load(Relaxed))
}
