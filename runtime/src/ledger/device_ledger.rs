//! One device's blocks, its total and its peak.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Device;
use super::holders::{Holders, Holding, HoldingChange, Owner};
use super::lending::Shards;
use super::pools::Backing;
use super::shard::REGION_BYTES;
use super::tally::OpenTallies;
use crate::catalog::NameId;

/// Holders listed with a failed allocation.
const TOP_HOLDERS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// From the driver, or from the host's allocator.
    Direct,
    Pool {
        reused: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    /// An index into `Holders::holdings`.
    pub(super) holding: u32,
    pub(super) requested: u64,
    pub(super) actual: u64,
    pub(super) source: Source,
    /// The device's `peak_number` before this block was allocated. If that number is greater now, the block was
    /// live at the latest peak.
    pub(super) peak_number: u64,
}

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) device: Device,
    pub(super) size: u64,
    pub(super) owner: Owner,
    pub(super) time: u64,
    pub(super) live: u64,
    pub(super) pooled: u64,
    pub(super) top: Vec<Holding>,
}

/// One device's part of the ledger. Its figures leave out the changes made in lent shards, until
/// [`DeviceLedger::settle`] is called.
pub(super) struct DeviceLedger {
    pub(super) device: Device,
    /// Every block that is not in a shard, ordered by address, because pools and the driver look blocks up by
    /// range.
    pub(super) blocks: BTreeMap<u64, Block>,
    /// The small blocks of the host's allocator. Other devices have none.
    pub(super) shards: Option<Shards>,
    pub(super) backing: Backing,
    pub(super) holders: Holders,
    /// The indices of the top-level tags whose bytes the current operation has changed.
    pub(super) changed_tags: [Option<usize>; 2],
    /// Whether any tag's bytes have changed without being written to the trace, as in a pause.
    pub(super) has_undrawn_tags: bool,
    pub(super) live: u64,
    /// The part of `live` that pools have handed out.
    pub(super) live_in_pools: u64,
    /// A total above this becomes the peak only in [`DeviceLedger::confirm_peak`]. Until then, a block may turn out to be
    /// a pool's backing, and leave no trace.
    pub(super) peak: u64,
    pub(super) peak_time: u64,
    /// When the total last rose while above the peak.
    pub(super) rise_time: u64,
    /// Increases with each new peak.
    pub(super) peak_number: u64,
    pub(super) tallies: OpenTallies,
    pub(super) frees: u64,
    pub(super) unknown_frees: u64,
}

impl DeviceLedger {
    pub(super) fn new(device: Device, shards: Option<Shards>) -> Self {
        Self {
            device,
            blocks: BTreeMap::new(),
            shards,
            backing: Backing::default(),
            holders: Holders::default(),
            changed_tags: [None; 2],
            has_undrawn_tags: false,
            live: 0,
            live_in_pools: 0,
            peak: 0,
            peak_time: 0,
            rise_time: 0,
            peak_number: 0,
            tallies: OpenTallies::default(),
            frees: 0,
            unknown_frees: 0,
        }
    }

    /// Enters a new block. If this takes the total above the peak, the caller sets `rise_time`.
    pub(super) fn insert(
        &mut self,
        address: u64,
        requested: u64,
        actual: u64,
        source: Source,
        owner: Owner,
    ) {
        // Any block that is still at this address must have been freed without our seeing it.
        self.remove(address);
        if actual > self.spare_bytes() {
            self.settle();
        }
        // Sizes come from callers, and no sum of them may wrap.
        let actual = actual.min(u64::MAX - self.live);
        let requested = requested.min(actual);
        if actual == 0 {
            return;
        }
        let holding = self.holders.index_of(owner);
        self.add(
            address,
            Block { holding, requested, actual, source, peak_number: self.peak_number },
        );
        self.tallies.count(1, actual);
    }

    /// To be called before the total falls, and before a peak is read. No shard is lent while the total is above a peak,
    /// since the allocation that took it there has settled, and shards are lent again only after a free.
    #[inline]
    pub(super) fn confirm_peak(&mut self) {
        self.tallies.raise_peaks(self.live);
        if self.live > self.peak {
            self.set_peak();
            self.peak_time = self.rise_time;
        }
    }

    /// Makes the current total the peak. No shard may be lent: call `settle` first.
    pub(super) fn set_peak(&mut self) {
        self.peak = self.live;
        self.peak_number += 1;
    }

    #[inline]
    fn add(&mut self, address: u64, block: Block) {
        let is_small = block.source == Source::Direct && block.actual < REGION_BYTES;
        match self.shard(address).filter(|_| is_small) {
            Some(shard) => shard.insert(address, block),
            None => _ = self.blocks.insert(address, block),
        }
        let mut change = HoldingChange::default();
        change.add_allocation(block.requested, block.actual);
        self.apply(&block, change);
    }

    #[inline]
    pub(super) fn remove(&mut self, address: u64) -> Option<Block> {
        self.remove_from_shard(address).or_else(|| self.remove_from_ordered(address))
    }

    #[inline]
    fn remove_from_shard(&mut self, address: u64) -> Option<Block> {
        self.shard(address)?.remove(address).inspect(|block| self.debit(block))
    }

    #[inline]
    pub(super) fn remove_from_ordered(&mut self, address: u64) -> Option<Block> {
        self.blocks.remove(&address).inspect(|block| self.debit(block))
    }

    /// A free by the driver or the host's allocator. Gives true if the block was in a shard.
    pub(super) fn free(&mut self, address: u64, count_if_unknown: bool) -> bool {
        if self.remove_from_shard(address).is_some() {
            self.frees += 1;
            return true;
        }
        if self.release_backing(address) {
            return false;
        }
        if self.remove_from_ordered(address).is_some() {
            self.frees += 1;
        } else if !self.backing.was_just_released(address) && count_if_unknown {
            self.unknown_frees += 1;
        }
        false
    }

    /// Enters a block again that turns out not to have been freed.
    pub(super) fn undo_free(&mut self, address: u64, block: Block) {
        self.settle();
        let holding = &self.holders.holdings[block.holding as usize];
        let counts = (holding.allocations, holding.allocated);
        self.add(address, block);
        let holding = &mut self.holders.holdings[block.holding as usize];
        (holding.allocations, holding.allocated) = counts;
        self.frees = self.frees.saturating_sub(1);
    }

    /// Takes a block out of the records as if it had never been allocated.
    pub(super) fn retract(&mut self, address: u64) -> Option<Block> {
        let in_shard = self.shard(address).and_then(|shard| shard.remove(address));
        let block = in_shard.or_else(|| self.blocks.remove(&address))?;
        self.subtract(&block);
        let holding = &mut self.holders.holdings[block.holding as usize];
        holding.allocations -= 1;
        holding.allocated = holding.allocated.saturating_sub(block.actual);
        if block.peak_number < self.peak_number {
            holding.saved_at_peak = holding.saved_at_peak.saturating_sub(block.actual);
            self.peak = self.peak.saturating_sub(block.actual);
        }
        Some(block)
    }

    pub(super) fn block_at(&mut self, address: u64) -> Option<Block> {
        let in_shard = self.shard(address).and_then(|shard| shard.get(address));
        in_shard.or_else(|| self.blocks.get(&address).copied())
    }

    /// Moves a block to the owner with this name and tag.
    pub(super) fn rename(&mut self, address: u64, tag: NameId, name: NameId) -> bool {
        let Some(block) = self.block_at(address) else {
            return false;
        };
        let old = self.holders.holdings[block.holding as usize].owner;
        let tag = if tag == NameId::NONE { old.tag } else { tag };
        let holding = self.holders.index_of(Owner { name, tag, ..old });
        self.replace(address, address, Block { holding, ..block });
        true
    }

    /// Puts a block of the same size and age in the place of the one at `from`. It takes over that one's allocation and
    /// its part of the peak.
    pub(super) fn replace(&mut self, from: u64, to: u64, block: Block) {
        self.retract(from);
        self.add(to, block);
        if block.peak_number < self.peak_number {
            self.peak += block.actual;
            self.holders.holdings[block.holding as usize].saved_at_peak += block.actual;
        }
    }

    #[inline]
    fn debit(&mut self, block: &Block) {
        self.confirm_peak();
        self.subtract(block);
    }

    #[inline]
    fn subtract(&mut self, block: &Block) {
        let mut change = HoldingChange::default();
        change.add_free(block.requested, block.actual);
        self.apply(block, change);
    }

    #[inline]
    fn apply(&mut self, block: &Block, change: HoldingChange) {
        self.live = self.live.wrapping_add(change.live);
        if block.source != Source::Direct {
            self.live_in_pools = self.live_in_pools.wrapping_add(change.live);
        }
        let tag = self.holders.apply(block.holding, change, self.peak_number);
        let is_second = self.changed_tags[0].is_some_and(|first| first != tag);
        self.changed_tags[usize::from(is_second)] = Some(tag);
    }

    /// The start of a block from the driver or the host's allocator that overlaps `range`, unless it is in a shard.
    pub(super) fn start_of_large_block_in(&self, range: &Range<u64>) -> Option<u64> {
        let earlier = self.blocks.range(..range.end).rev();
        let mut overlapping =
            earlier.take_while(|&(start, block)| start.saturating_add(block.actual) > range.start);
        overlapping.find(|(_, block)| block.source == Source::Direct).map(|(&start, _)| start)
    }

    /// The start of the block in a shard that contains `address`. This is slow.
    pub(super) fn start_of_small_block_around(&mut self, address: u64) -> Option<u64> {
        // It begins in the same region, or in the one before it.
        let mut regions = [address, address.saturating_sub(REGION_BYTES)].into_iter();
        regions.find_map(|region| self.shard(region)?.start_of_block_around(address))
    }

    /// Bytes that pools hold and have not handed out.
    pub(super) fn pooled(&self) -> u64 {
        self.backing.bytes().saturating_sub(self.live_in_pools)
    }

    pub(super) fn failure(&mut self, size: u64, owner: Owner, time: u64) -> Failure {
        self.settle();
        Failure {
            device: self.device,
            size,
            owner,
            time,
            live: self.live,
            pooled: self.pooled(),
            top: self.holders.largest(TOP_HOLDERS),
        }
    }

    #[cfg(feature = "cuda")]
    pub(super) fn knows(&self, address: u64) -> bool {
        self.blocks.contains_key(&address)
            || self.backing.covers(&(address..address.saturating_add(1)))
    }

    #[cfg(feature = "cuda")]
    pub(super) fn addresses_in(&self, range: Range<u64>) -> Vec<u64> {
        self.backing
            .starts_in(range.clone())
            .chain(self.blocks.range(range).map(|(&address, _)| address))
            .collect()
    }
}
