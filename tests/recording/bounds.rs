//! What is kept within a bound, and stays exact there.

use std::cell::Cell;
use std::sync::Barrier;
use std::task::{Context, Waker};

use opscope::{Config, Domain, Report, async_scope, profile_scope};
use opscope_tests::{Bench, clock, times};

thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });

/// Each thread has a clock of its own.
fn config() -> Config {
    Config::new().gpu(false).clock(|| NOW.get())
}

/// 24,000 pairs of a name and a power of two on each thread. One thread has pages for all of them, and two have not.
fn spread_over(threads: u64, rounds: u64, report_midway: bool) -> Report {
    let events = Vec::from_iter((0..600).map(|n| Domain::new("bounds").event(format!("op {n}"))));
    let (profiler, all_there) = (config().start().unwrap(), Barrier::new(threads as usize));
    let round = || {
        for (event, power) in events.iter().flat_map(|it| (0..20).map(move |power| (it, power))) {
            let mut future = event.begin_async();
            drop((future.enter(), NOW.set(NOW.get() + (3 << power))));
            NOW.set(NOW.get() + (1 << power));
        }
    };
    let mut taken = None;
    for _ in 0..rounds {
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| (round(), all_there.wait()));
            }
        });
        if report_midway && taken.is_none() {
            taken = Some(opscope::take_report());
        }
    }
    let mut report = profiler.finish().unwrap();
    taken.iter().for_each(|it| report.merge(it));
    report.rows.sort_by(|a, b| a.name.cmp(&b.name));
    report
}

#[test]
fn histograms_past_the_threads_pages_give_the_same_rows() {
    let _bench = Bench::take();
    let alone = spread_over(1, 6, false);
    assert_eq!((alone.rows.len(), alone.rows[0].count), (600, 120));
    assert_eq!(spread_over(3, 2, false).rows, alone.rows);
    assert_eq!(spread_over(3, 2, true).rows, alone.rows);
}

#[test]
fn a_call_of_no_time_keeps_its_work_past_the_threads_pages() {
    let _bench = Bench::take();
    let profiler = config().start().unwrap();
    for event in (0..1300).map(|n| Domain::new("bounds").event(format!("op {n}"))) {
        for power in 0..20 {
            let _scope = event.enter();
            NOW.set(NOW.get() + (1 << power));
        }
    }
    for _ in 0..2 {
        (0..10).for_each(|_| drop(async_scope!("copy", bytes = 100)));
        let report = opscope::take_report();
        let row = report.rows.iter().find(|row| row.name == "copy").unwrap();
        assert_eq!((row.count, row.bytes), (10, Some(1000)));
    }
    drop(profiler);
}

#[test]
fn threads_that_once_had_many_open_calls_leave_their_room_to_others() {
    let _bench = Bench::take();
    let profiler = clock::config().gpu(false).start().unwrap();
    let begin = |count| Vec::from_iter((0..count).map(|_| async_scope!("call")));
    let one_of_many = |_| std::thread::spawn(move || begin(300).pop()).join().unwrap();
    let _open = (Vec::from_iter((0..15).map(one_of_many)), begin(16_384 - 15));
    let report = profiler.finish().unwrap();
    assert_eq!((report.open.len(), &*report.warnings), (16_384, &[][..]));
}

#[test]
fn open_futures_past_the_limit_are_counted_and_the_oldest_are_listed() {
    let _bench = Bench::take();
    let profiler = clock::config().gpu(false).start().unwrap();
    let oldest = async_scope!("oldest");
    for round in 1..=2 {
        let begin = |_| Box::pin(async_scope!("crowd").wrap(std::future::pending::<()>()));
        let mut crowd = Vec::from_iter((0..20_000).map(begin));
        for future in &mut crowd {
            assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        let report = opscope::report();
        assert_eq!((&*report.open[0].name, report.open.len()), ("oldest", 16_384 + 256));
        let unlisted = round * (20_001 - report.open.len());
        assert!(report.warnings[0].starts_with(&format!("{unlisted} futures or tasks began")));
    }
    drop(oldest);
    let report = profiler.finish().unwrap();
    assert_eq!((times(&report, "crowd").0, report.open.len()), (40_000, 0));
}

#[test]
fn a_report_says_when_recording_took_much_of_a_threads_time() {
    let _bench = Bench::take();
    let warnings = |work_ns: u64| {
        // A reading of this clock takes 100 ns.
        let slow_clock = Config::new().gpu(false).clock(|| NOW.replace(NOW.get() + 100));
        let profiler = slow_clock.split_by("tiny", "size").start().unwrap();
        profile_scope!("batch");
        for call in 0..60_000 {
            profile_scope!("tiny", args(size = call % 20));
            NOW.set(NOW.get() + work_ns);
        }
        profiler.finish().unwrap().warnings
    };
    let expected = "about 17% of a thread's time, at 200 ns or more for each call. Most calls were of `tiny` (60000 calls of 1.10 µs):";
    assert!(warnings(1000).concat().contains(expected), "{:?}", warnings(1000));
    assert_eq!(warnings(5000), [""; 0]);
}
