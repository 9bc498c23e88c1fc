//! What a span costs, beside the floor. Arguments pick cases by a part of their name.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use opscope::{Config, OnFull, profile_op};
use opscope_benches::{cpu_time, floor, median, per_call, shuffled_rounds};

const CALLS: u64 = 1_000_000;
const ROUNDS: usize = 21;

#[inline(never)]
fn bare(value: u64) -> u64 {
    black_box(value)
}

#[inline(never)]
#[profile_op]
fn operator(value: u64) -> u64 {
    black_box(value)
}

fn recorded(config: Config, spans: u64, measure: impl FnOnce() -> f64) -> f64 {
    let profiler = config.start().expect("the recording starts");
    let figure = measure();
    let report = profiler.finish().expect("the recording finishes");
    assert_eq!(report.lost.events, 0, "a figure counts only if nothing was lost");
    assert_eq!(report.rows.iter().map(|row| row.count).sum::<u64>(), spans);
    figure
}

fn aggregates(threads: u64) -> f64 {
    recorded(Config::new(), threads * CALLS, || {
        std::thread::scope(|scope| {
            let workers: Vec<_> =
                (0..threads).map(|_| scope.spawn(|| per_call(CALLS, operator))).collect();
            workers.into_iter().map(|worker| worker.join().expect("no panic")).sum::<f64>()
                / threads as f64
        })
    })
}

/// The floor on two threads at once: cores that share hardware slow each other down.
fn floor_on_two_threads() -> f64 {
    std::thread::scope(|scope| {
        let other = scope.spawn(|| floor(CALLS));
        (floor(CALLS) + other.join().expect("no panic")) / 2.0
    })
}

/// A burst into a pool that a longer burst has warmed, while the writer writes.
fn traced(trace: &Path) -> f64 {
    recorded(Config::new().trace(trace), 3 * CALLS, || {
        per_call(2 * CALLS, operator);
        opscope::dump().expect("the trace is written");
        per_call(CALLS, operator)
    })
}

fn all_cpu(trace: &Path) -> f64 {
    let before = cpu_time();
    recorded(Config::new().trace(trace).on_full(OnFull::Wait), 4 * CALLS, || {
        per_call(4 * CALLS, operator)
    });
    (cpu_time() - before).as_nanos() as f64 / (4 * CALLS) as f64
}

fn trace_bytes(trace: &Path) -> f64 {
    let config = Config::new().trace(trace).flush_period(Duration::from_secs(1));
    recorded(config, CALLS, || per_call(CALLS, operator));
    trace.metadata().expect("the trace exists").len() as f64 / CALLS as f64
}

type Case = (&'static str, fn(&Path) -> f64);

const CASES: &[Case] = &[
    ("floor", |_| floor(CALLS)),
    ("floor, two threads", |_| floor_on_two_threads()),
    ("bare call", |_| per_call(10 * CALLS, bare)),
    ("idle site", |_| per_call(10 * CALLS, operator)),
    ("aggregates only", |_| aggregates(1)),
    ("aggregates only, two threads", |_| aggregates(2)),
    ("with a trace", traced),
    ("all CPU, with a trace", all_cpu),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let is_wanted = |name: &str| {
        name == "floor" || wanted.is_empty() || wanted.iter().any(|part| name.contains(part))
    };
    let cases: Vec<_> = CASES.iter().filter(|(name, _)| is_wanted(name)).collect();
    let folder = tempfile::tempdir().expect("a temporary folder");
    let trace = folder.path().join("trace.json");
    let results = shuffled_rounds(ROUNDS, cases.len(), |case| {
        let _ = std::fs::remove_file(&trace);
        cases[case].1(&trace)
    });
    let floor = median(results[0].clone());
    println!("{:32} {:>8} {:>8} {:>8}", "ns per span", "median", "best", "× floor");
    for ((name, _), figures) in cases.iter().zip(results) {
        let (best, median) = (figures.iter().copied().fold(f64::MAX, f64::min), median(figures));
        println!("{name:32} {median:8.2} {best:8.2} {:8.2}", median / floor);
    }
    println!("trace size: {:.1} bytes per span", trace_bytes(&trace));
}
