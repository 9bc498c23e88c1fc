//! Loading CUPTI, subscribing to it, and unsubscribing.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::callbacks::{
    self, CONTEXT_CREATED, CONTEXT_DESTROY_STARTING, DRIVER_DOMAIN, FATAL_ERROR, RESOURCE_DOMAIN,
    STATE_DOMAIN,
};
use super::{Context, buffers, driver, tear_down, timestamps};
use crate::cuda::calls::{CALLS, Call};
use crate::cuda::{decode, locate};
use crate::record::clock::Clock;

pub(in crate::cuda) const TAKEN: u32 = 39;
pub(in crate::cuda) const FLUSH_FORCED: u32 = 1;
pub(in crate::cuda) const BUFFER_PER_THREAD: u32 = 9;
/// These six constants are what `cuptiGetVersion` returns for CUDA 11.8, 12.6, 13.0, 13.1 Update 1, 13.4 Update 1 and
/// 14.0. Every value between those of 11.8 and 13.0 belongs to CUDA 12.
const OLDEST_VERSION: u32 = 18;
const FIRST_TO_RESTART_WITH_GRAPHS: u32 = 24;
const FIRST_OF_CUDA_13: u32 = 130_000;
const FIRST_TO_NUMBER_GRAPHS_AGAIN: u32 = 130_101;
const FIRST_FOR_LONG_TRACES: u32 = 130_401;
const FIRST_UNKNOWN_VERSION: u32 = 140_000;
/// The default for earlier versions, whose use of the CPU grows with the trace. CUPTI 13.0 is also reported to take about
/// 1 GiB of the device's memory over 25 million kernels in graphs, and then to spoil their times. This is a fifth of that.
const RECORD_LIMIT: u64 = 5_000_000;
/// The versions from 12.6 to 13.0, which spoil kernels' times once their clock has been replaced. The fault came
/// with 12.6 Update 2, but that has no version of its own.
const SPOILED_BY_A_NEW_CLOCK: std::ops::Range<u32> = 24..130_100;

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
type RequestBuffer = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type CompleteBuffer = unsafe extern "C" fn(Context, u32, *mut u8, usize, usize);

super::functions!(Cupti {
    cuptiGetVersion(*mut u32);
    cuptiGetResultString(u32, *mut *const c_char);
    cuptiSubscribe(*mut usize, Callback, *mut c_void);
    cuptiUnsubscribe(usize);
    cuptiEnableCallback(u32, usize, u32, u32);
    cuptiEnableDomain(u32, usize, u32);
    cuptiGetStreamIdEx(Context, usize, u8, *mut u32);
    cuptiGetDeviceId(Context, *mut u32);
    cuptiActivityRegisterTimestampCallback(extern "C" fn() -> u64);
    cuptiActivityRegisterCallbacks(RequestBuffer, CompleteBuffer);
    cuptiActivitySetAttribute(u32, *mut usize, *mut c_void);
    cuptiActivityEnable(u32);
    cuptiActivityDisable(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, *mut *mut u8);
    cuptiActivityGetNumDroppedRecords(Context, u32, *mut usize);
    cuptiFinalize();
});

/// The first library of a known version, and that version. A process never loads a second.
pub(super) static CUPTI: OnceBox<(Cupti, u32)> = OnceBox::new();

/// The process that first subscribed. A forked child has CUPTI's state without its threads.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// Set when a forked child of `OWNER` starts to record, so that the callbacks that it inherited do not feed its
/// `Watch`.
pub(super) static IS_INHERITED: AtomicBool = AtomicBool::new(false);
/// Whether CUPTI has finalised itself after a fatal error. The subscription has then gone with it.
pub(super) static HAS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);
static HAS_TRACED: AtomicBool = AtomicBool::new(false);
/// What CUPTI has gathered outlasts a recording, so the limit on records is the process's.
static RECORDS: AtomicU64 = AtomicU64::new(0);

pub(super) fn is_in_forked_child() -> bool {
    OWNER.load(Relaxed) != std::process::id()
}

/// Adds to the records that CUPTI has given since it was attached, and gives the sum.
pub(in crate::cuda) fn count_records(more: usize) -> u64 {
    RECORDS.fetch_add(more as u64, Relaxed) + more as u64
}

/// The context must be alive.
pub(in crate::cuda) fn device_of(context: Context) -> u16 {
    let mut device = 0;
    if let Some((cupti, _)) = CUPTI.get() {
        // SAFETY: CUPTI has just named the context in a callback, and `device` is writable.
        unsafe { (cupti.cuptiGetDeviceId)(context, &mut device) };
    }
    device.try_into().unwrap_or(u16::MAX)
}

/// Whether a stream, which the driver has just accepted, belongs to a context.
pub(in crate::cuda) fn has_stream(context: Context, stream: u64) -> bool {
    // SAFETY: the output is writable. The context was alive a moment ago, and CUPTI gives an error for a stream that is not its.
    let ask =
        |cupti: &Cupti| unsafe { (cupti.cuptiGetStreamIdEx)(context, stream as usize, 0, &mut 0) };
    CUPTI.get().is_some_and(|(cupti, _)| ask(cupti) == 0)
}

fn record_limit(version: u32, chosen: Option<u64>) -> Option<u64> {
    chosen.or((version < FIRST_FOR_LONG_TRACES).then_some(RECORD_LIMIT)).filter(|&limit| limit > 0)
}

fn load() -> Result<Box<(Cupti, u32)>, String> {
    let (mut refusal, driver) = (None, driver::major_version()?);
    for path in locate::candidates(driver) {
        match Cupti::load(&path).and_then(|cupti| Ok((cupti.usable_version(&path, driver)?, cupti)))
        {
            Ok((version, cupti)) => {
                timestamps::load_reader(&path);
                return Ok(Box::new((cupti, version)));
            }
            // A bare file name that the loader does not find is normal, and not worth reporting.
            Err(cause) if path.components().count() == 1 && cause.contains("No such file") => {}
            Err(cause) => refusal = refusal.or(Some(cause)),
        }
    }
    let cause = refusal.map(|cause| format!(" ({cause})")).unwrap_or_default();
    let suffix = if driver < 13 { format!("-cu{driver}") } else { String::new() };
    Err(format!(
        "no usable CUPTI was found{cause}; install the toolkit of CUDA {driver} or the nvidia-cuda-cupti{suffix} wheel, or set {}",
        locate::VARIABLE
    ))
}

impl Cupti {
    fn usable_version(&self, path: &Path, driver: u32) -> Result<u32, String> {
        let mut version = 0;
        // SAFETY: `version` is writable.
        unsafe { (self.cuptiGetVersion)(&mut version) };
        let major = match version {
            OLDEST_VERSION => 11,
            ..OLDEST_VERSION | FIRST_UNKNOWN_VERSION.. => {
                return Err(format!(
                    "{path:?} has API version {version}, and only those of CUDA 11.8 to 13.x are known"
                ));
            }
            FIRST_OF_CUDA_13.. => 13,
            _ => 12,
        };
        if major > driver {
            return Err(format!("{path:?} is for CUDA {major}, and the driver only for {driver}"));
        }
        Ok(version)
    }

    fn check(&self, call: &str, status: u32) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        } else if status == TAKEN {
            return Err("another tool, such as Nsight or torch.profiler, has taken CUPTI; PyTorch up to at least 2.11 keeps it after a session of torch.profiler has ended, so record in a process that has had none".to_owned());
        }
        let mut text = std::ptr::null();
        // SAFETY: the call sets `text` to a static string, or leaves it null.
        let name = unsafe {
            (self.cuptiGetResultString)(status, &mut text);
            if text.is_null() {
                format!("error {status}")
            } else {
                CStr::from_ptr(text).to_string_lossy().into_owned()
            }
        };
        Err(format!("{call} gave {name}"))
    }
}

pub(in crate::cuda) struct Subscription {
    cupti: &'static Cupti,
    version: u32,
    handle: usize,
    has_activity: bool,
    /// Whether graph launches may get the wrong correlation ids. Before 13.1 Update 1, CUPTI does that in every
    /// tracing session of a process but the first.
    pub(in crate::cuda) confuses_graphs: bool,
}

impl Subscription {
    pub(in crate::cuda) fn open(kernels: bool, memory: bool, clock: Clock) -> Result<Self, String> {
        let (cupti, version) = CUPTI.get_or_try_init(load)?;
        let process = std::process::id();
        if OWNER.compare_exchange(0, process, Relaxed, Relaxed).is_err_and(|owner| owner != process)
        {
            IS_INHERITED.store(true, Relaxed);
            return Err("this process was forked from one that had used CUPTI".to_owned());
        }
        let mut handle = 0;
        // Subscribing comes first. It fails if another tool has CUPTI, before we have changed any of that tool's
        // settings.
        // SAFETY: `handle` is writable, and the callback is a plain function.
        let status = unsafe {
            (cupti.cuptiSubscribe)(&mut handle, callbacks::on_call, std::ptr::null_mut())
        };
        cupti.check("cuptiSubscribe", status)?;
        HAS_SHUT_DOWN.store(false, Relaxed);
        let confuses_graphs =
            kernels && HAS_TRACED.swap(true, Relaxed) && *version < FIRST_TO_NUMBER_GRAPHS_AGAIN;
        let subscription =
            Self { cupti, version: *version, handle, has_activity: kernels, confuses_graphs };
        match subscription.enable(memory, clock) {
            Ok(()) => Ok(subscription),
            Err(cause) => {
                subscription.stop_tracing();
                subscription.close(None);
                Err(cause)
            }
        }
    }

    fn enable(&self, memory: bool, clock: Clock) -> Result<(), String> {
        let cupti = self.cupti;
        let is_wanted = |call: Call| if call.is_for_memory() { memory } else { self.has_activity };
        if self.has_activity {
            buffers::discard_earlier_records(|| self.flush(true));
        }
        for &(id, ..) in CALLS.iter().filter(|&&(.., call)| is_wanted(call)) {
            // SAFETY: the handle is subscribed. A library that predates a call refuses its id.
            unsafe { (cupti.cuptiEnableCallback)(1, self.handle, DRIVER_DOMAIN, id) };
        }
        // SAFETY: the handle is subscribed, the callbacks are plain functions, and the attribute is one byte.
        unsafe {
            for id in [CONTEXT_CREATED, CONTEXT_DESTROY_STARTING] {
                let status = (cupti.cuptiEnableCallback)(1, self.handle, RESOURCE_DOMAIN, id);
                cupti.check("cuptiEnableCallback", status)?;
            }
            // Versions that have no such callback refuse it.
            (cupti.cuptiEnableCallback)(1, self.handle, STATE_DOMAIN, FATAL_ERROR);
            if !self.has_activity {
                return Ok(());
            }
            if self.version >= FIRST_OF_CUDA_13 {
                // With a buffer for each thread, a stream that several threads use would arrive out of order.
                (cupti.cuptiActivitySetAttribute)(
                    BUFFER_PER_THREAD,
                    &mut 1,
                    std::ptr::from_mut(&mut 0_u8).cast(),
                );
            }
            let status = timestamps::use_clock(cupti, clock);
            cupti.check("cuptiActivityRegisterTimestampCallback", status)?;
            let status =
                (cupti.cuptiActivityRegisterCallbacks)(buffers::request, buffers::complete);
            cupti.check("cuptiActivityRegisterCallbacks", status)?;
            decode::KINDS.into_iter().try_for_each(|kind| {
                cupti.check("cuptiActivityEnable", (cupti.cuptiActivityEnable)(kind))
            })
        }
    }

    /// The count of the process's records at which the tracing is to stop. `chosen` is the option.
    pub(in crate::cuda) fn record_limit(&self, chosen: Option<u64>) -> u64 {
        record_limit(self.version, chosen).filter(|_| self.has_activity).unwrap_or(u64::MAX)
    }

    /// Whether CUPTI may give the first kernels wrong times, or none.
    pub(in crate::cuda) fn may_spoil_times(&self) -> bool {
        self.has_activity
            && timestamps::was_replaced()
            && SPOILED_BY_A_NEW_CLOCK.contains(&self.version)
    }

    fn is_tracing(&self) -> bool {
        self.has_activity && !HAS_SHUT_DOWN.load(Relaxed)
    }

    /// Delivers the buffers whose records are all complete, or all buffers if it `is_forced`.
    pub(in crate::cuda) fn flush(&self, is_forced: bool) {
        if self.is_tracing() {
            // SAFETY: this is never reached from a callback.
            unsafe { (self.cupti.cuptiActivityFlushAll)(if is_forced { FLUSH_FORCED } else { 0 }) };
        }
    }

    /// Ends the tracing for every tool in the process, and delivers what is left.
    pub(in crate::cuda) fn stop_tracing(&self) {
        self.disable_tracing();
        self.flush(true);
    }

    /// Later work gets no records, and that in flight still does.
    pub(in crate::cuda) fn disable_tracing(&self) {
        for kind in decode::KINDS.into_iter().filter(|_| self.is_tracing()) {
            // SAFETY: this is never reached from a callback.
            unsafe { (self.cupti.cuptiActivityDisable)(kind) };
        }
    }

    /// Unsubscribes. If `idle` is a context whose work has just ended, it also tries to finalise CUPTI, whose hooks
    /// in the driver would otherwise go on slowing launches.
    pub(in crate::cuda) fn close(self, idle: Option<Context>) {
        if HAS_SHUT_DOWN.load(Relaxed) {
            return;
        }
        // Older versions can crash if CUPTI is started again while a CUDA graph exists, even one made after the
        // teardown.
        if let Some(context) = idle.filter(|_| self.version >= FIRST_TO_RESTART_WITH_GRAPHS)
            && self.tear_down(context)
        {
            timestamps::note_finalised();
            RECORDS.store(0, Relaxed);
            return;
        }
        // SAFETY: the handle is subscribed, and is not used again.
        unsafe { (self.cupti.cuptiUnsubscribe)(self.handle) };
    }

    fn tear_down(&self, context: Context) -> bool {
        // SAFETY: the handle is subscribed.
        let status = unsafe { (self.cupti.cuptiEnableDomain)(1, self.handle, DRIVER_DOMAIN) };
        status == 0 && tear_down::request(context)
    }
}

#[cfg(test)]
mod tests {
    use super::record_limit;

    #[test]
    fn only_versions_before_13_4_update_1_have_a_limit_by_default() {
        let defaults = [18, 130_001, 130_400, 130_401].map(|version| record_limit(version, None));
        assert_eq!(defaults, [Some(5_000_000), Some(5_000_000), Some(5_000_000), None]);
        assert_eq!([record_limit(18, Some(0)), record_limit(130_501, Some(7))], [None, Some(7)]);
    }
}
