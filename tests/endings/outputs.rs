//! Full disks, closed and stalled pipes, and a wall clock that steps back. The scenarios check the
//! errors that they get.

use std::io::Read;

use opscope::{Config, Report};
use opscope_tests::pipe::Pipe;
use opscope_tests::{Bench, Trace, eventually};

use crate::child::scenario;
use crate::{calls, op, spans};

#[test]
fn a_full_disk_leaves_a_valid_trace_and_exact_aggregates() {
    for name in ["trace.json", "trace.json.gz"] {
        let ended = scenario(&["disk_full", name]).succeeds();
        let (report, mut text) = (Report::from_json(&ended.stdout).unwrap(), Vec::new());
        assert_eq!((calls(&report, "op"), report.lost.events), (100_200, 100_100));
        assert!(report.warnings.iter().any(|warning| warning.contains(name)));
        assert_eq!((ended.text("none.json"), ended.text("report.txt")), Default::default());
        if name == "trace.json" {
            assert_eq!(spans(&ended.trace(), "op"), (100, 0));
        } else {
            let packed = std::fs::File::open(ended.path(name)).unwrap();
            flate2::read::GzDecoder::new(packed).read_to_end(&mut text).unwrap_err();
            assert!(String::from_utf8_lossy(&text).matches("\"op\"").count() >= 100);
        }
    }
}

#[test]
fn a_device_that_is_always_full_gives_errors_that_name_it() {
    let _bench = Bench::take();
    let profiler = Config::new().trace("/dev/full").start().unwrap();
    op();
    assert!(opscope::dump().unwrap_err().to_string().contains("/dev/full"));
    assert!(profiler.finish().unwrap_err().to_string().contains("/dev/full"));
    assert_eq!((calls(&opscope::report(), "op"), opscope::report().lost.events), (1, 1));
}

#[test]
fn with_no_caller_the_failure_goes_to_stderr() {
    let ended = scenario(&["plain"]).recorded().env("OPSCOPE_TRACE", "/dev/full").succeeds();
    assert!(ended.stderr.starts_with("opscope: cannot write \"/dev/full\""), "{}", ended.stderr);
    assert_eq!(calls(&ended.report(), "op"), 10);
}

#[test]
fn a_failure_is_told_when_it_happens() {
    let child = scenario(&["unattended"]).env("OPSCOPE_TRACE", "pipe.json");
    let (pipe, stderr) = (Pipe::new(&child.path("pipe.json")), child.stderr());
    let ended = child.run_with(|_| {
        pipe.close_after_first_data();
        eventually("it is told", || stderr.metadata().unwrap().len() > 0);
    });
    assert!(ended.stderr.contains("pipe.json") && ended.stderr.lines().count() == 1);
}

#[test]
fn a_closed_pipe_does_not_kill_the_host_and_a_new_file_takes_over() {
    let trace = scenario(&["closed_pipe"]).succeeds().trace();
    assert_eq!((spans(&trace, "op"), trace.lost()), ((5, 0), 0));
}

#[test]
fn a_pipe_that_is_never_read_is_given_up_with_its_thread() {
    // Side by side, since each has to wait the stall out.
    std::thread::scope(|scope| {
        for then in ["finish", "switch", "report"] {
            scope
                .spawn(move || assert_eq!(scenario(&["stalled_pipe", then]).succeeds().stderr, ""));
        }
    });
}

#[test]
fn a_step_of_the_wall_clock_moves_no_time() {
    let ended = scenario(&["clock_step"]).succeeds();
    let (trace, report): (Trace, _) = (ended.trace(), ended.report());
    let (ops, across): (Vec<_>, Vec<_>) = trace.spans().into_iter().partition(|it| it.name == "op");
    assert!(ops.len() == 4 && ops.is_sorted_by(|first, next| first.end <= next.start));
    assert!(across[0].end <= across[1].start);
    let times = [across[0].duration(), across[1].duration(), report.rows[0].total_ns];
    let well_under_the_step = 2_000_000..600_000_000_000;
    assert!(times.iter().chain([&report.wall_ns]).all(|ns| well_under_the_step.contains(ns)));
}
