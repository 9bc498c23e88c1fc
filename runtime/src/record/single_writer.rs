//! A number that one thread writes and any thread reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// An atomic with a single writer. It needs no read-modify-write instruction, and so costs what a plain integer
/// does.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct SingleWriterU64(AtomicU64);

impl SingleWriterU64 {
    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub(super) fn increment(&self) {
        self.set(self.get().wrapping_add(1));
    }

    #[inline(always)]
    pub(super) fn add_saturating(&self, amount: u64) {
        self.set(self.get().saturating_add(amount));
    }

    /// A reader that gets this value with acquire also sees all that was written before.
    #[inline]
    pub(super) fn publish(&self, value: u64) {
        self.0.store(value, Release);
    }
}
