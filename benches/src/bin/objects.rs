//! What objects cost, and what a pause costs among many sites and threads.
//!
//! With `--features vendor` the same cases run in a build that has ITT and NVTX.

use std::hint::black_box;
use std::sync::Barrier;

use opscope::{Config, Domain, Event, MarkerScope, Timer, profile_scope};
use opscope_benches::{floor, median, per_call, shuffled_rounds};

const CALLS: u64 = 100_000;
const ROUNDS: usize = 9;

type Case<'a> = (&'a str, &'a dyn Fn() -> f64);

#[inline(always)]
fn time(mut action: impl FnMut()) -> f64 {
    per_call(CALLS, |index| {
        action();
        index
    })
}

#[inline(never)]
fn macro_scope() {
    profile_scope!("macro");
}

#[inline(never)]
fn event_scope(event: &Event) {
    let _scope = event.enter();
}

/// Runs `case` in a recording of its own, so that no case inherits a full buffer.
fn recording(config: Config, case: &dyn Fn() -> f64) -> f64 {
    let profiler = config.start().expect("the recording starts");
    let ns = case();
    assert_eq!(profiler.finish().expect("the recording finishes").lost.events, 0);
    ns
}

fn objects() {
    let domain = Domain::new("bench");
    let (event, task) = (domain.event("event"), domain.task("task"));
    let (counter, marker) = (domain.counter("counter"), domain.marker("marker"));
    let timer = || {
        let mut timer = Timer::from(task);
        time(|| black_box(&mut timer).start().and_then(|()| timer.stop()).expect("in turn"))
    };
    let cases: [Case; 8] = [
        ("floor", &|| floor(CALLS)),
        ("`profile_scope!`", &|| time(macro_scope)),
        ("`Event::enter`", &|| time(|| event_scope(black_box(&event)))),
        ("`Task`, start and stop", &|| time(|| black_box(task).start().stop())),
        ("`Timer`, start and stop", &timer),
        ("`Counter::add`", &|| time(|| black_box(counter).add(1))),
        ("`Marker::mark`", &|| time(|| black_box(marker).mark(MarkerScope::Thread))),
        ("making an object again", &|| time(|| _ = black_box(domain.task(black_box("task"))))),
    ];
    let folder = tempfile::tempdir().expect("a temporary folder");
    let traced = Config::new().trace(folder.path().join("trace.json"));
    let results = shuffled_rounds(ROUNDS, cases.len() * 3, |index| {
        let case = cases[index / 3].1;
        match index % 3 {
            0 => case(),
            1 => recording(Config::new(), case),
            _ => recording(traced.clone(), case),
        }
    });
    println!("| ns | No recording | Statistics | Trace |\n|---|---|---|---|");
    for ((name, _), results) in cases.iter().zip(results.chunks(3)) {
        let [idle, statistics, trace] = [0, 1, 2].map(|mode| median(results[mode].clone()));
        println!("| {name} | {idle:.1} | {statistics:.1} | {trace:.1} |");
    }
}

/// The floor, and one pause or resume, once each thread has a recorder and each site a state.
fn pause_among(sites: usize, threads: usize) -> (f64, f64) {
    let _profiler = Config::new().start().expect("the recording starts");
    let domain = Domain::new("many");
    (0..sites).for_each(|site| drop(domain.event(site.to_string()).enter()));
    let barrier = Barrier::new(threads);
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(|| {
                profile_scope!("parked");
                barrier.wait();
                barrier.wait();
            });
        }
        barrier.wait();
        let mut results = shuffled_rounds(ROUNDS, 2, |case| match case {
            0 => floor(CALLS),
            _ => time(|| (opscope::pause(), opscope::resume()).0) / 2.0,
        });
        barrier.wait();
        (median(results.remove(0)), median(results.remove(0)))
    })
}

fn main() {
    objects();
    println!("\n| Sites | Threads | Pause or resume, ns | × floor |\n|---|---|---|---|");
    for (sites, threads) in [(1, 1), (1_000, 16), (50_000, 256)] {
        let (floor, ns) = pause_among(sites, threads);
        println!("| {sites} | {threads} | {ns:.1} | {:.2} |", ns / floor);
    }
}
