//! Steering a recording while other threads record.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use opscope::{Config, Error, OnFull, enter_scope};
use opscope_tests::{Bench, Trace, eventually};

use crate::{calls, numbered, numbers, op};

#[test]
fn three_files_hold_every_event_of_four_threads_once() {
    let bench = Bench::take();
    let files = ["1.json", "2.json.gz", "3.json"].map(|name| bench.path(name));
    let profiler = Config::new().trace(&files[0]).on_full(OnFull::Wait).start().unwrap();
    let (next, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let calls_by_thread = [const { AtomicU64::new(0) }; 4];
    let all_move_on = || {
        for calls in &calls_by_thread {
            let before = calls.load(SeqCst);
            eventually("the thread records", || calls.load(SeqCst) > before + 100);
        }
    };
    thread::scope(|scope| {
        for (index, calls) in calls_by_thread.iter().enumerate() {
            let work = || {
                while !done.load(SeqCst) {
                    numbered(next.fetch_add(1, SeqCst));
                    if calls.fetch_add(1, SeqCst) % 20 == 0 {
                        thread::sleep(std::time::Duration::from_micros(200));
                    }
                }
            };
            thread::Builder::new().name(format!("w{index}")).spawn_scoped(scope, work).unwrap();
        }
        for file in &files[1..] {
            all_move_on();
            opscope::dump().unwrap();
            opscope::switch_trace(file).unwrap();
        }
        all_move_on();
        done.store(true, SeqCst);
    });
    let (report, mut all) = (profiler.finish().unwrap(), Vec::new());
    for trace in files.iter().map(|file| Trace::read(file)) {
        let mut names: Vec<_> = trace.threads().into_values().collect();
        names.sort();
        assert!(names == ["w0", "w1", "w2", "w3"] && trace.lost() == 0);
        all.extend(numbers(&trace));
    }
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..calls(&report, "numbered")));
    assert_eq!(all.len() as u64, next.into_inner());
}

#[test]
fn racing_starts_have_one_winner_and_old_guards_stay_out() {
    const ROUNDS: u64 = 30;
    let bench = Bench::take();
    let (everyone, racers, winners) = (Barrier::new(10), Barrier::new(2), AtomicU64::new(0));
    let hold = || {
        let mut old = None;
        for n in 0..ROUNDS {
            everyone.wait();
            drop(old.replace(enter_scope!("held", args(n))));
            numbered(n);
            everyone.wait();
        }
        everyone.wait();
    };
    let race = || {
        let mut rounds = Vec::new();
        for n in 0..ROUNDS {
            racers.wait();
            let path = bench.path(&format!("{n}.json"));
            let started = Config::new().trace(&path).start();
            everyone.wait();
            everyone.wait();
            rounds.push((n, started.and_then(|profiler| profiler.finish()), path));
        }
        everyone.wait();
        for (n, outcome, path) in rounds {
            let Ok(report) = outcome else {
                assert!(matches!(outcome, Err(Error::AlreadyRunning)));
                continue;
            };
            winners.fetch_add(1, SeqCst);
            let counts = (calls(&report, "numbered"), calls(&report, "held"), report.open.len());
            assert_eq!((counts, numbers(&Trace::read(&path))), ((8, 0, 8), vec![n; 16]));
        }
    };
    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(hold));
        (0..2).for_each(|_| _ = scope.spawn(race));
    });
    assert_eq!(winners.into_inner(), ROUNDS);
}

#[test]
fn starts_and_finishes_race_with_threads_that_never_stop() {
    let (_bench, done) = (Bench::take(), AtomicBool::new(false));
    let work = || {
        while !done.load(SeqCst) {
            let _outer = enter_scope!("outer");
            op();
            thread::yield_now();
        }
    };
    let race = || {
        for _ in 0..100 {
            match Config::new().gpu(false).trace("/dev/null").start() {
                Ok(profiler) => assert!(profiler.finish().unwrap().warnings.is_empty()),
                Err(error) => assert!(matches!(error, Error::AlreadyRunning)),
            }
        }
    };
    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(work));
        let outcomes = [scope.spawn(race), scope.spawn(race)].map(|racer| racer.join());
        done.store(true, SeqCst);
        assert!(outcomes.iter().all(Result::is_ok));
    });
}

#[test]
fn a_report_taken_during_the_finish_counts_no_call_twice() {
    let (_bench, barrier) = (Bench::take(), Barrier::new(2));
    for _ in 0..200 {
        let profiler = Config::new().trace("/dev/null").start().unwrap();
        op();
        let (taken, last) = thread::scope(|scope| {
            let taker = scope.spawn(|| (barrier.wait(), opscope::take_report()).1);
            barrier.wait();
            let last = profiler.finish().unwrap();
            (taker.join().unwrap(), last)
        });
        assert_eq!(calls(&taken, "op") + calls(&last, "op"), 1);
    }
}
