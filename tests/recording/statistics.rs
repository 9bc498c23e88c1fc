use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opscope::{enter_scope, profile_op, profile_scope};
use opscope_tests::{
    advance, counts, paths, record, record_exactly, record_on_the_fast_path, times,
};

#[profile_op]
fn work(ns: u64) {
    advance(ns);
}

#[test]
fn self_time_leaves_out_children() {
    let (report, trace) = record_on_the_fast_path(|| {
        for ns in [100, 300] {
            profile_scope!("step", domain = "train");
            advance(10);
            work(ns);
            advance(5);
        }
        work(2000);
    });
    assert_eq!(times(&report, "step"), (2, 430, 30));
    let row = report.row("work").unwrap();
    assert_eq!(
        (row.count, row.total_ns, row.min_ns, row.mean_ns, row.max_ns),
        (3, 2400, 100, 800, 2000)
    );
    assert_eq!(row.module.as_deref(), Some("recording::statistics"));
    assert_eq!(report.wall_ns, 2430);
    assert_eq!(paths(&report), [("step".into(), 2), ("step/work".into(), 2), ("work".into(), 1)]);
    let spans: Vec<_> =
        trace.spans().iter().map(|span| (span.domain.clone(), span.start, span.end)).collect();
    assert_eq!(spans[..2], [("default".into(), 10, 110), ("train".into(), 0, 115)]);
}

#[test]
fn recursion_counts_once_in_the_total() {
    #[profile_op]
    fn even(n: u32) {
        advance(1);
        if n > 0 {
            odd(n - 1);
        }
    }
    #[profile_op]
    fn odd(n: u32) {
        advance(10);
        even(n - 1);
    }
    let (report, _) = record_on_the_fast_path(|| even(6));
    assert_eq!(times(&report, "even"), (4, 34, 4));
    assert_eq!(times(&report, "odd"), (3, 33, 30));
    assert_eq!(report.row("even").unwrap().mean_ns, (34 + 23 + 12 + 1) / 4);
    assert_eq!(report.paths.len(), 3);
}

#[test]
fn percentiles_are_within_three_percent() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let bits = random.u32(4..40);
        let mut durations: Vec<_> =
            (0..random.usize(1..400)).map(|_| random.u64(1..1 << bits)).collect();
        let run = || durations.iter().for_each(|&ns| work(ns));
        // The fast path leaves calls of 2^32 ticks and more to the general one.
        let (report, _) =
            if bits < 32 { record_on_the_fast_path(run) } else { record_exactly(run) };
        durations.sort_unstable();
        let row = report.row("work").unwrap();
        for (percent, reported) in [(50, row.p50_ns), (90, row.p90_ns), (99, row.p99_ns)] {
            let exact = durations[(durations.len() * percent).div_ceil(100) - 1];
            assert!(
                reported.abs_diff(exact) * 100 <= exact * 3,
                "p{percent}: {reported} for {exact}"
            );
        }
    }
}

#[test]
fn sums_past_32_bits_are_exact_and_past_64_do_not_wrap() {
    let (report, _) = record_exactly(|| {
        for _ in 0..3 {
            profile_scope!("long", flops = u64::MAX, bytes = 1u64 << 32);
            advance((1 << 32) + 1);
        }
    });
    let row = report.row("long").unwrap();
    assert_eq!(row.total_ns, 3 * ((1 << 32) + 1));
    assert_eq!((row.flops, row.bytes), (Some(3 * u128::from(u64::MAX)), Some(3 << 32)));
    assert_eq!(opscope::Report::from_json(&report.to_json()).unwrap(), report);

    let _bench = opscope_tests::Bench::take();
    let profiler = opscope_tests::clock::config().start().unwrap();
    for _ in 0..3 {
        work(u64::MAX / 2);
        opscope_tests::clock::reset();
    }
    let report = profiler.finish().unwrap();
    assert_eq!(times(&report, "work"), (3, u64::MAX, u64::MAX));
    assert!(report.warnings[0].contains("`work` passed 2^64"));
}

#[test]
fn work_past_64_bits_is_exact_on_the_fast_path() {
    let (report, _) = record_on_the_fast_path(|| {
        for _ in 0..5 {
            profile_scope!("large", flops = u64::MAX, bytes = u64::MAX - 1);
        }
    });
    let (row, most) = (report.row("large").unwrap(), u128::from(u64::MAX));
    assert_eq!((row.flops, row.bytes), (Some(5 * most), Some(5 * (most - 1))));
}

#[test]
fn real_operators_keep_to_the_fast_path() {
    let names: Vec<_> =
        (0..200).map(|n| format!("model.layers.{n}.attention.query_proj")).collect();
    let (report, trace) = record_on_the_fast_path(|| {
        for (m, name) in (1u64..).zip(&names) {
            let mut ticket = opscope::Ticket::new();
            advance(7);
            ticket.ready();
            advance(3);
            let _entered = ticket.enter();
            profile_scope!(name, args(m, n = m + 1, k = 3), flops = 2 * m);
            advance(m);
            work(5);
        }
    });
    for (m, name) in (1u64..).zip(&names) {
        assert_eq!(times(&report, name), (1, m + 5, m));
        assert_eq!(report.row(name).unwrap().flops, Some(u128::from(2 * m)));
        let spans: Vec<_> = trace.named(name).filter(|event| event["ph"] == "X").collect();
        assert_eq!((spans.len(), &spans[1]["args"]["n"]), (2, &serde_json::json!(m + 1)));
    }
    assert_eq!(times(&report, "work"), (200, 1000, 1000));
}

#[test]
fn no_window_has_more_self_time_than_total_time() {
    let _bench = opscope_tests::Bench::take();
    let (profiler, is_done) = (opscope::Config::new().start().unwrap(), AtomicBool::new(false));
    let mut calls = 0;
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Relaxed) {
                profile_scope!("outer");
                (0..3).for_each(|_| drop(enter_scope!("inner")));
            }
        });
        let windows = Vec::from_iter((0..300).map(|_| {
            std::thread::sleep(std::time::Duration::from_micros(300));
            opscope::take_report()
        }));
        is_done.store(true, Relaxed);
        for report in windows {
            calls += report.rows.iter().map(|row| row.count).sum::<u64>();
            assert!(report.rows.iter().all(|row| row.self_ns <= row.total_ns), "{report}");
            assert!(report.paths.iter().all(|path| path.self_ns <= path.total_ns), "{report}");
        }
    });
    assert!(calls > 0);
    profiler.finish().unwrap();
}

#[test]
fn work_gives_rates() {
    #[profile_op(name = "gemm", domain = "blas", args(m, n, k), flops = 2 * m * n * k, bytes = 4 * m * n)]
    fn matmul(m: usize, n: usize, k: usize) {
        advance(1000);
    }
    let (report, trace) = record_on_the_fast_path(|| matmul(10, 20, 30));
    let row = report.row("gemm").unwrap();
    assert_eq!((row.flops_per_s, row.bytes_per_s), (Some(12e9), Some(0.8e9)));
    let expected =
        serde_json::json!({"m": 10, "n": 20, "k": 30, "op.flops": 12_000, "op.bytes": 800});
    assert_eq!(trace.spans()[0].args, expected);
}

#[test]
fn guards_dropped_out_of_order_keep_their_times_and_a_valid_trace() {
    let overlap = || {
        profile_scope!("outer");
        advance(1);
        let first = enter_scope!("first");
        work(2);
        advance(10);
        let second = enter_scope!("second", args(kept = true));
        advance(100);
        drop(first);
        work(1000);
        drop(second);
        advance(10_000);
    };
    let (report, trace) = record_exactly(overlap);
    assert_eq!(times(&report, "first"), (1, 112, 10));
    assert_eq!(times(&report, "second"), (1, 1100, 100));
    assert_eq!(times(&report, "outer"), (1, 11_113, 10_001));
    assert_eq!(trace.async_slices()[0].name, "first");
    assert_eq!(trace.named("second").next().unwrap()["args"]["kept"], true);

    let (report, trace) = record(|| (0..3).for_each(|_| overlap()));
    assert_eq!(counts(&report), [("first", 3), ("outer", 3), ("second", 3), ("work", 6)]);
    trace.keep_for_viewer("out-of-order");
}

#[test]
fn overlapping_calls_of_one_operator_count_their_union() {
    let (report, _) = record_exactly(|| {
        let open = || enter_scope!("window");
        let mut previous = open();
        for _ in 0..3 {
            advance(10);
            let next = open();
            advance(1);
            drop(std::mem::replace(&mut previous, next));
        }
    });
    assert_eq!(times(&report, "window"), (4, 33, 33));
}

#[test]
fn functions_with_one_name_are_told_apart_by_module() {
    mod a {
        #[opscope::profile_op]
        pub fn forward() {}
    }
    mod b {
        #[opscope::profile_op]
        pub fn forward() {}
    }
    let (report, trace) = record(|| (a::forward(), b::forward(), work(0)).0);
    assert_eq!(counts(&report), [("forward", 1), ("forward", 1), ("work", 1)]);
    assert_eq!(trace.spans()[0].name, "forward (recording::statistics::a)");
    let table = format!("{report:200}");
    assert!(
        table.contains("forward (recording::statistics::b)") && !table.contains("work ("),
        "{table}"
    );
}

#[test]
fn a_run_time_name_goes_by_its_text_and_its_site_not_its_address() {
    let (report, _) = record(|| {
        let mut name = String::from("a");
        for text in ["a", "a", "a", "b", "b", "a"] {
            name.replace_range(.., text);
            (0..3).for_each(|_| drop(enter_scope!(name)));
            (0..3).for_each(|_| drop(enter_scope!(name, domain = "other")));
        }
    });
    assert_eq!(counts(&report), [("a", 12), ("a", 12), ("b", 6), ("b", 6)]);
}

#[test]
fn a_row_is_found_by_its_domain_and_gives_its_sum_and_histogram() {
    fn nested(depth: u32) {
        profile_scope!("read", domain = "disk");
        advance(1000);
        (depth > 0).then(|| nested(depth - 1));
    }
    let (report, _) = record_exactly(|| {
        nested(1);
        profile_scope!("read", domain = "net");
        opscope::counter!("size", 1, domain = "disk");
        opscope::counter!("size", 2, domain = "net");
    });
    let row = report.row_in("disk", "read").unwrap();
    assert_eq!((row.total_ns, row.sum_ns()), (2000, 3000));
    assert_eq!(row.histogram().count(), 2);
    for ((range, calls), ns) in row.histogram().zip([1000, 2000]) {
        assert!(calls == 1 && range.start().abs_diff(ns).max(range.end().abs_diff(ns)) < ns / 33);
    }
    assert_eq!(report.row_in("net", "read").unwrap().count, 1);
    assert_eq!(report.counter_in("net", "size").unwrap().last, opscope::report::Number::Int(2));
    assert!(report.row_in("default", "read").is_none());
}
