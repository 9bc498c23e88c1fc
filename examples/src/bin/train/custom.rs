//! Two custom operators, forward and backward. Each pushes built-in operators as sub-operators,
//! and all but `Swish` also wait for one and compute on its result in their own body.

use opscope_engine::{Engine, Op, Var};

use crate::kernels::{multiply, sigmoid, softmax, subtract};
use crate::tensor::{Tensor, binary, binary_into, unary};

/// `x * sigmoid(x)`.
pub fn swish(engine: &dyn Engine, x: &Tensor) -> Tensor {
    let result = Tensor::default();
    let (x, output) = (x.clone(), result.clone());
    engine.push(Op::custom("Swish").reads(&x).writes(&output).run(move |cx| {
        let gate = unary(cx, sigmoid, &x);
        binary_into(cx, multiply, &x, &gate, &output);
        Ok(())
    }));
    result
}

/// The gradient at the input `x`, given the one at the output.
pub fn swish_backward(engine: &dyn Engine, x: &Tensor, gradient: &Tensor) -> Tensor {
    let result = Tensor::default();
    let (x, gradient, output) = (x.clone(), gradient.clone(), result.clone());
    let op = Op::custom_backward("Swish").reads(&x).reads(&gradient).writes(&output);
    engine.push(op.run(move |cx| {
        let gate = unary(cx, sigmoid, &x);
        let slope = cx.read(&x)?.zip(&*cx.read(&gate)?, |x, gate| gate * (1.0 + x * (1.0 - gate)));
        binary_into(cx, multiply, &gradient, &Var::new(slope), &output);
        Ok(())
    }));
    result
}

/// The mean cross entropy between the softmax of `scores` and one-hot `labels`.
pub fn softmax_loss(engine: &dyn Engine, scores: &Tensor, labels: &Tensor) -> Var<f32> {
    let result = Var::default();
    let (scores, labels, loss) = (scores.clone(), labels.clone(), result.clone());
    let op = Op::custom("SoftmaxLoss").reads(&scores).reads(&labels).writes(&loss);
    engine.push(op.run(move |cx| {
        let shares = unary(cx, softmax, &scores);
        let surprise = |share: f32, label: f32| -label * share.max(f32::MIN_POSITIVE).ln();
        let terms = cx.read(&shares)?.zip(&*cx.read(&labels)?, surprise);
        *cx.write(&loss)? = terms.values.iter().sum::<f32>() / terms.rows as f32;
        Ok(())
    }));
    result
}

/// The gradient of the loss at `scores`.
pub fn softmax_loss_backward(engine: &dyn Engine, scores: &Tensor, labels: &Tensor) -> Tensor {
    let result = Tensor::default();
    let (scores, labels, output) = (scores.clone(), labels.clone(), result.clone());
    let op = Op::custom_backward("SoftmaxLoss").reads(&scores).reads(&labels).writes(&output);
    engine.push(op.run(move |cx| {
        let misses = binary(cx, subtract, &unary(cx, softmax, &scores), &labels);
        let misses = cx.read(&misses)?;
        *cx.write(&output)? = misses.map(|miss| miss / misses.rows as f32);
        Ok(())
    }));
    result
}
