//! One thread's cache from (path, name) to the node of the child path.

use super::place::NodeRef;
use crate::catalog::spread;

/// Past this many slots the cache starts again, so that overflowing names cannot grow it.
const MOST_SLOTS: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The parent's key, with the name in its low half.
    key: u64,
    node: Option<NodeRef>,
}

/// Open addressing. It is never more than a quarter full, so probes are short.
pub(super) struct Children {
    slots: Box<[Slot]>,
    used: usize,
}

impl Children {
    pub(super) fn new() -> Self {
        Self::with_slots(64)
    }

    fn with_slots(count: usize) -> Self {
        Self { slots: vec![Slot::default(); count].into(), used: 0 }
    }

    /// The slot that holds `key`, or the empty one where it belongs.
    #[inline(always)]
    fn find(&self, key: u64) -> Option<(usize, &Slot)> {
        let mask = self.slots.len().checked_sub(1)?;
        let mut index = spread(key);
        loop {
            let slot = &self.slots[index & mask];
            if slot.key == key {
                return Some((index & mask, slot));
            }
            std::hint::cold_path();
            if slot.node.is_none() {
                return Some((index & mask, slot));
            }
            index += 1;
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, parent_key: u64, name: u32) -> Option<NodeRef> {
        self.find(parent_key | u64::from(name))?.1.node
    }

    pub(super) fn insert(&mut self, parent_key: u64, name: u32, node: NodeRef) {
        if self.used * 4 >= self.slots.len() {
            let count = self.slots.len() * 2;
            let old = std::mem::replace(self, Self::with_slots(count.min(MOST_SLOTS)));
            if count <= MOST_SLOTS {
                old.slots
                    .iter()
                    .filter(|slot| slot.node.is_some())
                    .for_each(|&slot| self.put(slot));
            }
        }
        self.put(Slot { key: parent_key | u64::from(name), node: Some(node) });
    }

    fn put(&mut self, slot: Slot) {
        if let Some((index, _)) = self.find(slot.key) {
            self.slots[index] = slot;
            self.used += 1;
        }
    }
}
