use std::cell::RefCell;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use opscope::memory::{Device, Pool};
use opscope::tracing::layer;
use opscope::{Config, profile_scope};
use opscope_tests::{Bench, advance, clock, counts, record, record_exactly, times};
use tracing::subscriber::with_default;
use tracing::{Instrument, Span, trace_span};

use crate::{install, paths_are};

#[test]
fn a_span_is_timed_from_each_enter_to_its_exit_on_the_macros_paths() {
    let _subscriber = install(layer());
    let (report, trace) = record_exactly(|| {
        let (outer, inner) = (trace_span!(target: "nn", "outer"), trace_span!("inner"));
        for _ in 0..3 {
            advance(1000);
            let _outer = outer.enter();
            advance(10);
            profile_scope!("macro");
            advance(5);
            inner.in_scope(|| advance(2));
        }
    });
    assert_eq!(times(&report, "outer"), (3, 51, 30));
    assert_eq!(times(&report, "macro"), (3, 21, 15));
    assert_eq!(times(&report, "inner"), (3, 6, 6));
    assert_eq!(report.row("outer").unwrap().domain, "nn");
    paths_are(&report, &[("outer", 3), ("outer/macro", 3), ("outer/macro/inner", 3)]);
    trace.keep_for_viewer("tracing-spans");
}

#[test]
fn a_span_made_before_any_recording_works_in_each() {
    let (bench, _subscriber) = (Bench::take(), install(layer()));
    let stored = trace_span!("stored", width = 384);
    stored.in_scope(|| ());
    for calls in [2, 3] {
        let (report, trace) =
            bench.record(Config::new(), || (0..calls).for_each(|_| stored.in_scope(|| ())));
        assert_eq!(counts(&report), [("stored", calls)]);
        assert!(trace.spans().iter().all(|span| span.args["width"] == 384));
    }
}

#[test]
fn an_entry_that_straddles_a_start_or_a_finish_disturbs_no_other() {
    let (bench, _subscriber) = (Bench::take(), install(layer()));
    let span = trace_span!("straddling");
    let (before, mut during) = (span.enter(), None);
    let (first, _) = bench.record(clock::config(), || {
        span.in_scope(|| advance(3));
        drop(before);
        during = Some(span.enter());
    });
    assert_eq!((times(&first, "straddling"), first.open.len()), ((1, 3, 3), 1));
    let (second, _) = bench.record(clock::config(), || {
        span.in_scope(|| advance(4));
        drop(during);
    });
    assert_eq!((times(&second, "straddling"), second.open.len()), ((1, 4, 4), 0));
}

#[test]
fn allocations_belong_to_a_span_even_while_paused() {
    let _subscriber = install(layer());
    let (report, _) = record(|| {
        opscope::pause();
        let (plain, described) = (trace_span!("encoder"), trace_span!("linear", width = 3));
        let (_plain, _described) = (plain.enter(), described.enter());
        described.record("width", 4);
        Pool::new(Device::Host).allocated(0x1000, 64, 64, false);
    });
    assert!(report.rows.iter().all(|row| row.count == 0), "{report}");
    let holder = &report.memory.as_ref().unwrap().device("host").unwrap().holders[0];
    assert_eq!((holder.path.as_str(), holder.live_bytes), ("encoder/linear", 64));
}

#[test]
fn spans_exit_in_any_order_and_may_be_entered_twice() {
    let _subscriber = install(layer());
    let (report, trace) = record_exactly(|| {
        let (first, second) = (trace_span!("first"), trace_span!("second"));
        let entered = first.enter();
        advance(1);
        let _second = second.enter();
        advance(2);
        drop(entered);
        second.in_scope(|| advance(4));
    });
    assert_eq!(times(&report, "first"), (1, 3, 1));
    assert_eq!(times(&report, "second"), (2, 6, 6));
    trace.keep_for_viewer("tracing-overlap");
}

#[test]
fn a_future_counts_only_while_it_is_polled() {
    let _subscriber = install(layer());
    let (report, _) = record_exactly(|| {
        let work = std::future::poll_fn(|_| {
            advance(7);
            Poll::<()>::Pending
        });
        let mut work = Box::pin(work.instrument(trace_span!("request")));
        for _ in 0..3 {
            assert!(work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            advance(100);
        }
    });
    // `Instrumented` enters once more, to drop the future.
    assert_eq!(times(&report, "request"), (4, 21, 21));
    let latency = report.row("request").unwrap().latency.as_ref().unwrap();
    assert_eq!((latency.count, latency.max_ns), (1, 321));
    let table = report.to_string();
    let latency_row = table.lines().skip_while(|it| !it.starts_with("Latency")).nth(2).unwrap();
    assert!(latency_row.contains(" 1  321 ns  "), "{table}");
}

#[test]
fn plain_and_stored_spans_have_no_latency() {
    let _subscriber = install(layer());
    let (report, trace) = record_exactly(|| {
        let (stored, moved) = (trace_span!("stored"), trace_span!("moved", job = 4));
        for _ in 0..2 {
            let _plain = trace_span!("plain").entered();
            stored.in_scope(|| advance(1));
        }
        std::thread::spawn(move || moved.in_scope(|| advance(5))).join().unwrap();
    });
    let latencies = report.rows.iter().filter_map(|it| Some((&*it.name, it.elapsed_ns?)));
    assert_eq!(Vec::from_iter(latencies), [("moved", 7)]);
    let [lifetime] = &trace.async_slices()[..] else { panic!("not one lifetime") };
    assert_eq!((lifetime.duration(), &lifetime.args["job"]), (7, &4.into()));
}

#[test]
fn a_span_in_an_annotated_future_has_a_latency_unless_others_use_it_too() {
    let _subscriber = install(layer());
    let (report, _) = record_exactly(|| {
        let stored = trace_span!("stored");
        for _ in 0..2 {
            let work = async { stored.in_scope(|| advance(3)) }.instrument(trace_span!("own"));
            let shared = async { stored.in_scope(|| ()) };
            let request =
                opscope::async_scope!("request").wrap(async { (shared.await, work.await) });
            assert!(
                Box::pin(request).as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
            );
        }
    });
    assert_eq!(["own", "stored"].map(|it| report.row(it).unwrap().elapsed_ns), [Some(6), None]);
}

#[test]
fn dump_on_sees_a_span_from_its_creation_until_it_closes() {
    let (bench, _subscriber) = (Bench::take(), install(layer()));
    let config = clock::config().on_full(opscope::OnFull::Ring);
    let (_, trace) = bench.record(config.dump_on("request", Duration::from_millis(200)), || {
        for ms in [100, 300] {
            let request = trace_span!("request");
            request.in_scope(|| ());
            advance(ms * 1_000_000);
            request.in_scope(|| ());
        }
    });
    assert_eq!(Vec::from_iter(trace.named("slow call").map(|it| &it["args"]["ms"])), [300.0]);
}

#[test]
fn threads_share_stored_spans_and_make_their_own() {
    let _subscriber = install(layer());
    let (report, trace) = record(|| {
        let (shared, dispatch) = (trace_span!("shared"), tracing::Dispatch::default());
        let work = |thread: u64| {
            let _subscriber = tracing::dispatcher::set_default(&dispatch);
            // Enough for the registry to give out the same ids again.
            for turn in 0..9000 {
                let _shared = shared.enter();
                match turn % 3 {
                    0 => trace_span!("plain").in_scope(|| ()),
                    _ => trace_span!("own", thread).in_scope(|| ()),
                }
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|n| _ = scope.spawn(move || work(n))));
    });
    paths_are(&report, &[("shared", 27_000), ("shared/own", 18_000), ("shared/plain", 9000)]);
    let own = trace.spans().into_iter().filter(|span| span.name == "own");
    let pairs: std::collections::HashSet<_> =
        own.map(|span| (span.track, span.args["thread"].as_u64().unwrap())).collect();
    assert_eq!(pairs.len(), 3);
}

#[test]
fn more_living_spans_than_the_table_holds_keep_their_names_and_fields() {
    let _subscriber = install(layer());
    let (report, trace) = record_exactly(|| {
        let make = |n: u64| if n < 5000 { trace_span!("low", n) } else { trace_span!("high", n) };
        let spans: Vec<_> = (0..6000).map(make).collect();
        spans.iter().for_each(|span| span.in_scope(|| advance(1)));
    });
    assert_eq!(counts(&report), [("high", 1000), ("low", 5000)]);
    assert!(trace.spans().iter().all(|span| span.args["n"] == span.start));
}

#[test]
fn a_span_works_in_a_thread_locals_destructor() {
    struct Last(Span);
    impl Drop for Last {
        fn drop(&mut self) {
            self.0.in_scope(|| ());
        }
    }
    thread_local!(static LAST: RefCell<Option<Last>> = const { RefCell::new(None) });

    let _subscriber = install(layer());
    let (report, _) = record(|| {
        let span = trace_span!("last");
        let work = move || {
            // Destructors run in reverse, and the registry panics in any that comes after its own.
            with_default(tracing_subscriber::registry(), || trace_span!("first").in_scope(|| ()));
            LAST.set(Some(Last(span.clone())));
            span.in_scope(|| ());
        };
        std::thread::spawn(work).join().unwrap();
    });
    assert_eq!(counts(&report), [("last", 2)]);
}

#[test]
fn a_span_that_exits_on_another_thread_is_reported_as_open() {
    let _subscriber = install(layer());
    let (report, _) = record(|| {
        let span = trace_span!("moved");
        span.with_subscriber(|(id, dispatch)| {
            dispatch.enter(id);
            std::thread::scope(|scope| _ = scope.spawn(|| dispatch.exit(id)));
        });
    });
    assert_eq!(report.open.iter().map(|open| &open.name).collect::<Vec<_>>(), ["moved"]);
}

#[test]
fn the_variables_start_a_recording_with_only_the_layer_installed() {
    const TEST: &str = "the_variables_start_a_recording";
    if std::env::var_os(TEST).is_some() {
        let _subscriber = install(layer());
        return trace_span!("first").in_scope(|| ());
    }
    let bench = Bench::take();
    let path = bench.path("report.json");
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child.arg(TEST).env(TEST, "1").env("OPSCOPE_REPORT", &path);
    assert!(child.output().unwrap().status.success());
    let report = opscope::Report::from_json(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert_eq!(counts(&report), [("first", 1)]);
}

#[test]
fn a_guard_that_moves_to_another_thread_ends_with_its_annotated_future() {
    let _subscriber = install(layer());
    let (report, _) = record_exactly(|| {
        let (span, mut is_ready) = (trace_span!("held"), false);
        let mut task = Box::pin(opscope::async_scope!("task").wrap(async {
            let _guard = span.enter();
            let pause = |_: &mut Context<'_>| match std::mem::replace(&mut is_ready, true) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            };
            std::future::poll_fn(pause).await;
            advance(4);
        }));
        let mut poll = || task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        assert!(!poll());
        advance(100);
        std::thread::scope(|threads| assert!(threads.spawn(poll).join().unwrap()));
    });
    assert_eq!((times(&report, "held"), report.open.len()), ((1, 4, 4), 0));
}
