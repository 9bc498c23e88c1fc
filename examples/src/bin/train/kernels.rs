//! The built-in operators: plain functions, each with one attribute.

use std::sync::atomic::{AtomicU16, Ordering};

use opscope::profile_op;

use crate::matrix::Matrix;

/// The percentage of its rows that `matmul` computes again for nothing: a regression on demand.
/// It is set before any operator is pushed, so relaxed loads see it.
pub static WASTED_PERCENT: AtomicU16 = AtomicU16::new(0);

#[profile_op(
    domain = "blas",
    args(m = a.rows, n = b.columns, k = a.columns),
    flops = 2 * a.rows * b.columns * a.columns,
)]
pub fn matmul(a: &Matrix, b: &Matrix) -> Matrix {
    assert_eq!(a.columns, b.rows, "inner dimensions differ");
    let mut product = Matrix::zeros(a.rows, b.columns);
    let wasted = a.rows * usize::from(WASTED_PERCENT.load(Ordering::Relaxed));
    for row in (0..a.rows).cycle().take(a.rows + (wasted + 50) / 100) {
        product.row_mut(row).fill(0.0);
        for (k, &scale) in a.row(row).iter().enumerate() {
            add_scaled(product.row_mut(row), b.row(k), scale);
        }
    }
    product
}

#[profile_op(bytes = 2 * x.bytes())]
pub fn transpose(x: &Matrix) -> Matrix {
    Matrix::from_fn(x.columns, x.rows, |row, column| x.row(column)[row])
}

#[profile_op(bytes = 2 * x.bytes())]
pub fn add_bias(x: &Matrix, bias: &Matrix) -> Matrix {
    let mut sum = x.clone();
    (0..x.rows).for_each(|row| add_scaled(sum.row_mut(row), bias.row(0), 1.0));
    sum
}

#[profile_op(bytes = x.bytes())]
pub fn sum_rows(x: &Matrix) -> Matrix {
    let mut sum = Matrix::zeros(1, x.columns);
    (0..x.rows).for_each(|row| add_scaled(&mut sum.values, x.row(row), 1.0));
    sum
}

#[profile_op(bytes = 3 * a.bytes())]
pub fn multiply(a: &Matrix, b: &Matrix) -> Matrix {
    a.zip(b, |a, b| a * b)
}

#[profile_op(bytes = 3 * a.bytes())]
pub fn subtract(a: &Matrix, b: &Matrix) -> Matrix {
    a.zip(b, |a, b| a - b)
}

#[profile_op]
pub fn sigmoid(x: &Matrix) -> Matrix {
    x.map(|x| 1.0 / (1.0 + (-x).exp()))
}

#[profile_op]
pub fn softmax(x: &Matrix) -> Matrix {
    let mut shares = x.clone();
    for row in shares.values.chunks_mut(x.columns) {
        let largest = row.iter().copied().fold(f32::MIN, f32::max);
        row.iter_mut().for_each(|x| *x = (*x - largest).exp());
        let sum: f32 = row.iter().sum();
        row.iter_mut().for_each(|x| *x /= sum);
    }
    shares
}

#[profile_op(flops = 2 * weights.values.len())]
pub fn sgd_update(weights: &mut Matrix, gradient: &Matrix, learning_rate: f32) {
    add_scaled(&mut weights.values, &gradient.values, -learning_rate);
}

fn add_scaled(target: &mut [f32], source: &[f32], scale: f32) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += scale * source);
}
