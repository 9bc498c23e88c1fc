//! Pushes kernels to an engine. The operators are unnamed, because each kernel has its own row.

use opscope_engine::{Engine, Op, Var};

use crate::matrix::Matrix;

/// A matrix that may not have been computed yet.
pub type Tensor = Var<Matrix>;

pub fn unary(engine: &dyn Engine, kernel: fn(&Matrix) -> Matrix, x: &Tensor) -> Tensor {
    let result = Tensor::default();
    let (x, output) = (x.clone(), result.clone());
    engine.push(Op::unnamed().reads(&x).writes(&output).run(move |cx| {
        *cx.write(&output)? = kernel(&*cx.read(&x)?);
        Ok(())
    }));
    result
}

pub type Binary = fn(&Matrix, &Matrix) -> Matrix;

pub fn binary(engine: &dyn Engine, kernel: Binary, a: &Tensor, b: &Tensor) -> Tensor {
    let result = Tensor::default();
    binary_into(engine, kernel, a, b, &result);
    result
}

pub fn binary_into(engine: &dyn Engine, kernel: Binary, a: &Tensor, b: &Tensor, output: &Tensor) {
    let (a, b, output) = (a.clone(), b.clone(), output.clone());
    engine.push(Op::unnamed().reads(&a).reads(&b).writes(&output).run(move |cx| {
        *cx.write(&output)? = kernel(&*cx.read(&a)?, &*cx.read(&b)?);
        Ok(())
    }));
}
