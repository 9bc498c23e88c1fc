//! Encoders and command buffers that carry their passes' queries from the encoding to the submission.

use std::ops::{Deref, DerefMut};
#[cfg(recording)]
use std::sync::Arc;

use ::wgpu;

use super::Gpu;
#[cfg(recording)]
use super::queries::{Batch, Queries};

/// A wgpu encoder whose compute passes are timed. It dereferences to wgpu's, whose own passes are not: see [`Self::time`].
#[derive(Debug)]
pub struct CommandEncoder {
    encoder: wgpu::CommandEncoder,
    #[cfg(recording)]
    queries: Arc<Queries>,
    #[cfg(recording)]
    batches: Vec<Batch>,
}

/// What [`Gpu::submit`] takes. If it is dropped instead, its passes are counted as never submitted.
#[derive(Debug)]
pub struct CommandBuffer {
    buffer: wgpu::CommandBuffer,
    #[cfg(recording)]
    batches: Vec<Batch>,
}

#[cfg(not(recording))]
const _: () = assert!(
    size_of::<CommandEncoder>() == size_of::<wgpu::CommandEncoder>()
        && size_of::<CommandBuffer>() == size_of::<wgpu::CommandBuffer>()
        && size_of::<super::Buffer>() == size_of::<wgpu::Buffer>()
);

impl CommandEncoder {
    #[inline]
    pub(super) fn new(gpu: &Gpu, encoder: wgpu::CommandEncoder) -> Self {
        Self {
            encoder,
            #[cfg(recording)]
            queries: Arc::clone(&gpu.queries),
            #[cfg(recording)]
            batches: Vec::new(),
        }
    }

    /// Begins a pass whose time on the device is charged to the current path. Its label is its name among the kernels.
    #[inline]
    pub fn compute_pass(&mut self, label: &str) -> wgpu::ComputePass<'_> {
        let descriptor = wgpu::ComputePassDescriptor { label: Some(label), timestamp_writes: None };
        self.begin_compute_pass(&descriptor)
    }

    /// As [`Self::compute_pass`], with wgpu's descriptor.
    #[inline]
    pub fn begin_compute_pass(
        &mut self,
        descriptor: &wgpu::ComputePassDescriptor<'_>,
    ) -> wgpu::ComputePass<'_> {
        #[cfg(recording)]
        if let Some(writes) = self.queries.begin_pass(&mut self.batches, descriptor) {
            let timed =
                wgpu::ComputePassDescriptor { timestamp_writes: Some(writes), ..*descriptor };
            return self.encoder.begin_compute_pass(&timed);
        }
        self.encoder.begin_compute_pass(descriptor)
    }

    /// Times all that `encode` adds as one piece of work: copies, render passes, or the passes of a library that takes wgpu's
    /// own encoder. It puts an empty compute pass on each side of them.
    #[inline]
    pub fn time<R>(
        &mut self,
        label: &str,
        encode: impl FnOnce(&mut wgpu::CommandEncoder) -> R,
    ) -> R {
        #[cfg(recording)]
        {
            let descriptor =
                wgpu::ComputePassDescriptor { label: Some(label), timestamp_writes: None };
            if let Some(writes) = self.queries.begin_pass(&mut self.batches, &descriptor) {
                let mark = |encoder: &mut wgpu::CommandEncoder, index| {
                    let writes = wgpu::ComputePassTimestampWrites {
                        beginning_of_pass_write_index: index,
                        end_of_pass_write_index: None,
                        ..writes
                    };
                    let timestamp_writes = Some(writes);
                    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
                        timestamp_writes,
                        ..descriptor
                    });
                };
                mark(&mut self.encoder, writes.beginning_of_pass_write_index);
                let result = encode(&mut self.encoder);
                mark(&mut self.encoder, writes.end_of_pass_write_index);
                return result;
            }
        }
        encode(&mut self.encoder)
    }

    /// As wgpu's.
    #[inline]
    pub fn finish(mut self) -> CommandBuffer {
        #[cfg(recording)]
        for batch in &self.batches {
            batch.resolve(&mut self.encoder);
        }
        CommandBuffer {
            buffer: self.encoder.finish(),
            #[cfg(recording)]
            batches: self.batches,
        }
    }
}

#[cfg(recording)]
pub(super) fn submit(
    queue: &wgpu::Queue,
    buffers: impl IntoIterator<Item = CommandBuffer>,
) -> Option<wgpu::SubmissionIndex> {
    // The iterator may encode the buffers, which must not count as time in the queue.
    let (buffers, mut batches): (Vec<_>, Vec<_>) =
        buffers.into_iter().map(|it| (it.buffer, it.batches)).unzip();
    for batch in batches.iter_mut().flatten() {
        batch.submit();
    }
    let index = queue.submit(buffers);
    for batch in batches.into_iter().flatten() {
        match index {
            Some(_) => batch.read_when_done(),
            // Its buffer still holds the stamps of earlier passes.
            None => batch.lose("its submission failed, or its device was lost"),
        }
    }
    index
}

#[cfg(not(recording))]
#[inline]
pub(super) fn submit(
    queue: &wgpu::Queue,
    buffers: impl IntoIterator<Item = CommandBuffer>,
) -> Option<wgpu::SubmissionIndex> {
    queue.submit(buffers.into_iter().map(|it| it.buffer))
}

impl Deref for CommandEncoder {
    type Target = wgpu::CommandEncoder;

    #[inline]
    fn deref(&self) -> &wgpu::CommandEncoder {
        &self.encoder
    }
}

impl DerefMut for CommandEncoder {
    #[inline]
    fn deref_mut(&mut self) -> &mut wgpu::CommandEncoder {
        &mut self.encoder
    }
}

impl Deref for CommandBuffer {
    type Target = wgpu::CommandBuffer;

    #[inline]
    fn deref(&self) -> &wgpu::CommandBuffer {
        &self.buffer
    }
}

impl From<wgpu::CommandBuffer> for CommandBuffer {
    #[inline]
    fn from(buffer: wgpu::CommandBuffer) -> Self {
        Self {
            buffer,
            #[cfg(recording)]
            batches: Vec::new(),
        }
    }
}
