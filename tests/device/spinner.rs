//! A real GPU, and a kernel that runs for as long as it is told.
#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

pub struct Spinner {
    pub stream: Arc<CudaStream>,
    kernel: CudaFunction,
}

impl Spinner {
    /// Gives the reason if there is no GPU.
    pub fn new() -> Result<Self, String> {
        // SAFETY: it only tries to load the driver's library.
        if !unsafe { cudarc::driver::sys::is_culib_present() } {
            return Err("there is no NVIDIA driver".to_owned());
        }
        let context =
            CudaContext::new(0).map_err(|error| format!("there is no GPU ({:?})", error.0))?;
        let module = context
            .load_module(Ptx::from_src(include_str!("../../cli/src/command/doctor/spin.ptx")))
            .expect("the kernel loads");
        let kernel = module.load_function("spin").expect("the kernel is there");
        Ok(Self { stream: context.new_stream().expect("a stream"), kernel })
    }

    pub fn launch(&self, ns: u64) {
        let one_thread =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel takes one u64, and touches no memory.
        unsafe { self.stream.launch_builder(&self.kernel).arg(&ns).launch(one_thread) }
            .expect("the launch");
    }
}
