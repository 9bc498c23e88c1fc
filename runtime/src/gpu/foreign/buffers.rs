//! The buffers that CUPTI fills with records. It asks for them and returns them on any thread.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::Context;
use super::cupti::{self, CUPTI};
use crate::gpu::{Watch, current, decode};
use crate::os;
use crate::record::Busy;

/// The status of `cuptiActivityGetNextRecord` after a buffer's last record.
pub(in crate::gpu) const NO_MORE_RECORDS: u32 = 12;
/// About 4,800 kernels.
const BUFFER_WORDS: usize = (1 << 20) / 8;

/// The addresses of the buffers that CUPTI has from us. A forked child never takes this lock.
static LENT: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

pub(super) unsafe extern "C" fn request(
    buffer: *mut *mut u8,
    size: *mut usize,
    most_records: *mut usize,
) {
    let _busy = Busy::enter();
    // Nothing would read the buffers in a forked child, or when CUPTI goes on tracing after the recording has
    // ended. So the request is declined.
    let (address, bytes) = match !cupti::is_in_forked_child() && current().is_some() {
        true => {
            let words = Box::into_raw(vec![0_u64; BUFFER_WORDS].into_boxed_slice());
            os::lock(&LENT).insert(words.addr());
            (words.cast(), BUFFER_WORDS * 8)
        }
        false => (std::ptr::null_mut(), 0),
    };
    // SAFETY: all three are CUPTI's outputs. Null declines, and zero sets no limit on the records.
    unsafe { (*buffer, *size, *most_records) = (address, bytes, 0) };
}

pub(super) unsafe extern "C" fn complete(
    context: Context,
    stream: u32,
    buffer: *mut u8,
    _size: usize,
    valid: usize,
) {
    if buffer.is_null() || cupti::is_in_forked_child() {
        return;
    }
    let (_busy, watch) = (Busy::enter(), current().clone());
    let is_ours = os::lock(&LENT).remove(&buffer.addr());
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
