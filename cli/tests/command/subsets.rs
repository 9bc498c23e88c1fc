//! Groups of rows, `report --within` and `--depth`, and the time that is in no row.

use opscope::profile_scope;
use opscope_tests::{advance, clock, counts, paths, times};
use serde_json::json;

use crate::explain::work;
use crate::support::{Folder, column, record_as};

/// `decode` has two layers, each with a `matmul`, and `prefill` has a `matmul` of its own.
fn model() -> Folder {
    let (report, trace) = record_as("t.opscope", clock::config(), || {
        {
            profile_scope!("prefill");
            work("matmul", 900);
        }
        profile_scope!("decode");
        for layer in 0..2 {
            profile_scope!(format!("layers.{layer}"));
            advance(10);
            work("matmul", 40);
        }
    });
    let folder = Folder::with(&[("report", &report.to_json())]);
    std::fs::write(folder.path("t"), trace).unwrap();
    folder
}

#[test]
fn rows_that_differ_only_in_numbers_are_summed() {
    let folder = model();
    let expected = json!([{"name": "layers.*", "domain": "default", "rows": 2, "count": 2, "total_ns": 100, "self_ns": 20}]);
    for input in ["t", "report", "t --filter layers.0"] {
        assert_eq!(folder.json(&format!("report {input} -f json"))["groups"], expected, "{input}");
    }
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&folder.text("report")).unwrap()["groups"],
        expected
    );
    assert_eq!(column(&folder.ok("report t"), "Group"), ["layers.*"]);
}

#[test]
fn a_groups_calls_inside_each_other_count_once() {
    let (report, _) = record_as("t.json", clock::config(), || {
        profile_scope!("level 1");
        advance(5);
        work("level 2", 10);
    });
    assert!(report.to_json().contains(r#""count":2,"total_ns":15,"self_ns":15}"#));
}

#[test]
fn within_counts_only_the_calls_under_a_glob() {
    let folder = model();
    let report = folder.report("t --within dec*");
    assert_eq!((times(&report, "matmul"), report.row("matmul").unwrap().max_ns), ((2, 80, 80), 40));
    assert!(report.row("prefill").is_none() && report.warnings.is_empty(), "{report}");
    assert_eq!(
        paths(&folder.report("t --within layers.1")),
        [("layers.1".to_owned(), 1), ("layers.1/matmul".to_owned(), 1)]
    );
    assert!(!folder.ok("report t --within decode").contains("in no row"));
    folder.refuses("report t --within nothing", "no call of `nothing`");
    folder.refuses("report report --within decode", "need a trace");
}

#[test]
fn depth_gives_the_time_of_deeper_calls_to_the_last_level() {
    let folder = model();
    let top = folder.report("report --depth 1");
    assert_eq!(
        (counts(&top), times(&top, "decode")),
        (vec![("decode", 1), ("prefill", 1)], (1, 100, 100))
    );
    assert_eq!(
        folder.ok("report t --within decode --depth 2 -f folded"),
        "decode;layers.0 50\ndecode;layers.1 50\n"
    );
}

#[test]
fn the_table_says_how_much_is_in_no_row() {
    let table = |gap_ns| {
        record_as("t.json", clock::config(), || _ = (advance(gap_ns), work("load", 120)))
            .0
            .to_string()
    };
    assert!(table(880).contains("(at least 880 ns, or 88.0% of the wall time, is in no row"));
    assert!(!table(10).contains("in no row"));
}
