use std::sync::Barrier;
use std::thread::Builder;

use opscope::{Config, profile_scope};
use opscope_tests::{Bench, Trace, counts};

#[test]
fn threads_old_and_new_dead_and_parked_are_all_there() {
    let bench = Bench::take();
    let (started, worked, dumped) = (&Barrier::new(5), &Barrier::new(9), &Barrier::new(5));
    std::thread::scope(|threads| {
        let spawn = |index: usize| {
            let work = move || {
                if index < 4 {
                    started.wait();
                }
                for _ in 0..100 {
                    profile_scope!("op");
                }
                worked.wait();
                if index % 2 == 1 {
                    dumped.wait();
                }
            };
            Builder::new()
                .name(format!("a worker with a long name {index}"))
                .spawn_scoped(threads, work)
                .unwrap()
        };
        let mut workers: Vec<_> = (0..4).map(spawn).collect();
        let profiler = Config::new().trace(bench.path("trace.json")).start().unwrap();
        started.wait();
        workers.extend((4..8).map(spawn));
        worked.wait();
        workers.into_iter().step_by(2).for_each(|worker| worker.join().unwrap());
        opscope::dump().unwrap();
        let (trace, report) = (Trace::read(&bench.path("trace.json")), opscope::report());
        dumped.wait();
        drop(profiler);

        assert_eq!(counts(&report), [("op", 800)]);
        let names = trace.threads();
        for index in 0..8 {
            let name = format!("a worker with a long name {index}");
            assert_eq!(
                trace.spans().iter().filter(|span| names[&span.track.1] == name).count(),
                100
            );
        }
    });
}

#[test]
fn reports_taken_while_threads_record_hold_every_call_once() {
    let _bench = Bench::take();
    let profiler = Config::new().start().unwrap();
    let count = |report: opscope::Report| report.row("op").map_or(0, |row| row.count);
    let mut seen = 0;
    std::thread::scope(|threads| {
        let work = || (0..100_000).for_each(|_| drop(opscope::enter_scope!("op")));
        let workers = [threads.spawn(work), threads.spawn(work)];
        while !workers.iter().all(|worker| worker.is_finished()) {
            seen += count(opscope::take_report());
        }
    });
    assert_eq!(seen + count(profiler.finish().unwrap()), 200_000);
}

#[test]
fn a_window_has_every_call_of_the_threads_that_are_ending() {
    let _bench = Bench::take();
    let profiler = Config::new().start().unwrap();
    for round in 0..200 {
        // The scope returns before its threads have handed their statistics in.
        std::thread::scope(|threads| {
            (0..8).for_each(|_| _ = threads.spawn(|| drop(opscope::enter_scope!("op"))));
        });
        assert_eq!(counts(&opscope::take_report()), [("op", 8)], "round {round}");
    }
    profiler.finish().unwrap();
}
