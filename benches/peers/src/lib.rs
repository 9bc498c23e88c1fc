//! The one measurement that every profiler's program makes, in a process of its own.
//!
//! `PROGRAM LOAD THREADS SPANS FOLDER` prints the nanoseconds of a span on its thread, those plus its
//! share of all other CPU time until the output is complete, the peak RSS in MiB, and the spans
//! lost. A figure that is not known is NaN.

mod load;

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::time::{Duration, Instant};

pub use load::{Load, NAMES, with_text};
pub use opscope_benches::short_work;
use opscope_benches::{cpu_time, cpu_time_of_thread, peak_rss_mib, per_call};

/// Spans between two of a profiler's own frames or roots, for those that need them.
const BATCH: u64 = 1000;

/// What a profiler may know before it starts.
pub struct Setup {
    pub load: Load,
    /// For any output.
    pub folder: PathBuf,
    /// The run-time names, for a profiler that takes them beforehand. Empty for the other loads.
    pub names: &'static [String],
}

/// A profiler, set up in its best way. Each span is in a function that is never inlined.
pub trait Peer: Sync + Sized {
    /// Starts recording.
    fn start(setup: &Setup) -> Self;

    /// A span with a literal name.
    fn span(&self, value: u64) -> u64;

    /// The same, with nothing recording. None for a profiler with no such state.
    const IDLE_SPAN: Option<fn(u64) -> u64>;

    /// A span with a literal name, the three arguments, and `2 * m * n * k` FLOPs.
    ///
    /// A profiler with nothing near this or [`Self::named`] keeps the default. Its row in `compare`
    /// lists that load under `lacks`, so the default is never called.
    fn operator(&self, _m: u64, _n: u64, _k: u64) -> u64 {
        unimplemented!("this profiler has nothing like arguments")
    }

    /// The same under `name`, which is `Setup::names[index]`.
    // A thin pointer to the name leaves every argument in a register.
    fn named(&self, _index: usize, _name: &'static String, _m: u64, _n: u64, _k: u64) -> u64 {
        unimplemented!("this profiler has nothing like run-time names")
    }

    /// A span with a literal name round [`short_work`].
    fn short(&self, _value: u64) -> u64 {
        unimplemented!("this profiler is not compared under a budget")
    }

    /// Wraps a batch of spans, on their thread.
    fn batch(&self, spans: impl FnOnce()) {
        spans();
    }

    /// Lets the profiler catch up after the warm-up, so that its buffers can be used again.
    fn settle(&self) {}

    /// Completes the output.
    fn finish(self) {}

    /// Counts the spans that reached the output, where that can be told. No figure includes this.
    fn kept(_folder: &Path) -> Option<u64> {
        None
    }
}

/// Nanoseconds for each span.
fn time_batches(peer: &impl Peer, spans: u64, span: impl Fn(u64) -> u64) -> f64 {
    let start = Instant::now();
    for first in (0..spans).step_by(BATCH as usize) {
        peer.batch(|| (first..first + BATCH).for_each(|call| _ = black_box(span(call))));
    }
    start.elapsed().as_nanos() as f64 / spans as f64
}

fn time_load(peer: &impl Peer, setup: &Setup, spans: u64) -> f64 {
    match setup.load {
        Load::Idle | Load::Plain => time_batches(peer, spans, |call| peer.span(call)),
        Load::Short => time_batches(peer, spans, |call| peer.short(call)),
        Load::Operator => time_batches(peer, spans, |call| {
            let [m, n, k] = load::shape(call);
            peer.operator(m, n, k)
        }),
        Load::Named => time_batches(peer, spans, |call| {
            let (index, [m, n, k]) = (call as usize % NAMES, load::shape(call));
            peer.named(index, &setup.names[index], m, n, k)
        }),
    }
}

/// Half of the spans warm up, and the other half are timed.
pub fn main<P: Peer>() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [load, threads, spans, folder] = &arguments[..] else {
        panic!("the arguments are LOAD THREADS SPANS FOLDER");
    };
    let load = Load::parse(load).expect("idle, plain, operator, named or short");
    let [threads, spans]: [u64; 2] = [threads, spans].map(|text| text.parse().expect("a number"));
    if load == Load::Idle {
        let ns = P::IDLE_SPAN.map_or(f64::NAN, |span| per_call(spans, span));
        return println!("{ns} NaN NaN NaN");
    }
    assert!(spans.is_multiple_of(2 * threads * BATCH), "each burst is whole batches");
    let names = if load == Load::Named { &*load::names().leak() } else { &[] };
    let setup = Setup { load, folder: folder.into(), names };
    let peer = P::start(&setup);
    let (before, burst, barrier) =
        (cpu_time(), spans / 2 / threads, Barrier::new(threads as usize));
    let run_burst = || {
        let before = cpu_time_of_thread();
        (time_load(&peer, &setup, burst), cpu_time_of_thread() - before)
    };
    let work = || {
        let (_, warm_up_cpu) = run_burst();
        if barrier.wait().is_leader() {
            peer.settle();
        }
        barrier.wait();
        // A thread that has just been woken may still share a core with the one that woke it.
        std::thread::sleep(Duration::from_millis(20));
        let (ns, cpu) = run_burst();
        (ns, warm_up_cpu + cpu)
    };
    let (times, bursts_cpu): (Vec<f64>, Vec<Duration>) = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().expect("no panic")).unzip()
    });
    peer.finish();
    // The warm-up runs at another speed than the timed burst, so only the time outside both is averaged over all spans.
    let other_cpu = (cpu_time() - before).saturating_sub(bursts_cpu.iter().sum());
    let ns = times.iter().sum::<f64>() / threads as f64;
    let (cpu_ns, peak) = (ns + other_cpu.as_nanos() as f64 / spans as f64, peak_rss_mib());
    let lost = P::kept(&setup.folder)
        .map_or(f64::NAN, |kept| spans.checked_sub(kept).expect("no more than were made") as f64);
    println!("{ns} {cpu_ns} {peak} {lost}");
}
