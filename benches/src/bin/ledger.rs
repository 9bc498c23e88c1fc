//! What `TrackingAllocator` adds to an allocation and its free.
//!
//! `ledger [ROUNDS [FILTER]]` runs the cases whose names contain the filter. Two threads contend
//! if their added cost is above that of one.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ops::RangeInclusive;
use std::sync::Barrier;
use std::time::Instant;

use opscope::memory::{Device, TrackingAllocator};
use opscope::{Config, profile_scope};
use opscope_benches::{cpu_time_of_thread, median, shuffled_rounds};

/// Blocks that each thread allocates and frees in one run.
const BLOCKS: usize = 200_000;

#[derive(Clone, Copy)]
struct Pattern {
    name: &'static str,
    /// The most blocks that a thread holds.
    live: usize,
    /// Whether it frees all of them together, and not one before each allocation.
    frees_together: bool,
}

const PATTERNS: [Pattern; 4] = [
    Pattern { name: "1,000 live", live: 1000, frees_together: false },
    Pattern { name: "1 live", live: 1, frees_together: false },
    Pattern { name: "batches of 16", live: 16, frees_together: true },
    // Every allocation is a new peak.
    Pattern { name: "only growing", live: BLOCKS, frees_together: true },
];

struct Case {
    name: String,
    sizes: RangeInclusive<usize>,
    threshold: usize,
    pattern: Pattern,
    threads: usize,
    has_trace: bool,
}

/// Nanoseconds for one block.
#[derive(Clone, Copy)]
struct Cost {
    elapsed: f64,
    cpu: f64,
}

fn run_thread(allocator: &impl GlobalAlloc, case: &Case, seed: u64, start: &Barrier) -> Cost {
    let (mut random, Pattern { live, frees_together, .. }) =
        (fastrand::Rng::with_seed(seed), case.pattern);
    let mut blocks = Vec::with_capacity(live);
    // SAFETY: each block comes from this allocator with this layout, and leaves `blocks` once.
    let free = |(block, layout)| unsafe { allocator.dealloc(block, layout) };
    profile_scope!("work");
    start.wait();
    let (began, cpu_before) = (Instant::now(), cpu_time_of_thread());
    for _ in 0..BLOCKS {
        if blocks.len() == live && frees_together {
            blocks.drain(..).for_each(free);
        } else if blocks.len() == live {
            free(blocks.swap_remove(random.usize(..live)));
        }
        let layout = Layout::from_size_align(random.usize(case.sizes.clone()), 8).unwrap();
        // SAFETY: no size is zero.
        let block = black_box(unsafe { allocator.alloc(layout) });
        assert!(!block.is_null());
        blocks.push((block, layout));
    }
    blocks.drain(..).for_each(free);
    let [elapsed, cpu] =
        [began.elapsed(), cpu_time_of_thread() - cpu_before].map(|time| time.as_nanos() as f64);
    Cost { elapsed: elapsed / BLOCKS as f64, cpu: cpu / BLOCKS as f64 }
}

/// The mean over the case's threads.
fn run(allocator: &(impl GlobalAlloc + Sync), case: &Case) -> Cost {
    let start = &Barrier::new(case.threads);
    let costs: Vec<_> = std::thread::scope(|scope| {
        let spawn = |seed| scope.spawn(move || run_thread(allocator, case, seed, start));
        let threads: Vec<_> = (0..case.threads as u64).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let mean = |of: fn(&Cost) -> f64| costs.iter().map(of).sum::<f64>() / costs.len() as f64;
    Cost { elapsed: mean(|cost| cost.elapsed), cpu: mean(|cost| cost.cpu) }
}

fn run_tracked(case: &Case) -> Cost {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config::new();
    if case.has_trace {
        config = config.trace(folder.path().join("trace.opscope"));
    }
    let profiler = config.start().unwrap();
    let cost = run(&TrackingAllocator::new(System, case.threshold), case);
    let memory = profiler.finish().unwrap().memory.unwrap();
    let host = memory.device(Device::Host).unwrap();
    let blocks = (case.threads * BLOCKS) as u64;
    assert_eq!((host.allocations, host.frees, host.live_bytes), (blocks, blocks, 0));
    cost
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (label, sizes, threshold) in [("1-8 KiB", 1024..=8192, 1024), ("16-256 B", 16..=256, 0)] {
        // So many large blocks would measure page faults.
        for pattern in PATTERNS.into_iter().filter(|it| it.live < BLOCKS || threshold == 0) {
            for (has_trace, threads) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
                let output = if has_trace { "traced" } else { "untraced" };
                let name = format!("{label}, {}, {output}, threads: {threads}", pattern.name);
                let sizes = sizes.clone();
                cases.push(Case { name, sizes, threshold, pattern, threads, has_trace });
            }
        }
    }
    cases
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let rounds = arguments.next().map_or(11, |rounds| rounds.parse().expect("a number of rounds"));
    let (filter, mut cases) = (arguments.next().unwrap_or_default(), cases());
    cases.retain(|case| case.name.contains(&filter));
    let results = shuffled_rounds(rounds, cases.len(), |index| {
        (run(&System, &cases[index]), run_tracked(&cases[index]))
    });
    println!("ns for an allocation and its free on each thread; medians of {rounds} rounds");
    println!("{:46}  system  tracked  ratio   added  added CPU", "");
    for (case, rounds) in cases.iter().zip(results) {
        let of = |figure: fn(Cost, Cost) -> f64| {
            median(rounds.iter().map(|&(system, tracked)| figure(system, tracked)).collect())
        };
        println!(
            "{:46} {:7.1} {:8.1} {:6.1} {:7.1} {:10.1}",
            case.name,
            of(|system, _| system.elapsed),
            of(|_, tracked| tracked.elapsed),
            of(|system, tracked| tracked.elapsed / system.elapsed),
            of(|system, tracked| tracked.elapsed - system.elapsed),
            of(|system, tracked| tracked.cpu - system.cpu),
        );
    }
}
