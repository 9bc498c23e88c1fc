//! The allocations that end with their context. Stream-ordered and mapped memory is not among them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::foreign::Context;
use crate::ledger::{self, Device};
use crate::os;
use crate::record::Busy;

#[derive(Clone, Copy)]
struct Block {
    context: Context,
    device: Device,
    size: u64,
}

/// The blocks, by address. Each method marks the thread as [`Busy`], so that the map's own memory is not counted as
/// the program's.
#[derive(Default)]
pub(super) struct ContextAllocations(Mutex<BTreeMap<u64, Block>>);

impl ContextAllocations {
    pub(super) fn note(&self, context: Context, device: Device, address: u64, size: u64) {
        let _busy = Busy::enter();
        os::lock(&self.0).insert(address, Block { context, device, size });
    }

    pub(super) fn forget(&self, address: u64) {
        let _busy = Busy::enter();
        os::lock(&self.0).remove(&address);
    }

    /// Frees a context's blocks in the ledger, with all that a pool has placed inside them.
    pub(super) fn free_all_of(&self, context: Context) {
        let busy = Busy::enter();
        let mut blocks = Vec::new();
        os::lock(&self.0).retain(|&address, &mut block| {
            blocks.extend((block.context == context).then_some((address, block)));
            block.context != context
        });
        drop(busy);
        for &(address, Block { device, size, .. }) in &blocks {
            ledger::freed_range(device, address..address.saturating_add(size));
        }
    }
}
