//! What the `tracing` layer adds to the cost of the registry alone.

use std::hint::black_box;

use opscope::Config;
use opscope_benches::{floor, median, per_call, shuffled_rounds};
use tracing::{Dispatch, Span, trace_span};
use tracing_subscriber::layer::{Identity, SubscriberExt};

const CALLS: u64 = 100_000;
const ROUNDS: usize = 21;
/// The registry alone, and then with the layer: idle, with statistics, and with a trace.
const MODES: usize = 4;

#[inline(always)]
fn time(mut action: impl FnMut(u64)) -> f64 {
    per_call(CALLS, |index| {
        action(index);
        index
    })
}

fn in_turn(count: usize, make: fn() -> Span) -> f64 {
    let spans: Vec<_> = (0..count).map(|_| make()).collect();
    let mut spans = spans.iter().cycle();
    time(|_| drop(black_box(spans.next()).map(Span::enter)))
}

type Case = (&'static str, fn() -> f64);

const CASES: [Case; 6] = [
    ("stored span", || in_turn(1, || trace_span!("stored"))),
    ("100 stored spans, numbered", || in_turn(100, || trace_span!("layer"))),
    ("new span", || time(|_| drop(trace_span!("new").entered()))),
    ("stored span, two fields", || in_turn(1, || trace_span!("stored", m = 1, n = 2))),
    ("new span, two fields", || time(|m| drop(trace_span!("new", m, n = 2).entered()))),
    ("event, one field", || time(|m| tracing::trace!(m))),
];

fn main() {
    // Only a layered registry frees its spans, so the one to compare with has an empty layer.
    let alone = Dispatch::new(tracing_subscriber::registry().with(Identity::new()));
    let layer = opscope::tracing::layer().numbered("layer");
    let layered = Dispatch::new(tracing_subscriber::registry().with(layer));
    let folder = tempfile::tempdir().expect("a temporary folder");
    let traced = Config::new().trace(folder.path().join("trace.json"));

    let mut results = shuffled_rounds(ROUNDS, CASES.len() * MODES + 1, |index| {
        let Some((_, case)) = CASES.get(index / MODES) else { return floor(CALLS) };
        let (dispatch, config) = match index % MODES {
            0 => (&alone, None),
            1 => (&layered, None),
            2 => (&layered, Some(Config::new())),
            _ => (&layered, Some(traced.clone())),
        };
        let profiler = config.map(|config| config.start().expect("the recording starts"));
        let ns = tracing::dispatcher::with_default(dispatch, case);
        if let Some(profiler) = profiler {
            let report = profiler.finish().expect("the recording finishes");
            let calls: u64 = report.rows.iter().map(|row| row.count).sum();
            let expected = if CASES[index / MODES].0.starts_with("event") { 0 } else { CALLS };
            assert_eq!((calls, report.lost.events), (expected, 0));
        }
        ns
    });
    let floor = median(results.pop().expect("the floor's rounds"));
    println!("The floor is {floor:.1} ns.\n");
    println!("| ns (× floor) | Registry alone | Added: no recording | Statistics | Trace |");
    println!("|---|---|---|---|---|");
    for ((name, _), results) in CASES.iter().zip(results.chunks(MODES)) {
        let alone = median(results[0].clone());
        let added = |mode: usize| {
            let added = median(results[mode].clone()) - alone;
            format!("{added:.1} ({:.2})", added / floor)
        };
        println!("| {name} | {alone:.1} | {} | {} | {} |", added(1), added(2), added(3));
    }
}
