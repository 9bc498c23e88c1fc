//! The few calls made to the CUDA driver. None initialises it.

use std::ffi::c_int;

use once_cell::race::OnceBox;

/// A `CUcontext`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(in crate::cuda) struct Context(pub(super) usize);

impl Context {
    pub(in crate::cuda) const NONE: Self = Self(0);
}

#[cfg(feature = "cudarc")]
pub(in crate::cuda) const RELAXED_CAPTURE: u32 = 2;

super::functions!(Driver {
    cuDriverGetVersion(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    cuCtxPushCurrent_v2(Context);
    cuCtxPopCurrent_v2(*mut Context);
    cuCtxGetCurrent(*mut Context);
    cuCtxSetCurrent(Context);
    cuCtxSynchronize();
    cuThreadExchangeStreamCaptureMode(*mut u32);
});

static DRIVER: OnceBox<Driver> = OnceBox::new();

fn driver() -> Result<&'static Driver, String> {
    DRIVER.get_or_try_init(|| Driver::load("libcuda.so.1".as_ref()).map(Box::new))
}

pub(crate) fn has_loaded_driver() -> bool {
    DRIVER.get().is_some()
}

pub(super) fn major_version() -> Result<u32, String> {
    let driver = driver().map_err(|cause| format!("there is no NVIDIA driver ({cause})"))?;
    let mut version = 0;
    // SAFETY: `version` is writable.
    match unsafe { (driver.cuDriverGetVersion)(&mut version) } {
        0 => Ok(version as u32 / 1000),
        status => Err(format!("the NVIDIA driver cannot be used (error {status})")),
    }
}

/// Makes `context` this thread's for one call. It fails once the driver has shut down.
pub(super) fn inside<R>(context: Context, call: impl FnOnce(&Driver) -> R) -> Option<R> {
    let driver = DRIVER.get()?;
    // SAFETY: the context came from the driver, and we forget a context when the driver begins to destroy it.
    let result = (unsafe { (driver.cuCtxPushCurrent_v2)(context) } == 0).then(|| call(driver))?;
    // SAFETY: the output is writable.
    unsafe { (driver.cuCtxPopCurrent_v2)(&mut Context(0)) };
    Some(result)
}

pub(super) fn current(driver: &Driver) -> Context {
    let mut context = Context(0);
    // SAFETY: `context` is writable.
    unsafe { (driver.cuCtxGetCurrent)(&mut context) };
    context
}

/// Waits for all of a context's work.
pub(in crate::cuda) fn synchronize(context: Context) -> bool {
    // SAFETY: it takes no arguments.
    inside(context, |driver| unsafe { (driver.cuCtxSynchronize)() }) == Some(0)
}

/// Runs cudarc's calls on `context` with no effect that the program could notice. Otherwise they would change the
/// thread's current context, consume the error that cudarc keeps for the program's next call, and invalidate a
/// capture on any stream by querying an event.
#[cfg(feature = "cudarc")]
pub(crate) fn unnoticed<R>(context: &cudarc::driver::CudaContext, calls: impl FnOnce() -> R) -> R {
    let Ok(driver) = driver() else {
        return calls();
    };
    let (before, error, mut mode) = (current(driver), context.check_err(), RELAXED_CAPTURE);
    // SAFETY: `mode` is a valid mode, and writable.
    let is_relaxed = unsafe { (driver.cuThreadExchangeStreamCaptureMode)(&mut mode) } == 0;
    let result = calls();
    // SAFETY: both are what the driver gave for this thread a moment ago.
    unsafe {
        if is_relaxed {
            (driver.cuThreadExchangeStreamCaptureMode)(&mut mode);
        }
        if current(driver) != before {
            (driver.cuCtxSetCurrent)(before);
        }
    }
    context.record_err(error);
    result
}

/// A device's UUID, which under MIG is the instance's. It is spelt as in NVML, without the `GPU-` or `MIG-` prefix.
/// Returns `None` unless GPUs are watched and the driver is initialised.
pub(in crate::cuda) fn device_uuid(ordinal: u16) -> Option<String> {
    let (driver, mut device, mut uuid) = (DRIVER.get()?, 0, [0; 16]);
    // SAFETY: both outputs are writable.
    let is_known = unsafe {
        (driver.cuDeviceGet)(&mut device, ordinal.into()) == 0
            && (driver.cuDeviceGetUuid_v2)(&mut uuid, device) == 0
    };
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    is_known.then(|| {
        format!("{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    })
}
