//! `report --split-by`, and the total that tables show above a split operator's parts.

use fastrand::Rng;
use opscope::report::Row;
use opscope::{Report, enter_scope};
use opscope_tests::{advance, clock};
use serde_json::json;

use crate::program::{ALL_KINDS, program};
use crate::support::{Folder, record_as};

fn split(bytes: &[u8], flags: &str) -> Report {
    Report::from_json(&Folder::with(&[]).pipe(&format!("report - -f json {flags}"), bytes).out)
        .unwrap()
}

/// The name and the first two figures of each line of the first table.
fn lines(table: &str) -> Vec<String> {
    let cells = |line: &str| {
        let indent = if line.starts_with(' ') { "  " } else { "" };
        let cells = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty());
        format!("{indent}{}", Vec::from_iter(cells.take(3)).join("|"))
    };
    table.lines().skip(4).take_while(|line| !line.is_empty()).map(cells).collect()
}

/// A split afterwards leaves the tree whole, so its rows lack the one figure that comes from the tree.
fn without_all_threads<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<Row> {
    let mut rows = Vec::from_iter(rows.into_iter().cloned());
    rows.iter_mut().for_each(|row| row.all_threads_ns = None);
    rows
}

#[test]
fn splitting_afterwards_gives_the_rows_of_a_live_split() {
    let mut variants = 0;
    for (seed, file) in (0..30).zip(["run.opscope", "trace.json"].into_iter().cycle()) {
        let work = || program(&mut Rng::with_seed(seed), 2, ALL_KINDS);
        let (live, _) = record_as(file, clock::config().split_by("*", "depth"), work);
        let after = split(&record_as(file, clock::config(), work).1, "--split-by depth");
        // A live split gives each variant a path, so a custom operator inside another of its name
        // may count as recursive in only one of the two, and name what is under it differently.
        let figures = |report: &Report| {
            let rows = report.rows.iter().filter(|row| row.domain != "Custom Operator");
            without_all_threads(rows)
        };
        assert_eq!(figures(&after), figures(&live), "seed {seed}");
        assert!(after.rows.iter().all(|row| row.variant.is_none() || row.all_threads_ns.is_none()));
        variants += after.rows.iter().filter(|row| row.variant.is_some()).count();
    }
    assert!(variants > 50, "{variants}");
}

#[test]
fn a_custom_operator_and_its_body_are_split_together() {
    let work = || {
        for (m, ns) in [(1, 10), (2, 200), (1, 30)] {
            drop((enter_scope!("T", custom, args(m, scale = 1.0, poll = "x")), advance(ns)));
        }
    };
    let (live, _) = record_as("a.json", clock::config().split_by("T", "scale, m, poll"), work);
    for file in ["run.opscope", "trace.json"] {
        let (_, bytes) = record_as(file, clock::config().split_by("T", "scale"), work);
        let after = split(&bytes, "--split-by scale,m --split-by poll");
        assert_eq!(after.rows, without_all_threads(&live.rows), "{file}");
    }
}

#[test]
fn other_tools_arguments_split_rows_and_gpu_time() {
    let mm = |ts: u64, dims: [u64; 2], id: u64| {
        let args = json!({"Input Dims": dims, "External id": id});
        json!({"name": "mm", "cat": "cpu_op", "ph": "X", "pid": 1, "tid": 1, "ts": ts, "dur": 5, "args": args})
    };
    let kernel = |id: u64, dur: u64| json!({"name": "k", "cat": "kernel", "ph": "X", "pid": 0, "tid": 7, "ts": 100 * id, "dur": dur, "args": {"External id": id}});
    let pair = |ph, ts: u64| json!({"name": "load", "cat": "io", "ph": ph, "pid": 1, "tid": 2, "ts": ts, "args": {"file": "a"}});
    let trace = json!([
        mm(0, [2, 3], 1),
        mm(9, [8, 8], 2),
        kernel(1, 1),
        kernel(2, 64),
        pair("B", 0),
        pair("E", 2)
    ]);
    let folder = Folder::with(&[("trace", &trace.to_string())]);
    let ran = folder
        .command("report trace -f json --split-by file,absent --split-by")
        .arg("Input Dims")
        .output();
    let report = Report::from_json(&String::from_utf8(ran.unwrap().stdout).unwrap()).unwrap();
    let rows =
        Vec::from_iter(report.rows.iter().map(|row| (row.variant.as_deref().unwrap(), row.gpu_ns)));
    let expected =
        [("Input Dims=[2,3]", Some(1000)), ("Input Dims=[8,8]", Some(64_000)), ("file=a", None)];
    assert_eq!(rows, expected);
    assert_eq!(report.warnings, ["no row is split by `absent`: no call has that argument"]);
}

#[test]
fn kernels_go_to_the_variant_that_launched_them() {
    let said = |name, args| json!({"name": name, "ph": "M", "pid": 1, "ts": 0, "args": args});
    let call = |ts: u64, m: u64, dur: u64| {
        [
            json!({"name": "gemm", "path": 3, "ph": "X", "pid": 1, "tid": 2, "ts": ts, "dur": 4, "args": {"m": m}}),
            json!({"name": "k", "cat": "gpu_kernel", "ph": "X", "pid": 1, "tid": 9, "ts": 100 * m, "dur": dur, "args": {"stream": 7, "owner": 3}}),
            json!({"name": "queue", "cat": "opscope", "ph": "s", "id": m, "pid": 1, "tid": 2, "ts": ts + 1}),
        ]
    };
    let head = [
        said("opscope", json!({})),
        said("opscope_path", json!({"id": 3, "name": "gemm", "domain": "default"})),
    ];
    let trace = json!([&head[..], &call(0, 1, 10), &call(10, 2, 70)].concat()).to_string();
    let report = split(trace.as_bytes(), "--split-by m");
    let rows = report.rows.iter().map(|row| (row.variant.as_deref(), row.gpu_ns, row.gpu_self_ns));
    let expected =
        [(Some("m=1"), Some(10_000), Some(10_000)), (Some("m=2"), Some(70_000), Some(70_000))];
    assert_eq!(Vec::from_iter(rows), expected);
}

#[test]
fn the_total_stands_above_its_parts_and_counts_recursion_once() {
    let work = || {
        drop((enter_scope!("between"), advance(50)));
        let outer = (enter_scope!("op", args(n = 2)), advance(10));
        drop((enter_scope!("op", args(n = 1)), advance(30)));
        drop(outer);
        drop((enter_scope!("op"), advance(20)));
    };
    let expected = [
        "op|3|60 ns",
        "  op [n=2]|1|40 ns",
        "  op [n=1]|1|30 ns",
        "  op [other]|1|20 ns",
        "between|1|50 ns",
    ];
    let (live, _) = record_as("a.json", clock::config().split_by("op", "n"), work);
    assert_eq!(lines(&live.to_string()), expected);
    assert!(live.to_string().starts_with("opscope: 4 calls"));

    let (folder, (_, bytes)) = (Folder::with(&[]), record_as("run.opscope", clock::config(), work));
    assert_eq!(lines(&folder.pipe("report - --split-by n", &bytes).out), expected);
    // The total is of all the parts, shown or not.
    let top = folder.pipe("report - --split-by n --top 2", &bytes).out;
    assert_eq!(lines(&top), [expected[0], expected[1], expected[4]]);
    assert!(top.starts_with("opscope: 4 calls"));
}

#[test]
fn a_row_that_is_split_afterwards_keeps_its_paths_under_filter_and_top() {
    let work = || {
        opscope::profile_scope!("step");
        drop((enter_scope!("op", args(m = 1, n = 2)), advance(30)));
        drop((enter_scope!("op", args(m = 3, n = 4)), advance(20)));
    };
    let stacks = |config, flags| {
        let bytes = record_as("run.opscope", config, work).1;
        Folder::with(&[]).pipe(&format!("report - -f folded --split-by m,n {flags}"), &bytes).out
    };
    for flags in ["--filter op", "--sort self --top 1"] {
        assert_eq!(stacks(clock::config(), flags), "step;op 50\n", "{flags}");
    }
    let by_m = clock::config().split_by("op", "m");
    assert_eq!(stacks(by_m, "--sort self --top 1"), "step;op [m=1] 30\n");
}
