//! Keeps opscope from waiting for a GPU while the program captures a stream into a graph. The wait would invalidate
//! the capture.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::limits;

/// The numbers of open captures and of our waits. Each side raises its own count before it reads the other's, so at
/// least one of them sees the other.
#[derive(Default)]
pub(super) struct Captures {
    open: AtomicU64,
    waits: AtomicU64,
}

/// While it lives, a capture that is about to begin is held back.
pub(super) struct NoCapture<'a>(&'a Captures);

impl Captures {
    /// Called on entry to the driver call that begins a capture. It first lets any wait of ours end, for up to
    /// `STALL`.
    pub(super) fn begin(&self) {
        self.open.fetch_add(1, SeqCst);
        let began = Instant::now();
        while self.waits.load(SeqCst) > 0 && began.elapsed() < limits::STALL {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    pub(super) fn end(&self) {
        let _ = self.open.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1));
    }

    pub(super) fn is_any_open(&self) -> bool {
        self.open.load(SeqCst) > 0
    }

    /// Holds new captures back while the guard lives. Returns `None` if a stream is being captured already.
    pub(super) fn exclude(&self) -> Option<NoCapture<'_>> {
        self.waits.fetch_add(1, SeqCst);
        Some(NoCapture(self)).filter(|_| !self.is_any_open())
    }
}

impl Drop for NoCapture<'_> {
    fn drop(&mut self) {
        self.0.waits.fetch_sub(1, SeqCst);
    }
}
