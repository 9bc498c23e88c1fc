//! The time to write a trace that is wholly in the buffer.

use std::time::Instant;

use opscope::{Config, OnFull, enter_scope};

/// Times the finish of a ring that holds `spans`, in stacks of `depth`.
pub fn time(depth: u64, spans: u64) {
    let config = Config::new().trace("/dev/null").on_full(OnFull::Ring).buffer_mb(1024);
    let profiler = config.start().expect("it starts");
    let names = Vec::from_iter((0..depth).map(|n| format!("level {}", n % 500)));
    let mut open = Vec::new();
    for _ in 0..spans / depth {
        open.extend(names.iter().map(|name| enter_scope!(name)));
        while open.pop().is_some() {}
    }
    let start = Instant::now();
    let report = profiler.finish().expect("it finishes");
    let each = start.elapsed().as_nanos() as f64 / spans as f64;
    assert_eq!(report.lost.events, 0);
    // The load is nothing but spans, so the report rightly says that recording was costly.
    let is_of_cost = |warning: &String| warning.starts_with("recording itself took");
    assert!(report.warnings.iter().all(is_of_cost), "{:?}", report.warnings);
    println!("| {depth} | {}M | {each:.0} |", spans / crate::MILLION);
}
