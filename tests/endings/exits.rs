//! What each way of ending leaves behind.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;

use opscope_tests::eventually;

use crate::child::{Child, Ended, GUEST, scenario};
use crate::{calls, spans};

/// Ten calls of `op`, inside an `outer` that ended or did not.
#[track_caller]
fn assert_complete(ended: &Ended, outer_ended: bool) {
    let (trace, report) = (ended.trace(), ended.report());
    assert_eq!((spans(&trace, "op"), calls(&report, "op"), trace.lost()), ((10, 0), 10, 0));
    let (finished, open) = (u64::from(outer_ended), u64::from(!outer_ended));
    assert_eq!(spans(&trace, "outer"), (finished, open));
    assert_eq!((calls(&report, "outer"), report.open.len() as u64), (finished, open));
}

/// The start of a span named `op`. Its path's definition has the name too.
const OP_EVENT: &str = "\"name\":\"op\",\"cat\"";

#[test]
fn return_exit_and_panic_leave_the_whole_trace_and_the_report() {
    for (how, code, signal, outer_ended) in [
        ("return", Some(0), None, true),
        ("exit", Some(3), None, false),
        ("exit_on_thread", Some(3), None, false),
        ("exit_in_argument", Some(3), None, false),
        ("panic", Some(101), None, true),
        ("panic_in_extern", None, Some(libc::SIGABRT), false),
        ("panic_twice", None, Some(libc::SIGABRT), false),
    ] {
        for (start, on_full) in [("end", "drop"), ("end_own", "wait"), ("end", "ring")] {
            println!("{how} {start} {on_full}");
            let ended = scenario(&[start, how]).recorded().env("OPSCOPE_ON_FULL", on_full).run();
            assert_eq!((ended.status.code(), ended.status.signal()), (code, signal));
            assert_eq!(ended.stderr.contains("the planned panic"), how.starts_with("panic"));
            assert_complete(&ended, outer_ended);
        }
    }
}

#[test]
fn so_does_a_panic_that_aborts() {
    for on_full in ["drop", "ring"] {
        let program = GUEST.join("aborting");
        let child = Child::new("sh".as_ref(), &["-c", "ulimit -c 0; exec \"$GUEST\""]);
        let ended = child.env("GUEST", program).recorded().env("OPSCOPE_ON_FULL", on_full).run();
        assert_eq!(ended.status.signal(), Some(libc::SIGABRT));
        assert!(ended.stderr.contains("the planned panic"));
        assert_complete(&ended, false);
        ended.trace().keep_for_viewer("aborted");
    }
}

#[test]
fn an_exit_among_busy_threads_counts_each_call_once() {
    for on_full in ["drop", "wait", "ring"] {
        let child = scenario(&["exit_while_busy"]).recorded().env("OPSCOPE_BUFFER_MB", "1");
        let ended = child.env("OPSCOPE_ON_FULL", on_full).succeeds();
        let (trace, report) = (ended.trace(), ended.report());
        let (kept, unfinished) = spans(&trace, "op");
        assert_eq!((spans(&trace, "worker"), trace.lost()), ((0, 4), report.lost.events));
        assert_eq!(report.open.len() as u64, 4 + unfinished);
        // Only a call that is listed as open can have been caught while it closed.
        assert!((kept + trace.lost()).abs_diff(calls(&report, "op")) <= unfinished, "{on_full}");
    }
}

#[test]
fn a_signal_finds_an_idle_programs_spans_on_disk() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV] {
        let ended = scenario(&["end", &signal.to_string()]).recorded().run_with(|folder| {
            let text = || std::fs::read_to_string(folder.join("trace.json")).unwrap_or_default();
            eventually("the spans are written", || text().matches(OP_EVENT).count() == 10);
        });
        assert_eq!(ended.status.signal(), Some(signal));
        let trace = ended.trace();
        assert_eq!((spans(&trace, "op"), trace.named("opscope_end").count()), ((10, 0), 0));
        assert_eq!(trace.threads().len(), 2);
        trace.keep_for_viewer("killed");
        trace.cut_short().keep_for_viewer("killed-in-a-write");
    }
}

#[test]
fn a_killed_gzip_trace_unpacks_up_to_the_last_flush() {
    let unpacked = |path: &std::path::Path| {
        let (packed, mut text) = (std::fs::read(path).unwrap_or_default(), Vec::new());
        assert!(flate2::read::GzDecoder::new(&*packed).read_to_end(&mut text).is_err());
        String::from_utf8(text).unwrap()
    };
    let ended = scenario(&["end", "9"]).env("OPSCOPE_TRACE", "t.json.gz").run_with(|folder| {
        let ops = || unpacked(&folder.join("t.json.gz")).matches(OP_EVENT).count();
        eventually("the spans are written", || ops() == 10);
    });
    let closed = unpacked(&ended.path("t.json.gz")) + "]";
    assert_eq!(spans(&opscope_tests::Trace::parse(closed.into()), "op"), (10, 0));
}

#[test]
fn the_trace_is_valid_as_soon_as_start_returns() {
    let ended = scenario(&["killed_at_once"]).run();
    assert_eq!(ended.status.signal(), Some(libc::SIGKILL));
    assert_eq!(ended.trace().named("opscope").count(), 1);
}

#[test]
fn a_panic_that_the_program_survives_writes_the_ring() {
    let child = scenario(&["end", "panic_then_kill"]).recorded();
    let ended = child.env("OPSCOPE_ON_FULL", "ring").run();
    assert_eq!(ended.status.signal(), Some(libc::SIGKILL));
    assert_eq!((spans(&ended.trace(), "op"), calls(&ended.report(), "op")), ((10, 0), 10));
}
