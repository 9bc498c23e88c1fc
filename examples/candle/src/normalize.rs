//! A custom candle operator.

use candle_core::backend::BackendStorage;
use candle_core::op::{Div, Maximum, ReduceOp, Sqr, Sqrt};
use candle_core::{CpuStorage, CudaStorage, CustomOp1, Layout, Result, Shape, bail};
use opscope::profile_op;

/// The least length that a row is divided by, so that a row of zeros stays one.
const SHORTEST: f32 = 1e-12;

/// Scales each row of a matrix to length one.
pub struct Normalize;

#[profile_op(domain = "example")]
impl CustomOp1 for Normalize {
    #[profile_op(skip)]
    fn name(&self) -> &'static str {
        "normalize"
    }

    #[profile_op(args(shape = ?layout.dims()), flops = 3 * layout.shape().elem_count())]
    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (_, width) = layout.shape().dims2()?;
        let Some((start, end)) = layout.contiguous_offsets() else {
            bail!("normalize needs a contiguous matrix");
        };
        let mut values = storage.as_slice::<f32>()?[start..end].to_vec();
        for row in values.chunks_mut(width.max(1)) {
            let length = row.iter().map(|x| x * x).sum::<f32>().sqrt().max(SHORTEST);
            row.iter_mut().for_each(|x| *x /= length);
        }
        Ok((CpuStorage::F32(values), layout.shape().clone()))
    }

    #[profile_op(args(shape = ?layout.dims()), flops = 3 * layout.shape().elem_count())]
    fn cuda_fwd(&self, storage: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        Ok((normalize_with_kernels(storage, layout)?, layout.shape().clone()))
    }
}

/// [`Normalize`], made of the kernels that every backend has.
pub fn normalize_with_kernels<S: BackendStorage>(storage: &S, layout: &Layout) -> Result<S> {
    let (rows, _) = layout.shape().dims2()?;
    let (matrix, column) = (Layout::contiguous(layout.shape()), Layout::contiguous((rows, 1)));
    let squares = storage.unary_impl::<Sqr>(layout)?.reduce_op(ReduceOp::Sum, &matrix, &[1])?;
    let lengths = squares.unary_impl::<Sqrt>(&column)?;
    let shortest = lengths.affine(&column, 0.0, SHORTEST.into())?;
    let lengths = lengths.binary_impl::<Maximum>(&shortest, &column, &column)?;
    storage.binary_impl::<Div>(&lengths, layout, &column.broadcast_as(layout.shape())?)
}
