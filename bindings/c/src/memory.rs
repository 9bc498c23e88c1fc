//! Memory tags, and the hooks of a caching pool.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use opscope::memory::{self, Device, Pool};
use opscope_bindings::guards::{self, Guard};
use opscope_bindings::{Error, Result};

use crate::boundary::{call, give, opscope_guard, opscope_string};

/// The device of ordinary host memory. A CUDA device is its ordinal.
pub const OPSCOPE_HOST: c_int = -1;
/// The device of pinned host memory.
pub const OPSCOPE_PINNED: c_int = -2;

fn device_of(number: c_int) -> Result<Device> {
    let expected = "OPSCOPE_HOST, OPSCOPE_PINNED or a CUDA ordinal";
    match number {
        OPSCOPE_HOST => Ok(Device::Host),
        OPSCOPE_PINNED => Ok(Device::Pinned),
        _ => number
            .try_into()
            .map(Device::Cuda)
            .map_err(|_| Error::invalid("device", number, expected)),
    }
}

fn hook(device: c_int, action: impl FnOnce(Pool)) -> c_int {
    call(|| device_of(device).map(Pool::new).map(action))
}

/// Names this thread's allocations until `opscope_end`. Tags nest, as "outer:inner".
#[unsafe(no_mangle)]
pub extern "C" fn opscope_tag_begin(
    name: opscope_string,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || guards::hold(Guard::Tag(memory::tag(&name.text("name")?))))
}

/// Names the block that begins at `address`, and moves it to the current tag. A block that the
/// recording has not seen is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_memory_name(device: c_int, address: u64, name: opscope_string) -> c_int {
    call(|| {
        memory::name(device_of(device)?, address, &name.text("name")?);
        Ok(())
    })
}

/// Makes each device's peak what is live now.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_memory_reset_peak() -> c_int {
    call(|| {
        memory::reset_peak();
        Ok(())
    })
}

/// Call this before a pool takes a block from the driver, so that the block is not counted twice.
/// End it with `opscope_pool_reserved`, or with `opscope_end` if the driver gave none.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_pool_grow(
    device: c_int,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || guards::hold(Guard::Growing(Pool::new(device_of(device)?).grow())))
}

/// The driver has given the growing pool this block.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_pool_reserved(guard: opscope_guard, address: u64, size: u64) -> c_int {
    call(|| guards::reserved(guard, address, size))
}

/// A pool or an allocator has handed out `actual` bytes for a request of `requested`; `reused` is
/// not 0 if they came from its cache.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_pool_allocated(
    device: c_int,
    address: u64,
    requested: u64,
    actual: u64,
    reused: c_int,
) -> c_int {
    hook(device, |pool| pool.allocated(address, requested, actual, reused != 0))
}

/// Those bytes have come back. Call it before another thread can be given them.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_pool_freed(device: c_int, address: u64) -> c_int {
    hook(device, |pool| pool.freed(address))
}

/// The pool is giving a block back to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_pool_released(device: c_int, address: u64) -> c_int {
    hook(device, |pool| pool.released(address))
}

/// The pool could not meet a request. The report keeps its size and the top holders.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_pool_failed(device: c_int, requested: u64) -> c_int {
    hook(device, |pool| pool.failed(requested))
}
