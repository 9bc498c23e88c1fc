//! The one measurement that every profiler's program makes, in a process of its own.
//!
//! `PROGRAM THREADS FOLDER` prints the nanoseconds of a span on its thread, the CPU nanoseconds of a
//! span on all threads with the output complete, and the peak RSS in MiB. No threads means idle.

use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::time::Instant;

use opscope_benches::{COMPARED_SPANS, cpu_time, peak_rss_mib, per_call};

/// Spans between two of a profiler's own frames or roots, for those that need them.
const BATCH: u64 = 1000;

/// A profiler, set up in its best way.
pub trait Peer: Sync + Sized {
    /// Starts recording, with any output in `folder`.
    fn start(folder: &Path) -> Self;

    /// An annotated function that is never inlined.
    fn span(&self, value: u64) -> u64;

    /// The same, with nothing recording. None for a profiler with no such state.
    const IDLE_SPAN: Option<fn(u64) -> u64>;

    /// Wraps a batch of spans, on their thread.
    fn batch(&self, spans: impl FnOnce()) {
        spans();
    }

    /// Lets the profiler catch up after the warm-up, so that its buffers can be used again.
    fn settle(&self) {}

    /// Completes the output, and gives the number of spans lost where the profiler can tell.
    fn finish(self) -> u64;
}

fn run_spans(peer: &impl Peer, spans: u64) -> f64 {
    let start = Instant::now();
    for _ in 0..spans / BATCH {
        peer.batch(|| (0..BATCH).for_each(|index| _ = std::hint::black_box(peer.span(index))));
    }
    start.elapsed().as_nanos() as f64 / spans as f64
}

/// Half of the spans warm up, and the other half are timed.
pub fn main<P: Peer>() {
    let mut arguments = std::env::args().skip(1);
    let threads: u64 =
        arguments.next().and_then(|threads| threads.parse().ok()).expect("the number of threads");
    let folder = PathBuf::from(arguments.next().expect("a folder"));
    if threads == 0 {
        let ns = P::IDLE_SPAN.map_or(f64::NAN, |span| per_call(10 * COMPARED_SPANS, span));
        return println!("{ns} 0 0 0");
    }
    let peer = P::start(&folder);
    let (before, spans, barrier) =
        (cpu_time(), COMPARED_SPANS / 2 / threads, Barrier::new(threads as usize));
    let work = || {
        run_spans(&peer, spans);
        if barrier.wait().is_leader() {
            peer.settle();
        }
        barrier.wait();
        // A thread that has just been woken may still share a core with the one that woke it.
        std::thread::sleep(std::time::Duration::from_millis(20));
        run_spans(&peer, spans)
    };
    let ns: f64 = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().expect("no panic")).sum()
    });
    let lost = peer.finish();
    let cpu_ns = (cpu_time() - before).as_nanos() as f64 / COMPARED_SPANS as f64;
    println!("{} {cpu_ns} {} {lost}", ns / threads as f64, peak_rss_mib());
}
