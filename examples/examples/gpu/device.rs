//! The GPU: one stream, cuBLAS, and our kernels.
#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};

use crate::Result;

pub struct Gpu {
    pub stream: Arc<CudaStream>,
    blas: CudaBlas,
    relu: CudaFunction,
    shifted_exp: CudaFunction,
    normalize: CudaFunction,
}

/// What this machine lacks, if anything. cudarc would panic over a missing library.
pub fn missing() -> Option<&'static str> {
    // SAFETY: these only try to load a library.
    unsafe {
        if !cudarc::driver::sys::is_culib_present() || CudaContext::device_count().unwrap_or(0) == 0
        {
            Some("an NVIDIA GPU")
        } else if !cudarc::cublas::sys::is_culib_present()
            || !cudarc::nvrtc::sys::is_culib_present()
        {
            Some("cuBLAS and NVRTC on the library path")
        } else {
            None
        }
    }
}

impl Gpu {
    #[opscope::profile_op]
    pub fn open() -> Result<Self> {
        let context = CudaContext::new(0)?;
        let module =
            context.load_module(cudarc::nvrtc::compile_ptx(include_str!("kernels.cu"))?)?;
        let stream = context.default_stream();
        Ok(Self {
            blas: CudaBlas::new(Arc::clone(&stream))?,
            relu: module.load_function("relu")?,
            shifted_exp: module.load_function("shifted_exp")?,
            normalize: module.load_function("normalize")?,
            stream,
        })
    }

    /// `output = input · weight`, all in row-major order.
    pub fn matmul(
        &self,
        input: &CudaSlice<f32>,
        weight: &CudaSlice<f32>,
        output: &mut CudaSlice<f32>,
        [rows, inner, width]: [usize; 3],
    ) -> Result<()> {
        assert!(
            input.len() >= rows * inner
                && weight.len() >= inner * width
                && output.len() >= rows * width
        );
        let [n, k, m] = [rows, inner, width].map(|extent| extent as i32);
        let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
        let config =
            GemmConfig { transa, transb, m, n, k, alpha: 1.0, lda: m, ldb: k, beta: 0.0, ldc: m };
        // SAFETY: the three slices hold the shapes, as asserted.
        Ok(unsafe { self.blas.gemm(config, weight, input, output) }?)
    }

    pub fn relu(&self, x: &mut CudaSlice<f32>) -> Result<()> {
        let count = x.len() as u32;
        // SAFETY: the kernel takes a pointer and the number of its elements.
        unsafe {
            self.stream
                .launch_builder(&self.relu)
                .arg(x)
                .arg(&count)
                .launch(LaunchConfig::for_num_elems(count))
        }?;
        Ok(())
    }

    pub fn shifted_exp(&self, x: &mut CudaSlice<f32>, shape: [usize; 2]) -> Result<()> {
        self.by_rows(&self.shifted_exp, x, shape)
    }

    pub fn normalize(&self, x: &mut CudaSlice<f32>, shape: [usize; 2]) -> Result<()> {
        self.by_rows(&self.normalize, x, shape)
    }

    fn by_rows(
        &self,
        kernel: &CudaFunction,
        x: &mut CudaSlice<f32>,
        shape: [usize; 2],
    ) -> Result<()> {
        assert!(x.len() >= shape[0] * shape[1]);
        let [rows, width] = shape.map(|extent| extent as u32);
        // SAFETY: both such kernels take a pointer and its shape, which the slice holds.
        unsafe {
            self.stream
                .launch_builder(kernel)
                .arg(x)
                .arg(&rows)
                .arg(&width)
                .launch(LaunchConfig::for_num_elems(rows))
        }?;
        Ok(())
    }
}
