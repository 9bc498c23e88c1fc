//! Past a limit, every call is still counted, and the report warns.

use opscope::Report;

use crate::calls;
use crate::child::scenario;

#[track_caller]
fn assert_overflow(report: &Report, row: &str, past: u64, all: u64) {
    assert_eq!(calls(report, row), past);
    assert_eq!((calls(report, "op"), report.rows.iter().map(|row| row.count).sum()), (1, all + 1));
    assert!(report.warnings.iter().any(|warning| warning.contains(row)), "{:?}", report.warnings);
}

fn report_of(limit: &str) -> Report {
    scenario(&["limit", limit]).env("OPSCOPE_REPORT", "report.json").succeeds().report()
}

#[test]
fn too_many_names() {
    assert_overflow(&report_of("names"), "[overflow: names]", 66_000 - 65_536, 66_000);
}

#[test]
fn names_that_are_too_long_alone_or_together() {
    assert_overflow(&report_of("name_bytes"), "[overflow: names]", 1 + (170 - 167), 171);
}

#[test]
fn a_path_that_is_too_deep() {
    let ended = scenario(&["limit", "path_depth"]).recorded().succeeds();
    let report = ended.report();
    assert!(report.rows.len() == 1101 && report.rows.iter().all(|row| row.count == 1));
    let cut = report.paths.iter().position(|path| path.name == "[overflow: depth]");
    assert_eq!(report.paths.iter().filter(|path| path.parent == cut).count(), 1100 - 1024);
    assert!(report.warnings[0].starts_with("paths of over 1024 steps stand in the tree under"));
    ended.trace().keep_for_viewer("deep");
}

#[test]
fn a_stack_that_is_too_deep() {
    let ended = scenario(&["limit", "stack_depth"]).recorded().succeeds();
    let (report, trace) = (ended.report(), ended.trace());
    assert_overflow(&report, "[overflow: depth]", 17_000 - 16_384, 17_000);
    let kept = trace.spans().len() + trace.async_slices().len();
    assert_eq!((kept as u64 + trace.lost(), trace.lost()), (17_001, report.lost.events));
}

#[test]
fn arguments_that_are_too_long() {
    let ended = scenario(&["limit", "arguments"]).recorded().succeeds();
    let span = ended.trace().spans().remove(0);
    let text = span.args["text"].as_str().unwrap();
    assert!(text.ends_with("é…") && (255 << 10..=256 << 10).contains(&text.len()));
    assert_eq!(
        ended.report().warnings,
        ["1 events had their arguments cut at 256 KiB, or a key at 255 bytes"]
    );
}
