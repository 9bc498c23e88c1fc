//! One thread's cache from the text of a run-time name to its id.

use crate::catalog::NameId;

/// At either limit the cache is emptied.
const MOST_SLOTS: usize = 1 << 17;
const MOST_TEXT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// Zero in an empty slot.
    asker: usize,
    hash: u32,
    /// Where `texts` has its text.
    start: u32,
    length: u32,
    /// Zero for a name that the filter leaves out.
    id: u32,
}

/// A hash table with open addressing, at most half full. Its key is a text and an *asker*, because one text stands
/// for different names in different places. The asker is a site's address, or an odd number made from the id of the
/// name that the text is a variant of.
pub(super) struct NameCache {
    slots: Box<[Slot]>,
    used: usize,
    texts: Vec<u8>,
}

/// Mixes 16 bytes at a time, with a multiplication whose halves are folded together. The last 16 may overlap the others.
#[inline(always)]
fn hash(asker: usize, text: &[u8]) -> u32 {
    let mix = |hash: u64, bytes: u128| {
        let (low, high) = (bytes as u64 ^ hash, (bytes >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15);
        let product = u128::from(low) * u128::from(high);
        product as u64 ^ (product >> 64) as u64
    };
    let mut hash = (asker ^ text.len() << 20) as u64 ^ 0xa409_3822_299f_31d0;
    let last = if let Some(&last) = text.last_chunk() {
        for &bytes in text[..text.len() - 1].as_chunks().0 {
            hash = mix(hash, u128::from_le_bytes(bytes));
        }
        u128::from_le_bytes(last)
    } else if let Some((&first, &last)) = text.first_chunk().zip(text.last_chunk()) {
        u128::from(u64::from_le_bytes(first)) << 64 | u128::from(u64::from_le_bytes(last))
    } else {
        text.iter().fold(0, |word: u64, &byte| word << 8 | u64::from(byte)).into()
    };
    mix(hash, last) as u32
}

impl NameCache {
    pub(super) fn new() -> Self {
        Self { slots: vec![Slot::default(); 16].into(), used: 0, texts: Vec::new() }
    }

    /// Gives `Some(None)` for a name that is known to be left out.
    #[inline(always)]
    pub(super) fn get(&self, asker: usize, text: &str) -> Option<Option<NameId>> {
        let (hash, mask) = (hash(asker, text.as_bytes()), self.slots.len() - 1);
        let mut index = hash as usize;
        loop {
            let slot = self.slots.get(index & mask).filter(|slot| slot.asker != 0)?;
            let known = || self.texts.get(slot.start as usize..)?.get(..slot.length as usize);
            if slot.hash == hash && slot.asker == asker && known() == Some(text.as_bytes()) {
                return Some((slot.id != 0).then_some(NameId(slot.id)));
            }
            index += 1;
        }
    }

    /// Adds a text that [`Self::get`] has not found. `asker` must not be zero.
    pub(super) fn insert(&mut self, asker: usize, text: &str, id: Option<NameId>) {
        if text.len() > MOST_TEXT_BYTES {
            return;
        }
        if self.texts.len() + text.len() > MOST_TEXT_BYTES || 2 * self.used >= MOST_SLOTS {
            *self = Self::new();
        }
        // While it is small it is kept sparser, so that nearly every first probe hits.
        if self.used * if self.slots.len() < 4096 { 8 } else { 2 } >= self.slots.len() {
            let larger = vec![Slot::default(); 2 * self.slots.len()].into();
            let old = std::mem::replace(&mut self.slots, larger);
            old.iter().filter(|slot| slot.asker != 0).for_each(|&slot| self.put(slot));
        }
        let (start, length) = (self.texts.len() as u32, text.len() as u32);
        self.texts.extend_from_slice(text.as_bytes());
        let id = id.map_or(0, |id| id.0);
        self.put(Slot { asker, hash: hash(asker, text.as_bytes()), start, length, id });
        self.used += 1;
    }

    fn put(&mut self, slot: Slot) {
        let mask = self.slots.len() - 1;
        let mut probes = (slot.hash as usize..).map(|index| index & mask);
        if let Some(index) = probes.find(|&index| self.slots[index].asker == 0) {
            self.slots[index] = slot;
        }
    }
}
