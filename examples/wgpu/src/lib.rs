//! What the example, its tests and its benchmark share: a device, and a way to run a kernel.

use opscope::wgpu::{CommandEncoder, Gpu};

/// Any error.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The adapter that wgpu's own variables choose, such as `WGPU_ADAPTER_NAME`, or else the fastest.
///
/// # Errors
/// If the machine has none.
pub fn adapter() -> Result<wgpu::Adapter> {
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    Ok(pollster::block_on(wgpu::util::initialize_adapter_from_env_or_default(&instance, None))?)
}

/// A device with these features, and its queue.
///
/// # Errors
/// If the adapter refuses.
pub fn device(
    adapter: &wgpu::Adapter,
    required_features: wgpu::Features,
) -> Result<(wgpu::Device, wgpu::Queue)> {
    let descriptor = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    Ok(pollster::block_on(adapter.request_device(&descriptor))?)
}

/// An entry point of a shader, whose bindings are buffers in group 0.
pub struct Kernel {
    name: &'static str,
    device: wgpu::Device,
    pipeline: wgpu::ComputePipeline,
}

impl Kernel {
    /// Compiles the entry point `name`.
    pub fn new(gpu: &Gpu, wgsl: &str, name: &'static str) -> Self {
        let device = gpu.device().clone();
        let source = wgpu::ShaderSource::Wgsl(wgsl.into());
        let module =
            device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: None,
            module: &module,
            entry_point: Some(name),
            compilation_options: Default::default(),
            cache: None,
        });
        Self { name, device, pipeline }
    }

    /// Encodes one pass, with the buffers bound from 0 up.
    pub fn encode(&self, encoder: &mut CommandEncoder, buffers: &[&wgpu::Buffer], workgroups: u32) {
        // The pass's time on the device is charged to the scope that is open here.
        let mut pass = encoder.compute_pass(self.name);
        self.dispatch(&mut pass, buffers, workgroups);
    }

    /// As [`Self::encode`], in a pass that has begun.
    pub fn dispatch(
        &self,
        pass: &mut wgpu::ComputePass<'_>,
        buffers: &[&wgpu::Buffer],
        workgroups: u32,
    ) {
        let entries = buffers.iter().zip(0..).map(|(buffer, binding)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        });
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.pipeline.get_bind_group_layout(0),
            entries: &Vec::from_iter(entries),
        });
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(workgroups, 1, 1);
    }
}

#[cfg(all(doctest, feature = "profile"))]
#[doc = include_str!("../../../docs/wgpu.md")]
struct Manual;
