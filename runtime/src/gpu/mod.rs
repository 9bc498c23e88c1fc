//! GPU time and memory from any API, such as Metal or HIP, for an engine that reads its own timestamps.
//!
//! ```
//! use opscope::gpu::Gpu;
//! # fn run_and_read_timestamps() -> std::ops::Range<u64> { 1000..1500 }
//!
//! let gpu = Gpu::new(1.0); // nanoseconds in a tick
//! let queue = gpu.queue(0);
//! let weights = gpu.block(4 << 20, "weights"); // counted until it is dropped
//!
//! opscope::profile_scope!("attention");
//! let work = queue.begin("softmax");
//! let ticks = run_and_read_timestamps();
//! queue.report(work.map(|work| (work, ticks))); // later, on any thread
//! ```
//!
//! CUDA needs none of this, and neither does wgpu: each has a feature.

mod block;
#[cfg(recording)]
mod clock;
mod work;

#[cfg(recording)]
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU16, Ordering::Relaxed},
};

pub use block::Block;
pub use work::{Queue, Work};

use crate::device::Device;
#[cfg(recording)]
use crate::{
    os,
    record::{Busy, Recording},
    session,
};

/// One device. Its clones are the same device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gpu {
    #[cfg(recording)]
    number: u16,
    #[cfg(recording)]
    clock: Arc<Mutex<clock::DeviceClock>>,
}

impl Gpu {
    /// A device whose timestamps count ticks of this length. A process's first is `gpu:0` in reports, and so on.
    pub fn new(ns_per_tick: f64) -> Self {
        #[cfg(recording)]
        static MADE: AtomicU16 = AtomicU16::new(0);
        #[cfg(recording)]
        if let Some(busy) = Busy::enter() {
            session::start_from_environment(busy.may_lock());
        }
        Self {
            #[cfg(recording)]
            number: MADE.fetch_add(1, Relaxed),
            #[cfg(recording)]
            clock: Arc::new(Mutex::new(clock::DeviceClock::new(ns_per_tick))),
        }
    }

    /// The place of its memory, for a [`Pool`](crate::memory::Pool).
    #[inline]
    pub fn device(&self) -> Device {
        Device::Gpu(if_recording!(self.number, 0))
    }

    /// One of its queues, which has a track in the trace under this number.
    pub fn queue(&self, number: u32) -> Queue {
        Queue::new(self, number)
    }

    /// Counts so many bytes for the current path and tag, under a name, until the result is dropped.
    #[inline]
    pub fn block(&self, bytes: u64, name: &str) -> Block {
        Block::new(self.device(), bytes, name)
    }

    /// Ties the device's clock to the host's more tightly than its work alone does. `read` must give a reading of that clock
    /// which it has taken while it ran. It is called only during a recording. Clocks drift, so call this every second or so.
    #[inline]
    pub fn calibrate(&self, read: impl FnOnce() -> u64) {
        #[cfg(recording)]
        if let Some(recording) = running() {
            let before = recording.clock.ns();
            let ticks = read();
            let between = before..recording.clock.ns();
            os::lock(&self.clock).fit(recording.epoch, &(ticks..ticks), &between);
        }
    }
}

#[cfg(recording)]
fn running() -> Option<Arc<Recording>> {
    crate::is_recording().then(|| Some(Busy::enter()?.recorder()?.recording().clone()))?
}
