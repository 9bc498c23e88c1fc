//! A trace of either kind holds its live report, and its events give the same rows and tree.

use std::time::Duration;

use fastrand::Rng;
use opscope::{Config, OnFull, Report, counter, enter_scope, profile_op};
use opscope_tests::{Bench, advance, clock, paths, times};

use crate::program::{ALL_KINDS, program};
use crate::support::{Folder, read, recompute, record_as};

const FILES: [&str; 2] = ["run.opscope", "trace.json"];

#[track_caller]
fn assert_same_figures(live: &Report, recomputed: &Report, case: &str) {
    for (live, recomputed) in live.rows.iter().zip(&recomputed.rows) {
        assert_eq!(live, recomputed, "{case}");
    }
    assert_eq!(live.rows.len(), recomputed.rows.len(), "{case}");
    assert_eq!(live.paths, recomputed.paths, "{case}");
    assert_eq!((&live.counters, &live.open), (&recomputed.counters, &recomputed.open), "{case}");
    assert_eq!(recomputed.warnings, [""; 0], "{case}");
}

#[test]
fn random_programs_give_the_live_rows_and_tree() {
    let mut calls = 0;
    for (seed, file) in (0..600).zip(FILES.into_iter().cycle()) {
        let config = clock::config();
        let config = if seed % 5 == 0 { config.split_by("a, B, async_c", "depth") } else { config };
        let (live, bytes) =
            record_as(file, config, || program(&mut Rng::with_seed(seed), 1, ALL_KINDS));
        let recomputed = recompute(&bytes);
        assert_same_figures(&live, &recomputed, &format!("seed {seed}, {file}"));
        assert_eq!((live.wall_ns, &live.process), (recomputed.wall_ns, &recomputed.process));
        assert_eq!(read(&bytes), live, "seed {seed}, {file}");
        calls += live.rows.iter().map(|row| row.count).sum::<u64>();
    }
    assert!(calls > 10_000, "{calls}");
}

/// A native trace keeps the clock's own ticks, so not even rounding differs.
#[test]
fn on_the_real_clock_a_native_trace_gives_the_live_figures_to_the_nanosecond() {
    for seed in 0..40 {
        let (live, bytes) = record_as("run.opscope", Config::new(), || {
            program(&mut Rng::with_seed(seed), 1, ALL_KINDS);
            opscope::dump().unwrap();
            program(&mut Rng::with_seed(seed), 1, ALL_KINDS);
        });
        assert_same_figures(&live, &recompute(&bytes), &format!("seed {seed}"));
    }
}

#[test]
fn deep_recursion_open_scopes_modules_and_counters_are_the_live_ones() {
    mod left {
        #[opscope::profile_op]
        pub fn forward() {}
    }
    mod right {
        #[opscope::profile_op]
        pub fn forward() {}
    }
    #[profile_op]
    fn recurse(depth: u32) {
        advance(1);
        (0..depth.min(1)).for_each(|_| recurse(depth - 1));
    }
    for file in FILES {
        let (live, bytes) = record_as(file, clock::config(), || {
            recurse(300);
            [left::forward, right::forward].iter().for_each(|forward| forward());
            counter!("replayed", 1);
            std::mem::forget((opscope::async_scope!("never_ends"), advance(1)));
            std::mem::forget((enter_scope!("never_closed"), advance(1), opscope::waiting()));
            counter!("replayed", 0);
        });
        assert_eq!(live.open.len(), 3);
        assert_same_figures(&live, &recompute(&bytes), file);
    }
}

#[test]
fn work_under_bind_each_stands_under_its_caller() {
    for file in FILES {
        let (_, bytes) = record_as(file, clock::config(), || {
            opscope::profile_scope!("layer");
            let each = opscope::bind_each(|_: u32| drop((enter_scope!("tile"), advance(7))));
            std::thread::scope(|threads| _ = threads.spawn(|| (0..3).for_each(&each)));
        });
        assert_eq!(paths(&recompute(bytes)), [("layer".into(), 1), ("layer/tile".into(), 3)]);
    }
}

#[test]
fn the_stored_report_is_exact_when_events_are_dropped() {
    for file in FILES {
        let config = clock::config().buffer_mb(1).on_full(OnFull::Ring);
        let (live, bytes) = record_as(file, config, || {
            (0..100_000).for_each(|_| drop((enter_scope!("op"), advance(3))))
        });
        assert!(live.lost.events > 0);
        assert_eq!((times(&live, "op"), read(&bytes)), ((100_000, 300_000, 300_000), live.clone()));
        let recomputed = recompute(&bytes);
        assert_eq!(times(&recomputed, "op").0 + live.lost.events, 100_000);
        assert!(recomputed.warnings[0].ends_with(&format!("lack too: {}", live.lost.events)));
    }
}

#[test]
fn recomputing_says_when_short_spans_were_left_out() {
    let config = clock::config().min_duration(Duration::from_nanos(10));
    let (_, bytes) = record_as("run.opscope", config, || {
        [5, 10, 20].into_iter().for_each(|ns| drop((enter_scope!("op"), advance(ns))))
    });
    assert_eq!(times(&read(&bytes), "op"), (3, 35, 35));
    assert!(recompute(&bytes).warnings[0].starts_with("the events hold 2 of the 3 calls"));
}

#[test]
fn resets_and_switches_leave_each_other_whole() {
    let (bench, folder) = (Bench::take(), Folder::with(&[]));
    let call = |ns| drop((enter_scope!("op"), advance(ns)));
    let profiler = clock::config().gpu(false).trace(folder.path("1.opscope")).start().unwrap();
    call(1);
    assert_eq!(times(&opscope::take_report(), "op"), (1, 1, 1));
    call(20);
    opscope::switch_trace(folder.path("2.json")).unwrap();
    call(300);
    assert_eq!(times(&opscope::report(), "op"), (2, 320, 320));
    assert_eq!(times(&opscope::take_report(), "op"), (2, 320, 320));
    call(4000);
    opscope::switch_trace(folder.path("3.opscope")).unwrap();
    call(50_000);
    assert_eq!(times(&profiler.finish().unwrap(), "op"), (2, 54_000, 54_000));
    drop(bench);
    for (files, expected) in [
        ("1.opscope", (2, 21, 1, 20)),
        ("2.json", (2, 4300, 300, 4000)),
        ("3.opscope", (1, 50_000, 50_000, 50_000)),
        ("3.opscope 1.opscope 2.json", (5, 54_321, 1, 50_000)),
    ] {
        for flag in ["", " --from-events"] {
            let report =
                Report::from_json(&folder.ok(&format!("report {files} -f json{flag}"))).unwrap();
            let row = &report.rows[0];
            assert_eq!(
                (row.count, row.total_ns, row.min_ns, row.max_ns),
                expected,
                "{files}{flag}"
            );
            assert_eq!((report.wall_ns, report.warnings.len()), (expected.1, 0), "{files}{flag}");
        }
    }
}

#[test]
fn a_report_has_no_events_to_recompute_from() {
    let folder = Folder::with(&[("report.json", &Report::default().to_json())]);
    folder.refuses("report report.json --from-events", "it is a report, which has no events");
}

/// Only a real clock's ticks differ from nanoseconds, and only several names can get other ids.
#[test]
fn parts_of_both_kinds_give_the_live_figures() {
    for [first, second] in [FILES, [FILES[1], FILES[0]]] {
        let (bench, folder) = (Bench::take(), Folder::with(&[]));
        let call = |name| drop((enter_scope!(name), std::thread::sleep(Duration::from_millis(2))));
        let profiler = Config::new().gpu(false).trace(folder.path(first)).start().unwrap();
        let whole = enter_scope!("whole");
        (0..9).for_each(|index| call(format!("early {index}")));
        opscope::switch_trace(folder.path(second)).unwrap();
        (0..9).for_each(|index| call(format!("late {index}")));
        drop(whole);
        let live = profiler.finish().unwrap();
        drop(bench);
        let recomputed = folder.ok(&format!("report {first} {second} -f json --from-events"));
        let recomputed = Report::from_json(&recomputed).unwrap();
        assert_eq!(paths(&recomputed), paths(&live), "{first} first");
        for row in &live.rows {
            let (_, total_ns, self_ns) = times(&recomputed, &row.name);
            // The clock's rate is still being measured while the first part is written.
            let error = total_ns.abs_diff(row.total_ns).max(self_ns.abs_diff(row.self_ns));
            assert!(error < row.total_ns / 20, "{first} first: {error} ns in {row:?}");
        }
    }
}
