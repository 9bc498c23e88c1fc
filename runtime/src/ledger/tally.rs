//! What a device allocates between two moments. The report's peak is left as it is.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::device_ledger::DeviceLedger;
use super::{Device, with_ledger};
use crate::ENABLED;

/// What a book keeps for its tallies.
#[derive(Default)]
pub(super) struct OpenTallies {
    /// Running totals since the book began.
    allocations: u64,
    bytes: u64,
    /// Each open tally's id, and the highest total since it began.
    peaks: Vec<(u64, u64)>,
}

impl OpenTallies {
    #[inline]
    pub(super) fn count(&mut self, allocations: u64, bytes: u64) {
        self.allocations += allocations;
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    #[inline]
    pub(super) fn raise_peaks(&mut self, live: u64) {
        self.peaks.iter_mut().for_each(|(_, peak)| *peak = live.max(*peak));
    }

    /// The total above which some tally has a new peak.
    #[inline]
    pub(super) fn lowest_peak(&self) -> u64 {
        self.peaks.iter().map(|&(_, peak)| peak).min().unwrap_or(u64::MAX)
    }
}

impl DeviceLedger {
    pub(super) fn begin_tally(&mut self, id: u64) {
        self.settle();
        self.tallies.peaks.push((id, self.live));
    }
}

/// It must be ended, or the book follows its peak for the rest of the recording.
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
            book.begin_tally(id);
            let OpenTallies { allocations, bytes, .. } = book.tallies;
            Self { device, id, allocations, bytes, live: book.live }
        })
    }

    /// Gives nothing if its recording has ended.
    pub(crate) fn end(self) -> Option<Tallied> {
        with_ledger(|ledger| {
            let book = ledger.book(self.device);
            book.settle();
            let tallies = &mut book.tallies;
            let index = tallies.peaks.iter().position(|&(id, _)| id == self.id)?;
            Some(Tallied {
                allocations: tallies.allocations - self.allocations,
                bytes: tallies.bytes.wrapping_sub(self.bytes),
                peak: tallies.peaks.swap_remove(index).1 - self.live,
                was_ever_fed: tallies.allocations > 0,
            })
        })?
    }
}
