//! A caching pool that tells opscope what it does.

use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use opscope::memory::{Device, Pool};

use crate::Result;

const HOOKS: Pool = Pool::new(Device::Cuda(0));

#[derive(Clone)]
pub struct Cache {
    stream: Arc<CudaStream>,
    idle: Arc<Mutex<Vec<CudaSlice<f32>>>>,
}

/// Goes back to its cache when dropped.
#[derive(Default)]
pub struct Buffer(Option<(CudaSlice<f32>, Cache)>);

fn address(slice: &CudaSlice<f32>) -> u64 {
    slice.device_ptr(slice.stream()).0
}

impl Cache {
    pub fn new(stream: &Arc<CudaStream>) -> Self {
        Self { stream: Arc::clone(stream), idle: Arc::default() }
    }

    pub fn take(&self, len: usize) -> Result<Buffer> {
        let rounded = len.next_power_of_two();
        let cached = self
            .idle
            .lock()
            .expect("no holder panics")
            .extract_if(.., |slice| slice.len() == rounded)
            .next();
        let reused = cached.is_some();
        let slice = match cached {
            Some(slice) => slice,
            None => {
                let growing = HOOKS.grow();
                let slice = self.stream.alloc_zeros(rounded)?;
                growing.reserved(address(&slice), slice.num_bytes() as u64);
                slice
            }
        };
        HOOKS.allocated(address(&slice), 4 * len as u64, slice.num_bytes() as u64, reused);
        Ok(Buffer(Some((slice, self.clone()))))
    }
}

impl Buffer {
    pub fn slice(&self) -> &CudaSlice<f32> {
        &self.0.as_ref().expect("the buffer has been written").0
    }

    pub fn slice_mut(&mut self) -> &mut CudaSlice<f32> {
        &mut self.0.as_mut().expect("the buffer has been written").0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some((slice, cache)) = self.0.take() {
            HOOKS.freed(address(&slice));
            cache.idle.lock().expect("no holder panics").push(slice);
        }
    }
}
