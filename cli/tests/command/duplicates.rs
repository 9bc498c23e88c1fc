//! Files that hold the same calls count once.

use std::fs;

use opscope::enter_scope;
use opscope_tests::{Bench, advance, clock};

use crate::parts::three_files;
use crate::support::{Folder, PYTORCH, record_as, sequence};

/// The traces `a.opscope` and `b.opscope`, of 100 calls each, and the reports `a.report` and `b.report`.
fn two_runs() -> Folder {
    let folder = Folder::with(&[]);
    for run in ["a", "b"] {
        let work = || (0..100).for_each(|_| drop((enter_scope!("op"), advance(1000))));
        let (report, trace) = record_as("t.opscope", clock::config(), work);
        fs::write(folder.path(&format!("{run}.opscope")), trace).unwrap();
        fs::write(folder.path(&format!("{run}.report")), report.to_json()).unwrap();
    }
    folder
}

/// The calls of `op`, and the files that were left out.
#[track_caller]
fn counted(folder: &Folder, files: &str, op: &str) -> (u64, String) {
    let report = folder.report(files);
    let left_out =
        report.warnings.iter().filter_map(|it| Some(it.split_once(": it was left out")?.0));
    (report.row(op).unwrap().count, Vec::from_iter(left_out).join(" "))
}

#[test]
fn a_report_a_copy_an_export_a_window_and_a_merge_add_nothing() {
    let folder = two_runs();
    fs::copy(folder.path("a.opscope"), folder.path("copy")).unwrap();
    folder.ok("export a.opscope -o a.json.gz");
    folder.ok("export a.opscope --from 10us --to 20us -o window.json");
    folder.ok("merge a.opscope b.opscope -o both.json");
    folder.ok("report both.json -o both.report -f json");
    for (files, calls, left_out) in [
        ("both.report both.json", 200, "both.report"),
        ("both.report a.report b.report", 200, "a.report b.report"),
        ("a.opscope b.opscope", 200, ""),
        ("a.report a.opscope", 100, "a.report"),
        ("a.report a.opscope b.report", 200, "a.report"),
        ("a.opscope copy", 100, "copy"),
        ("a.opscope a.json.gz", 100, "a.json.gz"),
        ("window.json a.opscope", 100, "window.json"),
        ("a.opscope b.report both.json", 200, "a.opscope b.report"),
    ] {
        assert_eq!(counted(&folder, files, "op"), (calls, left_out.to_owned()), "{files}");
    }
    let twice = folder.report("a.opscope a.opscope");
    assert_eq!(twice.row("op").unwrap().count, 100);
    assert_eq!(twice.warnings, ["a.opscope: it is named twice, and was read once"]);
}

#[test]
fn every_command_leaves_them_out_and_says_so() {
    let folder = two_runs();
    let explanation = folder.json("explain a.report a.opscope -f json");
    assert_eq!(explanation["operators"][0]["count"], 100);
    assert!(explanation["warnings"].to_string().contains("a.report: it was left out"));
    for command in ["merge", "export"] {
        let ran = folder.run(&format!("{command} a.opscope a.report b.opscope -o {command}.json"));
        assert!(
            ran.err.contains("a.report: it was left out, because a.opscope has"),
            "{}",
            ran.err
        );
        assert_eq!(folder.report(&format!("{command}.json")).row("op").unwrap().count, 200);
    }
}

#[test]
fn a_merged_file_stands_for_its_parts() {
    let (_, folder) = three_files();
    folder.ok("merge 1.json 2.json -o early.json");
    assert_eq!(
        counted(&folder, "1.json 2.json 3.json early.json", "step"),
        (3, "1.json 2.json".into())
    );
    folder.ok("merge 2.json 3.json -o late.json");
    folder.refuses("report early.json late.json", "have calls in common");
}

#[test]
fn the_periods_of_one_recording_add_up() {
    let (_bench, folder) = (Bench::take(), Folder::with(&[]));
    let profiler = clock::config().gpu(false).start().unwrap();
    for period in ["1", "2"] {
        drop((enter_scope!("op"), advance(1000)));
        fs::write(folder.path(period), opscope::take_report().to_json()).unwrap();
    }
    profiler.finish().unwrap();
    fs::copy(folder.path("2"), folder.path("copy")).unwrap();
    assert_eq!(counted(&folder, "2 1 copy", "op"), (2, "copy".into()));
    assert_eq!(folder.report("1 2").wall_ns, 2000);
}

#[test]
fn another_tools_trace_is_known_by_its_events() {
    let folder = Folder::with(&[("t", PYTORCH)]);
    folder.ok("export t -o t.json.gz");
    folder.ok("merge t -o merged.json");
    let first = folder.report("t").rows.swap_remove(0);
    folder.ok("export t --critical-path -o path.json");
    for other in ["t.json.gz", "merged.json", "path.json"] {
        assert_eq!(
            counted(&folder, &format!("t {other}"), &first.name),
            (first.count, other.into())
        );
    }
}

#[test]
fn windows_that_partly_overlap_are_refused() {
    let folder = two_runs();
    folder.ok("export a.opscope --to 50us -o early.json");
    folder.ok("export a.opscope --from 40us -o late.json");
    for command in ["report", "explain", "merge -o all.json"] {
        folder.refuses(&format!("{command} early.json late.json"), "and each has others too");
    }
}

#[test]
fn a_copy_of_another_tools_trace_is_no_second_run() {
    let trace = r#"{"baseTimeNanoseconds": 1700000000000000000, "traceEvents": [{"name": "op", "ph": "X", "ts": 5, "dur": 9}]}"#;
    let folder =
        Folder::with(&[("t", trace), ("copy", trace), ("new", &trace.replace(": 9", ": 8"))]);
    assert_eq!(
        folder.json("diff --old t copy --new new -f json")["runs"],
        serde_json::json!([1, 1])
    );
}

#[test]
fn a_report_of_another_tools_trace_names_it() {
    let folder = Folder::with(&[("t", PYTORCH)]);
    let first = folder.report("t").rows.swap_remove(0);
    folder.ok("report t -o r.json");
    folder.ok("report r.json -o again.json");
    for other in ["r.json", "again.json"] {
        let counted = counted(&folder, &format!("{other} t"), &first.name);
        assert_eq!(counted, (first.count, other.into()));
    }
}

#[test]
fn reports_of_windows_of_another_tools_trace_add_up() {
    let trace = sequence(&[("op", 1000); 4]);
    let folder = Folder::with(&[("t", &trace)]);
    folder.ok("report t --to 1500us -o early.json");
    folder.ok("report t --from 1500us -o late.json");
    let total_ns = |files| folder.report(files).row("op").unwrap().total_ns;
    assert_eq!(total_ns("early.json late.json"), 4_000_000);
    assert_eq!(counted(&folder, "t late.json", "op"), (4, "late.json".into()));
}

#[test]
fn a_report_of_a_folder_names_its_runs_and_processes() {
    let (_bench, folder) = (Bench::take(), Folder::with(&[]));
    let record = |name: &str| {
        let config = opscope::Config::new().gpu(false).dir(folder.path("live"));
        let profiler = config.report(folder.path(name)).start().unwrap();
        drop(enter_scope!("op"));
        profiler.finish().unwrap();
    };
    record("1.json");
    record("2.json");
    folder.ok("report live -o two.json");
    assert_eq!(counted(&folder, "live two.json", "op"), (2, "two.json".into()));
    assert_eq!(counted(&folder, "1.json two.json", "op"), (2, "1.json".into()));
    // The folder folds these, and adds up its oldest runs.
    for _ in 0..40 {
        record("last.json");
    }
    assert_eq!(counted(&folder, "two.json live", "op"), (42, "two.json".into()));
    assert_eq!(counted(&folder, "two.json last.json", "op"), (3, String::new()));
}
