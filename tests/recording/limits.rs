//! Past the limits on paths and names, rows stay exact, and the next recording has its full room.

use opscope::{Domain, Report, Ticket, enter_scope, profile_scope};
use opscope_tests::{Bench, advance, clock, paths, times};

const FUNCTIONS: [&str; 7] = ["block", "call", "if", "let", "loop", "match", "unary"];
const DEPTH: u32 = 11;
const TREES: u64 = 100_000;

/// For each function: its calls, and the time in which at least one of them was open.
type Expected = [(u64, u64); FUNCTIONS.len()];

/// Walks one branch of a random syntax tree. Each function has one nanosecond of its own.
fn evaluate(random: &mut fastrand::Rng, left: u32, open: u8, expected: &mut Expected) {
    let function = random.usize(..FUNCTIONS.len());
    profile_scope!(FUNCTIONS[function]);
    advance(1);
    expected[function].0 += 1;
    expected[function].1 += if open & 1 << function == 0 { u64::from(left) } else { 0 };
    if left > 1 {
        evaluate(random, left - 1, open | 1 << function, expected);
    }
}

fn report_of(work: impl FnOnce()) -> Report {
    let profiler = clock::config().gpu(false).start().unwrap();
    work();
    profiler.finish().unwrap()
}

#[test]
fn an_interpreter_that_fills_the_table_of_paths_keeps_exact_rows() {
    let (_bench, mut expected) = (Bench::take(), Expected::default());
    let mut random = fastrand::Rng::with_seed(1);
    let report =
        report_of(|| (0..TREES).for_each(|_| evaluate(&mut random, DEPTH, 0, &mut expected)));
    assert_eq!(report.rows.len(), FUNCTIONS.len());
    for (name, (calls, total)) in FUNCTIONS.into_iter().zip(expected) {
        assert_eq!(times(&report, name), (calls, total, calls), "{name}");
    }
    let in_tree: u64 = report.paths.iter().map(|path| path.count).sum();
    assert_eq!(in_tree, TREES * u64::from(DEPTH));
    assert!(report.paths.iter().any(|path| path.name == "[overflow: paths]"));
    assert!(report.warnings[0].starts_with("paths past the limit of 262144 stand in the tree"));

    let next = report_of(|| drop((enter_scope!("new"), enter_scope!("newer")).1));
    assert_eq!(paths(&next), [("new".into(), 1), ("new/newer".into(), 1)]);
    assert_eq!(next.warnings, [""; 0]);
}

#[test]
fn a_name_for_each_request_leaves_the_next_recording_its_room() {
    let _bench = Bench::take();
    let task = Domain::new("server").task("accept");
    let serve = |first: u32, requests: u32| {
        report_of(|| {
            (first..first + requests).for_each(|n| drop(enter_scope!(format!("request {n}"))));
            let running = task.start();
            advance(5);
            running.stop();
            profile_scope!("fixed");
        })
    };
    let full = serve(0, 66_000);
    assert_eq!(full.row("[overflow: names]").unwrap().count, 66_000 - 65_536);
    let next = serve(66_000, 1000);
    assert_eq!((next.rows.len(), next.warnings.len()), (1002, 0));
    for report in [full, next] {
        assert_eq!((times(&report, "accept"), times(&report, "fixed")), ((1, 5, 0), (1, 0, 0)));
    }
}

#[test]
fn counters_past_the_limit_share_no_value() {
    let (_bench, domain) = (Bench::take(), Domain::new("many"));
    let report = report_of(|| {
        // Long names reach the limit on their bytes soonest.
        let counters = Vec::from_iter(
            (0..200).map(|n| domain.counter(format!("{n:03}{}", "x".repeat(100_000)))),
        );
        counters.iter().zip(1..).for_each(|(counter, value)| counter.set(value));
        counters.iter().for_each(|counter| counter.set(0));
    });
    let kept = Vec::from_iter(report.counters.iter().filter(|row| row.domain == "many"));
    assert!((160..200).contains(&kept.len()), "{}", kept.len());
    assert!(kept.iter().zip(1..).all(|(row, value)| row.max.as_f64() == f64::from(value)));
    let ignored = format!("{} updates were ignored", 2 * (200 - kept.len()));
    assert!(report.warnings.iter().any(|it| it.starts_with(&ignored)), "{:?}", report.warnings);
    // This start renews the room, which other tests' objects need.
    report_of(|| ());
}

#[test]
fn objects_names_are_bounded_over_all_recordings() {
    const TEST: &str = "objects_names_are_bounded_over_all_recordings";
    // The names are never freed, so this needs a process of its own.
    if std::env::var_os(TEST).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        return assert!(child.arg(TEST).env(TEST, "1").output().unwrap().status.success());
    }
    let named = |recording: u32| {
        let name = |n| format!("{recording} {n:03}{}", "x".repeat(100_000));
        let run = |n| drop(Domain::default().event(name(n)).enter());
        report_of(|| (0..200).for_each(run)).rows.len() - 1
    };
    // 16 MiB hold 167 such names, and 64 MiB hold 671.
    assert_eq!([0, 1, 2, 3, 4, 5].map(named), [167, 167, 167, 167, 3, 0]);
}

#[test]
fn tickets_past_a_batchs_limit_are_counted() {
    let _bench = Bench::take();
    let batch = |size| report_of(|| drop(Ticket::enter_all((0..size).map(|_| Ticket::new()))));
    let warning = "3 tickets past the first 4097 of a batch are not linked to its work";
    assert_eq!(batch(4100).warnings, [warning]);
    assert_eq!(batch(4097).warnings, [""; 0]);
}

#[test]
fn threads_that_get_no_name_are_counted() {
    const TEST: &str = "threads_that_get_no_name_are_counted";
    // The names are never freed, so this needs a process of its own.
    if std::env::var_os(TEST).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        return assert!(child.arg(TEST).env(TEST, "1").output().unwrap().status.success());
    }
    let report = report_of(|| {
        for number in 0..50 {
            let name = format!("{number:02}{}", "x".repeat(100_000));
            let thread = std::thread::Builder::new().name(name).spawn(|| drop(enter_scope!("op")));
            thread.unwrap().join().unwrap();
        }
    });
    // 4 MiB hold 41 such names.
    let warning = "9 threads are shown by id, because threads' names have filled their 4 MiB";
    assert_eq!(report.warnings, [warning]);
}
