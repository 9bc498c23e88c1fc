//! A small network with no annotations, for `opscope run --sample`. It packs its weights again for every product.

use std::hint::black_box;
use std::sync::mpsc;

const WIDTH: usize = 256;
const BATCH: usize = 4;

/// Lays a square matrix out by columns.
#[inline(never)]
fn pack(weights: &[f32]) -> Vec<f32> {
    (0..WIDTH * WIDTH).map(|index| weights[index % WIDTH * WIDTH + index / WIDTH]).collect()
}

#[inline(never)]
fn multiply(inputs: &[f32], columns: &[f32]) -> Vec<f32> {
    let mut outputs = Vec::with_capacity(inputs.len());
    for row in inputs.chunks(WIDTH) {
        for column in columns.chunks(WIDTH) {
            outputs.push(row.iter().zip(column).map(|(input, weight)| input * weight).sum());
        }
    }
    outputs
}

#[inline(never)]
fn layer(inputs: &[f32], weights: &[f32]) -> Vec<f32> {
    let mut outputs = multiply(inputs, &pack(weights));
    for output in &mut outputs {
        *output = output.tanh();
    }
    outputs
}

#[inline(never)]
fn load_batch(seed: usize) -> Vec<f32> {
    let noise =
        |index: usize| (0..48).map(|wave| ((seed + index * wave) as f32).sin()).sum::<f32>();
    (0..BATCH * WIDTH).map(noise).collect()
}

fn main() -> std::io::Result<()> {
    let (batches, loaded) = mpsc::sync_channel(2);
    let load = move || (0..1000).try_for_each(|seed| batches.send(load_batch(seed)));
    std::thread::Builder::new().name("loader".to_owned()).spawn(load)?;
    let weights = black_box(vec![0.01; WIDTH * WIDTH]);
    for batch in loaded {
        black_box((0..4).fold(batch, |values, _| layer(&values, &weights)));
    }
    Ok(())
}
