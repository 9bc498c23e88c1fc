//! The report equals a recomputation from the trace, for random programs.

use std::collections::BTreeMap;

use fastrand::Rng;
use opscope::{Config, OnFull, Report, profile_scope};
use opscope_tests::{Bench, Trace, advance, clock, record_on_the_fast_path};

/// How many of the kinds of step a program has. The last two, waits and new threads, are never fast.
const FAST_KINDS: u8 = 4;
const ALL_KINDS: u8 = 6;

fn program(random: &mut Rng, kinds: u8, depth: u32) {
    for _ in 0..random.u32(..if depth < 6 { 4 } else { 1 }) {
        let mut inside = Rng::with_seed(random.u64(..));
        let mut body = || {
            advance(inside.u64(1..5000));
            program(&mut inside, kinds, depth + 1);
            advance(inside.u64(1..5000));
        };
        match random.u8(..kinds) {
            0 => {
                profile_scope!("a");
                body();
            }
            1 => {
                profile_scope!("b");
                body();
            }
            2 => {
                profile_scope!("c", args(depth), flops = 7);
                body();
            }
            3 => {
                profile_scope!(["d", "e"][random.usize(..2)]);
                body();
            }
            4 => {
                let _waiting = opscope::waiting();
                body();
            }
            _ => std::thread::scope(|threads| threads.spawn(opscope::bind(body)).join().unwrap()),
        }
    }
}

/// Count, total, self, min and max.
type Figures = BTreeMap<String, [u64; 5]>;

fn recomputed(trace: &Trace) -> Figures {
    let mut rows = Figures::new();
    for (span, own, recurses) in
        trace.self_times().into_iter().filter(|(span, ..)| span.domain != "opscope")
    {
        let ns = span.duration();
        let row = rows.entry(span.name).or_insert([0, 0, 0, u64::MAX, 0]);
        *row = [
            row[0] + 1,
            row[1] + if recurses { 0 } else { ns },
            row[2] + own,
            row[3].min(ns),
            row[4].max(ns),
        ];
    }
    rows
}

fn reported(report: &Report) -> Figures {
    let figures =
        |row: &opscope::report::Row| [row.count, row.total_ns, row.self_ns, row.min_ns, row.max_ns];
    report.rows.iter().map(|row| (row.name.clone(), figures(row))).collect()
}

#[test]
fn exactly_on_an_injected_clock() {
    let mut calls = 0;
    for seed in 0..60 {
        let (report, trace) = Bench::take()
            .record(clock::config(), || program(&mut Rng::with_seed(seed), ALL_KINDS, 0));
        assert_eq!(reported(&report), recomputed(&trace), "seed {seed}");
        calls += trace.spans().len();
    }
    assert!(calls > 500);
}

#[test]
fn exactly_on_the_fast_path() {
    let mut calls = 0;
    for seed in 0..60 {
        let (report, trace) =
            record_on_the_fast_path(|| program(&mut Rng::with_seed(seed), FAST_KINDS, 0));
        // The trace has two equal runs, and the report the second.
        let mut twice = reported(&report);
        twice.values_mut().for_each(|row| row[..3].iter_mut().for_each(|sum| *sum *= 2));
        assert_eq!(twice, recomputed(&trace), "seed {seed}");
        calls += trace.spans().len();
    }
    assert!(calls > 500);
}

#[test]
fn closely_on_the_real_clock() {
    let config = Config::new().buffer_mb(1).on_full(OnFull::Wait);
    let (report, trace) = Bench::take().record(config, || {
        (0..300).for_each(|seed| program(&mut Rng::with_seed(seed), ALL_KINDS, 0))
    });
    let (reported, recomputed) = (reported(&report), recomputed(&trace));
    assert_eq!(reported.len(), 5);
    for (name, figures) in &reported {
        assert_eq!(figures[0], recomputed[name][0]);
        // The two convert ticks apart, at rates that differ a little, and each end of each span to a
        // whole nanosecond. So a sum may be off by that for each call, and an extreme only once.
        let roundings = [0, 4 * figures[0], 4 * figures[0], 2, 2];
        for ((&ours, theirs), rounding) in figures.iter().zip(recomputed[name]).zip(roundings) {
            assert!(ours.abs_diff(theirs) <= ours / 100 + rounding, "{name}: {ours} and {theirs}");
        }
    }
    trace.keep_for_viewer("random-program");
}
