//! GPU time for each compute pass, and an owner for each buffer, on [wgpu](https://docs.rs/wgpu) 31.
//!
//! [`Gpu`] has the methods of wgpu's device and queue that matter for that, under the same names.
//!
//! ```no_run
//! # fn run(device: &wgpu::Device, queue: &wgpu::Queue, pipeline: &wgpu::ComputePipeline) {
//! let gpu = opscope::wgpu::Gpu::new(device, queue);
//! let mut encoder = gpu.create_command_encoder(&Default::default());
//! {
//!     opscope::profile_scope!("attention");
//!     let mut pass = encoder.compute_pass("softmax");
//!     pass.set_pipeline(pipeline);
//!     pass.dispatch_workgroups(64, 1, 1);
//! }
//! gpu.submit([encoder.finish()]);
//! gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
//! # }
//! ```

mod buffer;
mod commands;
#[cfg(recording)]
mod queries;

use std::error::Error;
#[cfg(recording)]
use std::sync::Arc;

use ::wgpu;
pub use buffer::Buffer;
pub use commands::{CommandBuffer, CommandEncoder};

/// A wgpu device whose passes are timed and whose buffers are counted. Make one for each device, and clone it.
///
/// It never polls the device or submits work by itself. Times arrive in the program's own calls of `poll` and `submit`.
#[derive(Clone, Debug)]
pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    gpu: crate::gpu::Gpu,
    #[cfg(recording)]
    queries: Arc<queries::Queries>,
}

impl Gpu {
    /// What to add to `required_features`. It is empty if the adapter has no timestamps, or opscope is compiled out.
    pub fn features(adapter: &wgpu::Adapter) -> wgpu::Features {
        let wanted = if_recording!(wgpu::Features::TIMESTAMP_QUERY, wgpu::Features::empty());
        adapter.features() & wanted
    }

    /// Without [`Self::features`] the device's passes have no times, and the report says why.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self::with_stamps(device, queue, |ticks| ticks)
    }

    /// For tests: each timestamp goes through `stamps`.
    #[doc(hidden)]
    pub fn with_stamps(device: &wgpu::Device, queue: &wgpu::Queue, stamps: fn(u64) -> u64) -> Self {
        let gpu = crate::gpu::Gpu::new(queue.get_timestamp_period().into());
        Self {
            #[cfg(recording)]
            queries: Arc::new(queries::Queries::new(device, gpu.queue(0), stamps)),
            device: device.clone(),
            queue: queue.clone(),
            gpu,
        }
    }

    /// wgpu's device, for all that is not here.
    #[inline]
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// wgpu's queue, for all that is not here.
    #[inline]
    pub fn queue(&self) -> &wgpu::Queue {
        &self.queue
    }

    /// The place of its buffers, for a [`Pool`](crate::memory::Pool).
    #[inline]
    pub fn memory(&self) -> crate::memory::Device {
        self.gpu.device()
    }

    /// An encoder whose compute passes are timed.
    #[inline]
    pub fn create_command_encoder(
        &self,
        descriptor: &wgpu::CommandEncoderDescriptor<'_>,
    ) -> CommandEncoder {
        CommandEncoder::new(self, self.device.create_command_encoder(descriptor))
    }

    /// As wgpu's. One of wgpu's own command buffers can stand among these, with `.into()`.
    #[inline]
    pub fn submit(
        &self,
        buffers: impl IntoIterator<Item = CommandBuffer>,
    ) -> Option<wgpu::SubmissionIndex> {
        commands::submit(&self.queue, buffers)
    }

    /// As wgpu's. A poll that blocks is a [marked wait](crate::waiting).
    ///
    /// # Errors
    /// Those of wgpu's.
    #[inline]
    pub fn poll(&self, how: wgpu::PollType) -> Result<wgpu::PollStatus, wgpu::PollError> {
        let _waiting = how.is_wait().then(crate::waiting);
        self.device.poll(how)
    }

    /// Maps a buffer for reading, in a marked wait for all the work that has been submitted. Unmap it afterwards.
    ///
    /// # Errors
    /// If the buffer cannot be mapped, as when the device is lost.
    pub fn read_back(
        &self,
        buffer: &wgpu::Buffer,
    ) -> Result<wgpu::BufferView, Box<dyn Error + Send + Sync>> {
        let (sender, mapped) = std::sync::mpsc::channel();
        buffer.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        let waiting = crate::waiting();
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        // Another thread's poll may be running the callback.
        mapped.recv()??;
        drop(waiting);
        Ok(buffer.get_mapped_range(..)?)
    }

    /// As wgpu's. It is safe while another thread polls, whereas wgpu's own may then panic, as opscope reads a buffer.
    #[inline]
    pub fn destroy(&self) {
        #[cfg(recording)]
        let _no_views = self.queries.exclude_views();
        self.device.destroy();
    }

    /// A buffer that belongs to the current path and tag until it is dropped. Its label is its name.
    #[inline]
    pub fn create_buffer(&self, descriptor: &wgpu::BufferDescriptor<'_>) -> Buffer {
        self.track(self.device.create_buffer(descriptor), descriptor.label.unwrap_or_default())
    }

    /// As [`Self::create_buffer`], for a buffer that was made in another way, as by `create_buffer_init`.
    #[inline]
    pub fn track(&self, buffer: wgpu::Buffer, name: &str) -> Buffer {
        Buffer::new(self, buffer, name)
    }
}
