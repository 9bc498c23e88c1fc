//! Buffers that are in the ledger.

use std::ops::Deref;

use ::wgpu;

use super::Gpu;
use crate::gpu::Block;

/// A wgpu buffer that is counted until this is dropped or destroyed.
///
/// wgpu keeps the memory for longer if a clone of its buffer, a bind group or work in flight still has it.
#[derive(Debug)]
pub struct Buffer {
    block: Block,
    buffer: wgpu::Buffer,
}

impl Buffer {
    #[inline]
    pub(super) fn new(gpu: &Gpu, buffer: wgpu::Buffer, name: &str) -> Self {
        // wgpu gives an invalid buffer, with no memory, for a size that it refuses.
        let is_refused =
            crate::is_recording() && buffer.size() > gpu.device.limits().max_buffer_size;
        if is_refused {
            crate::memory::Pool::new(gpu.memory()).failed(buffer.size());
        }
        Self { block: gpu.gpu.block(if is_refused { 0 } else { buffer.size() }, name), buffer }
    }

    /// A made-up address, for the hooks of a [`Pool`](crate::memory::Pool) and for [`memory::name`](crate::memory::name).
    #[inline]
    pub fn address(&self) -> u64 {
        self.block.address()
    }

    /// As wgpu's.
    #[inline]
    pub fn destroy(&self) {
        self.block.free();
        self.buffer.destroy();
    }
}

impl Deref for Buffer {
    type Target = wgpu::Buffer;

    #[inline]
    fn deref(&self) -> &wgpu::Buffer {
        &self.buffer
    }
}
