//! The hooks of a caching pool.

use std::marker::PhantomData;

use super::Device;
#[cfg(recording)]
use crate::{ledger, record::Busy, session};

/// Tells the ledger what a caching pool does inside its blocks, where no allocator can see.
///
/// ```
/// use opscope::memory::{Device, Pool};
/// # fn driver_alloc(_: u64) -> u64 { 0x1000 }
///
/// const POOL: Pool = Pool::new(Device::Cuda(0));
///
/// let growing = POOL.grow();
/// let block = driver_alloc(2 << 20);
/// growing.reserved(block, 2 << 20); // pooled, not live
///
/// POOL.allocated(block, 1000, 1024, false); // live, and owned by the current path and tag
/// POOL.freed(block); // pooled again
/// POOL.released(block); // back with the driver
/// ```
///
/// A pool that hands out whole blocks of the driver's needs only `allocated` and `freed`.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    device: Device,
}

/// Keeps this thread's allocations from counting as live, since they are for a [`Pool`].
#[derive(Debug)]
#[must_use = "it covers only what is allocated before it is dropped"]
pub struct Growing {
    pool: Pool,
    #[cfg(recording)]
    outer: Option<Device>,
    on_this_thread: PhantomData<*const ()>,
}

/// Whether the hooks have anything to do. They may be a program's first use of opscope.
#[cfg(recording)]
#[inline]
fn is_recorded() -> bool {
    ledger::is_open()
        || Busy::enter().is_some_and(|busy| {
            session::start_from_environment(busy.may_lock());
            ledger::is_open()
        })
}

impl Pool {
    /// The hooks for the pools of one device.
    pub const fn new(device: Device) -> Self {
        Self { device }
    }

    /// Call this before taking a block from the driver, so that it is not counted twice.
    #[inline]
    pub fn grow(self) -> Growing {
        Growing {
            pool: self,
            #[cfg(recording)]
            outer: ledger::set_growing(Some(self.device)),
            on_this_thread: PhantomData,
        }
    }

    /// The pool has handed out `actual` bytes for a request of `requested`; `reused` if they came
    /// from its cache.
    #[inline]
    pub fn allocated(self, address: u64, requested: u64, actual: u64, reused: bool) {
        #[cfg(recording)]
        if is_recorded() {
            ledger::pool_allocated(self.device, address, requested, actual, reused);
        }
    }

    /// Those bytes have come back. Call it before another thread can be given them.
    #[inline]
    pub fn freed(self, address: u64) {
        #[cfg(recording)]
        if is_recorded() {
            ledger::pool_freed(self.device, address);
        }
    }

    /// The pool is giving a block back to the driver.
    #[inline]
    pub fn released(self, address: u64) {
        #[cfg(recording)]
        if is_recorded() {
            ledger::pool_released(self.device, address);
        }
    }

    /// The pool could not meet a request. The report keeps its size and the top holders.
    #[inline]
    pub fn failed(self, requested: u64) {
        #[cfg(recording)]
        if is_recorded() {
            ledger::failed(self.device, requested);
        }
    }
}

impl Growing {
    /// The driver has given the pool this block.
    #[inline]
    pub fn reserved(self, address: u64, size: u64) {
        #[cfg(recording)]
        if is_recorded() {
            ledger::pool_reserved(self.pool.device, address, size);
        }
    }
}

impl Drop for Growing {
    #[inline]
    fn drop(&mut self) {
        if_recording!(_ = ledger::set_growing(self.outer));
    }
}
