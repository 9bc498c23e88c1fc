//! Helpers for [cudarc](https://docs.rs/cudarc)'s streams and slices.
//!
//! With CUPTI, every kernel and allocation is seen without them. They add names, and keep GPU
//! time and memory in the report where CUPTI is missing.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError, ValidAsZeroBits};

#[cfg(recording)]
use crate::{
    cuda::timers::{self, Timer},
    ledger,
    memory::{self, Device},
};

#[cfg(recording)]
fn place<T>(slice: &CudaSlice<T>) -> (Device, u64) {
    let stream = slice.stream();
    let (address, read) = crate::cuda::unnoticed(stream.context(), || slice.device_ptr(stream));
    // Dropping the guard would record a read that does not happen.
    std::mem::forget(read);
    (Device::Cuda(slice.ordinal() as u16), address)
}

/// Names a slice, as [`crate::memory::name`] does.
///
/// ```no_run
/// # let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
/// let weight = stream.alloc_zeros::<f32>(1024)?;
/// opscope::cudarc::name(&weight, "in_arg:weight");
/// # Ok::<(), cudarc::driver::DriverError>(())
/// ```
pub fn name<T>(slice: &CudaSlice<T>, name: &str) -> bool {
    #[cfg(recording)]
    if ledger::is_open() {
        let (device, address) = place(slice);
        return memory::name(device, address, name);
    }
    false
}

/// A `CudaSlice` that is in the ledger until it is dropped, with CUPTI or without.
#[derive(Debug)]
pub struct Tagged<T> {
    // Declared first, so that the block leaves the ledger before the slice is freed and its address used again.
    #[cfg(recording)]
    _entry: Option<Entry>,
    slice: CudaSlice<T>,
}

/// A block that CUPTI did not see, and so will not see freed.
#[cfg(recording)]
#[derive(Debug)]
struct Entry(Device, u64);

#[cfg(recording)]
impl Drop for Entry {
    fn drop(&mut self) {
        ledger::freed(self.0, self.1);
    }
}

impl<T> Tagged<T> {
    /// Gives a slice the current path and tag, and a name.
    pub fn new(slice: CudaSlice<T>, name: &str) -> Self {
        #[cfg(recording)]
        let enter = || {
            let (device, address) = ledger::is_open().then(|| place(&slice))?;
            if memory::name(device, address, name) {
                return None;
            }
            ledger::allocated(device, address, slice.num_bytes() as u64);
            memory::name(device, address, name).then(|| Entry(device, address))
        };
        Self {
            #[cfg(recording)]
            _entry: enter(),
            slice,
        }
    }
}

impl<T: DeviceRepr + ValidAsZeroBits> Tagged<T> {
    /// Allocates `len` zeros under the current path and tag.
    ///
    /// ```no_run
    /// # let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    /// let _tag = opscope::memory::tag("decoder");
    /// let cache = opscope::cudarc::Tagged::<f32>::zeros(&stream, 1 << 20, "kv_cache")?;
    /// # Ok::<(), cudarc::driver::DriverError>(())
    /// ```
    ///
    /// # Errors
    /// Those of `CudaStream::alloc_zeros`. A want of memory is recorded, with the top holders.
    pub fn zeros(stream: &Arc<CudaStream>, len: usize, name: &str) -> Result<Self, DriverError> {
        let note_failure = |error: &DriverError| {
            #[cfg(recording)]
            if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY && !crate::cuda::sees_allocations() {
                let device = Device::Cuda(stream.context().ordinal() as u16);
                ledger::failed(device, len.saturating_mul(size_of::<T>()) as u64);
            }
        };
        Ok(Self::new(stream.alloc_zeros(len).inspect_err(note_failure)?, name))
    }
}

impl<T> Deref for Tagged<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

impl<T> DerefMut for Tagged<T> {
    fn deref_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.slice
    }
}

/// Ends the timing that [`time_stream`] began, when dropped.
#[must_use = "the timing ends when this is dropped"]
pub struct StreamTimer {
    #[cfg(recording)]
    _timer: Option<Timer>,
    on_this_thread: PhantomData<*const ()>,
}

/// Where CUPTI is missing, charges the stream's time until the guard is dropped to the current
/// path. With CUPTI it does nothing.
///
/// ```no_run
/// # let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
/// opscope::profile_scope!("attention");
/// let _timer = opscope::cudarc::time_stream(&stream);
/// // ... launches on `stream` ...
/// # Ok::<(), cudarc::driver::DriverError>(())
/// ```
///
/// It records two CUDA events and never waits for them. Their difference includes the gaps
/// between kernels, and a few microseconds of their own.
pub fn time_stream(stream: &Arc<CudaStream>) -> StreamTimer {
    StreamTimer {
        #[cfg(recording)]
        _timer: crate::is_recording().then(|| timers::start(stream)).flatten(),
        on_this_thread: PhantomData,
    }
}
