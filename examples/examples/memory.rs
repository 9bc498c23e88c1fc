//! Finds who holds host memory at the peak, and a leak.

use std::hint::black_box;

use opscope::memory::{self, Device, TrackingAllocator};
use opscope::{Config, profile_op, profile_scope};

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(std::alloc::System, 1024);

const WIDTH: usize = 1024;

#[profile_op]
fn load_weights() -> Vec<Vec<f32>> {
    let _tag = memory::tag("weights");
    let layer = |index| {
        let weight = vec![0.01; WIDTH * WIDTH];
        memory::name(Device::Host, weight.as_ptr() as u64, &format!("layer{index}"));
        weight
    };
    (0..3).map(layer).collect()
}

#[profile_op]
fn linear(input: &[f32], weight: &[f32]) -> Vec<f32> {
    weight.chunks(WIDTH).map(|row| row.iter().zip(input).map(|(w, x)| w * x).sum()).collect()
}

/// Its scores are the largest block, and are gone when it returns.
#[profile_op]
fn attention(input: &[f32]) -> Vec<f32> {
    let _tag = memory::tag("scores");
    let mut scores = Vec::with_capacity(2 * WIDTH * WIDTH);
    scores.extend(
        (0..2 * WIDTH * WIDTH).map(|index| input[index % WIDTH] * input[index / WIDTH % WIDTH]),
    );
    scores.chunks(2 * WIDTH).map(|row| row.iter().sum::<f32>().tanh()).collect()
}

/// Nothing ever trims the cache.
#[profile_op]
fn remember(cache: &mut Vec<Vec<f32>>, state: &[f32]) {
    let _tag = memory::tag("kv_cache");
    cache.push(state.repeat(64));
}

fn main() -> Result<(), opscope::Error> {
    let profiler = Config::from_env()?.gpu(false).start()?;
    let (weights, mut cache) = (load_weights(), Vec::new());
    let mut step = || {
        profile_scope!("step");
        let activations = memory::tag("activations");
        let hidden = weights.iter().fold(vec![1.0; WIDTH], |input, weight| linear(&input, weight));
        drop(activations);
        remember(&mut cache, black_box(&attention(&hidden)));
    };

    step();
    let after_warm_up = memory::snapshot();
    (0..20).for_each(|_| step());
    let growth = memory::snapshot().since(&after_warm_up);

    println!("{}", profiler.finish()?);
    println!("What 20 steps left behind:\n{growth}");
    Ok(())
}
