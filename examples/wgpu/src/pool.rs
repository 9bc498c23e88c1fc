//! A caching pool of equal buffers, which tells opscope what it does.

use std::sync::{Arc, Mutex};

use opscope::memory::Pool;
use opscope::wgpu::{Buffer, Gpu};
use wgpu::BufferUsages;

#[derive(Clone)]
pub struct Cache {
    gpu: Gpu,
    size: u64,
    idle: Arc<Mutex<Vec<Buffer>>>,
}

/// Goes back to its cache when dropped. The queue runs its work in order, so the next user cannot overtake the last.
#[derive(Default)]
pub struct Tensor(Option<(Buffer, Cache)>);

impl Cache {
    pub fn new(gpu: &Gpu, size: u64) -> Self {
        Self { gpu: gpu.clone(), size, idle: Arc::default() }
    }

    pub fn take(&self) -> Tensor {
        let hooks = Pool::new(self.gpu.memory());
        let cached = self.idle.lock().expect("no holder panics").pop();
        let reused = cached.is_some();
        let buffer = cached.unwrap_or_else(|| {
            self.gpu.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: self.size,
                usage: BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
                mapped_at_creation: false,
            })
        });
        hooks.allocated(buffer.address(), self.size, self.size, reused);
        Tensor(Some((buffer, self.clone())))
    }
}

impl Tensor {
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.0.as_ref().expect("the tensor has been written").0
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        if let Some((buffer, cache)) = self.0.take() {
            Pool::new(cache.gpu.memory()).freed(buffer.address());
            cache.idle.lock().expect("no holder panics").push(buffer);
        }
    }
}
