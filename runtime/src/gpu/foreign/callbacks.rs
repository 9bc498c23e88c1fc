//! What CUPTI calls: on the program's threads for driver calls, and on any thread for buffers.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::cupti::{CUPTI, IS_INHERITED, TEAR_DOWN};
use super::{Context, parameters};
use crate::gpu::calls::{self, Call};
use crate::gpu::{Watch, current, decode};
use crate::record::Busy;
use crate::record::clock::{self, Clock};

pub(in crate::gpu) const DRIVER_DOMAIN: u32 = 1;
pub(in crate::gpu) const RESOURCE_DOMAIN: u32 = 3;
pub(in crate::gpu) const CONTEXT_DESTROY_STARTING: u32 = 2;
pub(in crate::gpu) const ENTER: u32 = 0;
pub(in crate::gpu) const OUT_OF_MEMORY: u32 = 2;
/// The errors with which a capture ends all the same.
pub(in crate::gpu) const CAPTURE_INVALIDATED: u32 = 901;
pub(in crate::gpu) const CAPTURE_UNJOINED: u32 = 904;

/// About 4,800 kernels.
const BUFFER_WORDS: usize = (1 << 20) / 8;

/// `CUpti_CallbackData`.
#[repr(C)]
pub(in crate::gpu) struct CallData {
    pub(in crate::gpu) site: u32,
    function: *const c_char,
    pub(in crate::gpu) parameters: *const usize,
    pub(in crate::gpu) status: *const u32,
    symbol: *const c_char,
    pub(in crate::gpu) context: Context,
    context_id: u32,
    scratch: *mut u64,
    pub(in crate::gpu) correlation: u32,
}

/// A test's clock, or null.
static INJECTED_CLOCK: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

pub(super) fn set_clock(clock: Clock) {
    INJECTED_CLOCK.store(
        if let Clock::Called(now) = clock { now as *mut () } else { std::ptr::null_mut() },
        Relaxed,
    );
}

pub(super) extern "C" fn timestamp() -> u64 {
    let injected = INJECTED_CLOCK.load(Relaxed);
    if injected.is_null() {
        return clock::monotonic_ns();
    }
    // SAFETY: anything but null was stored from a `fn() -> u64`.
    unsafe { std::mem::transmute::<*mut (), fn() -> u64>(injected)() }
}

pub(super) unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if data.is_null() || IS_INHERITED.load(Relaxed) {
        return;
    }
    if domain == RESOURCE_DOMAIN && id == CONTEXT_DESTROY_STARTING {
        // SAFETY: this domain's data begins with the context.
        let (context, watch) = (unsafe { *data.cast::<Context>() }, current().clone());
        watch.inspect(|watch| watch.context_ended(context));
    } else if domain == DRIVER_DOMAIN
        && let Some(call) = calls::call(id)
    {
        // SAFETY: this domain's data is a `CUpti_CallbackData` of that call, valid until we return.
        unsafe { on_driver_call(call, &*data.cast::<CallData>()) };
    }
}

/// `data` must be that of `call`.
unsafe fn on_driver_call(call: Call, data: &CallData) {
    let is_entry = data.site == ENTER;
    if call == Call::TearDown && !is_entry && TEAR_DOWN.get() {
        // SAFETY: this is the exit of a driver call, where CUPTI allows it.
        TEAR_DOWN.set(CUPTI.get().is_none_or(|(cupti, _)| unsafe { (cupti.cuptiFinalize)() } != 0));
    }
    // A free counts at its entry, before another thread can be given the address.
    let acts_at_entry = matches!(call, Call::Launch | Call::Free | Call::Unmap);
    let acts = is_entry == acts_at_entry || call == Call::BeginCapture;
    let Some(watch) = acts.then(|| current().clone()).flatten() else {
        return;
    };
    // SAFETY: at the exit, it points to the call's result.
    let status = if is_entry { 0 } else { unsafe { data.status.as_ref() }.copied().unwrap_or(0) };
    let device = device(&watch, data.context);
    match call {
        Call::Launch => watch.launched(data.correlation),
        Call::BeginCapture if is_entry => watch.captures.begin(),
        Call::BeginCapture if status != 0 => watch.captures.end(),
        Call::EndCapture if matches!(status, 0 | CAPTURE_INVALIDATED | CAPTURE_UNJOINED) => {
            watch.captures.end()
        }
        _ if call.is_for_memory()
            && !data.parameters.is_null()
            && matches!(status, 0 | OUT_OF_MEMORY) =>
        {
            // SAFETY: the parameters are those of `call`, and its outputs are set if it succeeded.
            unsafe { parameters::enter_in_ledger(call, data.parameters, device, status == 0) };
        }
        _ => {}
    }
}

fn device(watch: &Watch, context: Context) -> u16 {
    let ask = || {
        let mut device = 0;
        if let Some((cupti, _)) = CUPTI.get() {
            // SAFETY: the context is current on this thread, and `device` is writable.
            unsafe { (cupti.cuptiGetDeviceId)(context, &mut device) };
        }
        device.try_into().unwrap_or(u16::MAX)
    };
    if context.0 == 0 { 0 } else { watch.device_of(context, ask) }
}

pub(super) unsafe extern "C" fn request_buffer(
    buffer: *mut *mut u8,
    size: *mut usize,
    most_records: *mut usize,
) {
    let _busy = Busy::enter();
    let words = Box::into_raw(vec![0_u64; BUFFER_WORDS].into_boxed_slice());
    // SAFETY: all three are CUPTI's outputs. Zero sets no limit on the records.
    unsafe { (*buffer, *size, *most_records) = (words.cast(), BUFFER_WORDS * 8, 0) };
}

pub(super) unsafe extern "C" fn complete_buffer(
    context: Context,
    stream: u32,
    buffer: *mut u8,
    size: usize,
    valid: usize,
) {
    let (_busy, watch) = (Busy::enter(), current().clone().filter(|_| !IS_INHERITED.load(Relaxed)));
    // One of another size was handed out by a tool that had CUPTI before, and is not ours to free.
    if buffer.is_null() || size != BUFFER_WORDS * 8 {
        return;
    }
    if let Some((watch, (cupti, _))) = watch.zip(CUPTI.get()) {
        let (mut records, mut next, mut dropped) = (Vec::new(), std::ptr::null_mut(), 0);
        // SAFETY: CUPTI has given the buffer back. It steps `next` through the valid part, and the
        // names that records point to are its own C strings, which outlive this call.
        unsafe {
            while (cupti.cuptiActivityGetNextRecord)(buffer, valid, &mut next) == 0 {
                let rest = std::slice::from_raw_parts(
                    next,
                    valid.saturating_sub(next.addr() - buffer.addr()),
                );
                let text = |address: usize| match address {
                    0 => &[][..],
                    _ => CStr::from_ptr(std::ptr::with_exposed_provenance(address)).to_bytes(),
                };
                records.extend(decode::record(rest, text));
            }
            (cupti.cuptiActivityGetNumDroppedRecords)(context, stream, &mut dropped);
        }
        watch.dropped().fetch_add(dropped as u64, Relaxed);
        watch.completed(&records);
    }
    // SAFETY: it is the box that `request_buffer` gave away.
    drop(unsafe {
        Box::from_raw(std::ptr::slice_from_raw_parts_mut(buffer.cast::<u64>(), BUFFER_WORDS))
    });
}
