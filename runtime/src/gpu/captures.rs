//! Keeps our waits for a GPU apart from the program's stream captures, which they would ruin.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::limits;

/// Each side raises its own count before it reads the other's, so one always sees the other.
#[derive(Default)]
pub(super) struct Captures {
    open: AtomicU64,
    waits: AtomicU64,
}

/// While it lives, a capture that is about to begin is held back.
pub(super) struct NoCapture<'a>(&'a Captures);

impl Captures {
    /// At the entry of the driver's call.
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

    /// Gives nothing if a stream is being captured.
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
