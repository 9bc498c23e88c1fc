//! Generated data: noisy points on three interleaved spirals, which no straight line separates.

use std::f32::consts::TAU;

use fastrand::Rng;
use opscope::profile_op;

use crate::matrix::Matrix;
use crate::tensor::Tensor;

pub const FEATURES: usize = 2;
pub const CLASSES: usize = 3;
const BATCHES: usize = 16;
pub const BATCH_SIZE: usize = 128;

pub struct Batch {
    pub points: Tensor,
    /// One-hot.
    pub labels: Tensor,
}

#[profile_op(name = "generate_data", domain = "io")]
pub fn spirals(random: &mut Rng) -> Vec<Batch> {
    (0..BATCHES).map(|_| batch(random)).collect()
}

fn batch(random: &mut Rng) -> Batch {
    let mut points = Matrix::zeros(BATCH_SIZE, FEATURES);
    let mut labels = Matrix::zeros(BATCH_SIZE, CLASSES);
    for row in 0..BATCH_SIZE {
        let (class, along) = (row % CLASSES, random.f32());
        let turns = class as f32 / CLASSES as f32 + 0.7 * along + 0.1 * random.f32();
        let (radius, angle) = (0.2 + 2.8 * along, TAU * turns);
        points.row_mut(row).copy_from_slice(&[radius * angle.cos(), radius * angle.sin()]);
        labels.row_mut(row)[class] = 1.0;
    }
    Batch { points: Tensor::new(points), labels: Tensor::new(labels) }
}
