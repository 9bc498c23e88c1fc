//! The buffers that CUPTI fills with records. It asks for them and returns them on any thread.
//!
//! Every request gets a buffer, even if nothing will read it, because CUPTI before 12.9 crashes when it gets none.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::Context;
use super::cupti::{self, CUPTI};
use crate::cuda::{Watch, current, decode};
use crate::record::Busy;

/// The status of `cuptiActivityGetNextRecord` after a buffer's last record.
pub(in crate::cuda) const NO_MORE_RECORDS: u32 = 12;
/// About 4,800 kernels.
const BUFFER_WORDS: usize = (1 << 20) / 8;

/// The addresses of the buffers that CUPTI has from us.
static LENT: AddressSet = AddressSet::new();
/// Set while CUPTI returns the buffers that it filled before the current recording began.
static IS_DISCARDING: AtomicBool = AtomicBool::new(false);

/// A set of addresses that has no lock, because a forked child uses it too, and the thread that held a lock at the
/// fork would be gone there. CUPTI itself orders the request for a buffer before that buffer's return.
struct AddressSet {
    /// Zero marks a free slot.
    slots: [AtomicUsize; 32],
    more: OnceBox<AddressSet>,
}

impl AddressSet {
    const fn new() -> Self {
        Self { slots: [const { AtomicUsize::new(0) }; 32], more: OnceBox::new() }
    }

    /// Changes one of this link's slots that holds `old`, and returns whether there was one.
    fn replace(&self, old: usize, new: usize) -> bool {
        self.slots.iter().any(|slot| slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
    }

    fn links(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |link| link.more.get())
    }

    fn insert(&self, address: usize) {
        let mut link = self;
        while !link.replace(0, address) {
            link = link.more.get_or_init(|| Box::new(Self::new()));
        }
    }

    fn remove(&self, address: usize) -> bool {
        self.links().any(|link| link.replace(address, 0))
    }

    fn is_empty(&self) -> bool {
        self.links().flat_map(|link| &link.slots).all(|slot| slot.load(Relaxed) == 0)
    }
}

/// Discards the records in the buffers that CUPTI still has from us. There are such buffers if it went on tracing
/// after the last recording. `flush` must make CUPTI return them.
pub(super) fn discard_earlier_records(flush: impl FnOnce()) {
    if !LENT.is_empty() {
        IS_DISCARDING.store(true, Relaxed);
        flush();
        IS_DISCARDING.store(false, Relaxed);
    }
}

pub(super) unsafe extern "C" fn request(
    buffer: *mut *mut u8,
    size: *mut usize,
    most_records: *mut usize,
) {
    let _busy = Busy::enter();
    let words = Box::into_raw(vec![0_u64; BUFFER_WORDS].into_boxed_slice());
    LENT.insert(words.addr());
    // SAFETY: all three are CUPTI's outputs. Zero sets no limit on the records.
    unsafe { (*buffer, *size, *most_records) = (words.cast(), BUFFER_WORDS * 8, 0) };
}

pub(super) unsafe extern "C" fn complete(
    context: Context,
    stream: u32,
    buffer: *mut u8,
    _size: usize,
    valid: usize,
) {
    if buffer.is_null() {
        return;
    }
    let _busy = Busy::enter();
    let is_ours = LENT.remove(buffer.addr());
    let is_unwanted = cupti::is_in_forked_child() || is_ours && IS_DISCARDING.load(Relaxed);
    let watch = if is_unwanted { None } else { current().clone() };
    if let Some(watch) = watch {
        // SAFETY: CUPTI has given the buffer back, with `valid` bytes of records.
        unsafe { read(&watch, context, stream, buffer, valid) };
        watch.health.note_buffer(is_ours);
    }
    if is_ours {
        let words = std::ptr::slice_from_raw_parts_mut(buffer.cast::<u64>(), BUFFER_WORDS);
        // SAFETY: the buffer is a box that `request` leaked, and it has just been removed from `LENT`.
        drop(unsafe { Box::from_raw(words) });
    }
}

/// `buffer` must be one that CUPTI has completed, with `valid` bytes of records.
unsafe fn read(watch: &Watch, context: Context, stream: u32, buffer: *mut u8, valid: usize) {
    let Some((cupti, _)) = CUPTI.get() else { return };
    let (mut records, mut next, mut dropped) = (Vec::new(), std::ptr::null_mut(), 0);
    // SAFETY: CUPTI steps `next` through the valid part, and the names that records point to are
    // its own C strings, which outlive this call.
    let status = unsafe {
        (cupti.cuptiActivityGetNumDroppedRecords)(context, stream, &mut dropped);
        loop {
            match (cupti.cuptiActivityGetNextRecord)(buffer, valid, &mut next) {
                0 => {}
                status => break status,
            }
            let rest =
                std::slice::from_raw_parts(next, valid.saturating_sub(next.addr() - buffer.addr()));
            let text = |address: usize| match address {
                0 => &[][..],
                _ => CStr::from_ptr(std::ptr::with_exposed_provenance(address)).to_bytes(),
            };
            records.extend(decode::record(rest, text));
        }
    };
    // CUPTI cannot step past a record of unknown length, so the records after it are lost.
    if status != NO_MORE_RECORDS && valid > 0 {
        watch.health.note_unreadable_record();
        dropped += 1;
    }
    watch.dropped().fetch_add(dropped as u64, Relaxed);
    watch.completed(&records);
}

#[cfg(test)]
mod tests {
    use super::AddressSet;

    #[test]
    fn the_set_grows_past_one_link_and_knows_each_address_once() {
        let set = AddressSet::new();
        for _ in 0..2 {
            for address in 1..=100 {
                set.insert(address);
            }
            assert!(!set.remove(101) && !set.is_empty());
            assert!((1..=100).all(|address| set.remove(address) && !set.remove(address)));
            assert!(set.is_empty());
            assert_eq!(set.links().count(), 4);
        }
    }
}
