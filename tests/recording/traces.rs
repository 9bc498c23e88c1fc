//! Traces that begin and end in a running recording, and rings that a slow call writes out.

use std::sync::mpsc;
use std::time::Duration;

use opscope::{Error, OnFull, async_scope, begin_trace, end_trace, enter_scope, profile_op};
use opscope_tests::{Bench, Trace, advance, clock, counts, eventually};

#[profile_op(args(n))]
fn numbered(n: u64) {
    advance(10);
}

fn numbers(trace: &Trace) -> Vec<u64> {
    trace.named("numbered").filter_map(|span| span["args"]["n"].as_u64()).collect()
}

#[test]
fn each_trace_has_its_own_calls_and_its_own_report() {
    let bench = Bench::take();
    assert!(matches!(begin_trace(bench.path("none.json")), Err(Error::NoRecording)));
    let profiler = clock::config().start().unwrap();
    for round in 0..3 {
        let path = bench.path(&format!("{round}.json"));
        numbered(0);
        assert!(
            matches!(end_trace(), Err(Error::NoTrace))
                && begin_trace(bench.path("no/folder.json")).is_err()
        );
        begin_trace(&path).unwrap();
        assert!(matches!(begin_trace(&path), Err(Error::AlreadyTracing)));
        assert_eq!(profiler.trace_path(), Some(path.clone()));
        (1..=round + 1).for_each(numbered);
        let open = enter_scope!("open");
        end_trace().unwrap();
        drop(open);
        let trace = Trace::read(&path);
        assert_eq!(numbers(&trace), Vec::from_iter(1..=round + 1));
        assert_eq!(Vec::from_iter(trace.named("open").map(|it| &it["args"]["unfinished"])), [true]);
        let stored = &trace.named("opscope_report").next().unwrap()["args"];
        assert_eq!(
            (&stored["rows"][0]["count"], &stored["wall_ns"]),
            (&(round + 1).into(), &(10 * round + 10).into())
        );
    }
    assert_eq!(counts(&profiler.finish().unwrap()), [("numbered", 9), ("open", 3)]);
}

#[test]
fn scopes_that_were_open_at_its_beginning_are_drawn_though_their_thread_opens_no_more() {
    let bench = Bench::take();
    let _profiler = clock::config().start().unwrap();
    for (round, flops) in [0, 0, 5, 5].into_iter().enumerate() {
        let ((opened, is_open), (close, may_close)) = (mpsc::channel(), mpsc::channel::<()>());
        let worker = std::thread::spawn(move || {
            let open = || {
                if flops == 0 { enter_scope!("slow") } else { enter_scope!("slow", flops = flops) }
            };
            // The second call is on the fast path, and the first is not.
            (0..round % 2).for_each(|_| drop(open()));
            let _slow = open();
            opened.send(()).unwrap();
            may_close.recv().unwrap_err();
        });
        is_open.recv().unwrap();
        begin_trace(bench.path("trace.json")).unwrap();
        drop(close);
        worker.join().unwrap();
        end_trace().unwrap();
        let trace = Trace::read(&bench.path("trace.json"));
        assert_eq!(
            Vec::from_iter(trace.named("slow").map(|it| it["args"]["unfinished"].is_null())),
            [true],
            "{round}"
        );
    }
}

#[test]
fn a_futures_latency_counts_for_dump_on() {
    let bench = Bench::take();
    let limit = Duration::from_nanos(200);
    let rule = |config: opscope::Config| config.dump_on("request", limit).dump_on("typo", limit);
    assert!(rule(clock::config()).start().unwrap_err().to_string().contains("expected a ring"));
    let profiler =
        rule(clock::config().trace(bench.path("t.json")).on_full(OnFull::Ring)).start().unwrap();
    for (n, latency) in [(1, 200), (2, 201)] {
        let mut request = async_scope!("request");
        drop((request.enter(), numbered(n)));
        advance(latency - 10);
    }
    eventually("the ring is written", || {
        std::fs::read_to_string(bench.path("t.json")).unwrap().contains("slow call")
    });
    let report = profiler.finish().unwrap();
    let trace = Trace::read(&bench.path("t.json"));
    assert_eq!(Vec::from_iter(trace.named("slow call").map(|it| &it["args"]["ms"])), [0.000201]);
    assert!(report.warnings.iter().any(|it| it.contains("no operator that matches `typo`")));
}
