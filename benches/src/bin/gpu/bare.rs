//! Kernel times from CUPTI alone, with none of opscope's code.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::cupti::sys::{
    self, CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as KERNELS,
};

const BUFFER_BYTES: usize = 8 << 20;
static KERNEL_NS: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" fn request(buffer: *mut *mut u8, size: *mut usize, most: *mut usize) {
    // SAFETY: all three are CUPTI's outputs.
    unsafe { (*buffer, *size, *most) = (libc::malloc(BUFFER_BYTES).cast(), BUFFER_BYTES, 0) };
}

unsafe extern "C" fn complete(
    _: cudarc::driver::sys::CUcontext,
    _: u32,
    buffer: *mut u8,
    _: usize,
    valid: usize,
) {
    let mut record = std::ptr::null_mut();
    // SAFETY: only kernels' records are enabled, and their start and end are words 2 and 3.
    unsafe {
        while sys::cuptiActivityGetNextRecord(buffer, valid, &mut record)
            == sys::CUptiResult::CUPTI_SUCCESS
        {
            KERNEL_NS
                .fetch_add(*record.cast::<u64>().add(3) - *record.cast::<u64>().add(2), Relaxed);
        }
        libc::free(buffer.cast());
    }
}

/// The time of the kernels that `work` launches and waits for.
pub fn kernel_ns(work: impl FnOnce()) -> u64 {
    // SAFETY: the callbacks are plain functions, and nothing else is using CUPTI.
    unsafe {
        sys::cuptiActivityRegisterCallbacks(Some(request), Some(complete));
        sys::cuptiActivityEnable(KERNELS);
        work();
        sys::cuptiActivityFlushAll(1);
        sys::cuptiActivityDisable(KERNELS);
    }
    KERNEL_NS.swap(0, Relaxed)
}
