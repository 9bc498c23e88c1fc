//! What opscope's calls cost, beside the floor. Arguments pick cases by a part of their name.

use std::hint::black_box;
use std::sync::LazyLock;

use opscope::{Config, OnFull, Ticket, counter, profile_op, profile_scope};
use opscope_benches::{cpu_time, floor, floor_with_additions, median, per_call, shuffled_rounds};
use opscope_engine::{Engine, Naive, Op, Threaded, Var};

const SPANS: u64 = 200_000;
const PUSHES: u64 = 20_000;
const ROUNDS: usize = 21;

#[inline(never)]
fn bare(value: u64) -> u64 {
    black_box(value)
}

#[inline(never)]
#[profile_op]
fn operator(value: u64) -> u64 {
    black_box(value)
}

#[inline(never)]
#[profile_op(args(m, n = m + 1, k = 4096), flops = 2 * m)]
fn described(m: u64) -> u64 {
    black_box(m)
}

#[inline(never)]
fn named(name: &str, m: u64) -> u64 {
    profile_scope!(name, args(m, n = m + 1, k = 4096), flops = 2 * m);
    black_box(m)
}

/// Nanoseconds for each call, under 200 names in turn.
fn run_time_names() -> f64 {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        (0..200).map(|layer| format!("model.layers.{layer}.self_attn.q_proj.mm")).collect()
    });
    let pass = |index| NAMES.iter().fold(index, |value, name| named(name, value));
    per_call(SPANS / 2 / 200, pass) / 200.0
}

#[inline(never)]
fn queued(value: u64) -> u64 {
    let mut ticket = Ticket::new();
    black_box(&mut ticket).ready();
    let _entered = ticket.enter();
    operator(value)
}

#[inline(never)]
fn counted(index: u64) -> u64 {
    counter!("items", += 1);
    black_box(index)
}

macro_rules! nest {
    ($inner:ident) => {};
    ($inner:ident $outer:ident $($rest:ident)*) => {
        #[inline(never)]
        #[profile_op]
        fn $outer(value: u64) -> u64 {
            $inner(value)
        }
        nest!($outer $($rest)*);
    };
}
nest!(operator nine eight seven six five four three two outermost);

/// Repeats its last argument ten times for each dot, and gives each copy its own digits.
macro_rules! sites {
    ([$($digit:literal)*]) => {{
        #[inline(never)]
        #[profile_op(name = concat!("site", $($digit),*))]
        fn site(value: u64) -> u64 {
            black_box(value)
        }
        site as Site
    }};
    ([$($digit:literal)*] . $($dots:tt)*) => {
        sites!(@ [$($digit)*] [$($dots)*] 0 1 2 3 4 5 6 7 8 9)
    };
    (@ $digits:tt $dots:tt $($next:literal)*) => {
        [$(sites!(+ $digits $dots $next)),*]
    };
    (+ [$($digit:literal)*] [$($dots:tt)*] $next:literal) => {
        sites!([$($digit)* $next] $($dots)*)
    };
}
type Site = fn(u64) -> u64;
static THOUSAND: [[[Site; 10]; 10]; 10] = sites!([] . . .);

/// Nanoseconds for each of about `SPANS` spans.
fn thousand_sites() -> f64 {
    let sites = THOUSAND.as_flattened().as_flattened();
    per_call(SPANS / 1000, |index| sites.iter().fold(index, |value, site| site(value))) / 1000.0
}

/// Each batch is pushed before any of it runs, which keeps threads' wake-ups out of the figure.
fn pushes(engine: &impl Engine, is_threaded: bool) -> f64 {
    let (variable, before) = (Var::new(0), cpu_time());
    for _ in 0..PUSHES / 1000 {
        let (open, gate) = std::sync::mpsc::channel::<()>();
        let open = is_threaded.then_some(open);
        engine.push(Op::unnamed().writes(&variable).run(move |_| {
            let _closed = gate.recv();
            Ok(())
        }));
        (0..1000).for_each(|_| engine.push(Op::named("op").writes(&variable).run(|_| Ok(()))));
        drop(open);
        engine.wait_all().expect("no operator fails");
    }
    (cpu_time() - before).as_nanos() as f64 / PUSHES as f64
}

/// The mean of `measure` on two threads at once.
fn on_two_threads(measure: fn() -> f64) -> f64 {
    std::thread::scope(|scope| {
        let other = scope.spawn(measure);
        (measure() + other.join().expect("no panic")) / 2.0
    })
}

fn recorded(config: Config, measure: impl FnOnce() -> f64) -> f64 {
    let profiler = config.start().expect("the recording starts");
    let figure = measure();
    let report = profiler.finish().expect("the recording finishes");
    assert_eq!(report.lost.events, 0, "a figure counts only if nothing was lost");
    figure
}

/// A burst into a pool that an equal burst has warmed, while the writer writes.
fn warmed(config: Config, measure: fn() -> f64) -> f64 {
    recorded(config, || {
        measure();
        opscope::dump().expect("the trace is written");
        measure()
    })
}

type Load = (&'static str, fn() -> f64);

const LOADS: &[Load] = &[
    ("floor", || floor(SPANS)),
    ("floor, two threads", || on_two_threads(|| floor(SPANS))),
    ("floor and 200 additions", || floor_with_additions(SPANS)),
    ("bare call", || per_call(SPANS, bare)),
    ("one site", || per_call(SPANS, operator)),
    ("one site, two threads", || on_two_threads(|| per_call(SPANS, operator))),
    ("1,000 sites in turn", thousand_sites),
    ("ten deep", || per_call(SPANS / 10, outermost) / 10.0),
    ("flops and three arguments", || per_call(SPANS / 2, described)),
    ("the same, run-time names", run_time_names),
    ("a ticket and a scope", || per_call(SPANS / 2, queued)),
    ("a counter", || per_call(SPANS, counted)),
    ("naive push, all CPU", || pushes(&Naive::new(), false)),
    ("threaded push, all CPU", || pushes(&Threaded::with_workers(1).expect("a worker"), true)),
];

/// With no recording, with aggregates only, and with a trace.
const MODES: usize = 3;

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let is_wanted = |name: &str| {
        name == "floor" || wanted.is_empty() || wanted.iter().any(|part| name.contains(part))
    };
    let loads: Vec<_> = LOADS.iter().filter(|(name, _)| is_wanted(name)).collect();
    let folder = tempfile::tempdir().expect("a temporary folder");
    let trace = folder.path().join("trace.opscope");
    let results = shuffled_rounds(ROUNDS, loads.len() * MODES, |case| {
        let _ = std::fs::remove_file(&trace);
        let (name, measure) = *loads[case / MODES];
        match case % MODES {
            0 => measure(),
            1 => warmed(Config::new(), measure),
            // The ring keeps the writer's work out of a figure that counts all CPU.
            _ if name.contains("CPU") => {
                warmed(Config::new().trace(&trace).on_full(OnFull::Ring), measure)
            }
            _ => warmed(Config::new().trace(&trace), measure),
        }
    });
    let floor = median(results[..MODES].concat());
    let medians: Vec<_> = results.into_iter().map(median).collect();
    println!(
        "{:26}{:>8}{:>12}{:>9}{:>9}{:>9}",
        "ns for each", "idle", "aggregates", "× floor", "trace", "× floor"
    );
    for ((name, _), figures) in loads.iter().zip(medians.as_chunks().0) {
        let [idle, aggregates, traced]: [f64; MODES] = *figures;
        // These loops cost much by themselves, so their ratios are of what a recording adds.
        let own = if name.contains("push") || name.contains("1,000") { idle } else { 0.0 };
        let ratio = |ns: f64| (ns - own) / floor;
        println!(
            "{name:26}{idle:8.1}{aggregates:12.1}{:9.2}{traced:9.1}{:9.2}",
            ratio(aggregates),
            ratio(traced)
        );
    }
}
