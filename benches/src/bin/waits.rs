//! Two ways in which a program could be made to wait for the profiler.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::Builder;
use std::time::{Duration, Instant};

use opscope::{Config, enter_scope};
use opscope_benches::median;

const THREADS: usize = 1000;
const NAMES: usize = 1000;

/// How long the first scope of a new thread takes.
fn first_scope() -> Duration {
    let timed = || {
        let start = Instant::now();
        drop(enter_scope!("first"));
        start.elapsed()
    };
    std::thread::spawn(timed).join().expect("no panic")
}

fn first_scopes_during_a_report() {
    let profiler = Config::new().start().expect("the recording starts");
    let names = Vec::from_iter((0..NAMES).map(|n| format!("name {n}")));
    let (barrier, is_done) = (Barrier::new(THREADS + 1), AtomicBool::new(false));
    std::thread::scope(|threads| {
        for _ in 0..THREADS {
            let work = || {
                names.iter().for_each(|name| drop(enter_scope!(name)));
                barrier.wait();
                barrier.wait();
            };
            Builder::new().stack_size(256 << 10).spawn_scoped(threads, work).expect("a thread");
        }
        barrier.wait();
        let reporter = threads.spawn(|| {
            let start = Instant::now();
            assert!(opscope::report().rows.len() >= NAMES);
            is_done.store(true, Relaxed);
            start.elapsed()
        });
        let mut waits = vec![first_scope()];
        while !is_done.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(2));
            waits.push(first_scope());
        }
        let (report, longest) = (reporter.join().expect("no panic"), waits.iter().max());
        println!(
            "a report of {THREADS} threads and {NAMES} names took {report:.2?}; meanwhile {} new \
             threads' first scopes took {:.0} µs in the middle, and at most {:.2?}",
            waits.len(),
            median(waits.iter().map(|wait| wait.as_secs_f64() * 1e6).collect()),
            longest.copied().unwrap_or_default()
        );
        barrier.wait();
    });
    profiler.finish().expect("the recording finishes");
}

fn nested_custom_operators(depth: usize) {
    let profiler = Config::new().start().expect("the recording starts");
    let start = Instant::now();
    let open = Vec::from_iter((0..depth).map(|_| enter_scope!("again", custom)));
    open.into_iter().rev().for_each(drop);
    println!("custom operators {depth} deep: {:.2?}", start.elapsed());
    profiler.finish().expect("the recording finishes");
}

fn main() {
    first_scopes_during_a_report();
    [1000, 10_000].into_iter().for_each(nested_custom_operators);
}
