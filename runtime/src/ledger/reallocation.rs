//! A host block that is reallocated belongs to the path and the tag that grew it, since that is where a leak is. It keeps its
//! name, and its tag if no other is set.

use std::cell::Cell;

use super::device_ledger::{Block, DeviceLedger, Source};
use super::shard::{REGION_BYTES, Shard};
use super::{Caller, Device, change_unless, pools};
use crate::catalog::NameId;
use crate::record::mode::Epoch;

/// A block that is out of the ledger while the allocator moves it.
#[derive(Clone, Copy)]
pub(crate) struct Reallocation {
    block: Block,
    /// The recording whose ledger has the block's holding.
    epoch: Epoch,
}

impl Reallocation {
    /// Frees a block, as [`freed`](super::freed) does. Gives nothing if it had no holder.
    pub(crate) fn begin(address: u64) -> Option<Self> {
        let begun = Cell::new(None);
        let note = |block: Option<Block>, caller: Caller| {
            begun.set(block.zip(caller.epoch).map(|(block, epoch)| Self { block, epoch }));
        };
        let is_done = |caller: Caller| {
            caller.try_on_loan(Device::Host, address, |shard| {
                note(shard.get(address), caller);
                shard.free_on_loan(address)
            })
        };
        change_unless(is_done, Device::Host, |book, caller| {
            note(book.block_at(address), caller);
            let was_in_shard = book.free(address, caller.owner.is_some());
            if was_in_shard && !caller.draws {
                book.lend_if_quiet(address, None);
            }
        });
        begun.get()
    }

    /// Whether the block's holding is in the ledger. See [`Caller::current_owner`] for when to ask.
    fn is_current(self, caller: Caller) -> bool {
        caller.current_owner().is_some() && caller.epoch == Some(self.epoch)
    }

    /// Enters the block at its new address, with its new size.
    pub(crate) fn finish(self, address: u64, size: u64) {
        if pools::is_growing(Device::Host) {
            return;
        }
        let is_small = (1..REGION_BYTES).contains(&size);
        let is_done = |caller: Caller| {
            let allocate = |shard: &mut Shard| {
                // A shard does not know a holding's tag and name, so it serves only a block whose holder stays the same.
                self.is_current(caller)
                    && caller.owner.is_some_and(|owner| {
                        shard.holding_of(owner) == Some(self.block.holding)
                            && shard.allocate_on_loan(address, size, owner)
                    })
            };
            is_small && caller.try_on_loan(Device::Host, address, allocate)
        };
        change_unless(is_done, Device::Host, |book, caller| {
            let Some(mut owner) = caller.current_owner() else { return };
            if self.is_current(caller) {
                let earlier = book.holders.holdings[self.block.holding as usize].owner;
                owner.name = earlier.name;
                if owner.tag == NameId::NONE {
                    owner.tag = earlier.tag;
                }
            }
            book.insert(address, size, size, Source::Direct, owner);
            if is_small && !caller.draws {
                book.lend_if_quiet(address, Some(owner));
            }
        });
    }

    /// Puts the block back after a failure, which counts as neither a free nor an allocation.
    #[cold]
    pub(crate) fn undo(self, address: u64) {
        let put_back = |book: &mut DeviceLedger, caller| {
            if self.is_current(caller) {
                book.undo_free(address, self.block);
            }
        };
        change_unless(|_| false, Device::Host, put_back);
    }
}
