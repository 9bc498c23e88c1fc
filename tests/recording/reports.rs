use opscope::report::{Column, Order};
use opscope::{Report, counter, profile_scope};
use opscope_tests::{Bench, advance, clock, record_exactly};

fn training(steps: std::ops::Range<u64>) {
    for step in steps {
        profile_scope!("step", domain = "train");
        {
            profile_scope!("gemm", domain = "train", flops = 2_000_000_000u64);
            advance(40_000_000 * (step + 1));
        }
        profile_scope!("copy", domain = "train", bytes = 3 << 20);
        counter!("tokens", 5000 * (step + 1), domain = "train");
        advance(250_000);
    }
}

fn recorded(steps: std::ops::Range<u64>) -> Report {
    Bench::take().record(clock::config().gpu(false).filter("train:*"), || training(steps)).0
}

#[test]
fn the_table_gives_each_figure_its_unit() {
    assert_eq!(format!("{:120}", recorded(0..3)), include_str!("golden/table.txt"));
}

#[test]
fn the_tree_nests_paths() {
    assert_eq!(format!("{:120}", recorded(0..3).tree()), include_str!("golden/tree.txt"));
}

#[test]
fn a_narrow_table_says_what_it_left_out() {
    let report = recorded(0..3);
    for width in [40, 60, 80] {
        let table = format!("{report:width$}");
        assert!(table.lines().all(|line| line.chars().count() <= width), "{table}");
        assert!(table.contains("(no room for p90") && table.contains("Total"), "{table}");
    }
}

#[test]
fn loss_is_stated_in_every_form() {
    let mut report = recorded(0..1);
    report.lost.events = 12;
    for form in [report.to_string(), report.tree().to_string(), report.to_csv()] {
        assert!(form.contains("the trace lacks 12 events"), "{form}");
    }
}

#[test]
fn rows_sort_by_any_column_either_way() {
    let mut report = recorded(0..3);
    for (column, ascending) in [
        ("name", ["copy", "gemm", "step"]),
        ("total", ["copy", "gemm", "step"]),
        ("self", ["step", "copy", "gemm"]),
        ("min", ["copy", "gemm", "step"]),
        ("MEAN", ["copy", "gemm", "step"]),
        ("max", ["copy", "gemm", "step"]),
    ] {
        report.sort(column.parse().unwrap(), Order::Ascending);
        assert!(report.rows.iter().map(|row| &row.name).eq(ascending.iter()), "{column}");
        report.sort(column.parse().unwrap(), Order::Descending);
        assert!(report.rows.iter().map(|row| &row.name).eq(ascending.iter().rev()), "{column}");
    }
    report.sort(Column::FlopsPerSecond, Order::Descending);
    assert_eq!(report.rows[0].name, "gemm");
    assert!("speed".parse::<Column>().unwrap_err().to_string().contains("p99"));
}

#[test]
fn csv_has_a_line_for_each_row_and_counter() {
    let csv = recorded(0..3).to_csv();
    let lines: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(
        (&*lines[1]["name"], &*lines[1]["total_ns"], &*lines[1]["flops"]),
        ("gemm", "240000000", "6000000000")
    );
    assert_eq!((&*lines[3]["kind"], &*lines[3]["last"], lines.len()), ("counter", "15000", 4));
}

#[test]
fn stored_reports_merge_exactly() {
    let stored = |steps| Report::from_json(&recorded(steps).to_json()).unwrap();
    let (mut merged, whole) = (stored(0..30), stored(0..100));
    merged.merge(&stored(30..100));
    assert_eq!(
        (&merged.rows, &merged.paths, &merged.counters),
        (&whole.rows, &whole.paths, &whole.counters)
    );
}

#[test]
fn what_is_not_a_readable_report_is_refused_by_cause() {
    for (text, cause) in [
        (r#"{"version": 2, "rows": {}}"#, "format version is 2"),
        (r#"{"version": 1, "wall_ns": 0}"#, "missing field `rows`"),
        ("{\"version\": 1,", "line 1 column 14"),
    ] {
        let error = Report::from_json(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn long_text_takes_the_room_that_a_table_has_to_spare() {
    let domain = "candle_transformers::models::with_tracing";
    let (report, _) = record_exactly(|| drop(opscope::Domain::new(domain).event("linear").enter()));
    assert!(format!("{report:160}").contains(domain));
    for width in 60..160 {
        let table = format!("{report:width$}");
        assert!(table.lines().all(|line| line.chars().count() <= width), "{table}");
    }
}
