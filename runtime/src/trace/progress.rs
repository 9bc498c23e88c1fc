//! How the writer thread shows that its output still takes data, and is told to abandon one that does not.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// These atomics order no other memory, so every access is relaxed.
#[derive(Default)]
pub(super) struct Progress {
    /// Grows with every write, so that a slow output can be told from a stalled one.
    writes: AtomicU64,
    /// One more than `writes` was when a caller last gave up waiting.
    stalled_before: AtomicU64,
    abandoned: AtomicBool,
}

impl Progress {
    pub(super) fn advance(&self) {
        self.writes.fetch_add(1, Relaxed);
    }

    pub(super) fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    pub(super) fn set_stalled(&self, writes: u64) {
        self.stalled_before.store(writes + 1, Relaxed);
    }

    /// Whether nothing has moved since a caller gave up waiting.
    pub(super) fn is_stalled(&self) -> bool {
        self.stalled_before.load(Relaxed) == self.writes() + 1
    }

    /// While this is set, a write to a full pipe fails.
    pub(super) fn set_abandoned(&self, abandoned: bool) {
        self.abandoned.store(abandoned, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }
}
