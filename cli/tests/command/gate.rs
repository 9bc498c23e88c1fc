//! `opscope diff` as a gate: noise, several runs, latency and time from end to end.

use opscope::{async_scope, bind, enter_scope, profile_scope, waiting};
use opscope_tests::{advance, record_exactly};
use serde_json::Value;

use crate::support::{Folder, Ran, column, sequence};

const MS: u64 = 1_000_000;

/// Each run is a list of calls, with their microseconds.
fn compared(old: &[Vec<(&str, u64)>], new: &[Vec<(&str, u64)>], flags: &str) -> Ran {
    let (folder, mut line) = (Folder::with(&[]), "diff".to_owned());
    for (side, runs) in [("old", old), ("new", new)] {
        line += &format!(" --{side}");
        for (index, run) in runs.iter().enumerate() {
            std::fs::write(folder.path(&format!("{side}{index}")), sequence(run)).unwrap();
            line += &format!(" {side}{index}");
        }
    }
    folder.run(format!("{line} {flags}").trim())
}

fn runs<'a>(rows: &[(&'a str, [u64; 5])]) -> Vec<Vec<(&'a str, u64)>> {
    (0..5).map(|run| rows.iter().map(|(name, times)| (*name, times[run])).collect()).collect()
}

#[test]
fn several_runs_tell_slower_from_faster_from_cannot_tell_and_leave_out_the_same() {
    let steady = [10_000, 10_100, 9900, 10_050, 9950];
    let old = runs(&[
        ("up", steady),
        ("down", steady),
        ("wild", [5000, 20_000, 10_000, 7000, 15_000]),
        ("flat", steady),
    ]);
    let scaled = |percent: u64| steady.map(|us| us * percent / 100);
    let new = runs(&[
        ("up", scaled(130)),
        ("down", scaled(50)),
        ("wild", [6000, 22_000, 13_000, 8000, 17_000]),
        ("flat", steady),
    ]);
    let ran = compared(&old, &new, "--fail-above 10%");
    assert_eq!(
        (ran.status, column(&ran.out, "Self time").join(" ")),
        (1, "down up wild (all) (and".into())
    );
    assert!(
        ran.out.ends_with("failed: grew by more than 10%: up (+30.0%)\n")
            && ran.out.contains("cannot tell"),
        "{}",
        ran.out
    );
    let json: Value = serde_json::from_str(&compared(&old, &new, "-f json").out).unwrap();
    let rows = json["sections"][0]["rows"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["verdict"])),
        ["faster", "slower", "cannot_tell", "same"]
    );
    let [low, high] = [0, 1].map(|end| rows[1]["interval_percent"][end].as_f64().unwrap());
    assert!((26.0..30.0).contains(&low) && (30.0..34.0).contains(&high), "{low} {high}");
    let ran = compared(&old, &new, "--fail-above 10% --filter wild");
    assert!(ran.status == 0 && ran.out.contains("cannot tell for wild (+30.0%)"), "{}", ran.out);
    assert_eq!(compared(&old, &new[..1], "--fail-above 10%").status, 1, "one side shows the noise");
}

/// Each of 200 rows varies by 15% from run to run, so that some medians always differ by over 10%.
#[test]
fn many_noisy_rows_seldom_fail_and_a_large_one_that_is_slower_does() {
    let names = Vec::from_iter((0..200).map(|n| format!("op{n}")));
    let (mut random, mut failures) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..20 {
        let mut side = |large: f64| {
            let mut noisy = |us: f64, spread: f64| {
                (us * (spread * (0..12).map(|_| random.f64() - 0.5).sum::<f64>()).exp()) as u64
            };
            let mut run = |_| {
                Vec::from_iter(
                    [("large", noisy(large, 0.05))]
                        .into_iter()
                        .chain(names.iter().map(|name| (&**name, noisy(1e4, 0.15)))),
                )
            };
            Vec::from_iter((0..5).map(&mut run))
        };
        let old = side(2e6);
        for (failures, large) in failures.iter_mut().zip([2e6, 2.6e6]) {
            *failures +=
                compared(&old, &side(large), "--fail-above 10% --noise-floor 100us").status;
        }
    }
    assert!(failures[0] <= 1 && failures[1] >= 19, "{failures:?}");
}

#[test]
fn with_one_run_a_few_stray_calls_pass_and_a_shift_fails() {
    let calls = |usual: u64, stray: u64| {
        vec![Vec::from_iter((0..100).map(|n| ("op", if n % 40 == 0 { stray } else { usual })))]
    };
    let ran = compared(&calls(100, 100), &calls(100, 4000), "--fail-above 10%");
    assert!(
        ran.status == 0 && ran.out.contains("stray calls are all that grew in op"),
        "{}",
        ran.out
    );
    assert!(ran.out.contains("one run on each side cannot show the noise"));
    assert_eq!(
        [130, 4000]
            .map(|stray| compared(&calls(100, 100), &calls(130, stray), "--fail-above 10%").status),
        [1, 1]
    );
}

fn verdicts(work: impl Fn(u64), [old, new]: [u64; 2]) -> [String; 3] {
    let [old, new] = [old, new].map(|ms| record_exactly(|| work(ms * MS)).0.to_json());
    let folder = Folder::with(&[("old", &old), ("new", &new)]);
    ["self", "total", "mean"].map(|by| {
        assert_eq!(folder.run(&format!("diff old old --fail-above 10% --by {by}")).status, 0);
        folder.run(&format!("diff old new --fail-above 10% --by {by}")).out
    })
}

#[test]
fn a_slower_await_fails_on_latency() {
    let work = |ns| {
        let mut call = async_scope!("request");
        drop((call.enter(), advance(MS)));
        advance(ns);
    };
    for out in verdicts(work, [1, 100]) {
        assert!(
            column(&out, "Latency per call") == ["request"]
                && out.ends_with("request (+4950.0%)\n"),
            "{out}"
        );
    }
}

#[test]
fn a_smaller_pool_fails_on_the_callers_time_from_end_to_end() {
    let job = || {
        std::thread::spawn(bind(|| drop((enter_scope!("job"), advance(100 * MS))))).join().unwrap()
    };
    let in_caller = |ns| {
        profile_scope!("step");
        advance(MS);
        drop((waiting(), job(), advance(ns)));
    };
    assert!(verdicts(in_caller, [5, 707]).iter().all(|out| out.ends_with("10%: step (+662.3%)\n")));
    let [out, ..] = verdicts(|ns| _ = (job(), advance(ns)), [6, 708]);
    assert!(out.ends_with("10%: (wall) (+662.3%)\n"), "{out}");
}

#[test]
fn a_run_that_is_unfinished_or_lost_data_is_named() {
    let (mut report, _) = record_exactly(|| drop((enter_scope!("op"), advance(MS))));
    let whole = report.to_json();
    report.lost.gpu_records = 3;
    report.process.as_mut().unwrap().start_unix_ns += 1;
    let lossy = report.to_json();
    report.unfinished = true;
    let cut = sequence(&[("op", 1000)]).replace(']', ",{\"na");
    let folder = Folder::with(&[
        ("whole", &whole),
        ("lossy", &lossy),
        ("early", &report.to_json()),
        ("cut", &cut),
    ]);
    let json = folder.json("diff --old whole lossy --new early cut -f json");
    assert_eq!(
        json["incomplete"],
        serde_json::json!(["lossy lost data", "early is unfinished", "cut is unfinished"])
    );
    assert!(folder.ok("diff whole early").contains("incomplete: early is unfinished"));
    assert!(folder.ok("diff --old whole whole --new early").contains("one run on each side"));
    folder.refuses("diff --old whole", "--new");
    folder.refuses("diff whole --old whole --new early", "cannot be used with");
}

#[test]
fn a_row_that_got_faster_never_fails_for_its_stray_calls() {
    let mut new = vec![("op", 500); 19];
    new.push(("op", 9000));
    let ran = compared(&[vec![("op", 1000); 20]], &[new], "--fail-above 10%");
    assert_eq!(ran.status, 0, "{}", ran.out);
}

#[test]
fn the_median_call_shows_a_shift_that_noisy_sums_hide_and_never_hides_one_in_the_tail() {
    let side = |usual_us: u64, longest_ms: [u64; 5]| {
        longest_ms.map(|ms| [vec![("op", usual_us); 99], vec![("op", 1000 * ms)]].concat())
    };
    let noisy = [1, 90, 20, 60, 40];
    let status = |old: &[_], new: &[_]| compared(old, new, "--fail-above 10%").status;
    assert_eq!(status(&side(1000, noisy), &side(1300, noisy)), 1);
    assert_eq!(status(&side(1000, noisy), &side(1030, [1, 90, 60, 60, 60])), 0);
    assert_eq!(status(&side(1000, [1; 5]), &side(1000, [50; 5])), 1);
}

#[test]
fn many_slow_calls_or_one_that_dwarfs_the_run_are_no_strays() {
    let run = |calls, slow, slow_us| {
        [vec![("op", 100); calls - slow], vec![("op", slow_us); slow]].concat()
    };
    for (old, new) in [
        (run(1000, 0, 0), run(1000, 100, 500)),
        (run(1000, 50, 1000), run(1000, 50, 2000)),
        (run(5, 0, 0), run(5, 1, 5_000_000)),
    ] {
        assert_eq!(compared(&[old], &[new], "--fail-above 10%").status, 1);
    }
}

#[test]
fn a_high_threshold_does_not_make_a_change_read_as_none() {
    let old = runs(&[("op", [8000, 9000, 10_000, 11_000, 13_000])]);
    let new = runs(&[("op", [9000, 11_000, 14_000, 14_500, 15_000])]);
    let ran = compared(&old, &new, "--fail-above 200%");
    assert!(ran.status == 0 && ran.out.contains("cannot tell"), "{}", ran.out);
    Folder::with(&[]).refuses("diff a b --max-runs 3", "cannot be used with");
}

#[test]
fn a_stored_report_says_that_it_is_incomplete_by_a_key_or_in_the_released_words() {
    let whole = sequence(&[("op", 1000)]);
    let folder = Folder::with(&[("whole", &whole), ("cut", &whole.replace(']', ",{\"na"))]);
    let mut stored = folder.json("report cut -f json");
    assert_eq!(stored["incomplete"], serde_json::json!(["unfinished"]));
    let is_unfinished = |report: &serde_json::Value| {
        std::fs::write(folder.path("stored"), report.to_string()).unwrap();
        folder.ok("diff whole stored").contains("incomplete: stored is unfinished")
    };
    stored["warnings"] = serde_json::json!(["words that a later release may choose"]);
    assert!(is_unfinished(&stored));
    stored.as_object_mut().unwrap().remove("incomplete");
    assert!(!is_unfinished(&stored));
    stored["warnings"] =
        serde_json::json!(["the file is cut short at line 1, column 9; what came before was read"]);
    assert!(is_unfinished(&stored));
}

#[test]
fn a_tail_that_grows_fails_though_the_sums_hardly_move() {
    let run = |slow_us: u64| {
        Vec::from_iter(
            (1..=400).map(|call| ("request", if call % 50 == 0 { slow_us } else { 50_000 })),
        )
    };
    for runs in [1, 5] {
        let [old, new] =
            [50_000, 200_000].map(|us| Vec::from_iter((0..runs).map(|noise| run(us + noise))));
        for flags in ["--fail-above 10%", "--fail-above 10% --by p99"] {
            let ran = compared(&old, &new, flags);
            assert!(
                ran.status == 1 && ran.out.contains("10%: the p99 of request (+"),
                "{}",
                ran.out
            );
            assert_eq!(compared(&old, &old, flags).status, 0);
        }
    }
    // One run cannot tell this from being preempted a few times.
    assert_eq!(compared(&[run(50_000)], &[run(70_000)], "--fail-above 10%").status, 0);
}

#[test]
fn new_rows_fail_only_if_the_whole_has_grown() {
    let steady = [10_000, 10_100, 9900, 10_050, 9950];
    let old = runs(&[("matmul", steady), ("add", steady), ("relu", steady)]);
    for count in [1, 5] {
        let status =
            |new: &[_]| compared(&old[..count], &runs(new)[..count], "--fail-above 10%").status;
        assert_eq!(status(&[("fused", steady.map(|us| 2 * us + 300)), ("relu", steady)]), 0);
        let slower = runs(&[("fused", steady.map(|us| 3 * us)), ("relu", steady)]);
        let verdict = compared(&old[..count], &slower[..count], "--fail-above 10%").out;
        assert!(verdict.contains("more than 10%: fused"), "{verdict}");
        assert_eq!(
            status(&[("matmul", steady), ("add", steady), ("relu", steady), ("log", [1500; 5])]),
            1
        );
    }
}

#[test]
fn a_failure_names_a_costlier_row_that_is_still_in_doubt() {
    let old = runs(&[
        ("small", [1000, 1001, 999, 1002, 998]),
        ("large", [9000, 20_000, 10_000, 7000, 15_000]),
    ]);
    let new = runs(&[
        ("small", [2000, 2001, 1999, 2002, 1998]),
        ("large", [12_000, 26_000, 16_000, 9000, 19_000]),
    ]);
    let ran = compared(&old, &new, "--fail-above 10%");
    assert!(
        ran.out.contains("small (+100.0%); large (+60.0%) seems to have cost more"),
        "{}",
        ran.out
    );
}

#[test]
fn a_slower_run_that_ends_early_does_not_pass() {
    let run = |calls, ns| {
        record_exactly(|| (0..calls).for_each(|_| drop((enter_scope!("op"), advance(ns))))).0
    };
    let (old, mut new) = (run(100, MS), run(30, 3 * MS));
    new.unfinished = true;
    let folder = Folder::with(&[("old", &old.to_json()), ("new", &new.to_json())]);
    folder.refuses("diff old new --fail-above 10%", "new is unfinished, so --fail-above could");
    let allowed = folder.run("diff old new --fail-above 10% --allow-incomplete --by mean");
    assert_eq!(allowed.status, 1);
    assert!(allowed.out.contains("incomplete: new is unfinished"), "{}", allowed.out);
}

#[test]
fn a_report_is_complete_though_its_trace_lost_events() {
    let (mut report, _) = record_exactly(|| drop((enter_scope!("op"), advance(MS))));
    let whole = report.to_json();
    report.lost.events = 7;
    let folder = Folder::with(&[("whole", &whole), ("lossy", &report.to_json())]);
    let json = folder.json("diff whole lossy --fail-above 10% -f json");
    assert_eq!(json["incomplete"], serde_json::json!([]));
}
