//! Recordings that were made under a budget for overhead.

use opscope::__tests::make_pulse;
use opscope::profile_scope;
use opscope_tests::{advance, clock};

use crate::support::{Folder, read, recompute, record_as};

fn trace_with_calls_of(ns: u64) -> Vec<u8> {
    let work = || {
        advance(1);
        make_pulse();
        profile_scope!("caller");
        for n in 0..100_000 {
            profile_scope!("op", args(n), flops = 2);
            advance(ns);
        }
    };
    record_as("run.opscope", clock::config().overhead(0.01), work).1
}

#[test]
fn a_report_has_the_estimates_and_whatever_reads_the_events_says_what_they_lack() {
    let trace = trace_with_calls_of(50);
    let row = read(&trace).row("op").unwrap().clone();
    assert_eq!((row.count, row.total_ns, row.flops), (100_000, 5_000_000, Some(200_000)));
    let untimed = row.estimate.unwrap().untimed;
    assert_eq!(recompute(&trace).row("op").unwrap().count, 100_000 - untimed);
    let folder = Folder::with(&[]);
    std::fs::write(folder.path("run.opscope"), trace).unwrap();
    for line in ["explain", "explain --from 1ms", "report --from 1ms", "report --split-by n"] {
        let ran = folder.run(&format!("{line} run.opscope"));
        let text =
            Vec::from_iter([ran.out, ran.err].join(" ").split_whitespace().map(str::to_owned));
        assert!(
            text.join(" ").contains(&format!("lack {untimed} short calls")),
            "{line}: {text:?}"
        );
    }
    let metrics = folder.ok("report run.opscope -f prometheus");
    assert!(metrics.contains("opscope_self_error_seconds_total{operator=\"op\""), "{metrics}");
}

#[test]
fn with_one_run_a_side_a_change_within_the_errors_does_not_fail() {
    let folder = Folder::with(&[]);
    for ns in [50, 80, 200] {
        std::fs::write(folder.path(&format!("{ns}.opscope")), trace_with_calls_of(ns)).unwrap();
    }
    let fails = |new: u64| {
        let diff = folder.run(&format!("diff 50.opscope {new}.opscope --fail-above 10% -f json"));
        let diff: serde_json::Value = serde_json::from_str(&diff.out).unwrap();
        let rows = diff["sections"][0]["rows"].as_array().unwrap();
        rows.iter().any(|row| row["name"] == "op" && row["fails"] == true)
    };
    assert_eq!([fails(80), fails(200)], [false, true]);
}
