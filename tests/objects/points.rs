use opscope::report::Number;
use opscope::{Domain, MarkerScope, counter};
use opscope_tests::{Bench, advance, clock, record, record_exactly};
use serde_json::json;

#[test]
fn a_counter_is_exact_over_64_bits_under_contention() {
    const BASE: i64 = (1 << 62) + 1;
    let (report, trace) = record(|| {
        let bytes = Domain::new("net").counter("bytes");
        bytes.set(BASE);
        std::thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| {
                    for _ in 0..1000 {
                        bytes.add(5);
                        bytes.subtract(3);
                        counter!("bytes", += 1, domain = "net");
                    }
                });
            }
        });
        assert_eq!(bytes.value(), Number::Int(BASE + 12_000));
    });
    let row = report.counters.iter().find(|row| row.name == "bytes").unwrap();
    assert_eq!((row.updates, row.last), (12_001, Number::Int(BASE + 12_000)));
    assert_eq!(trace.named("bytes").count(), 12_001);
}

#[test]
fn a_counter_keeps_counting_while_paused_and_between_recordings() {
    let bench = Bench::take();
    let mut depth = Domain::new("engine").counter("depth");
    assert_eq!(depth.value(), Number::Int(0));
    depth += 10;
    let (report, trace) = bench.record(clock::config(), || {
        depth += 1;
        opscope::pause();
        depth += 100;
        opscope::resume();
        advance(1);
        depth -= 2;
    });
    let values: Vec<_> = trace.named("depth").map(|event| &event["args"]["engine"]).collect();
    assert_eq!(values, [10, 11, 111, 109], "the trace opens with the value that stood");
    let row = report.counters.iter().find(|row| row.name == "depth").unwrap();
    assert_eq!((row.updates, row.last), (2, Number::Int(109)));
}

#[test]
fn markers_have_a_scope_and_arguments() {
    let (report, trace) = record_exactly(|| {
        let marker = Domain::new("io").marker("saved");
        marker.mark(MarkerScope::Thread);
        marker.mark_with(MarkerScope::Process, |moment| moment.value("loss", &0.5));
        opscope::pause();
        marker.mark_with(MarkerScope::Process, |_| unreachable!());
        opscope::resume();
        marker.mark(MarkerScope::Global);
    });
    let found: Vec<_> =
        trace.named("saved").map(|e| json!([e["cat"], e["s"], e["args"]])).collect();
    let expected = json!([["io", "t", null], ["io", "p", {"loss": 0.5}], ["io", "g", null]]);
    assert_eq!((json!(found), report.rows.len()), (expected, 0));
    trace.keep_for_viewer("marker-objects");
}

#[test]
fn a_marker_or_counter_past_the_limits_on_names_gives_a_warning() {
    let name = "x".repeat(200 << 10);
    let (marked, _) = record(|| Domain::default().marker(&name).mark(MarkerScope::Thread));
    let (counted, _) = record(|| Domain::default().counter(&name).set(0));
    for report in [marked, counted] {
        assert!(report.warnings[0].contains("run-time names"), "{:?}", report.warnings);
    }
}
