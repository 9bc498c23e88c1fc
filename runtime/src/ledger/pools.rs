//! Caching pools. A pool takes large *backing* blocks from the driver or the allocator, and hands out pieces of
//! them. The pieces count as live, and the rest of the backing counts as pooled.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::device_ledger::{Block, DeviceLedger};
use super::{Device, Owner, Source, change};

/// Releases remembered, so that the driver's frees that follow are not taken for unknown ones.
const RECENT_RELEASES: usize = 1024;

thread_local! {
    static GROWING: Cell<Option<Device>> = const { Cell::new(None) };
}

/// While set, this thread's allocations on the device are a pool's backing. Gives the old value.
pub(crate) fn set_growing(device: Option<Device>) -> Option<Device> {
    GROWING.replace(device)
}

pub(super) fn is_growing(device: Device) -> bool {
    GROWING.get() == Some(device)
}

/// The address ranges of one device's backing blocks. They do not overlap.
#[derive(Default)]
pub(super) struct Backing {
    ends: BTreeMap<u64, u64>,
    bytes: u64,
    recently_released: VecDeque<u64>,
    /// Whether a pool has taken a block without `Pool::grow`, and the whole block has counted in a peak.
    pub(super) was_undeclared: bool,
}

impl Backing {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    #[cfg(feature = "cuda")]
    pub(super) fn starts_in(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.ends.range(range).map(|(&start, _)| start)
    }

    /// Makes `address` a boundary between blocks.
    #[cfg(feature = "cuda")]
    pub(super) fn split_at(&mut self, address: u64) {
        let around = self.ends.range_mut(..address).next_back().filter(|(_, end)| **end > address);
        if let Some(end) = around.map(|(_, end)| std::mem::replace(end, address)) {
            self.ends.insert(address, end);
        }
    }

    pub(super) fn covers(&self, range: &Range<u64>) -> bool {
        // Mapped pages that adjoin serve as one block.
        let mut covered = range.start;
        while let Some((_, &end)) =
            self.ends.range(..=covered).next_back().filter(|&(_, &end)| end > covered)
        {
            covered = end;
            if covered >= range.end {
                return true;
            }
        }
        false
    }

    /// Adds a range, merged with any that it overlaps.
    fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&other, &other_end)) =
            self.ends.range(..end).next_back().filter(|&(_, &other_end)| other_end > start)
        {
            self.remove(other);
            (start, end) = (start.min(other), end.max(other_end));
        }
        if start < end {
            self.ends.insert(start, end);
            self.bytes += end - start;
        }
    }

    fn remove(&mut self, start: u64) -> Option<Range<u64>> {
        let end = self.ends.remove(&start)?;
        self.bytes -= end - start;
        Some(start..end)
    }

    pub(super) fn was_just_released(&mut self, address: u64) -> bool {
        let position = self.recently_released.iter().rposition(|&released| released == address);
        position.and_then(|position| self.recently_released.remove(position)).is_some()
    }
}

impl DeviceLedger {
    /// Makes `range` backing, along with the whole of each block from the driver or the host's allocator that it overlaps.
    /// Mapped pages are a block each, so there may be many.
    fn adopt(&mut self, range: Range<u64>) {
        while let Some(start) = self.start_of_large_block_in(&range) {
            self.adopt_block(start);
        }
        if !self.backing.covers(&range) {
            if let Some(start) = self.start_of_small_block_around(range.start) {
                self.adopt_block(start);
            }
            self.backing.add(range);
        }
    }

    fn adopt_block(&mut self, start: u64) {
        let Some(block) = self.retract(start) else { return };
        // The peak that this block displaced is lost.
        self.backing.was_undeclared |= block.peak_number < self.peak_number;
        self.backing.add(start..start.saturating_add(block.actual));
    }

    /// Ends a backing block, and with it whatever had been handed out of it.
    pub(super) fn release_backing(&mut self, address: u64) -> bool {
        let Some(range) = self.backing.remove(address) else {
            return false;
        };
        while let Some((&inside, _)) = self.blocks.range(range.clone()).next() {
            self.remove_from_ordered(inside);
            self.frees += 1;
        }
        true
    }

    fn hand_out(&mut self, address: u64, requested: u64, actual: u64, reused: bool, owner: Owner) {
        let range = address..address.saturating_add(actual);
        let source = Source::Pool { reused };
        let is_whole = |block: &Block| block.source == Source::Direct && block.actual == actual;
        if let Some(whole) = self.block_at(address).filter(is_whole) {
            let holding = self.holders.index_of(owner);
            self.replace(address, address, Block { holding, requested, source, ..whole });
            self.backing.add(range);
        } else {
            self.adopt(range);
            self.insert(address, requested, actual, source, owner);
        }
    }
}

pub(crate) fn pool_reserved(device: Device, address: u64, size: u64) {
    change(device, |book, _| book.adopt(address..address.saturating_add(size)));
}

pub(crate) fn pool_released(device: Device, address: u64) {
    change(device, |book, _| {
        if book.release_backing(address) {
            let recent = &mut book.backing.recently_released;
            recent.push_back(address);
            recent.drain(..recent.len().saturating_sub(RECENT_RELEASES));
        }
    });
}

pub(crate) fn pool_allocated(
    device: Device,
    address: u64,
    requested: u64,
    actual: u64,
    reused: bool,
) {
    change(device, |book, owner| {
        if let Some(owner) = owner.filter(|_| actual.max(requested) > 0) {
            book.hand_out(address, requested, actual.max(requested), reused, owner);
        }
    });
}

pub(crate) fn pool_freed(device: Device, address: u64) {
    change(device, |book, _| match book.blocks.get(&address) {
        Some(block) if block.source != Source::Direct => {
            book.remove_from_ordered(address);
            book.frees += 1;
        }
        _ => book.unknown_frees += 1,
    });
}
