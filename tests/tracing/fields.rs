use std::fmt;

use opscope::tracing::layer;
use opscope_tests::{advance, counts, record, record_exactly, times};
use serde_json::json;
use tracing::field::Empty;
use tracing::{Span, trace_span};

use crate::install;

#[test]
fn fields_keep_their_types() {
    let _subscriber = install(layer());
    let error: &dyn std::error::Error = &std::io::Error::other("no disk");
    let (_, trace) = record(|| {
        trace_span!(
            "typed", signed = -1, unsigned = u64::MAX, float = 0.5, flag = true, text = "a\"\n",
            shape = ?[2, 3], shown = %'x', small = 7_u128, id = u128::MAX, error, poll = 1,
            absent = Empty
        )
        .in_scope(|| ());
    });
    let expected = json!({
        "signed": -1, "unsigned": u64::MAX, "float": 0.5, "flag": true, "text": "a\"\n",
        "shape": "[2, 3]", "shown": "x", "small": 7, "id": u128::MAX.to_string(),
        "error": "no disk", "field.poll": 1, "op.call": 1,
    });
    assert_eq!(trace.spans()[0].args, expected);
    trace.keep_for_viewer("tracing-fields");
}

#[test]
fn a_field_cannot_pass_for_a_time_that_the_recorder_adds() {
    let _subscriber = install(layer());
    let (_, trace) = record_exactly(|| {
        trace_span!("job", busy_ns = 1, dependency_wait_ns = 2, worker_wait_ns = 3).in_scope(|| ());
    });
    let expected = json!({"field.busy_ns": 1, "field.dependency_wait_ns": 2, "field.worker_wait_ns": 3, "op.call": 1});
    assert_eq!(trace.spans()[0].args, expected);
}

#[test]
fn a_field_recorded_later_reaches_the_open_call_and_those_after_it() {
    let _subscriber = install(layer());
    let (_, trace) = record_exactly(|| {
        let span = trace_span!("decode", tokens = Empty, state = Empty);
        span.in_scope(|| {
            let _inner = trace_span!("inner", depth = 1).entered();
            span.record("tokens", 3).record("state", "warm");
            advance(1);
        });
        span.record("tokens", 4);
        span.in_scope(|| advance(1));
    });
    let args = |name| {
        Vec::from_iter(trace.spans().into_iter().filter(|it| it.name == name).map(|it| it.args))
    };
    let decode = [3, 4].map(|tokens| json!({"tokens": tokens, "state": "warm", "op.call": 1}));
    assert_eq!(args("decode"), decode);
    assert_eq!(args("inner"), [json!({"depth": 1, "op.call": 2, "op.parent": 1})]);
}

#[test]
fn a_huge_field_is_cut_and_the_report_says_so() {
    let _subscriber = install(layer());
    let (report, trace) = record(|| {
        let span = trace_span!("huge", text = "x".repeat(1 << 20), more = Empty);
        span.record("more", 1).in_scope(|| ());
    });
    let args = &trace.spans()[0].args;
    assert!(args["text"].as_str().is_some_and(|text| text.len() < 1 << 19 && text.ends_with('…')));
    assert_eq!(args["more"], 1);
    assert!(report.warnings.iter().any(|warning| warning.contains("arguments cut")), "{report}");
}

#[test]
fn an_event_is_a_marker_with_its_level_and_fields() {
    let _subscriber = install(layer());
    let (report, trace) = record_exactly(|| {
        advance(2000);
        tracing::warn!(name: "evicted", target: "cache", blocks = 3, "over {}%", 90);
        tracing::info!(level = 4);
    });
    let markers: Vec<_> = trace.phase("i").collect();
    assert_eq!((&markers[0]["name"], &markers[0]["cat"]), (&json!("evicted"), &json!("cache")));
    assert_eq!(markers[0]["ts"], 2.0);
    assert_eq!(markers[0]["args"], json!({"level": "WARN", "message": "over 90%", "blocks": 3}));
    assert!(markers[1]["name"].as_str().unwrap().contains("fields.rs:"));
    assert_eq!(markers[1]["args"], json!({"level": 4}));
    assert_eq!(counts(&report), []);
    trace.keep_for_viewer("tracing-events");
}

#[test]
fn a_formatter_may_use_the_span_that_it_is_recorded_in() {
    struct Meddling(Span);
    impl fmt::Debug for Meddling {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0.record("other", 1).in_scope(|| f.write_str("done"))
        }
    }
    let _subscriber = install(layer());
    let (report, trace) = record_exactly(|| {
        let span = trace_span!("outer", value = Empty, other = Empty);
        let _entered = span.enter();
        span.record("value", tracing::field::debug(Meddling(span.clone())));
        tracing::info!(value = ?Meddling(span.clone()));
        advance(5);
    });
    assert_eq!(times(&report, "outer"), (1, 5, 5));
    assert_eq!(trace.spans()[0].args["value"], "done");
}

#[test]
fn a_field_splits_rows_with_no_trace() {
    let _subscriber = install(layer());
    let _bench = opscope_tests::Bench::take();
    let profiler = opscope::Config::new().split_by("sized", "n").start().unwrap();
    [1, 2, 2].into_iter().for_each(|n| trace_span!("sized", n).in_scope(|| ()));
    let rows = profiler.finish().unwrap().rows.into_iter();
    let mut rows: Vec<_> = rows.map(|row| (row.variant.unwrap(), row.count)).collect();
    rows.sort();
    assert_eq!(rows, [("n=1".into(), 1), ("n=2".into(), 2)]);
}

#[test]
fn recorded_fields_split_in_one_order_and_late_ones_are_warned_of() {
    let _subscriber = install(layer());
    let config = opscope::Config::new().gpu(false).split_by("sized", "m, n");
    let (report, _) = opscope_tests::Bench::take().record(config, || {
        for keys in [["m", "n"], ["n", "m"]] {
            let span = trace_span!("sized", m = Empty, n = Empty);
            keys.into_iter().for_each(|key| _ = span.record(key, 1));
            span.in_scope(|| ());
        }
        trace_span!("sized", m = 2, n = Empty).entered().record("n", 3);
    });
    let mut rows: Vec<_> =
        report.rows.iter().map(|row| (row.variant.as_deref(), row.count)).collect();
    rows.sort_unstable();
    assert_eq!(rows, [(Some("m=1, n=1"), 2), (Some("m=2"), 1)]);
    let late = "calls of `sized` got their `n` after they began, too late to be split by it";
    assert_eq!(report.warnings, [late]);
}
