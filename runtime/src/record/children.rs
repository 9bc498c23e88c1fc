//! One thread's cache from (path, name) to the node of the child path.

use super::stack::Place;
use crate::catalog::PathId;

/// Past this many slots the cache starts again, so that overflowing names cannot grow it.
const MOST_SLOTS: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// Zero when empty: no name has the id zero.
    key: u64,
    place: Place,
}

/// Open addressing. It is never more than half full, so every probe ends.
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

    #[inline(always)]
    fn key(parent: PathId, name: u32) -> u64 {
        u64::from(parent.0) << 32 | u64::from(name)
    }

    #[inline(always)]
    fn home(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
    }

    #[inline(always)]
    pub(super) fn get(&self, parent: PathId, name: u32) -> Option<Place> {
        let key = Self::key(parent, name);
        let mut index = Self::home(key);
        loop {
            let slot = self.slots.get(index & self.slots.len().wrapping_sub(1))?;
            if slot.key == key {
                return Some(slot.place);
            } else if slot.key == 0 {
                return None;
            }
            index += 1;
        }
    }

    pub(super) fn insert(&mut self, parent: PathId, name: u32, place: Place) {
        if self.used * 2 >= self.slots.len() {
            let count = self.slots.len() * 2;
            let old = std::mem::replace(self, Self::with_slots(count.min(MOST_SLOTS)));
            if count <= MOST_SLOTS {
                old.slots.iter().filter(|slot| slot.key != 0).for_each(|&slot| self.put(slot));
            }
        }
        self.put(Slot { key: Self::key(parent, name), place });
    }

    fn put(&mut self, slot: Slot) {
        let mask = self.slots.len() - 1;
        let mut index = Self::home(slot.key) & mask;
        while self.slots[index].key != 0 {
            index = (index + 1) & mask;
        }
        self.slots[index] = slot;
        self.used += 1;
    }
}
