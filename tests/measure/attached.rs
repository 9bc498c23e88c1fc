//! Collectors in a recording. The real clock is used, so that other sites take the fast path.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use opscope::measure::{Device, MetricCollector, Reading, Unavailable, Value};
use opscope::{Config, Event, Report, enter_scope, profile_op, profile_scope};
use opscope_tests::counts;

use super::outputs::records;
use super::{MIB, Scripted, turn};

thread_local! {
    static WORK: Cell<u32> = const { Cell::new(0) };
}

fn work(amount: u32) {
    WORK.set(WORK.get() + amount);
}

/// Counts this thread's `work`.
#[derive(Default)]
struct Work(u32);

impl MetricCollector for Work {
    fn start(&mut self, _: Device) -> bool {
        profile_scope!("inside_a_collector");
        self.0 = WORK.get();
        true
    }

    fn stop(&mut self, _: Device) {
        self.0 = WORK.get() - self.0;
    }

    fn read(&mut self, _: Device) -> Vec<Reading> {
        let work = f64::from(self.0);
        vec![
            Reading::new("work", Value::Count(work)),
            Reading::new("most", Value::Count(work)).peak(),
            Reading::new("density", Value::Ratio(work)),
            Reading::new("parity", Value::Text(["even", "odd"][self.0 as usize % 2].into())),
        ]
    }
}

fn counting(globs: &str) -> Config {
    Config::new().collect(globs, || vec![Box::new(Work::default())])
}

fn record(config: Config, work: impl FnOnce()) -> Report {
    let _turn = turn();
    let profiler = config.gpu(false).start().unwrap();
    work();
    profiler.finish().unwrap()
}

#[track_caller]
fn figure(report: &Report, row: &str, metric: &str) -> f64 {
    let value = report.row(row).and_then(|row| row.metric(metric)?.value.as_ref()?.number());
    value.unwrap_or_else(|| panic!("no {metric} for {row} in\n{report}"))
}

#[profile_op(domain = "blas")]
fn gemm(amount: u32) {
    work(amount);
}

#[profile_op]
fn relu() {
    work(100);
}

#[test]
fn chosen_operators_get_columns_and_the_others_none() {
    let report = record(counting("blas:*"), || {
        for amount in [1, 5, 3, 2] {
            gemm(amount);
            relu();
        }
        std::thread::spawn(|| gemm(4)).join().unwrap();
        opscope::pause();
        gemm(1000);
    });
    assert_eq!(counts(&report), [("gemm", 5), ("relu", 4)]);
    let figures = ["work", "most", "density"].map(|name| figure(&report, "gemm", name));
    assert_eq!(figures, [15.0, 5.0, 3.0]);
    assert!(report.row("relu").unwrap().metrics.is_empty() && report.warnings.is_empty());

    let table = format!("{report:120}");
    let expected = "Collected  Domain  Count  work  most  density, mean    parity\n";
    assert!(table.contains(expected), "{table}");
    assert!(table.contains("gemm       blas        5    15     5              3  (varies)\n"));
    let lines = records(&report.to_csv());
    let cell = |row| &lines.iter().find(|line| line["name"] == row).unwrap()["metric:work"];
    assert_eq!([cell("gemm"), cell("relu")], ["15", ""]);
    assert_eq!(Report::from_json(&report.to_json()).unwrap(), report);

    let mut merged = report.clone();
    merged.merge(&record(counting("gemm"), || gemm(9)));
    let figures = ["work", "most", "density"].map(|name| figure(&merged, "gemm", name));
    assert_eq!(figures, [24.0, 9.0, 4.0]);
}

#[test]
fn callers_include_their_callees_and_recursion_counts_once() {
    #[profile_op]
    fn descend(depth: u32) {
        gemm(1);
        if depth > 0 {
            descend(depth - 1);
        }
    }
    let both = counting("*").collect("gemm", || vec![Box::new(Work::default())]);
    let report = record(both, || (0..2).for_each(|_| descend(3)));
    assert_eq!([figure(&report, "descend", "work"), figure(&report, "gemm", "work")], [8.0; 2]);
    assert_eq!(report.row("descend").unwrap().metric("work").unwrap().readings, 2);
}

#[test]
fn guards_in_any_order_polls_custom_operators_and_variants_are_measured() {
    let report = record(counting("first, second, polled, T, sized").split_by("sized", "n"), || {
        let first = enter_scope!("first");
        work(1);
        let (plain, second) = (enter_scope!("plain"), enter_scope!("second"));
        work(2);
        drop((first, plain));
        work(4);
        drop(second);

        let mut call = opscope::async_scope!("polled");
        (0..3).for_each(|_| drop((work(100), call.enter(), work(1))));
        drop((Event::custom("T").enter(), work(7)));
        (1..3).for_each(|n| drop((enter_scope!("sized", args(n)), work(n))));
    });
    let figures = ["first", "second", "polled", "T::body"].map(|row| figure(&report, row, "work"));
    assert_eq!(figures, [3.0, 6.0, 3.0, 7.0]);
    let sized = report.rows.iter().find(|row| row.variant.as_deref() == Some("n=2")).unwrap();
    assert_eq!(sized.metric("work").unwrap().value, Some(Value::Count(2.0)));
}

#[test]
fn a_reset_puts_each_call_in_one_report() {
    let last = record(counting("gemm"), || {
        gemm(3);
        assert_eq!(figure(&opscope::take_report(), "gemm", "work"), 3.0);
        gemm(2);
    });
    assert_eq!([figure(&last, "gemm", "work"), figure(&last, "gemm", "most")], [2.0; 2]);
}

#[test]
fn collectors_are_made_once_a_thread_and_finished_with_it() {
    static ALIVE: AtomicU32 = AtomicU32::new(0);
    struct Alive;
    impl MetricCollector for Alive {
        fn init(&mut self, _: &[Device]) {
            ALIVE.fetch_add(1, Relaxed);
        }
        fn start(&mut self, _: Device) -> bool {
            false
        }
        fn stop(&mut self, _: Device) {}
        fn read(&mut self, _: Device) -> Vec<Reading> {
            Vec::new()
        }
        fn finish(&mut self) {
            ALIVE.fetch_sub(1, Relaxed);
            panic!("even this must not end the process");
        }
    }
    let report = record(Config::new().collect("gemm", || vec![Box::new(Alive)]), || {
        let calls = || (0..5).map(gemm).map(|()| ALIVE.load(Relaxed)).max();
        assert_eq!(std::thread::spawn(calls).join().unwrap(), Some(1));
    });
    assert_eq!(ALIVE.load(Relaxed), 0);
    assert!(format!("{report:500}").contains("Alive` declined every device"), "{report}");
}

#[test]
fn what_goes_wrong_is_said_and_the_program_goes_on() {
    fn flaky() -> Vec<Reading> {
        let value = match WORK.get() {
            0 | 1 => Reading::new("flaky", Value::Count(1.0)),
            2 => Reading::unavailable("flaky", Unavailable::new("it slipped", "try again")),
            _ => panic!("a collector's bug"),
        };
        vec![value]
    }
    let config = Config::new().collect("gemm", || vec![Box::new(Scripted(flaky))]);
    let report = record(config.metrics("gemn", ["cpu_time"]), || (0..5).for_each(|_| gemm(1)));
    assert_eq!(counts(&report), [("gemm", 5)]);
    let metrics = &report.row("gemm").unwrap().metrics;
    let tally = Vec::from_iter(metrics.iter().map(|it| (&*it.name, it.readings, it.missed)));
    assert_eq!(tally, [("flaky", 1, 1), ("collectors", 0, 3)]);
    let table = format!("{report:200}");
    for expected in [
        "1*  unavailable",
        "flaky: * marks a figure that lacks some calls: it slipped; try again",
        "collectors: unavailable: one panicked",
        "nothing is collected for `gemn`",
    ] {
        assert!(table.contains(expected), "{expected} in\n{table}");
    }
}

#[test]
fn nesting_and_names_are_bounded() {
    let deep = record(counting("*"), || {
        let _open = Vec::from_iter((0..20).map(|depth| enter_scope!(format!("level{depth}"))));
    });
    assert_eq!(deep.rows.iter().filter(|row| row.metric("work").is_some()).count(), 16);
    assert!(format!("{deep:200}").contains("over 16 measured calls were open"), "{deep}");

    let fresh = || vec![Reading::new(WORK.get().to_string(), Value::Count(1.0))];
    let config = Config::new().collect("gemm", move || vec![Box::new(Scripted(fresh))]);
    let many = record(config, || (0..300).for_each(|_| gemm(1)));
    let row = many.row("gemm").unwrap();
    assert_eq!((row.metrics.len(), row.metric("collectors").unwrap().missed), (257, 44));
}

#[cfg(target_os = "linux")]
#[test]
fn built_in_metrics_by_name() {
    use super::system::{PAGES, touch_fresh_pages};

    let config = Config::new().metrics("touch", ["page_faults"]).metrics("fill", ["peak_bytes"]);
    let report = record(config, || {
        for size in [MIB, 2 * MIB] {
            drop((enter_scope!("touch"), touch_fresh_pages()));
            drop((enter_scope!("fill"), std::hint::black_box(vec![1_u8; size])));
        }
    });
    let faults = figure(&report, "touch", "page_faults") as usize;
    assert!((2 * PAGES..2 * PAGES + 50).contains(&faults), "{report}");
    assert_eq!(figure(&report, "fill", "peak_bytes"), 2.0 * MIB as f64);
}

#[test]
fn a_call_that_outlives_another_of_its_row_takes_over_the_collectors() {
    let report = record(counting("op"), || {
        let [first, second] = [1, 10].map(|amount| (enter_scope!("op"), work(amount)).0);
        drop(first);
        work(100);
        drop(second);
    });
    assert_eq!(figure(&report, "op", "work"), 111.0);
}
