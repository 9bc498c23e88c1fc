//! Sees each block that PyTorch's allocators give out and take back.
//!
//! `libc10` calls its own `alloc_cpu` and `free_cpu` through its table of imported addresses. Replacing the allocator
//! itself would miss the frees of older tensors. CUDA's caching allocator, in `libc10_cuda`, tells PyTorch's profiler of
//! each block through such a table too, whether or not that is running.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use opscope::memory::Device;

use super::library::Library;
use super::symbols::Symbols;

/// The value of `c10::DeviceType::CUDA`.
const CUDA: u8 = 1;

/// It is called on any thread, perhaps under the allocator's lock, and must never ask for the GIL.
pub(in crate::torch) trait Blocks {
    /// A block is `reused` if it has come from a cache.
    fn allocated(device: Device, address: u64, size: u64, reused: bool);

    /// It comes before another thread can be given the address.
    fn freeing(device: Device, address: u64);
}

extern "C-unwind" fn allocate<B: Blocks>(size: usize) -> *mut c_void {
    let block = Symbols::get().map_or(std::ptr::null_mut(), |symbols| (symbols.allocate)(size));
    if !block.is_null() {
        B::allocated(Device::Host, block.addr() as u64, size as u64, false);
    }
    block
}

unsafe extern "C" fn free<B: Blocks>(block: *mut c_void) {
    if !block.is_null() {
        B::freeing(Device::Host, block.addr() as u64);
    }
    if let Some(symbols) = Symbols::get() {
        // SAFETY: this passes on PyTorch's own call.
        unsafe { (symbols.free)(block) }
    }
}

/// `size` is negative for a free. The low two bytes of `device` are a `c10::Device`: its type, and then its index.
extern "C-unwind" fn report<B: Blocks>(
    block: *mut c_void,
    size: i64,
    allocated: usize,
    reserved: usize,
    device: u64,
) {
    /// What each device's cache held at its last report.
    static RESERVED: [AtomicUsize; 128] = [const { AtomicUsize::new(0) }; 128];
    if let [CUDA, index @ ..128, ..] = device.to_le_bytes() {
        let has_grown = RESERVED[usize::from(index)].swap(reserved, Relaxed) < reserved;
        let (gpu, address) = (Device::Cuda(index.into()), block.addr() as u64);
        match u64::try_from(size) {
            Ok(size) => B::allocated(gpu, address, size, !has_grown),
            Err(_) => B::freeing(gpu, address),
        }
    }
    if let Some(original) = Symbols::get().and_then(|symbols| symbols.report_memory) {
        original(block, size, allocated, reserved, device);
    }
}

/// Gives false if it cannot see both allocations and frees. It must succeed only once.
pub(in crate::torch) fn watch_cpu<B: Blocks>(symbols: &Symbols) -> bool {
    // SAFETY: the signatures are the same. Frees come first, so that no block is seen whose free is not.
    Library::named("libc10").is_some_and(|library| unsafe {
        library.redirect(symbols.free as usize, free::<B> as *const ())
            && library.redirect(symbols.allocate as usize, allocate::<B> as *const ())
    })
}

/// As [`watch_cpu`]. A build with no CUDA has nothing to watch, and gives true.
pub(in crate::torch) fn watch_cuda<B: Blocks>(symbols: &Symbols) -> bool {
    let Some(library) = Library::named("libc10_cuda") else { return true };
    // SAFETY: the signatures are the same.
    symbols.report_memory.is_some_and(|original| unsafe {
        library.redirect(original as usize, report::<B> as *const ())
    })
}
