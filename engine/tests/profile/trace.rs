//! The trace agrees with the table.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use opscope::{Config, Report, profile_op, profile_scope};
use opscope_engine::Op;
use serde_json::Value;

use crate::common::{Shared, WORKERS};
use crate::record;

#[profile_op]
fn kernel() {
    std::hint::black_box((0..1000).map(std::hint::black_box).sum::<u64>());
}

fn seven_calls(engine: &Shared) {
    profile_scope!("step");
    for _ in 0..7 {
        engine.push(Op::unnamed().run(|_| {
            kernel();
            Ok(())
        }));
    }
    engine.wait_all().unwrap();
}

/// Real time with no ticks to convert, so that the trace and the table can agree exactly.
fn nanoseconds() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64
}

fn traced(test: &str, workers: usize) -> (Report, Vec<Value>) {
    let name = format!("{test}-{}.json", std::process::id());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let report = record(Config::new().clock(nanoseconds).trace(&path), workers, seven_calls);
    let events = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    std::fs::remove_file(path).unwrap();
    (report, events)
}

#[test]
fn an_annotated_function_counts_once_and_the_table_equals_the_trace() {
    for workers in WORKERS {
        let (report, events) = traced("counts", workers);
        let spans = events.iter().filter(|event| event["ph"] == "X" && event["name"] == "kernel");
        let durations: Vec<_> =
            spans.map(|span| (span["dur"].as_f64().unwrap() * 1e3).round() as u64).collect();
        let row = report.row("kernel").unwrap();
        assert_eq!((row.count, durations.len()), (7, 7));
        assert_eq!(row.total_ns, durations.iter().sum::<u64>());
        assert_eq!(row.min_ns, *durations.iter().min().unwrap());
        assert_eq!(row.max_ns, *durations.iter().max().unwrap());
    }
}

#[test]
fn each_operator_on_a_worker_has_an_arrow_from_its_push() {
    let (_, events) = traced("arrows", 4);
    let with_phase = |phase| events.iter().filter(move |event| event["ph"] == phase);
    let pusher = &with_phase("X").find(|span| span["name"] == "step").unwrap()["tid"];
    assert_eq!(with_phase("f").count(), 7);
    for head in with_phase("f") {
        let tail = with_phase("s").find(|tail| tail["id"] == head["id"]).unwrap();
        assert_eq!(&tail["tid"], pusher);
        let name = with_phase("M").find(|m| m["name"] == "thread_name" && m["tid"] == head["tid"]);
        assert!(name.unwrap()["args"]["name"].as_str().unwrap().starts_with("engine-worker-"));
    }
}
