//! Rows that are split by arguments.

use std::cell::Cell;

use opscope::{Config, Report, marker, profile_op, profile_scope};
use opscope_tests::{advance, clock};

use super::outputs::records;
use super::turn;

#[profile_op(args(m, ?shape, transposed = m > 1))]
fn gemm(m: u64, shape: [u8; 2]) {
    advance(10 * m);
}

fn record(config: Config, work: impl FnOnce()) -> Report {
    let _turn = turn();
    let profiler = config.gpu(false).start().unwrap();
    work();
    profiler.finish().unwrap()
}

/// Each row as `name/variant`, with its count and total.
fn rows(report: &Report) -> Vec<String> {
    let row = |row: &opscope::report::Row| {
        let variant = row.variant.as_deref().unwrap_or("");
        format!("{}/{variant}: {} in {}", row.name, row.count, row.total_ns)
    };
    let mut rows = Vec::from_iter(report.rows.iter().map(row));
    rows.sort();
    rows
}

fn three_calls() {
    gemm(1, [2, 3]);
    gemm(2, [2, 3]);
    gemm(4, [8, 8]);
}

#[test]
fn each_value_has_a_row_in_every_form_with_no_trace() {
    let report = record(clock::config().split_by("gemm", "shape"), three_calls);
    assert_eq!(rows(&report), ["gemm/shape=[2, 3]: 2 in 30", "gemm/shape=[8, 8]: 1 in 40"]);
    let (table, tree) = (report.to_string(), report.tree().to_string());
    let lines =
        table.lines().skip(4).take(3).map(|line| line.split("  ").filter(|it| !it.is_empty()));
    let cells =
        Vec::from_iter(lines.map(|cells| Vec::from_iter(cells.map(str::trim).take(3)).join("|")));
    assert_eq!(
        cells,
        ["gemm|3|70 ns", "gemm [shape=[8, 8]]|1|40 ns", "gemm [shape=[2, 3]]|2|30 ns"]
    );
    assert!(table.contains("\n  gemm [shape=[2, 3]] ") && tree.contains("\ngemm [shape=[2, 3]] "));
    assert_eq!(records(&report.to_csv())[0]["variant"], "shape=[8, 8]");
    assert!(report.to_json().contains(r#""variant":"shape=[2, 3]""#));

    let mut merged = Report::from_json(&report.to_json()).unwrap();
    merged.merge(&report);
    merged.merge(&record(clock::config(), three_calls));
    let expected = ["gemm/: 3 in 70", "gemm/shape=[2, 3]: 4 in 60", "gemm/shape=[8, 8]: 2 in 80"];
    assert_eq!(rows(&merged), expected);
    assert_eq!(merged.paths.len(), 3);
}

#[test]
fn several_arguments_stand_in_the_rules_order_and_in_the_trace() {
    let config = clock::config().gpu(false).split_by("gemm", "transposed, m").split_by("g*", "m");
    let (report, trace) = turn().record(config, || gemm(2, [1, 1]));
    assert_eq!(rows(&report), ["gemm/transposed=true, m=2: 1 in 20"]);
    let event = trace.events.iter().find(|event| event["name"] == "gemm").unwrap();
    assert_eq!(event["variant"], "transposed=true, m=2");
    assert_eq!(event["args"]["shape"], "[1, 1]");
    assert_eq!(report.warnings, [""; 0]);
}

#[test]
fn arguments_are_evaluated_only_where_they_split_a_timed_call() {
    let evaluated = Cell::new(0);
    let report = record(clock::config().split_by("split*", "n"), || {
        let call = |name: &str| {
            profile_scope!(name, args(n = evaluated.replace(evaluated.get() + 1)));
            marker!("split_marker", args(n = evaluated.replace(100)));
        };
        ["split", "whole", "split"].into_iter().for_each(call);
        opscope::pause();
        call("split");
    });
    assert_eq!(evaluated.get(), 2);
    assert_eq!(rows(&report), ["split/n=0: 1 in 0", "split/n=1: 1 in 0", "whole/: 1 in 0"]);
}

#[test]
fn custom_operators_their_sub_operators_and_futures_are_split() {
    let report = record(clock::config().split_by("*", "m"), || {
        for m in [1, 3] {
            profile_scope!("T", custom, args(m));
            advance(m);
            gemm(2, [0, 0]);
        }
        let mut call = opscope::async_scope!("fetch", args(m = "text"));
        drop((call.enter(), advance(5)));
    });
    let expected = [
        "T/m=1: 1 in 21",
        "T/m=3: 1 in 23",
        "T::body/m=1: 1 in 1",
        "T::body/m=3: 1 in 3",
        "T::gemm/m=2: 2 in 40",
        "fetch/m=text: 1 in 5",
    ];
    assert_eq!(rows(&report), expected);
}

#[test]
fn a_mistaken_argument_and_a_value_past_the_limit_get_warnings() {
    let report = record(clock::config().split_by("*", "shpae, text"), || {
        gemm(1, [2, 3]);
        profile_scope!("long", args(text = "x".repeat(200 << 10)));
    });
    assert_eq!(rows(&report), ["gemm/: 1 in 10", "long/overflow: 1 in 0"]);
    assert!(report.warnings[0].starts_with("no row is split by `shpae`"), "{report}");
    assert!(report.warnings[1].contains("the variant `overflow`"), "{report}");
}
