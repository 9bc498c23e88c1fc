//! Outputs that fail, in a host that has the default action for every signal.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use opscope::{Config, Error, OnFull, Report, profile_scope};
use opscope_tests::pipe::Pipe;
use opscope_tests::{Trace, eventually};

use super::{ops, system};

#[track_caller]
fn assert_names<T: std::fmt::Debug>(outcome: Result<T, Error>, path: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Output { .. }) && error.to_string().contains(path), "{error}");
}

fn calls(report: &Report) -> u64 {
    report.row("op").unwrap().count
}

/// Prints the report that the failed finish leaves.
pub fn disk_full(trace: &str) {
    system::default_action(libc::SIGXFSZ);
    let profiler = Config::new().trace(trace).on_full(OnFull::Wait).buffer_mb(1).start().unwrap();
    ops(100);
    opscope::dump().unwrap();
    system::limit_file_size(std::fs::metadata(trace).unwrap().len() + 1000);
    ops(100_000);
    assert_names(opscope::dump(), trace);
    ops(100);
    assert_names(profiler.finish(), trace);
    println!("{}", opscope::report().to_json());

    system::limit_file_size(10);
    let profiler = Config::new().trace("none.json").report("report.txt").start().unwrap();
    assert_names(opscope::dump(), "none.json");
    drop(profiler);
    assert_names(Config::new().report("report.txt").start().unwrap().finish(), "report.txt");
}

pub fn closed_pipe() {
    system::default_action(libc::SIGPIPE);
    let pipe = Pipe::new("pipe.json".as_ref());
    let profiler = Config::new().trace("pipe.json").start().unwrap();
    drop(pipe);
    ops(10);
    assert_names(opscope::dump(), "pipe.json");
    ops(10);
    assert_names(opscope::switch_trace("trace.json"), "pipe.json");
    ops(5);
    let report = profiler.finish().unwrap();
    assert_eq!((calls(&report), report.lost.events), (25, 20));

    let pipe = Pipe::new("report.json".as_ref());
    let profiler = Config::new().report("report.json").start().unwrap();
    drop(pipe);
    assert_names(profiler.finish(), "report.json");
}

/// The reader never reads.
pub fn stalled_pipe(then: &str) {
    let _pipe = Pipe::new("pipe.json".as_ref());
    let before = system::resources();
    match then {
        "finish" => finish_stalled(),
        "switch" => switch_from_stalled(),
        _ => report_to_stalled(),
    }
    system::assert_resources(before);
}

fn finish_stalled() {
    let profiler = Config::new().trace("pipe.json").buffer_mb(1).start().unwrap();
    ops(10);
    opscope::dump().unwrap();
    let worker = std::thread::spawn(|| ops(200_000));
    worker.join().unwrap();
    assert_names(opscope::dump(), "pipe.json");
    assert_names(opscope::dump(), "pipe.json");
    assert_names(profiler.finish(), "pipe.json");
    let report = opscope::report();
    // A write that the pipe took only part of counts as lost.
    assert_eq!(calls(&report), 200_010);
    assert!((199_000..=200_000).contains(&report.lost.events), "{}", report.lost.events);
}

/// The switch also frees a thread that waits for room.
fn switch_from_stalled() {
    let config = Config::new().trace("pipe.json").buffer_mb(1).on_full(OnFull::Wait);
    let profiler = config.start().unwrap();
    let worker = std::thread::spawn(|| ops(60_000));
    let is_full = || opscope::report().row("op").is_some_and(|row| row.count > 10_000);
    eventually("there is more than the pipe takes", is_full);
    assert_names(opscope::switch_trace("trace.json"), "pipe.json");
    worker.join().unwrap();
    let (report, trace) = (profiler.finish().unwrap(), Trace::read("trace.json".as_ref()));
    let accounted = trace.spans().len() as u64 + report.lost.events;
    assert_eq!((calls(&report), trace.lost()), (60_000, 0));
    // The rest is in the pipe.
    assert!((59_000..=60_000).contains(&accounted), "{accounted}");
}

fn report_to_stalled() {
    let profiler = Config::new().report("pipe.json").start().unwrap();
    (0..1000).for_each(|n| drop(opscope::enter_scope!(n.to_string())));
    assert_names(profiler.finish(), "pipe.json");
}

/// Records until its input ends, and never finishes.
pub fn unattended() {
    std::thread::spawn(|| {
        loop {
            ops(1);
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    std::io::stdin().read_line(&mut String::new()).unwrap();
    system::raise(libc::SIGKILL);
}

/// Two recordings in one file. The wall clock goes back by an hour inside each one's scope.
pub fn clock_step() {
    for _ in 0..2 {
        let config = Config::new().trace("trace.json").append(true).report("report.json");
        let _profiler = config.start().unwrap();
        profile_scope!("across");
        ops(1);
        let before = SystemTime::now();
        system::WALL_CLOCK_STEP.fetch_sub(3600, Relaxed);
        assert!(before.elapsed().is_err(), "the clock has gone back");
        std::thread::sleep(Duration::from_millis(2));
        opscope::dump().unwrap();
        ops(1);
    }
}
