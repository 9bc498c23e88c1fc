//! An inference loop on rayon, annotated so that `opscope explain` can follow it across threads.
//! `docs/your-engine.md` walks through it.
//!
//! ```sh
//! OPSCOPE_TRACE=rayon.opscope OPSCOPE_REPORT=- cargo run --release --example rayon
//! opscope explain rayon.opscope
//! ```

use opscope::{bind, bind_each, profile_op, profile_scope, waiting};
use rayon::prelude::*;

const HEADS: usize = 4;
const ROWS: usize = 128;
const WIDTH: usize = 256;
/// The rows in one job. Each call of a bound closure is timed, so it should be worth microseconds.
const ROWS_IN_JOB: usize = 16;

fn dot(x: &[f32], y: &[f32]) -> f32 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

#[profile_op(flops = 2 * input.len() * WIDTH)]
fn matmul(input: &[f32], weights: &[f32]) -> Vec<f32> {
    let mut output = vec![0.0; input.len()];
    let job = bind_each(|(output, input): (&mut [f32], &[f32])| {
        for (output, row) in output.chunks_mut(WIDTH).zip(input.chunks(WIDTH)) {
            output
                .iter_mut()
                .zip(weights.chunks(WIDTH))
                .for_each(|(out, column)| *out = dot(row, column));
        }
    });
    // While this thread waits, rayon gives it jobs: these, or another head's that it has stolen. The
    // mark keeps them all out of this call's self time, and each job counts for the call that bound it.
    let wait = waiting();
    let size = ROWS_IN_JOB * WIDTH;
    output.par_chunks_mut(size).zip(input.par_chunks(size)).for_each(job);
    drop(wait);
    output
}

/// One parallel iterator, whose items each run another.
#[profile_op]
fn attention(input: &[f32], weights: &[f32]) -> Vec<f32> {
    let head = bind_each(|input: &[f32]| {
        profile_scope!("head");
        matmul(input, weights)
    });
    let _waiting = waiting();
    input.par_chunks(input.len() / HEADS).map(head).collect::<Vec<_>>().concat()
}

/// It runs on one thread, while the others have nothing to do.
#[profile_op]
fn normalize(values: &mut [f32]) {
    for _ in 0..8 {
        for row in values.chunks_mut(WIDTH) {
            let sum: f32 = row.iter().map(|value| value.tanh().exp()).sum();
            row.iter_mut().for_each(|value| *value = value.tanh().exp() / sum);
        }
    }
}

#[profile_op(args(request))]
fn infer(request: usize, weights: &[f32]) -> f32 {
    let mut values = attention(&vec![request as f32 / 100.0; ROWS * WIDTH], weights);
    normalize(&mut values);
    values[0]
}

fn main() -> Result<(), rayon::ThreadPoolBuildError> {
    let pool =
        rayon::ThreadPoolBuilder::new().thread_name(|index| format!("worker {index}")).build()?;
    let weights = vec![0.01; WIDTH * WIDTH];
    for request in 0..20 {
        profile_scope!("request");
        // `install` runs the closure on a worker and blocks until it returns. Bind first, and then wait.
        let work = bind(|| infer(request, &weights));
        let _waiting = waiting();
        std::hint::black_box(pool.install(work));
    }
    Ok(())
}
