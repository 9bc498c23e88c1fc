//! The figures that say where time went: latency, time on all threads, waits and open scopes.

use std::future::{Future, pending};
use std::pin::pin;
use std::task::{Context, Waker};

use opscope::report::Order;
use opscope::{
    Report, Ticket, async_scope, bind_each, enter_scope, profile_op, profile_scope, waiting,
};
use opscope_tests::{Bench, advance, clock, record_exactly, times};

fn on_thread(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap());
}

#[track_caller]
fn assert_near(ns: u64, expected: u64) {
    assert!(ns.abs_diff(expected) <= expected * 3 / 100, "{ns} for {expected}");
}

fn request(suspended_ns: u64) {
    let mut call = async_scope!("request");
    drop((call.enter(), advance(10)));
    advance(suspended_ns);
}

#[test]
fn a_future_has_percentiles_from_start_to_end_in_a_table_of_their_own() {
    let (report, _) = record_exactly(|| (1..=2000).for_each(|n| request(n * 1000 - 10)));
    let row = report.row("request").unwrap();
    let latency = row.latency.as_ref().unwrap();
    assert_eq!((latency.count, latency.max_ns, row.max_ns, row.p999_ns), (2000, 2_000_000, 10, 10));
    let percentiles = [latency.p50_ns, latency.p90_ns, latency.p99_ns, latency.p999_ns];
    percentiles
        .into_iter()
        .zip([1000, 1800, 1980, 1998])
        .for_each(|(ns, n)| assert_near(ns, n * 1000));
    let text = format!("{report:160}");
    assert!(text.contains("busy times") && text.contains("\nLatency, start to end "), "{text}");
    assert_eq!(Report::from_json(&report.to_json()).unwrap(), report);
}

#[test]
fn latency_follows_resets_and_merges() {
    let mut first = Report::default();
    let (second, _) = record_exactly(|| {
        request(1_000_000);
        first = opscope::take_report();
        request(90);
    });
    let latency = |report: &Report| report.row("request").unwrap().latency.clone().unwrap();
    assert_eq!((latency(&second).count, latency(&second).max_ns), (1, 100));
    first.merge(&second);
    assert_eq!(
        (latency(&first).count, latency(&first).p50_ns, latency(&first).max_ns),
        (2, 100, 1_000_010)
    );
}

#[test]
fn one_call_in_five_hundred_shows_in_p999_alone() {
    let call = |n: u32| {
        drop((enter_scope!("op"), advance(if n.is_multiple_of(500) { 1_000_000 } else { 100 })))
    };
    let (report, _) = record_exactly(|| (0..5000).for_each(call));
    assert_near(report.rows[0].p99_ns, 100);
    assert_near(report.rows[0].p999_ns, 1_000_000);
    let older = report.to_json().replace("p999_ns", "a").replace("all_threads_ns", "b");
    assert_eq!(Report::from_json(&older).unwrap(), report);
}

#[test]
fn time_on_all_threads_has_the_workers_scopes_and_bound_closures_once() {
    let (mut report, _) = record_exactly(|| {
        profile_scope!("infer");
        drop((enter_scope!("softmax"), advance(30)));
        profile_scope!("matmul");
        advance(1);
        let each = bind_each(|ns| drop((advance(ns), enter_scope!("tile"), advance(20))));
        each(2);
        let _waiting = waiting();
        each(4);
        on_thread(|| each(8));
    });
    let all_threads = |name| report.row(name).unwrap().all_threads_ns.unwrap();
    assert_eq!(["infer", "matmul", "tile"].map(all_threads), [105, 75, 60]);
    assert_eq!(times(&report, "matmul"), (1, 75, 1 + 2 + 4 + 8));
    assert_eq!(
        report.row("matmul").unwrap().waited_ns,
        28,
        "the job that it ran itself is no wait"
    );
    report.sort("all_threads".parse().unwrap(), Order::Descending);
    assert!(report.rows.iter().map(|row| &row.name).eq(["infer", "matmul", "tile", "softmax"]));
    assert!(format!("{report:160}").contains("All threads"));
    let (rows, paths) = report
        .to_json()
        .split_once(r#""paths""#)
        .map(|(a, b)| (a.to_owned(), b.to_owned()))
        .unwrap();
    let as_released = format!(
        r#"{}"paths"{}"#,
        rows.replace(r#""self_ns":15,"#, r#""self_ns":3,"#),
        paths.replace(r#""self_ns":15"#, r#""self_ns":3,"bound_ns":12"#)
    );
    assert!(as_released.contains("bound_ns"));
    assert_eq!(Report::from_json(&as_released).unwrap().to_json(), report.to_json());
    let (alone, _) = record_exactly(|| drop((enter_scope!("op"), advance(5))));
    assert!(!format!("{alone:160}").contains("All threads"), "it would repeat the total");
}

#[test]
fn waits_are_shown_for_each_call() {
    let (report, _) = record_exactly(|| {
        for _ in 0..4 {
            let mut ticket = Ticket::new();
            advance(700);
            ticket.ready();
            advance(50);
            let _scopes = (ticket.enter(), enter_scope!("op"));
            drop((waiting(), advance(9)));
        }
    });
    let text = format!("{report:160}");
    let lines = text.lines().skip_while(|line| !line.starts_with("Mean wait for each call"));
    let words = Vec::from_iter(lines.step_by(2).take(2).flat_map(str::split_whitespace)).join(" ");
    let headings =
        "Mean wait for each call Queued for its inputs Queued for a worker Blocked while running";
    assert_eq!(words, format!("{headings} op 700 ns 50 ns 9 ns"));
}

#[profile_op(args(id))]
async fn outer(id: u32, reports: Option<&mut Report>) {
    advance(1);
    inner(reports).await;
}

#[profile_op]
async fn inner(report: Option<&mut Report>) {
    advance(1);
    match report {
        Some(report) => {
            drop((enter_scope!("parse", args(file = "a.bin", n = 3)), *report = opscope::report()))
        }
        None => pending().await,
    }
}

#[test]
fn open_scopes_are_nested_each_once_with_their_arguments() {
    let (bench, mut report) = (Bench::take(), Report::default());
    for has_trace in [true, false] {
        let config = if has_trace {
            clock::config().trace(bench.path("t.opscope"))
        } else {
            clock::config()
        };
        let _profiler = config.start().unwrap();
        let context = &mut Context::from_waker(Waker::noop());
        let mut suspended = pin!(outer(1, None));
        assert!(suspended.as_mut().poll(context).is_pending());
        // The second call takes the fast path.
        for _ in 0..2 {
            profile_scope!("main");
            assert!(pin!(outer(2, Some(&mut report))).poll(context).is_ready());
        }
        let listed = report
            .open
            .iter()
            .map(|it| (&*it.name, it.parent, it.thread.is_some(), it.args.as_deref()));
        let args = |text| Some(text).filter(|_| has_trace);
        let expected = [
            ("outer", None, false, args("id=1")),
            ("inner", Some(0), false, None),
            // These two began at the same tick.
            ("outer", Some(3), true, args("id=2")),
            ("main", None, true, None),
            ("inner", Some(2), true, None),
            ("parse", Some(4), true, args("file=a.bin, n=3")),
        ];
        assert_eq!(Vec::from_iter(listed), expected);
    }
    let mut twice = report.clone();
    twice.process = None;
    twice.merge(&report);
    assert_eq!(format!("{twice:160}").matches("\n      parse ").count(), 2, "{twice}");
}

#[test]
fn long_arguments_of_an_open_scope_are_cut_and_those_of_its_span_are_not() {
    let (mut open, text) = (Vec::new(), "é".repeat(200));
    let (_, trace) = record_exactly(|| {
        for _ in 0..2 {
            profile_scope!("long", args(n = 1, text = &*text, after = 2));
            // It is dropped before the scope that begins inside it.
            let short = enter_scope!("short", args(n = 5));
            profile_scope!("bare");
            open = opscope::report().open;
            drop(short);
        }
    });
    let args = Vec::from_iter(open.into_iter().map(|scope| scope.args));
    assert_eq!(
        args,
        [Some(format!("n=1, text={}…, …=…", "é".repeat(67))), Some("n=5".into()), None]
    );
    assert!(
        trace.named("long").all(|span| span["args"]["text"] == *text && span["args"]["after"] == 2)
    );
    assert_eq!(trace.named("short").filter(|span| span["args"]["n"] == 5).count(), 2);
}
