use opscope::{Domain, Event, profile_scope};
use opscope_tests::{Bench, advance, counts, paths, record, record_exactly, times};
use serde_json::json;

#[test]
fn objects_can_be_shared_and_runs_sent() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sent<T: Send + Sync + 'static>() {}
    shared::<(Domain, Event, opscope::Task, opscope::Frame, opscope::Counter, opscope::Marker)>();
    sent::<(opscope::Running, opscope::Timer)>();
    let _turn = Bench::take();
    assert_eq!(format!("{:?}", Domain::new("").event("a")), r#"Event("default", "a")"#);
}

#[test]
fn an_event_shares_its_row_and_path_with_a_macro() {
    let event = {
        let _turn = Bench::take();
        Domain::new("model").event(String::from("layer"))
    };
    let (report, trace) = record(|| {
        for _ in 0..3 {
            let _outer = event.enter();
            profile_scope!("inner");
        }
        profile_scope!("layer", domain = "model");
    });
    assert_eq!(paths(&report), [("layer".to_owned(), 4), ("layer/inner".to_owned(), 3)]);
    assert_eq!(trace.spans().len(), 7);
}

#[test]
fn an_event_takes_arguments_and_work() {
    let (report, trace) = record_exactly(|| {
        let _scope = Domain::new("blas").event("gemm").enter_with(|call| {
            call.flops(100);
            call.bytes(8.0);
            call.value("m", &-3);
            call.value("fused", &true);
            call.value(&String::from("ty\"pe"), "f\n32");
            call.debug("shape", &[2, 3]);
        });
        advance(4);
    });
    let row = report.row("gemm").unwrap();
    assert_eq!((row.self_ns, row.flops, row.bytes), (4, Some(100), Some(8)));
    let expected = json!({"m": -3, "fused": true, "ty\"pe": "f\n32", "shape": "[2, 3]",
                          "op.flops": 100, "op.bytes": 8});
    assert_eq!(trace.spans()[0].args, expected);
}

#[test]
fn a_custom_event_names_its_body_by_its_language() {
    let (report, _) = record(|| {
        // Later calls find their path cached, and must still not take the fast path.
        for _ in 0..3 {
            for operator in [Event::custom("T"), Event::custom_in_python("P")] {
                let _body = operator.enter();
                profile_scope!("dot");
            }
        }
        drop(Event::custom_in_python("P").begin_async().enter());
    });
    let expected =
        [("P", 4), ("P::dot", 3), ("P::pure_python", 4), ("T", 3), ("T::body", 3), ("T::dot", 3)];
    assert_eq!(counts(&report), expected);
}

#[test]
fn an_event_begins_a_call_that_runs_in_stretches() {
    let (report, trace) = record_exactly(|| {
        let mut call = Domain::default().event("fetch").begin_async_with(|c| c.value("id", &1));
        for _ in 0..2 {
            advance(100);
            let _stretch = call.enter();
            advance(3);
        }
    });
    assert_eq!(times(&report, "fetch"), (1, 6, 6));
    assert_eq!(report.row("fetch").unwrap().elapsed_ns, Some(206));
    assert_eq!(trace.async_slices()[0].args["id"], 1);
}

#[test]
fn a_name_past_the_limits_goes_to_the_overflow_row_with_a_warning() {
    let (report, _) = record_exactly(|| {
        let name = "x".repeat(200 << 10);
        drop(Domain::default().event(&name).enter());
        drop(Event::custom(&name).enter());
        Domain::new(&name).task("short").start().stop();
    });
    assert_eq!(counts(&report), [("[overflow: names]", 3)]);
    assert!(report.warnings[0].contains("run-time names"), "{:?}", report.warnings);
}
