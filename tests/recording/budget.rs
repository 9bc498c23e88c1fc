//! A budget for overhead: what stays exact, and how good the estimates are.

use std::cell::Cell;

use opscope::__tests::{general_path_uses, make_pulse};
use opscope::report::Row;
use opscope::{Config, Report, Ticket, profile_scope};
use opscope_tests::{Bench, paths, times};

const PULSE_NS: u64 = 1_050_000;

thread_local! {
    static NOW: Cell<u64> = const { Cell::new(0) };
    static READINGS: Cell<u64> = const { Cell::new(0) };
}

/// The start of a recording seeds its choice of calls.
fn config(seed: u64) -> Config {
    NOW.set(1 + seed * 7919);
    Config::new().gpu(false).clock(|| {
        READINGS.set(READINGS.get() + 1);
        NOW.get()
    })
}

/// Lets time pass, with the pulses that fall in it.
fn pass(ns: u64) {
    let end = NOW.get() + ns;
    for pulse in NOW.get() / PULSE_NS + 1..=end / PULSE_NS {
        NOW.set(pulse * PULSE_NS);
        make_pulse();
    }
    NOW.set(end);
}

fn record(config: Config, work: impl FnOnce()) -> Report {
    let profiler = config.start().unwrap();
    make_pulse();
    work();
    profiler.finish().unwrap()
}

fn untimed(row: &Row) -> u64 {
    row.estimate.map_or(0, |it| it.untimed)
}

/// `calls` calls of `op`, in batches of a thousand that each take 5 µs of their own.
fn batches(calls: u64, mut duration: impl FnMut(u64) -> u64) {
    for batch in 0..calls / 1000 {
        profile_scope!("batch");
        pass(5000);
        for call in 0..1000 {
            profile_scope!("op");
            pass(duration(batch * 1000 + call));
        }
    }
}

fn nested(calls: u64, random: &mut fastrand::Rng) {
    profile_scope!("all");
    for _ in 0..calls / 3 {
        profile_scope!("outer", flops = 3);
        pass(10);
        for _ in 0..2 {
            profile_scope!("inner", args(m = 1), bytes = 5);
            pass(if random.u32(..100) == 0 { 3000 } else { 40 });
        }
    }
}

fn recurse(depth: u32) {
    profile_scope!("recurse");
    pass(25);
    if depth > 0 {
        recurse(depth - 1);
        recurse(depth - 1);
    }
}

fn ping(depth: u32) {
    profile_scope!("ping");
    pass(20);
    for _ in 0..depth.min(2) {
        profile_scope!("pong");
        pass(60);
        ping(depth - 1);
    }
}

type Load = (&'static str, fn(u64, &mut fastrand::Rng));

const LOADS: [Load; 12] = [
    ("steady", |calls, random| batches(calls, |_| random.u64(20..40))),
    ("alternating", |calls, _| batches(calls, |call| [20, 200][call as usize % 2])),
    ("every 128th", |calls, _| batches(calls, |call| if call % 128 == 0 { 4000 } else { 30 })),
    ("in phases", |calls, _| batches(calls, |call| if call % 20_000 < 500 { 3000 } else { 30 })),
    ("Pareto", |calls, random| {
        batches(calls, |_| (20.0 / random.f64().max(1e-6).powf(0.9)) as u64)
    }),
    ("rare 40 µs", |calls, random| batches(calls, |_| rarely(random, 2000, 40_000))),
    ("rare 300 µs", |calls, random| batches(calls, |_| rarely(random, 10_000, 300_000))),
    ("rare 1.1 ms", |calls, random| batches(calls, |_| rarely(random, 20_000, 1_100_000))),
    ("rare 20 ms", |calls, random| batches(calls, |_| rarely(random, 50_000, 20_000_000))),
    ("turns slow", |calls, _| batches(calls, |call| if call < calls - 900 { 30 } else { 20_000 })),
    ("nested", nested),
    ("recursive", |calls, random| (0..calls / 100).for_each(|_| recurse(random.u32(..9)))),
];

fn rarely(random: &mut fastrand::Rng, one_in: u32, ns: u64) -> u64 {
    if random.u32(..one_in) == 0 { ns } else { 30 }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// `CONTRIBUTING.md` has the command for a long run.
#[test]
fn counts_are_exact_and_times_are_within_their_errors() {
    let _bench = Bench::take();
    let (calls, runs) = (setting("OPSCOPE_TEST_CALLS", 200_000), setting("OPSCOPE_TEST_RUNS", 1));
    let mut misses = Vec::new();
    for (name, load) in LOADS {
        let (mut worst, mut sum, mut shown) = (0.0_f64, 0.0, 0.0);
        for seed in 0..runs {
            let run = |config| record(config, || load(calls, &mut fastrand::Rng::with_seed(seed)));
            let (exact, estimated) = (run(config(seed)), run(config(seed).overhead(0.01)));
            assert_eq!(paths(&estimated), paths(&exact), "{name}");
            for truth in &exact.rows {
                let row = estimated.row(&truth.name).unwrap();
                assert_eq!(
                    (row.count, row.flops, row.bytes),
                    (truth.count, truth.flops, truth.bytes)
                );
                assert!(
                    row.self_ns <= row.total_ns && row.max_ns <= truth.max_ns + PULSE_NS,
                    "{estimated}"
                );
                let estimate = row.estimate.unwrap_or_default();
                if row.total_ns.abs_diff(truth.total_ns) > estimate.total_error_ns
                    || row.self_ns.abs_diff(truth.self_ns) > estimate.self_error_ns
                {
                    misses.push(format!("{name}, seed {seed}:\n{exact}{estimated}"));
                }
            }
            let row = estimated.rows.iter().max_by_key(|row| row.count).unwrap();
            assert!(untimed(row) > row.count / 2, "{name}\n{estimated}");
            let true_ns = exact.row(&row.name).unwrap().total_ns as f64;
            let error = 100.0 * (row.total_ns as f64 / true_ns - 1.0);
            (worst, sum) = (worst.max(error.abs()), sum + error);
            shown += 100.0 * row.estimate.unwrap().total_error_ns as f64 / true_ns;
        }
        let [mean, shown] = [sum, shown].map(|sum| sum / runs as f64);
        println!("{name:12} mean {mean:+6.2}%, worst {worst:5.2}%, shown {shown:5.2}%");
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn short_calls_read_the_clock_as_often_as_the_budget_allows_and_keep_to_the_fast_path() {
    let _bench = Bench::take();
    for (share, most_timed) in [(0.01, 1200), (0.1, 11_000)] {
        record(config(0).overhead(share), || {
            batches(50_000, |_| 40);
            opscope::take_report();
            let (readings, general_uses) = (READINGS.get(), general_path_uses());
            batches(100_000, |_| 40);
            let readings = READINGS.get() - readings;
            let row = opscope::report().row("op").unwrap().clone();
            assert_eq!(
                (row.count, row.total_ns, row.p50_ns, row.max_ns),
                (100_000, 4_000_000, 40, 40)
            );
            let timed = row.count - untimed(&row);
            assert!((most_timed * 2 / 3..most_timed).contains(&timed), "{timed}");
            assert!(readings < 2 * timed + 220);
            assert_eq!(general_path_uses(), general_uses);
        });
    }
}

#[test]
fn long_rare_and_affordable_calls_are_all_timed() {
    let _bench = Bench::take();
    let work = || {
        for _ in 0..2000 {
            profile_scope!("long");
            pass(50_000);
            profile_scope!("short on an idle thread");
            pass(30);
        }
    };
    assert_eq!(record(config(0).overhead(0.01), work).rows, record(config(0), work).rows);
    let report = record(config(0).overhead(0.01), || {
        for _ in 0..200 {
            batches(1000, |_| 30);
            profile_scope!("rare");
            pass(30);
        }
    });
    assert_eq!(
        (report.row("rare").unwrap().estimate, times(&report, "rare")),
        (None, (200, 6000, 6000))
    );
    let batch = report.row("batch").unwrap();
    let estimate = batch.estimate.unwrap();
    assert_eq!((batch.total_ns, estimate.untimed, estimate.total_error_ns), (7_000_000, 0, 0));
    assert!(estimate.self_error_ns > 0);
}

#[test]
fn one_long_call_among_short_ones_is_in_the_maximum_and_in_the_trace() {
    let bench = Bench::take();
    for seed in 0..5 {
        let work = || batches(100_000, |call| if call == 77_777 { 3_000_000 } else { 30 });
        let (report, trace) = bench.record(config(seed).overhead(0.01), work);
        let row = report.row("op").unwrap();
        assert!(row.max_ns.abs_diff(3_000_000) < 10_000, "{report}");
        assert!(row.total_ns.abs_diff(6_000_000) < 10_000, "{report}");
        let spans = Vec::from_iter(trace.named("op"));
        assert!((spans.len() as u64).abs_diff(row.count - untimed(row)) <= 1);
        assert!(spans.iter().any(|span| span["dur"].as_f64().unwrap() > 2990.0));
    }
}

#[test]
fn a_path_that_turns_slow_is_soon_timed_in_full() {
    let _bench = Bench::take();
    for (slow_ns, calls_to_notice) in [(10_000, 1000), (300_000, 30), (5_000_000, 2)] {
        record(config(0).overhead(0.01), || {
            batches(100_000, |call| if call < 100_000 - calls_to_notice { 30 } else { slow_ns });
            opscope::take_report();
            batches(1000, |_| slow_ns);
            let row = opscope::report().row("op").unwrap().clone();
            assert_eq!((row.estimate, row.total_ns), (None, 1000 * slow_ns));
        });
    }
}

#[test]
fn a_recursion_keeps_to_the_budget_and_its_inner_calls_add_no_error_to_the_total() {
    let _bench = Bench::take();
    let report = record(config(0).overhead(0.01), || (0..4).for_each(|_| recurse(15)));
    let (row, calls) = (report.row("recurse").unwrap(), 4 * 65_535);
    assert_eq!(times(&report, "recurse"), (calls, 25 * calls, 25 * calls));
    assert!(calls - untimed(row) < calls / 100, "{report}");
    assert_eq!(row.estimate.unwrap().total_error_ns, 3_000_000);
}

/// As on one core, where the thread of the pulses may not get to run until the program sleeps.
#[test]
fn slow_calls_are_not_lost_when_the_pulses_come_only_between_requests() {
    let _bench = Bench::take();
    let report = record(config(0).overhead(0.01), || {
        for _ in 0..200 {
            make_pulse();
            pass(3_000_000);
            profile_scope!("request");
            for call in 0..2000 {
                profile_scope!("op");
                NOW.set(NOW.get() + if call == 1999 { 1_500_000 } else { 10 });
            }
        }
    });
    let (row, true_ns) = (report.row("op").unwrap(), 200 * 1_519_990);
    let error_ns = row.estimate.unwrap().total_error_ns;
    assert!(row.total_ns.abs_diff(true_ns) <= error_ns && error_ns < true_ns / 10, "{report}");
}

#[test]
fn mutual_recursion_is_timed_in_full() {
    let _bench = Bench::take();
    let work = || (0..50).for_each(|_| ping(9));
    assert_eq!(record(config(0).overhead(0.01), work).rows, record(config(0), work).rows);
}

#[test]
fn a_thread_that_turns_idle_times_every_call_again() {
    let _bench = Bench::take();
    record(config(0).overhead(0.01), || {
        batches(100_000, |_| 30);
        let sparse_calls = |count| {
            for _ in 0..count {
                pass(10_000_000);
                profile_scope!("batch");
                profile_scope!("op");
            }
        };
        sparse_calls(600);
        opscope::take_report();
        sparse_calls(100);
        assert_eq!(opscope::report().row("op").unwrap().estimate, None);
    });
}

#[test]
fn estimates_that_exceed_their_caller_are_cut_to_fit() {
    let _bench = Bench::take();
    // Each reading takes time, as a real one does, so the timed calls are longer than the others.
    let slow_clock = || NOW.replace(NOW.get() + 15);
    let report = record(config(0).clock(slow_clock).overhead(0.01), || {
        profile_scope!("caller");
        for _ in 0..200_000 {
            profile_scope!("op");
            pass(30);
        }
    });
    let ((_, whole, own), (_, op, op_own)) = (times(&report, "caller"), times(&report, "op"));
    assert!(own == 0 && op == op_own && (whole - 1..=whole).contains(&op), "{report}");
    assert_eq!(Vec::from_iter(report.paths.iter().map(|it| it.total_ns)), [whole, op]);
}

#[test]
fn an_untimed_call_is_listed_amended_and_closed_out_of_order_like_any_other() {
    let bench = Bench::take();
    let event = opscope::Domain::default().event("op");
    let (report, _) = bench.record(config(0).overhead(0.01), || {
        make_pulse();
        for call in 0..100_000 {
            let scope = event.enter();
            pass(30);
            match call % 20_000 {
                5000 => opscope::amend("op", |call| call.flops(7)),
                10_000 => assert_eq!(opscope::report().open[0].name, "op"),
                15_000 => {
                    let _entered = Ticket::new().enter();
                    profile_scope!("queued");
                }
                19_999 => {
                    profile_scope!("outlives");
                    drop(scope);
                }
                _ => {}
            }
        }
    });
    let expected = [("op", 100_000), ("op/outlives", 5), ("op/queued", 5)];
    assert_eq!(paths(&report), expected.map(|(path, count)| (path.to_owned(), count)));
    let row = report.row("op").unwrap();
    assert!(row.flops == Some(35) && untimed(row) > 50_000 && report.open.is_empty(), "{report}");
    assert!(row.total_ns.abs_diff(3_000_000) < 60_000, "{report}");
}

#[test]
fn every_form_of_a_report_marks_its_estimates() {
    let _bench = Bench::take();
    let mut report = record(config(0).overhead(0.01), || batches(100_000, |_| 30));
    let cells = |text: String, name: &str| {
        let line = text.lines().find(|line| line.trim_start().starts_with(name)).unwrap();
        line.split_whitespace().take(6).collect::<Vec<_>>().join(" ")
    };
    for text in [format!("{report:200}"), format!("{:200}", report.tree())] {
        assert_eq!(cells(text.clone(), "op "), "op 100000 ~3.00 ms ~3.00 ms");
        assert_eq!(cells(text.clone(), "batch"), "batch 100 3.50 ms ~500 µs");
        assert!(text.contains("may be out by 3.00 ms"), "{text}");
    }
    assert!(
        report.to_csv().lines().next().unwrap().ends_with("untimed,total_error_ns,self_error_ns")
    );
    let (once, copy) = (
        report.row("op").unwrap().estimate.unwrap(),
        Report::from_json(&report.to_json()).unwrap(),
    );
    report.merge(&copy);
    let twice = report.paths[1].estimate.unwrap();
    assert_eq!((twice.untimed, twice.total_error_ns), (2 * once.untimed, 2 * once.total_error_ns));
    assert_eq!(report.row("op").unwrap().estimate, Some(twice));
}

#[test]
fn a_budget_must_be_a_share() {
    let _bench = Bench::take();
    for share in [0.0, 1.0, -0.1, f64::NAN] {
        let error = Config::new().overhead(share).start().unwrap_err().to_string();
        assert!(error.contains("overhead") && error.contains("1%"), "{error}");
    }
}

/// As systemd's `SystemCallFilter=~@resources` does, for this thread and those that it starts. An emulator may refuse it.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_at_sched_setattr() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::SYS_sched_setattr as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which outlives the call.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const program);
    }
}

#[test]
fn on_the_real_clock_and_in_a_sandbox_calls_are_left_untimed_and_a_sleep_among_them_is_measured() {
    let _bench = Bench::take();
    #[cfg(target_os = "linux")]
    die_at_sched_setattr();
    let op = |sleep_ms| {
        profile_scope!("op");
        if sleep_ms > 0 {
            std::thread::sleep(std::time::Duration::from_millis(sleep_ms));
        }
    };
    // So small a budget makes even an emulator's calls too short to time.
    let profiler = Config::new().overhead(0.0005).start().unwrap();
    opscope_tests::eventually("a call is left untimed", || {
        (0..20_000).for_each(|_| op(0));
        untimed(opscope::report().row("op").unwrap()) > 0
    });
    op(500);
    let report = profiler.finish().unwrap();
    assert!(report.row("op").unwrap().max_ns > 250_000_000, "{report}");
}
