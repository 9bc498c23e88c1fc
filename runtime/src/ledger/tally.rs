//! What a device allocates between two moments. The report's peak is left as it is.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Device, with_ledger};
use crate::ENABLED;

/// A book's running totals, and the highest `live` since each open tally began.
#[derive(Default)]
pub(super) struct Running {
    allocations: u64,
    bytes: u64,
    watermarks: Vec<(u64, u64)>,
}

impl Running {
    #[inline]
    pub(super) fn add(&mut self, bytes: u64, live: u64) {
        self.allocations += 1;
        self.bytes = self.bytes.wrapping_add(bytes);
        self.watermarks.iter_mut().for_each(|(_, highest)| *highest = live.max(*highest));
    }
}

/// It must be ended, or its watermark stays for the rest of the recording.
#[derive(Debug)]
pub(crate) struct Tally {
    device: Device,
    /// Unique among recordings, so that a later ledger does not know it.
    id: u64,
    allocations: u64,
    bytes: u64,
    live: u64,
}

#[derive(Debug)]
pub(crate) struct Tallied {
    pub(crate) allocations: u64,
    pub(crate) bytes: u64,
    /// Above what was live at the beginning.
    pub(crate) peak: u64,
    /// Whether the recording has seen any block on the device.
    pub(crate) was_ever_fed: bool,
}

impl Tally {
    pub(crate) fn begin(device: Device) -> Option<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = ENABLED.then(|| IDS.fetch_add(1, Relaxed))?;
        with_ledger(|ledger| {
            let book = ledger.book(device);
            book.running.watermarks.push((id, book.live));
            let Running { allocations, bytes, .. } = book.running;
            Self { device, id, allocations, bytes, live: book.live }
        })
    }

    /// Gives nothing if its recording has ended.
    pub(crate) fn end(self) -> Option<Tallied> {
        with_ledger(|ledger| {
            let running = &mut ledger.book(self.device).running;
            let index = running.watermarks.iter().position(|&(id, _)| id == self.id)?;
            Some(Tallied {
                allocations: running.allocations - self.allocations,
                bytes: running.bytes.wrapping_sub(self.bytes),
                peak: running.watermarks.swap_remove(index).1 - self.live,
                was_ever_fed: running.allocations > 0,
            })
        })?
    }
}
