//! What a call costs under a budget of 1%, and how far its totals are from those of a run that times every call.

use std::hint::black_box;
use std::time::{Duration, Instant};

use opscope::report::Row;
use opscope::{Config, profile_op, profile_scope};
use opscope_benches::{floor, median, per_call, short_work, shuffled_rounds};

const CALLS: u64 = 1_000_000;
const ROUNDS: usize = 9;

/// A name, and the nanoseconds of a call from its number and a random number from 0 to 1.
type Load = (&'static str, fn(u64, f64) -> f64);

const LOADS: [Load; 5] = [
    ("1 µs", |_, _| 1000.0),
    ("200 ns and 1 µs in turn", |call, _| if call % 2 == 0 { 200.0 } else { 1000.0 }),
    ("200 ns, and 20 µs for every 128th", |call, _| if call % 128 == 0 { 20e3 } else { 200.0 }),
    ("Pareto from 100 ns, of shape 1.1", |_, random| 100.0 / random.max(1e-6).powf(1.0 / 1.1)),
    ("200 ns, and 5 ms for one in 20,000", |_, random| if random < 5e-5 { 5e6 } else { 200.0 }),
];

/// Each call spins until a deadline, so that its length does not follow the host's speed.
fn run(config: Config, (_, length): Load) -> Row {
    let (profiler, mut random) = (config.start().expect("it starts"), fastrand::Rng::with_seed(1));
    for call in 0..CALLS {
        let length = Duration::from_nanos(length(call, random.f64()) as u64);
        profile_scope!("op");
        let start = Instant::now();
        while start.elapsed() < length {}
    }
    let row = profiler.finish().expect("it finishes").rows.remove(0);
    assert_eq!(row.count, CALLS);
    row
}

#[inline(never)]
#[profile_op]
fn empty(value: u64) -> u64 {
    black_box(value)
}

#[inline(never)]
#[profile_op]
fn short(value: u64) -> u64 {
    short_work(value)
}

/// Each round times a call with no recording and then with one, so that both see the host at one speed.
fn print_costs() {
    const BURST: u64 = 200_000;
    let calls = [("an empty call", empty as fn(u64) -> u64), ("a short call", short)];
    let results = shuffled_rounds(41, 2 * calls.len(), |case| {
        let config = if case % 2 == 0 { Config::new() } else { Config::new().overhead(0.01) };
        let burst = || per_call(BURST, calls[case / 2].1);
        let (floor_ns, alone_ns) = (floor(BURST), burst());
        let _profiler = config.start().expect("it starts");
        burst();
        [alone_ns, (burst() - alone_ns) / floor_ns]
    });
    println!(
        "| | With no recording, ns | Added with every call timed, × floor | Added under the budget |\n|---|---|---|---|"
    );
    for ((name, _), [timed, budgeted]) in calls.iter().zip(results.as_chunks().0) {
        let middle =
            |runs: &[[f64; 2]], at: usize| median(runs.iter().map(|run| run[at]).collect());
        println!(
            "| {name} | {:.1} | {:.2} | {:.2} |",
            middle(timed, 0),
            middle(timed, 1),
            middle(budgeted, 1)
        );
    }
}

/// With the argument `costs`, it prints only those.
fn main() {
    print_costs();
    if std::env::args().len() > 1 {
        return;
    }
    println!();
    let results = shuffled_rounds(ROUNDS, 2 * LOADS.len(), |case| {
        let config = if case % 2 == 0 { Config::new() } else { Config::new().overhead(0.01) };
        run(config, LOADS[case / 2])
    });
    println!(
        "| Calls of | Timed | Median difference | Worst | Error shown | Within it |\n|---|---|---|---|---|---|"
    );
    for ((name, _), [exact, estimated]) in LOADS.iter().zip(results.as_chunks().0) {
        let exact_ns = median(exact.iter().map(|row| row.total_ns as f64).collect());
        let (mut timed, mut differences, mut shown) = (Vec::new(), Vec::new(), Vec::new());
        for row in estimated {
            let estimate = row.estimate.unwrap_or_default();
            timed.push(100.0 - 100.0 * estimate.untimed as f64 / CALLS as f64);
            differences.push(100.0 * (row.total_ns as f64 / exact_ns - 1.0));
            shown.push(100.0 * estimate.total_error_ns as f64 / exact_ns);
        }
        let within =
            differences.iter().zip(&shown).filter(|(it, shown)| it.abs() <= **shown).count();
        let worst = differences.iter().fold(0.0, |worst, it| it.abs().max(worst));
        let [timed, difference, shown] = [timed, differences, shown].map(median);
        println!(
            "| {name} | {timed:.0}% | {difference:+.1}% | {worst:.1}% | {shown:.1}% | {within} of {ROUNDS} |"
        );
    }
}
