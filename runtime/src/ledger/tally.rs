//! Tallies: each counts what a device allocates between two moments, and has a peak of its own. The report's peak
//! is not affected.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::device_ledger::DeviceLedger;
use super::{Device, with_ledger};

/// What a `DeviceLedger` keeps for its tallies.
#[derive(Default)]
pub(super) struct OpenTallies {
    /// `allocations` and `bytes` are running totals since the recording began.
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

/// An open tally. It must be ended, or the ledger tracks its peak for the rest of the recording.
#[derive(Debug)]
pub(crate) struct Tally {
    device: Device,
    /// Unique across recordings, so that a later recording's ledger never takes it for one of its own.
    id: u64,
    allocations: u64,
    bytes: u64,
    live: u64,
}

#[derive(Debug)]
pub(crate) struct Tallied {
    pub(crate) allocations: u64,
    pub(crate) bytes: u64,
    /// The peak, less what was live when the tally began.
    pub(crate) peak: u64,
    /// Whether the recording has seen any block on the device.
    pub(crate) was_ever_fed: bool,
}

impl Tally {
    pub(crate) fn begin(device: Device) -> Option<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Relaxed);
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
            book.confirm_peak();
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
