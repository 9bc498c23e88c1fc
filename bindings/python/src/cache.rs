//! Remembers what was worked out for a Python object, by that object's address.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::foreign::OwnedObject;

const SLOT_BITS: u32 = 12;

/// Each key has one slot, and pushes out whatever was there. So its memory is fixed.
///
/// It never waits for its lock. A thread that finds the lock taken, as a forked child might, does without.
pub(crate) struct Cache<V>(Mutex<Vec<Option<Entry<V>>>>);

struct Entry<V> {
    key: [usize; 2],
    value: V,
    /// While these live, no other object can have the addresses in the key.
    _objects: [Option<OwnedObject>; 2],
}

/// The address of an object, or zero for none.
#[inline]
pub(crate) fn address(object: Option<&Bound<'_, PyAny>>) -> usize {
    object.map_or(0, |object| object.as_ptr().addr())
}

#[inline]
fn slot([first, second]: [usize; 2]) -> usize {
    const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed =
        ((first as u64).wrapping_mul(MIXER).rotate_left(32) ^ second as u64).wrapping_mul(MIXER);
    (mixed >> (u64::BITS - SLOT_BITS)) as usize
}

impl<V: Copy> Cache<V> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    #[inline]
    pub(crate) fn get(&self, key: [usize; 2]) -> Option<V> {
        let slots = self.0.try_lock().ok()?;
        slots.get(slot(key))?.as_ref().filter(|entry| entry.key == key).map(|entry| entry.value)
    }

    /// `objects` are those whose addresses are in the key.
    pub(crate) fn insert(
        &self,
        key: [usize; 2],
        objects: [Option<&Bound<'_, PyAny>>; 2],
        value: V,
    ) {
        let entry = Entry { key, value, _objects: objects.map(|it| it.map(OwnedObject::new)) };
        let Ok(mut slots) = self.0.try_lock() else { return };
        slots.resize_with(1 << SLOT_BITS, || None);
        let _pushed_out = slots[slot(key)].replace(entry);
        // Letting go of an object can run Python code, which may come back here.
        drop(slots);
    }
}
