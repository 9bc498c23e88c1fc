//! `profile_function` beside criterion on short functions, and what collectors cost in a recording.
//!
//! It fails if the two differ by more than 20% on any function.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Duration;

use criterion::Criterion;
use opscope::measure::{self, Options};
use opscope::{Config, profile_function, profile_op};
use opscope_benches::{median, per_call, shuffled_rounds};

const ROUNDS: usize = 7;
const TOLERANCE: f64 = 0.2;

/// A chain of dependent steps, which the optimiser cannot shorten.
#[inline(never)]
fn mix<const STEPS: usize>(seed: u64) -> u64 {
    (0..STEPS).fold(seed, |x, _| (x ^ (x >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9))
}

fn by_opscope(function: impl FnMut() -> u64, metrics: &[&str]) -> f64 {
    let mut collectors = measure::collectors(metrics).expect("the names are valid");
    let result = profile_function(function, &mut collectors, &Options::new());
    result.ok().and_then(|result| result.metrics[0].statistics).expect("a wall time").median
}

/// The estimate that criterion prints, from the file that it stores it in.
fn by_criterion(mut function: impl FnMut() -> u64) -> f64 {
    let folder = tempfile::tempdir().expect("a temporary folder");
    Criterion::default()
        .output_directory(folder.path())
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400))
        .nresamples(2000)
        .bench_function("mix", |bencher| bencher.iter(&mut function));
    let stored =
        std::fs::read(folder.path().join("mix/new/estimates.json")).expect("its estimates");
    let estimates: serde_json::Value = serde_json::from_slice(&stored).expect("JSON");
    estimates["slope"]["point_estimate"].as_f64().expect("a slope")
}

/// Criterion's figure, ours, and ours with collectors.
fn compare<const STEPS: usize>() -> [f64; 3] {
    // Each call waits for the last, so that the time does not hang on how the loop is laid out.
    let function = || {
        let mut state = 1;
        move || {
            state = mix::<STEPS>(state);
            state
        }
    };
    let mut rounds = shuffled_rounds(ROUNDS, 3, |case| match case {
        0 => by_criterion(function()),
        1 => by_opscope(function(), &[]),
        _ => by_opscope(function(), &["cpu_time", "task_clock", "minor_faults"]),
    });
    [0, 1, 2].map(|case| median(std::mem::take(&mut rounds[case])))
}

#[profile_op]
#[inline(never)]
fn plain(n: u64) -> u64 {
    black_box(n)
}

#[profile_op(args(n = n % 4))]
#[inline(never)]
fn sized(n: u64) -> u64 {
    black_box(n)
}

type Site = fn(u64) -> u64;

fn in_a_recording() {
    let new = || Config::new().gpu(false);
    let elsewhere = || new().metrics("other", ["cpu_time"]).split_by("other", "n");
    let cases: [(&str, Config, Site); 7] = [
        ("a plain site", new(), plain),
        ("the same, with rules for another", elsewhere(), plain),
        ("a site with an argument", new(), sized),
        ("the same, with rules for another", elsewhere(), sized),
        ("the same, split by it", new().split_by("sized", "n"), sized),
        ("a plain site with cpu_time", new().metrics("plain", ["cpu_time"]), plain),
        ("a plain site with one perf event", new().metrics("plain", ["minor_faults"]), plain),
    ];
    let results = shuffled_rounds(ROUNDS, cases.len(), |case| {
        let (_, config, site) = &cases[case];
        let _profiler = config.clone().start().expect("the recording starts");
        site(0);
        per_call(if case < 5 { 1_000_000 } else { 30_000 }, site)
    });
    println!("\n{:36}{:>10}", "in a recording", "ns a call");
    for ((name, ..), results) in cases.iter().zip(results) {
        println!("{name:36}{:10.1}", median(results));
    }
}

fn main() -> ExitCode {
    let figures = [compare::<3>(), compare::<30>(), compare::<300>()];
    println!("\nns a call: criterion   opscope  with collectors");
    let mut agree = true;
    for [criterion, alone, collecting] in figures {
        let off = |ours: f64| ours / criterion - 1.0;
        let [first, second] =
            [alone, collecting].map(|ns| format!("{ns:.2} ({:+.1}%)", 100.0 * off(ns)));
        println!("{criterion:20.2}  {first}  {second}");
        agree &= off(alone).abs() <= TOLERANCE && off(collecting).abs() <= TOLERANCE;
    }
    in_a_recording();
    if agree { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
