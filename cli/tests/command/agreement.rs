//! `report`, `explain`, Parquet and protobuf give the same calls, parents and times, whoever wrote the trace.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use opscope_tests::clock;
use serde_json::{Value, json};

use crate::export::parquet_rows;
use crate::program::{ALL_KINDS, program};
use crate::property::random_trace;
use crate::protobuf::{Protobuf, Slice};
use crate::support::{Folder, record_as};

/// A name, a start and an end.
type Span<'a> = (&'a str, u64, u64);

fn number(row: &Value, column: &str) -> u64 {
    row[column].as_u64().unwrap()
}

fn text<'a>(row: &'a Value, column: &str) -> &'a str {
    row[column].as_str().unwrap()
}

fn span_of_row(row: &Value) -> Span<'_> {
    let start = number(row, "start_ns");
    (text(row, "name"), start, start + number(row, "duration_ns"))
}

fn span_of_slice(slice: &Slice) -> Span<'_> {
    (&slice.name, slice.start, slice.end.unwrap())
}

fn sums<K: Ord>(figures: impl Iterator<Item = (K, [u64; 2])>) -> BTreeMap<K, [u64; 2]> {
    let mut sums = BTreeMap::<_, [u64; 2]>::new();
    for (key, [count, ns]) in figures.filter(|(_, figures)| *figures != [0, 0]) {
        let sum = sums.entry(key).or_default();
        *sum = [sum[0] + count, sum[1] + ns];
    }
    sums
}

/// The Parquet table has every figure, so each other output is compared with it. Returns how many parents were.
fn assert_all_agree(trace: &[u8], seed: u64) -> usize {
    let folder = Folder::with(&[]);
    std::fs::write(folder.path("t"), trace).unwrap();
    let [table, drawing] = ["t.parquet", "t.pftrace"].map(|name| {
        folder.ok(&format!("export t -o {name}"));
        std::fs::read(folder.path(name)).unwrap()
    });
    let rows = parquet_rows(table);
    let by_call = HashMap::<_, _>::from_iter(rows.iter().map(|row| (number(row, "call"), row)));
    let parent = |row: &Value| row["parent"].as_u64().map(|call| by_call[&call]);
    let sums_by = |key, ns| sums(rows.iter().map(|row| (text(row, key), [1, number(row, ns)])));

    let report = folder.report("t --from-events");
    let by_name = report.rows.iter().map(|row| (&*row.name, [row.count, row.self_ns]));
    assert_eq!(sums(by_name), sums_by("name", "self_ns"), "seed {seed}");
    let mut paths = Vec::<String>::new();
    for path in &report.paths {
        paths.push(path.parent.map_or(String::new(), |it| format!("{}/", paths[it])) + &path.name);
    }
    let by_path =
        paths.iter().zip(&report.paths).map(|(it, path)| (&**it, [path.count, path.self_ns]));
    assert_eq!(sums(by_path), sums_by("path", "self_ns"), "seed {seed}");

    // A poll has the name of its call, and a body that ran in polls is drawn as those.
    let mut slices = Protobuf::parse(&drawing).slices;
    // A viewer counts another tool's times from its first event, so the drawing keeps them as they are.
    let origin =
        slices.iter().map(|it| it.start).min().filter(|_| report.process.is_none()).unwrap_or(0);
    for slice in &mut slices {
        (slice.start, slice.end) = (slice.start - origin, slice.end.map(|end| end - origin));
    }
    let is_part = |slice: &Slice| {
        slice.args["poll"] == true || ["wait", "bound work", "push"].contains(&&*slice.name)
    };
    let mut drawn = Vec::from_iter(slices.iter().filter(|it| !is_part(it)).map(span_of_slice));
    let mut listed = Vec::from_iter(rows.iter().map(span_of_row));
    drawn.sort_unstable();
    listed.sort_unstable();
    assert_eq!(drawn, listed, "seed {seed}");

    // To `explain`, a body is a part of its operator's call.
    let Some(named) =
        rows.iter().map(|row| text(row, "name")).rfind(|name| !name.ends_with("::body"))
    else {
        return 0;
    };
    let explanation = folder.json(&format!("explain t -f json --top 1000 --slowest {named}"));
    for operator in explanation["operators"].as_array().unwrap() {
        let count = rows.iter().filter(|row| row["name"] == operator["name"]).count();
        assert_eq!(operator["count"], count, "seed {seed}: {operator}");
    }
    let mut compared = 0;
    for call in explanation["slowest"].as_array().unwrap() {
        let start = number(call, "start_ns");
        let span = (text(call, "name"), start, start + number(call, "elapsed_ns"));
        let [row] = Vec::from_iter(rows.iter().filter(|row| span_of_row(row) == span))[..] else {
            assert!(listed.contains(&span), "seed {seed}: {call}");
            continue;
        };
        for child in
            call["children"].as_array().unwrap().iter().filter(|it| it["domain"] != "opscope")
        {
            let is_such = |it: &&Value| it["name"] == child["name"] && parent(it) == Some(row);
            assert_eq!(child["count"], rows.iter().filter(is_such).count(), "seed {seed}: {call}");
            compared += 1;
        }
    }

    // opscope's own calls may have parents on other threads, or on none, which a drawing shows by arrows.
    for slice in slices.iter().filter(|_| report.process.is_none()) {
        let (span, Some(outer)) = (span_of_slice(slice), slice.outer) else { continue };
        let same = rows.iter().filter(|row| span_of_row(row) == span);
        let parents = Vec::from_iter(same.filter_map(parent).map(span_of_row));
        assert!(
            parents.contains(&span_of_slice(&slices[outer])),
            "seed {seed}: {span:?} under {parents:?}"
        );
        compared += 1;
    }
    compared
}

#[test]
fn on_opscopes_own_traces() {
    let compared =
        (0..80).zip(["run.opscope", "trace.json"].into_iter().cycle()).map(|(seed, file)| {
            let work = || program(&mut Rng::with_seed(seed), 1, ALL_KINDS);
            assert_all_agree(&record_as(file, clock::config(), work).1, seed)
        });
    assert!(compared.sum::<usize>() > 100);
}

#[test]
fn on_other_tools_traces_with_every_kind_of_event() {
    let compared = (0..40).map(|seed| assert_all_agree(random_trace(seed).0.as_bytes(), seed));
    assert!(compared.sum::<usize>() > 500);
}

#[test]
fn on_spans_that_overlap_at_random() {
    let compared = (0..60).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let span = |_| {
            let (name, tid) = (["a", "b", "c", "d"][random.usize(..4)], random.u8(..2));
            let longest = [5, 30, 200][random.usize(..3)];
            json!({"name": name, "ph": "X", "pid": 1, "tid": tid, "ts": random.u64(..200), "dur": random.u64(1..longest)})
        };
        assert_all_agree(Value::from_iter((0..30).map(span)).to_string().as_bytes(), seed)
    });
    assert!(compared.sum::<usize>() > 500);
}
