//! A suspend: the processor's counter runs on while the monotonic clock stands.
//!
//! This program has its own `clock_gettime`, which the standard library then calls, so it needs a
//! process to itself.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use opscope::{Config, enter_scope};
use opscope_tests::Bench;

const NS: i64 = 1_000_000_000;
/// The time for which the monotonic clock has stood, and the reading at which it stands now, or 0.
static STOOD_NS: AtomicI64 = AtomicI64::new(0);
static STANDS_AT: AtomicI64 = AtomicI64::new(0);

fn real_ns(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills the structure that it is given.
    unsafe { libc::syscall(libc::SYS_clock_gettime, clock, &mut time) };
    time.tv_sec * NS + time.tv_nsec
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: libc::clockid_t, time: &mut libc::timespec) -> libc::c_int {
    let ns = match (clock, STANDS_AT.load(SeqCst)) {
        (libc::CLOCK_MONOTONIC, 0) => real_ns(clock) - STOOD_NS.load(SeqCst),
        (libc::CLOCK_MONOTONIC, standing) => standing,
        _ => real_ns(clock),
    };
    (time.tv_sec, time.tv_nsec) = (ns / NS, ns % NS);
    0
}

fn suspend(time: Duration) {
    let start = real_ns(libc::CLOCK_MONOTONIC);
    STANDS_AT.store(start - STOOD_NS.load(SeqCst), SeqCst);
    std::thread::sleep(time);
    STOOD_NS.fetch_add(real_ns(libc::CLOCK_MONOTONIC) - start, SeqCst);
    STANDS_AT.store(0, SeqCst);
}

/// Makes a call of 10 ms, and gives the least and the most that it can have taken.
fn call(name: &str) -> (f64, f64) {
    let outside = Instant::now();
    let (scope, inside) = (enter_scope!(name), Instant::now());
    std::thread::sleep(Duration::from_millis(10));
    let least = inside.elapsed();
    drop(scope);
    (least.as_nanos() as f64, outside.elapsed().as_nanos() as f64)
}

#[test]
fn calls_outside_the_gap_stay_right() {
    let _bench = Bench::take();
    let profiler = Config::new().start().unwrap();
    let before = call("before");
    let across = enter_scope!("across");
    suspend(Duration::from_millis(500));
    drop(across);
    let after = call("after");
    for report in [opscope::report(), profiler.finish().unwrap()] {
        for (name, (least, most)) in [("before", before), ("after", after)] {
            let ns = report.row(name).unwrap().total_ns as f64;
            assert!((0.99 * least..1.01 * most).contains(&ns), "{name}: {ns}, {least} to {most}");
        }
        // Where the recording counts in the monotonic clock itself, it has seen no gap.
        let has_seen_gap = report.row("across").unwrap().total_ns > 400_000_000;
        let has_warned = report.warnings.iter().any(|it| it.contains("as in a suspend"));
        assert_eq!(has_warned, has_seen_gap, "{report}");
    }
}
