use opscope::report::Number::{Float, Int};
use opscope::{Config, counter};
use opscope_tests::{Bench, advance, record, record_exactly, trace::ns};

#[test]
fn sites_with_one_name_share_a_counter() {
    let (report, trace) = record(|| {
        counter!("shared", 5);
        counter!("shared", += 1u64 << 40);
        counter!(String::from("shared"), -= 7usize);
        counter!("shared", 0.5, domain = "other");
    });
    let counter = report.counter("shared").unwrap();
    let big = 1 << 40;
    assert_eq!(
        (counter.updates, counter.last, counter.min, counter.max),
        (3, Int(big - 2), Int(5), Int(big + 5))
    );
    assert_eq!(counter.mean, Float((2 * big + 8) as f64 / 3.0));
    let drawn: Vec<_> = trace.named("shared").map(|event| event["args"].to_string()).collect();
    assert_eq!(drawn[2..], [r#"{"value":1099511627774}"#, r#"{"other":0.5}"#]);
}

#[test]
fn a_gauge_is_right_when_a_recording_starts_and_after_a_pause() {
    let bench = Bench::take();
    let add = |n: i32| counter!("gauge", += n);
    add(40);
    let (report, trace) = bench.record(Config::new(), || {
        opscope::pause();
        add(1);
        opscope::resume();
        add(1);
    });
    let counter = report.counter("gauge").unwrap();
    assert_eq!((counter.updates, counter.last), (1, Int(42)));
    assert!(trace.named("gauge").map(|event| &event["args"]["value"]).eq([40, 41, 42].iter()));
}

#[test]
fn contended_updates_are_exact() {
    let (report, _) = record(|| {
        std::thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| (0..5000).for_each(|_| counter!("contended", += 1)));
            }
        });
    });
    let counter = report.counter("contended").unwrap();
    assert_eq!((counter.updates, counter.min, counter.last), (20_000, Int(1), Int(20_000)));
}

#[test]
fn a_type_mismatch_warns_and_integers_saturate() {
    let (report, _) = record(|| {
        counter!("mixed", 1);
        counter!("mixed", += 1.6);
        counter!("huge", u64::MAX);
        counter!("huge", += 1);
    });
    assert_eq!(report.counter("mixed").unwrap().last, Int(3));
    assert_eq!(report.counter("huge").unwrap().last, Int(i64::MAX));
    assert!(report.warnings[0].contains("`mixed` got both integers and floats"));
}

#[test]
fn what_is_not_finite_is_null_in_a_report_and_left_out_of_a_trace() {
    let (report, trace) = record(|| {
        [1.5, f64::INFINITY, f64::NAN].into_iter().for_each(|value| counter!("loss", value));
    });
    let json: serde_json::Value = serde_json::from_str(&report.to_json()).unwrap();
    let stored = json["counters"]
        .as_array()
        .unwrap()
        .iter()
        .find(|counter| counter["name"] == "loss")
        .unwrap();
    assert!(stored["last"].is_null());
    assert_eq!(
        (&stored["updates"], &stored["non_finite"], &stored["max"]),
        (&3.into(), &2.into(), &1.5.into())
    );
    assert_eq!(trace.named("loss").count(), 1);
    assert_eq!(opscope::Report::from_json(&report.to_json()).unwrap(), report);
}

#[test]
fn reports_that_race_with_updates_have_each_update_once() {
    const UPDATES: u64 = 300_000;
    let _turn = Bench::take();
    let profiler = opscope::Config::new().start().unwrap();
    let mut seen = opscope::Report::default();
    std::thread::scope(|scope| {
        let updating = scope.spawn(|| (0..UPDATES).for_each(|_| counter!("raced", += 1)));
        while !updating.is_finished() {
            opscope::report();
            seen.merge(&opscope::take_report());
        }
    });
    seen.merge(&profiler.finish().unwrap());
    let raced = seen.counter("raced").unwrap();
    assert_eq!((raced.updates, raced.min, raced.max), (UPDATES, Int(1), Int(300_000)));
}

#[test]
fn the_trace_gets_the_values_that_changed_in_each_pause_when_it_ends() {
    let (report, trace) = record_exactly(|| {
        counter!("steady", 1);
        for value in [5, 0] {
            opscope::pause();
            counter!("level", 9);
            counter!("level", value);
            counter!("ratio", 0.5);
            advance(1000);
            opscope::resume();
        }
    });
    let drawn = |name| {
        let point = |event: &serde_json::Value| {
            (ns(&event["ts"]), event["args"]["value"].as_f64().unwrap(), event["tid"] == 0)
        };
        Vec::from_iter(trace.named(name).map(point))
    };
    assert_eq!(drawn("level"), [(1000, 5.0, true), (2000, 0.0, true)]);
    assert_eq!(drawn("ratio").len(), 2);
    assert_eq!(drawn("steady"), [(0, 1.0, false)]);
    assert_eq!(report.counter("ratio").unwrap().updates, 0);
}
