//! The three policies, with a buffer of 1 MiB.

use std::thread;

use opscope::{Config, OnFull, Report, Ticket, counter, marker};
use opscope_tests::pipe::Pipe;
use opscope_tests::{Bench, Trace, advance, clock, times};

use crate::{calls, numbered, numbers, op, spans};

const ROUNDS: u64 = 10_000;

/// Four events a round, one of them with an arrow, on each of two threads.
fn emit_all_kinds() {
    let work = || {
        for n in 0..ROUNDS {
            op();
            marker!("mark");
            counter!("round", n);
            let _entered = Ticket::new().enter();
            numbered(n);
        }
    };
    thread::scope(|scope| [scope.spawn(work), scope.spawn(work)].map(|it| it.join().unwrap()));
}

/// Gives the loss. Reading the trace has checked that no arrow dangles.
#[track_caller]
fn assert_accounted(report: &Report, trace: &Trace) -> u64 {
    assert_eq!((calls(report, "op"), calls(report, "numbered")), (2 * ROUNDS, 2 * ROUNDS));
    assert_eq!(report.counter("round").unwrap().updates, 2 * ROUNDS);
    let recorded = |name| trace.named(name).filter(|event| event["tid"] != 0).count() as u64;
    let kept: u64 = ["op", "mark", "round", "numbered"].map(recorded).iter().sum();
    let lost = report.lost.events;
    assert_eq!((kept + lost, trace.lost()), (8 * ROUNDS, lost));
    assert_eq!(trace.phase("s").count() as u64, recorded("numbered"));
    assert_eq!(report.to_string().contains(&format!("lacks {lost} events")), lost > 0);
    assert_eq!(trace.named("events lost").count() > 0, lost > 0);
    lost
}

fn small(on_full: OnFull) -> Config {
    Config::new().buffer_mb(1).on_full(on_full)
}

#[test]
fn drop_goes_on_while_the_output_stalls_and_counts_the_loss() {
    let bench = Bench::take();
    let pipe = Pipe::new(&bench.path("pipe"));
    let profiler = small(OnFull::Drop).trace(bench.path("pipe")).start().unwrap();
    emit_all_kinds();
    let reader = pipe.drain();
    opscope::dump().unwrap();
    marker!("recovered");
    let (report, trace) = (profiler.finish().unwrap(), Trace::parse(reader.join().unwrap()));
    assert!(assert_accounted(&report, &trace) > 0);
    assert_eq!(trace.named("recovered").count(), 1);
    trace.keep_for_viewer("dropped");
}

#[test]
fn wait_holds_the_program_up_and_loses_nothing() {
    let bench = Bench::take();
    let pipe = Pipe::new(&bench.path("pipe"));
    let profiler = small(OnFull::Wait).trace(bench.path("pipe")).start().unwrap();
    let emitter = thread::spawn(emit_all_kinds);
    thread::sleep(std::time::Duration::from_millis(300));
    assert!(!emitter.is_finished());
    let reader = pipe.drain();
    emitter.join().unwrap();
    let (report, trace) = (profiler.finish().unwrap(), Trace::parse(reader.join().unwrap()));
    assert_eq!(assert_accounted(&report, &trace), 0);
}

#[test]
fn the_ring_counts_what_it_overwrites() {
    let (report, trace) = Bench::take().record(small(OnFull::Ring), emit_all_kinds);
    assert!(assert_accounted(&report, &trace) > 0);
}

#[test]
fn the_ring_keeps_the_newest_and_writes_only_when_asked() {
    let bench = Bench::take();
    let on_disk = || numbers(&Trace::read(&bench.path("trace.json")));
    let mut dumped = Vec::new();
    let config = small(OnFull::Ring).flush_period(std::time::Duration::from_millis(1));
    let (_, trace) = bench.record(config, || {
        (0..50_000).for_each(numbered);
        assert!(on_disk().is_empty());
        opscope::dump().unwrap();
        dumped = on_disk();
        (50_000..50_010).for_each(numbered);
    });
    assert!((10_000..30_000).contains(&dumped[0]), "{}", dumped[0]);
    assert_eq!(dumped, Vec::from_iter(dumped[0]..50_000));
    assert_eq!((numbers(&trace), trace.lost()), (Vec::from_iter(dumped[0]..50_010), dumped[0]));
}

#[test]
fn times_stay_exact_when_events_are_lost() {
    let config = clock::config().buffer_mb(1).on_full(OnFull::Ring);
    let (report, _) = Bench::take().record(config, || {
        for ns in 1..=80_000 {
            opscope::profile_scope!("timed");
            advance(ns);
        }
    });
    let (row, total) = (report.row("timed").unwrap(), 40_000 * 80_001);
    assert_eq!(times(&report, "timed"), (80_000, total, total));
    assert!((row.min_ns, row.max_ns) == (1, 80_000) && report.lost.events > 0);
}

#[test]
fn more_threads_than_chunks_starve_nobody() {
    let barrier = std::sync::Barrier::new(300);
    let work = || {
        op();
        barrier.wait();
        (0..200).for_each(|_| op());
    };
    let (report, trace) = Bench::take().record(small(OnFull::Wait), || {
        thread::scope(|scope| (0..300).for_each(|_| _ = scope.spawn(work)));
    });
    assert_eq!((calls(&report, "op"), spans(&trace, "op").0), (300 * 201, 300 * 201));
}

#[test]
fn events_larger_than_a_chunk_wait_like_any_other() {
    let text = "x".repeat(200_000);
    let (_, trace) = Bench::take().record(small(OnFull::Wait), || {
        for n in 0..20 {
            opscope::profile_scope!("large", args(n, text = text.as_str()));
            (0..300).for_each(|_| op());
        }
    });
    assert_eq!((numbers(&trace), spans(&trace, "op").0), (Vec::from_iter(0..20), 6000));
}
