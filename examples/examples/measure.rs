//! Compares two matrix products, and then shows the same metrics by shape in a recording.
//!
//! `cargo run --release --example measure`. With `--features opscope/perf` it also reads the CPU's
//! counters.

use std::alloc::System;
use std::hint::black_box;

use opscope::measure::{self, Comparison, Options};
use opscope::memory::TrackingAllocator;
use opscope::{Config, profile_function, profile_op};

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(System, 0);

/// An unoptimised build takes far longer, and its figures say little.
const SIZE: usize = if cfg!(debug_assertions) { 32 } else { 256 };

type Product = fn(&[f32], &[f32], usize) -> Vec<f32>;

/// Each element is a dot product, which walks down a column of `b`.
#[profile_op(args(n), flops = 2 * n * n * n)]
fn by_columns(a: &[f32], b: &[f32], n: usize) -> Vec<f32> {
    let dot = |at: usize| (0..n).map(|k| a[at / n * n + k] * b[k * n + at % n]).sum();
    (0..n * n).map(dot).collect()
}

/// Each row is a sum of the rows of `b`, which are read in order.
#[profile_op(args(n), flops = 2 * n * n * n)]
fn by_rows(a: &[f32], b: &[f32], n: usize) -> Vec<f32> {
    let mut c = vec![0.0; n * n];
    for (c_row, a_row) in c.chunks_mut(n).zip(a.chunks(n)) {
        for (weight, b_row) in a_row.iter().zip(b.chunks(n)) {
            c_row.iter_mut().zip(b_row).for_each(|(c, b)| *c += weight * b);
        }
    }
    c
}

fn main() -> Result<(), opscope::Error> {
    let matrix = |step: usize| Vec::from_iter((0..SIZE * SIZE).map(|at| (at * step % 7) as f32));
    let (a, b) = (matrix(3), matrix(5));
    assert_eq!(by_columns(&a, &b, SIZE), by_rows(&a, &b, SIZE));
    let products: [(&str, Product); 2] = [("by_columns", by_columns), ("by_rows", by_rows)];

    let metrics = ["cpu_time", "page_faults", "peak_bytes", "ipc", "cache_misses"];
    let (mut collectors, mut table) = (measure::collectors(metrics)?, Comparison::default());
    for (name, product) in products {
        let call = || product(black_box(&a), black_box(&b), black_box(SIZE));
        table.push(profile_function(call, &mut collectors, &Options::new().name(name))?);
    }
    println!("{table}");

    let config = Config::new().gpu(false).split_by("by_*", "n");
    let profiler = config.metrics("by_*", ["cpu_time", "peak_bytes"]).start()?;
    for n in [SIZE / 4, SIZE].repeat(5) {
        for (_, product) in products {
            black_box(product(&a[..n * n], &b[..n * n], n));
        }
    }
    println!("{}", profiler.finish()?);
    Ok(())
}
