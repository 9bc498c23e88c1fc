//! One thread's cache from (parent path, name) to a value: where the child path's statistics are, or its plan under a budget.

use crate::catalog::spread;

/// A bit that is set in a name's cache key to hide the name from the fast path. It is used for custom operators,
/// and for operators with collectors or a time limit. No name's id is this large.
pub(super) const HIDDEN: u32 = 1 << 31;

/// Past this many slots the cache is emptied. There is room for every path that a recording can have, so the cache
/// fills only with names under the overflow paths.
const MOST_SLOTS: usize = 1 << 20;
/// Up to this many slots, the cache is kept sparse so that nearly every first probe hits.
const SPARSE_SLOTS: usize = 1 << 13;

/// A value whose default marks an empty slot.
pub(super) trait Vacant: Copy + Default {
    fn is_vacant(&self) -> bool;
}

#[derive(Clone, Copy, Default)]
struct Child<V> {
    /// The parent's `PathId::key`, with the name's id in its low half.
    key: u64,
    value: V,
}

/// A hash table with open addressing. It is never more than half full, so probes are short.
pub(super) struct Children<V> {
    slots: Box<[Child<V>]>,
    used: usize,
}

impl<V: Vacant> Children<V> {
    pub(super) fn new() -> Self {
        Self::with_slots(64)
    }

    fn with_slots(count: usize) -> Self {
        Self { slots: vec![Child::default(); count].into(), used: 0 }
    }

    /// The slot that holds `key`, or the empty one where it belongs.
    #[inline(always)]
    fn find(&self, key: u64) -> Option<(usize, &Child<V>)> {
        let mask = self.slots.len().checked_sub(1)?;
        let mut index = spread(key);
        loop {
            let slot = &self.slots[index & mask];
            if slot.key == key {
                return Some((index & mask, slot));
            }
            crate::backports::cold_path();
            if slot.value.is_vacant() {
                return Some((index & mask, slot));
            }
            index += 1;
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, parent_key: u64, name: u32) -> Option<V> {
        Some(self.find(parent_key | u64::from(name))?.1.value).filter(|value| !value.is_vacant())
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, parent_key: u64, name: u32) -> Option<&mut V> {
        let (index, _) = self.find(parent_key | u64::from(name))?;
        Some(&mut self.slots[index].value).filter(|value| !value.is_vacant())
    }

    pub(super) fn insert(&mut self, parent_key: u64, name: u32, value: V) {
        let count = self.slots.len();
        if self.used * if count < SPARSE_SLOTS { 4 } else { 2 } >= count {
            let old = std::mem::replace(self, Self::with_slots((2 * count).min(MOST_SLOTS)));
            if count < MOST_SLOTS {
                old.slots
                    .iter()
                    .filter(|slot| !slot.value.is_vacant())
                    .for_each(|&slot| self.put(slot));
            }
        }
        self.put(Child { key: parent_key | u64::from(name), value });
    }

    fn put(&mut self, slot: Child<V>) {
        if let Some((index, _)) = self.find(slot.key) {
            self.slots[index] = slot;
            self.used += 1;
        }
    }
}
