//! A multilayer perceptron, trained by stochastic gradient descent. Nothing here waits: it only
//! pushes, and the work is charged to the scope that pushed it, on whichever thread it runs.

use fastrand::Rng;
use opscope::{counter, profile_op};
use opscope_engine::{Engine, Op, Var};

use crate::custom::{softmax_loss, softmax_loss_backward, swish, swish_backward};
use crate::data::{BATCH_SIZE, Batch};
use crate::kernels::{add_bias, matmul, sgd_update, sum_rows, transpose};
use crate::matrix::Matrix;
use crate::tensor::{Tensor, binary, unary};

const LEARNING_RATE: f32 = 0.2;

struct Linear {
    weights: Tensor,
    bias: Tensor,
}

impl Linear {
    fn new(inputs: usize, outputs: usize, random: &mut Rng) -> Self {
        let bound = (6.0 / inputs as f32).sqrt();
        let weights = Matrix::from_fn(inputs, outputs, |_, _| bound * (2.0 * random.f32() - 1.0));
        Self { weights: Tensor::new(weights), bias: Tensor::new(Matrix::zeros(1, outputs)) }
    }

    fn apply(&self, engine: &dyn Engine, input: &Tensor) -> Tensor {
        binary(engine, add_bias, &binary(engine, matmul, input, &self.weights), &self.bias)
    }

    fn input_gradient(&self, engine: &dyn Engine, gradient: &Tensor) -> Tensor {
        binary(engine, matmul, gradient, &unary(engine, transpose, &self.weights))
    }

    fn learn(&self, engine: &dyn Engine, input: &Tensor, gradient: &Tensor) {
        let weights_gradient = binary(engine, matmul, &unary(engine, transpose, input), gradient);
        descend(engine, self.weights.clone(), weights_gradient);
        descend(engine, self.bias.clone(), unary(engine, sum_rows, gradient));
    }
}

/// Updates in place: the engine holds it back until the earlier readers of the old values are done.
fn descend(engine: &dyn Engine, parameters: Tensor, gradient: Tensor) {
    engine.push(Op::unnamed().reads(&gradient).writes(&parameters).run(move |cx| {
        sgd_update(&mut *cx.write(&parameters)?, &*cx.read(&gradient)?, LEARNING_RATE);
        Ok(())
    }));
}

/// What the backward pass needs of one layer's forward pass.
struct Activation {
    input: Tensor,
    output: Tensor,
}

pub struct Network {
    layers: Vec<Linear>,
}

impl Network {
    pub fn new(widths: &[usize], random: &mut Rng) -> Self {
        Self {
            layers: widths.windows(2).map(|pair| Linear::new(pair[0], pair[1], random)).collect(),
        }
    }

    /// Pushes one training step, and gives the loss before it.
    #[profile_op(name = "step")]
    pub fn step(&self, engine: &dyn Engine, batch: &Batch) -> Var<f32> {
        let (activations, scores) = self.forward(engine, &batch.points);
        let loss = softmax_loss(engine, &scores, &batch.labels);
        self.backward(engine, &activations, &scores, &batch.labels);
        counter!("samples", += BATCH_SIZE);
        loss
    }

    #[profile_op(name = "forward")]
    fn forward(&self, engine: &dyn Engine, points: &Tensor) -> (Vec<Activation>, Tensor) {
        let mut activations = Vec::new();
        let mut output = points.clone();
        for layer in &self.layers {
            let input = if activations.is_empty() { output } else { swish(engine, &output) };
            output = layer.apply(engine, &input);
            activations.push(Activation { input, output: output.clone() });
        }
        (activations, output)
    }

    #[profile_op(name = "backward")]
    fn backward(
        &self,
        engine: &dyn Engine,
        saved: &[Activation],
        scores: &Tensor,
        labels: &Tensor,
    ) {
        let mut gradient = softmax_loss_backward(engine, scores, labels);
        for index in (1..self.layers.len()).rev() {
            let layer = &self.layers[index];
            let below = layer.input_gradient(engine, &gradient);
            layer.learn(engine, &saved[index].input, &gradient);
            gradient = swish_backward(engine, &saved[index - 1].output, &below);
        }
        self.layers[0].learn(engine, &saved[0].input, &gradient);
    }
}

#[cfg(test)]
mod tests {
    use opscope_engine::Naive;

    use super::*;
    use crate::data::{CLASSES, FEATURES, spirals};

    /// A step moves each weight by the learning rate times the slope of the loss, which is
    /// measured here by finite differences. The first layer's slopes cross every backward pass.
    #[test]
    fn a_step_follows_the_gradient() {
        let engine = Naive::new();
        let batch = &spirals(&mut Rng::with_seed(1))[0];
        let step_from = |index: usize, nudge: f32| {
            let mut network = Network::new(&[FEATURES, 4, 4, CLASSES], &mut Rng::with_seed(2));
            let mut before = network.layers[0].weights.get(&engine).unwrap();
            before.values[index] += nudge;
            network.layers[0].weights = Tensor::new(before.clone());
            let loss = network.step(&engine, batch).get(&engine).unwrap();
            let after = network.layers[0].weights.get(&engine).unwrap();
            (loss, (before.values[index] - after.values[index]) / LEARNING_RATE)
        };
        for index in 0..FEATURES * 4 {
            let measured = (step_from(index, 0.01).0 - step_from(index, -0.01).0) / 0.02;
            let (_, computed) = step_from(index, 0.0);
            assert!((measured - computed).abs() < 1e-3, "{index}: {measured} against {computed}");
        }
    }
}
