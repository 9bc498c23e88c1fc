//! The callbacks that CUPTI makes on the program's threads, before and after the driver's calls.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::cupti::{HAS_SHUT_DOWN, IS_INHERITED};
use super::parameters::Parameters;
use super::{Context, tear_down, timestamps};
use crate::cuda::calls::{self, Call};
use crate::cuda::current::{current, with_watch};
use crate::cuda::waits;
use crate::record::Busy;

pub(in crate::cuda) const DRIVER_DOMAIN: u32 = 1;
pub(in crate::cuda) const RESOURCE_DOMAIN: u32 = 3;
pub(in crate::cuda) const CONTEXT_CREATED: u32 = 1;
pub(in crate::cuda) const CONTEXT_DESTROY_STARTING: u32 = 2;
pub(in crate::cuda) const STATE_DOMAIN: u32 = 6;
pub(in crate::cuda) const FATAL_ERROR: u32 = 1;
pub(in crate::cuda) const ENTER: u32 = 0;
pub(in crate::cuda) const OUT_OF_MEMORY: u32 = 2;
/// The two errors with which `cuStreamEndCapture` still ends the capture.
pub(in crate::cuda) const CAPTURE_INVALIDATED: u32 = 901;
pub(in crate::cuda) const CAPTURE_UNJOINED: u32 = 904;

/// `CUpti_StateData`.
#[repr(C)]
pub(in crate::cuda) struct StateData {
    status: u32,
    pub(in crate::cuda) message: *const c_char,
}

/// `CUpti_CallbackData`.
#[repr(C)]
pub(in crate::cuda) struct CallData {
    pub(in crate::cuda) site: u32,
    function: *const c_char,
    pub(in crate::cuda) parameters: *const usize,
    pub(in crate::cuda) status: *const u32,
    symbol: *const c_char,
    pub(in crate::cuda) context: Context,
    context_id: u32,
    scratch: *mut u64,
    pub(in crate::cuda) correlation: u32,
}

pub(super) unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if data.is_null() || IS_INHERITED.load(Relaxed) {
        return;
    }
    if domain == RESOURCE_DOMAIN && id == CONTEXT_DESTROY_STARTING {
        // SAFETY: this domain's data begins with the context.
        let (context, watch) = (unsafe { *data.cast::<Context>() }, current().clone());
        watch.inspect(|watch| watch.context_ended(context));
    } else if domain == RESOURCE_DOMAIN && id == CONTEXT_CREATED {
        // SAFETY: as above. The watch then knows the context, whose streams another thread may use first.
        with_watch(unsafe { *data.cast::<Context>() }, |_, _| {});
    } else if domain == STATE_DOMAIN && id == FATAL_ERROR {
        // SAFETY: this domain's data is a `CUpti_StateData`, valid until we return.
        unsafe { on_fatal_error(&*data.cast::<StateData>()) };
    } else if domain == DRIVER_DOMAIN {
        // SAFETY: this domain's data is a `CUpti_CallbackData` of that call, valid until we return. The tear-down comes at
        // the call's exit.
        unsafe {
            let data = &*data.cast::<CallData>();
            if let Some(call) = calls::call(id) {
                on_driver_call(call, data);
            }
            if data.site != ENTER {
                tear_down::take_part();
            }
        }
    }
}

/// Handles a fatal error, after which CUPTI finalises itself. `data.message` must be null or a C string.
unsafe fn on_fatal_error(data: &StateData) {
    HAS_SHUT_DOWN.store(true, Relaxed);
    timestamps::note_finalised();
    let (_busy, watch) = (Busy::enter(), current().clone());
    let mut cause = format!("error {}", data.status);
    if !data.message.is_null() {
        // SAFETY: by the caller's promise.
        cause = format!("{cause}: {}", unsafe { CStr::from_ptr(data.message) }.to_string_lossy());
    }
    watch.inspect(|watch| watch.cupti_failed(&cause));
}

/// `data` must be that of `call`.
unsafe fn on_driver_call(call: Call, data: &CallData) {
    let is_entry = data.site == ENTER;
    let blocks = matches!(call, Call::HostCopy | Call::Synchronize);
    if blocks && !is_entry {
        waits::end();
    }
    // SAFETY: at the call's exit, `status` points to the call's result.
    let status = if is_entry { 0 } else { unsafe { data.status.as_ref() }.copied().unwrap_or(0) };
    let is_launch = matches!(call, Call::Launch | Call::HostCopy | Call::LaunchGraph);
    let acts_at_entry = is_launch || blocks || call.gives_back();
    if !(is_entry == acts_at_entry || call == Call::BeginCapture || is_launch && status != 0) {
        return;
    }
    with_watch(data.context, |watch, device| match call {
        _ if is_launch && !is_entry => watch.health.note_failed_launch(),
        Call::Launch => watch.launched(data.correlation),
        Call::HostCopy => {
            // The wait begins first, so that the launch lies inside it.
            waits::begin(&watch.recording);
            watch.launched(data.correlation);
        }
        Call::Synchronize => waits::begin(&watch.recording),
        Call::LaunchGraph => {
            watch.launched(data.correlation);
            watch.launched_graph();
        }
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
            unsafe {
                let parameters = Parameters::new(call, data.parameters, status == 0);
                parameters.enter_in_ledger(watch, data.context, device);
            }
        }
        _ => {}
    });
}
