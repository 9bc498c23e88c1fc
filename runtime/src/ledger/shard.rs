//! The host's small blocks, split by address into shards so that threads can work on them independently.
//!
//! Allocators give each thread memory from regions of its own, so a shard is mostly used by one
//! thread. A block's address alone says which shard has it, whichever thread frees it.

use std::collections::hash_map::Entry;

use super::device_ledger::{Block, Source};
use super::holders::{HoldingChange, Owner};
use crate::catalog::IdMap;
use crate::limits;

pub(super) const SHARDS: usize = 256;
/// Blocks that begin in one aligned region of this size are in the same shard. Only blocks smaller
/// than a region are kept in shards.
pub(super) const REGION_BYTES: u64 = 2 << 20;
/// A table of blocks with no more room than this is never shrunk.
const SMALL_TABLE: usize = 1024;

#[inline]
pub(super) fn shard_index(address: u64) -> usize {
    // glibc aligns each thread's heap to 64 MiB, so the region's low bits alone would collide.
    ((address / REGION_BYTES).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARDS.ilog2())) as usize
}

/// A [`Block`] from the host's allocator, in half the space.
#[derive(Clone, Copy)]
struct SmallBlock {
    holding: u32,
    size: u32,
    peak_number: u64,
}

impl From<SmallBlock> for Block {
    #[inline]
    fn from(SmallBlock { holding, size, peak_number }: SmallBlock) -> Self {
        let size = size.into();
        Self { holding, requested: size, actual: size, source: Source::Direct, peak_number }
    }
}

/// What a lent shard may allocate, and the changes that it has made which its `DeviceLedger` has yet to apply.
#[derive(Default)]
pub(super) struct Loan {
    /// The allowance that the loan began with.
    pub(super) granted: u64,
    /// The bytes that may still be allocated. A free adds to it.
    pub(super) allowance: u64,
    /// The device's `peak_number`, which cannot change while the shard is lent.
    pub(super) peak_number: u64,
    /// By the index of the holding.
    pub(super) changes: IdMap<u32, HoldingChange>,
    pub(super) frees: u64,
}

/// Aligned so that two shards never share a cache line, or a pair that is prefetched together.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard {
    blocks: IdMap<u64, SmallBlock>,
    /// A copy of part of `Holders::holding_indices`, for use while the shard is lent.
    holding_indices: IdMap<Owner, u32>,
    pub(super) loan: Loan,
}

impl Shard {
    /// The block must be smaller than a region.
    #[inline]
    pub(super) fn insert(&mut self, address: u64, block: Block) {
        let Block { holding, actual, peak_number, .. } = block;
        self.blocks.insert(address, SmallBlock { holding, size: actual as u32, peak_number });
    }

    #[inline]
    pub(super) fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        // Otherwise every shard would stay as large as it has ever been.
        if self.blocks.capacity() > SMALL_TABLE.max(self.blocks.len() * 16) {
            self.blocks.shrink_to(self.blocks.len() * 2);
        }
        Some(block.into())
    }

    pub(super) fn get(&self, address: u64) -> Option<Block> {
        self.blocks.get(&address).map(|&block| block.into())
    }

    /// The start of the block that contains `address`. It may have to look at every block.
    pub(super) fn start_of_block_around(&self, address: u64) -> Option<u64> {
        let contains = |(start, block): &(&u64, &SmallBlock)| {
            address.checked_sub(**start).is_some_and(|offset| offset < block.size.into())
        };
        let found = self.blocks.get_key_value(&address);
        found.or_else(|| self.blocks.iter().find(contains)).map(|(&start, _)| start)
    }

    pub(super) fn remember_holding(&mut self, owner: Owner, index: u32) {
        if self.holding_indices.len() >= limits::HOLDERS_IN_SHARD {
            self.holding_indices.clear();
        }
        self.holding_indices.insert(owner, index);
    }

    /// The index of an owner's holding, if the shard has been told of it.
    pub(super) fn holding_of(&self, owner: Owner) -> Option<u32> {
        self.holding_indices.get(&owner).copied()
    }

    /// Enters a block smaller than a region. Returns false, and changes nothing, if that needs the ledger's lock.
    #[inline]
    pub(super) fn allocate_on_loan(&mut self, address: u64, size: u64, owner: Owner) -> bool {
        let loan = &mut self.loan;
        if size > loan.allowance || loan.changes.len() >= limits::HOLDERS_IN_SHARD {
            return false;
        }
        let Some(&holding) = self.holding_indices.get(&owner) else { return false };
        let Entry::Vacant(entry) = self.blocks.entry(address) else { return false };
        entry.insert(SmallBlock { holding, size: size as u32, peak_number: loan.peak_number });
        loan.allowance -= size;
        loan.changes.entry(holding).or_default().add_allocation(size, size);
        true
    }

    /// Frees a block. Returns false, and changes nothing, if that needs the ledger's lock.
    #[inline]
    pub(super) fn free_on_loan(&mut self, address: u64) -> bool {
        if self.loan.changes.len() >= limits::HOLDERS_IN_SHARD {
            return false;
        }
        let Some(Block { holding, actual, .. }) = self.remove(address) else { return false };
        self.loan.allowance += actual;
        self.loan.frees += 1;
        self.loan.changes.entry(holding).or_default().add_free(actual, actual);
        true
    }
}
