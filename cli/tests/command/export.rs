//! `opscope export`. CI also gives its files to Perfetto's importer and to DuckDB.

use std::collections::BTreeSet;

use fastrand::Rng;
use opscope_tests::trace::ns;
use opscope_tests::{Trace, times};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::{Value, json};

use crate::protobuf::Protobuf;
use crate::support::{Folder, MXNET, PYTORCH, TRACING, read, sequence};

const STORED: &str = include_str!("../../../tests/stored/v1/trace.json");

/// An event of process 1, with more keys.
fn event(phase: &str, name: &str, tid: u64, ts: i64, more: Value) -> Value {
    let mut event = json!({"name": name, "cat": "c", "ph": phase, "pid": 1, "tid": tid, "ts": ts});
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

fn span(name: &str, tid: u64, ts: i64, dur: i64) -> Value {
    event("X", name, tid, ts, json!({"dur": dur}))
}

/// These events as opscope's recording of a rank, which begins that many milliseconds late.
fn recording(rank: u64, events: &[Value]) -> String {
    let start = 1_700_000_000_000_000_000 + rank * 1_000_000;
    let args = json!({"version": 1, "start_unix_ns": start, "host": "h", "rank": rank});
    let first = event("M", "opscope", 0, 0, json!({"args": args}));
    let last = event("M", "opscope_end", 0, 900, json!({"args": {"lost": {"events": 0}}}));
    json!([&[first], events, &[last]].concat()).to_string()
}

/// The exported file, and what the command warned of.
#[track_caller]
fn export(trace: &str, options: &str) -> (Vec<u8>, String) {
    let folder = Folder::with(&[("t", trace)]);
    let ran = folder.run(&format!("export t {options}"));
    assert_eq!(ran.status, 0, "{}", ran.err);
    (std::fs::read(folder.path(options.rsplit(' ').next().unwrap())).unwrap(), ran.err)
}

#[track_caller]
fn protobuf(trace: &str) -> (Protobuf, String) {
    let (bytes, warnings) = export(trace, "-o t.pftrace");
    (Protobuf::parse(&bytes), warnings)
}

pub fn parquet_rows(bytes: Vec<u8>) -> Vec<Value> {
    let cell = |(name, field): (String, Field)| match field {
        Field::Long(integer) => (name, json!(integer)),
        Field::Str(text) => (name, json!(text)),
        Field::Null => (name, Value::Null),
        other => panic!("{name} is {other:?}"),
    };
    let reader = SerializedFileReader::new(bytes::Bytes::from(bytes)).unwrap();
    let rows = reader.get_row_iter(None).unwrap();
    rows.map(|row| Value::from_iter(row.unwrap().into_columns().into_iter().map(cell))).collect()
}

#[test]
fn one_file_keeps_its_events_and_its_figures() {
    for trace in [STORED, PYTORCH, MXNET, TRACING] {
        let (copy, warnings) = export(trace, "-o t.json");
        let parse = |bytes| serde_json::from_slice::<Value>(bytes).unwrap();
        assert_eq!((parse(&copy), &*warnings), (parse(trace.as_bytes()), ""));
        assert_eq!(read(export(trace, "-o t.json.gz").0), read(trace));
    }
}

#[test]
fn a_cut_file_from_a_pipe_becomes_strict_json_with_its_warning() {
    let cut = r#"[{"name":"a","ph":"X","pid":1,"tid":1,"ts":0,"dur":1,"args":{"x":NaN}},{"na"#;
    let ran = Folder::with(&[]).pipe("export - -o -", cut.as_bytes());
    assert!(ran.err.contains("standard input: the file is cut short"), "{}", ran.err);
    let events: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(events[0]["args"]["x"], "NaN");
    assert!(read(&ran.out).warnings[0].contains("cut short"));
}

#[test]
fn several_files_are_merged_with_every_thread_id_renumbered() {
    let keys =
        json!({"dur": 5, "path": 2, "begin_tid": 3, "release_tid": 2, "args": {"op.call": 2}});
    let events = [span("a", 2, 0, 1), span("b", 3, 0, 1), event("X", "c", 4, 0, keys)];
    let folder = Folder::with(&[("0", &recording(0, &events)), ("1", &recording(1, &events))]);
    let exported = folder.ok("export 0 1 -o -");
    assert_eq!(exported, folder.ok("merge 0 1 -o -"));
    let trace = Trace::parse(exported.into());
    let [a, b, c] = ["a", "b", "c"].map(|name| trace.named(name).nth(1).unwrap());
    assert_ne!(a["tid"], 2);
    assert_eq!([&c["release_tid"], &c["begin_tid"]], [&a["tid"], &b["tid"]]);
    assert_eq!([&c["path"], &c["args"]["op.call"]], [2, 2]);

    folder.ok("export 0 1 --from 1ms -o late.pftrace");
    let late = Protobuf::parse(&std::fs::read(folder.path("late.pftrace")).unwrap());
    assert_eq!(Vec::from_iter(late.slices.iter().map(|slice| slice.start)), [1_000_000; 3]);
}

#[test]
fn merge_refuses_the_names_of_formats_that_only_export_writes() {
    let folder = Folder::with(&[("t", TRACING)]);
    for name in ["all.opscope", "all.pftrace", "all.parquet"] {
        folder.refuses(&format!("merge t -o {name}"), "`opscope export` writes");
        assert!(!folder.path(name).exists());
    }
}

#[test]
fn mistakes_are_refused_by_their_cause() {
    let report = read(TRACING).to_json();
    let folder =
        Folder::with(&[("t.json", TRACING), ("r.json", &report), ("bad", "[{\"ph\":\"?\"}]")]);
    for (options, cause) in [
        ("t.json --from 2s --to 1500ms -o o.json", "--from 2s is after --to 1500ms"),
        ("t.json --from 2 -o o.json", "expected a time from the start such as 1.5s"),
        ("t.json r.json -o o.json", "r.json is a report"),
        ("t.json -o o.csv", "o.csv names no format"),
        ("t.json -o o.parquet.gz", "o.parquet.gz names no format"),
        ("t.json -o ./t.json", "would overwrite the input"),
        ("missing -o o.json", "missing: "),
        ("bad -o o.json", "bad: line 1, column 2: the event's phase"),
    ] {
        folder.refuses(&format!("export {options}"), cause);
    }
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 3);
}

#[test]
fn a_window_has_whole_slices_whole_arrows_and_counters_from_its_start() {
    let pair = |name, id, start, end| {
        [("b", start), ("e", end)]
            .map(|(ph, ts)| event(ph, name, 2, ts, json!({"id2": {"local": id}})))
    };
    let queued = |id, push, start| {
        [
            span("work", 3, start, 5),
            event("f", "queue", 3, start, json!({"id": id, "bp": "e"})),
            event("i", "push", 2, push, json!({"s": "t"})),
            event("s", "queue", 2, push, json!({"id": id})),
        ]
    };
    let counter = |ts, args| event("C", "depth", 2, ts, json!({"args": args}));
    let metadata = |name| event("M", name, 0, 900, json!({"args": {"name": "n", "devices": []}}));
    let events = [
        &[span("before", 2, 0, 100), span("across", 4, 50, 500), span("after", 2, 200, 9)][..],
        &pair("long task", "1", 10, 800),
        &pair("early task", "2", 10, 20),
        &queued(1, 90, 110),
        &queued(2, 120, 130),
        &queued(3, 190, 210),
        &[counter(60, json!({"a": 2})), counter(5, json!({"a": 1, "b": 7}))],
        &[counter(150, json!({"a": 3})), counter(200, json!({"a": 4}))],
        &["process_name", "opscope_memory", "opscope_report"].map(metadata),
    ];
    let (bytes, warnings) =
        export(&recording(0, &events.concat()), "--from 100us --to 0.2ms -o w.json");
    let report = read(&bytes);
    assert_eq!((report.wall_ns, times(&report, "across")), (100_000, (1, 100_000, 100_000)));
    let trace = Trace::parse(bytes);
    let names = |phase| Vec::from_iter(trace.phase(phase).map(|event| event["name"].clone()));
    assert_eq!((json!(names("X")), &*warnings), (json!(["across", "work", "work"]), ""));
    assert_eq!((names("e"), names("i").len()), (vec![json!("long task")], 2));
    assert_eq!(Vec::from_iter(trace.phase("s").map(|tail| &tail["id"])), [2]);
    assert_eq!(names("M"), ["opscope_window", "opscope", "process_name", "opscope_end"]);
    let values = Vec::from_iter(trace.phase("C").map(|it| (ns(&it["ts"]), it["args"].clone())));
    assert_eq!(values, [(100_000, json!({"a": 2, "b": 7})), (150_000, json!({"a": 3}))]);
    trace.keep_for_viewer("window");
}

#[test]
fn a_window_counts_from_the_first_event_of_another_tools_trace() {
    let report = read(export(MXNET, "--from 210us --to 390us -o w.json").0);
    let counts = Vec::from_iter(report.rows.iter().map(|row| (&*row.name, row.count)));
    assert_eq!(BTreeSet::from_iter(counts), BTreeSet::from([("dot", 1), ("epoch", 1)]));
    assert_eq!((report.wall_ns, json!(report.counters[0].last)), (180_000, json!(4)));
    for output in ["w.json", "w.pftrace", "w.parquet"] {
        let warnings = export(PYTORCH, &format!("--from 1s -o {output}")).1;
        assert_eq!(
            warnings,
            "warning: nothing happened in the window from 1s on: the input covers 0.000000s to 0.001000s\n"
        );
    }
}

#[test]
fn a_slice_loses_its_own_arrow_if_the_other_end_is_outside_the_window() {
    let bound = |name, ts, id, key: &str| {
        event("X", name, 2, ts, json!({"dur": 1, "bind_id": id, key: true}))
    };
    let events = json!([
        bound("a", 0, 1, "flow_out"),
        bound("b", 10, 1, "flow_in"),
        bound("c", 20, 2, "flow_out"),
        bound("d", 30, 2, "flow_in"),
    ]);
    assert_eq!(protobuf(&events.to_string()).0.arrow_names(), [("a", "b"), ("c", "d")]);
    let window = String::from_utf8(export(&events.to_string(), "--from 5us -o w.json").0).unwrap();
    let (trace, warnings) = protobuf(&window);
    assert_eq!((trace.slices.len(), trace.arrow_names(), &*warnings), (3, vec![("c", "d")], ""));
}

/// Random calls that often begin or end together, written as opscope does: children first.
/// Each one's name is its depth.
fn random_calls(random: &mut Rng, tid: u64, depth: usize, now: &mut i64, events: &mut Vec<Value>) {
    for _ in 0..random.usize(usize::from(depth == 0)..if depth < 4 { 4 } else { 1 }) {
        *now += random.i64(0..2);
        let start = *now;
        random_calls(random, tid, depth + 1, now, events);
        *now += random.i64(i64::from(*now == start)..2);
        events.push(span(&depth.to_string(), tid, start, *now - start));
    }
}

#[test]
fn spans_with_equal_times_nest_as_they_were_called() {
    let (mut random, mut events) = (Rng::with_seed(1), Vec::new());
    for tid in 2..40 {
        random_calls(&mut random, tid, 0, &mut 0, &mut events);
    }
    let own = recording(0, &events);
    let mut expected = Vec::from_iter(events.iter().map(|event| {
        let (start, depth) = (ns(&event["ts"]), event["name"].as_str().unwrap().parse().unwrap());
        (event["tid"].to_string(), start, Some(start + ns(&event["dur"])), depth)
    }));
    expected.sort();
    // Other tools write parents first.
    events.reverse();
    for trace in [&own, &json!(events).to_string()] {
        let slices = protobuf(trace).0.slices;
        assert!(slices.iter().all(|slice| slice.name == slice.depth.to_string()));
        let mut found =
            Vec::from_iter(slices.into_iter().map(|it| (it.track, it.start, it.end, it.depth)));
        found.sort();
        assert_eq!(found, expected);
    }
    Trace::parse(own.into()).keep_for_viewer("equal-times");
}

#[test]
fn slices_that_cannot_nest_get_tracks_of_their_own() {
    let mark = |phase, name, ts, id| event(phase, name, 2, ts, json!({"id": id}));
    let events = json!([
        span("first", 2, 0, 10),
        span("empty", 2, 0, 0),
        span("overlapping", 2, 5, 10),
        event("E", "", 2, 30, json!({"args": {"b": 2}})),
        event("B", "pair", 2, 20, json!({"args": {"a": 1}})),
        event("E", "stray", 2, 35, json!({})),
        event("B", "open", 2, 40, json!({})),
        mark("b", "task", 0, 1),
        mark("b", "step", 1, 1),
        mark("n", "tick", 2, 1),
        mark("e", "step", 3, 1),
        mark("b", "task", 5, 2),
        mark("e", "task", 10, 1),
        mark("b", "task", 12, 3),
        mark("e", "task", 15, 2),
        mark("e", "task", 20, 3),
        event("i", "everywhere", 2, 1, json!({"s": "g"})),
        event("i", "process", 2, 1, json!({"s": "p"})),
        event("N", "object", 2, 1, json!({"id": 1})),
        {"name": "named", "ph": "X", "pid": "Spans", "tid": "Main", "ts": 0, "dur": 1},
    ]);
    let (trace, warnings) = protobuf(&events.to_string());
    let found = trace.slices.iter().map(|slice| {
        let end = slice.end.map_or(String::new(), |end| (end / 1000).to_string());
        format!("{} {}..{end} {} {}", slice.name, slice.start / 1000, slice.track, slice.depth)
    });
    let expected = [
        "first 0..10 2 0",
        "task 0..10 1/task 0",
        "named 0..1 Main 0",
        "empty 0..0 2 1",
        "step 1..3 1/task 1",
        "everywhere 1..1 Global markers 0",
        "process 1..1 1 0",
        "tick 2..2 1/task 2",
        "task 5..15 1/task 0",
        "overlapping 5..15 2/overlapping 0",
        "task 12..20 1/task 0",
        "pair 20..30 2 0",
        "open 40.. 2 0",
    ];
    assert_eq!(Vec::from_iter(found), expected);
    assert_eq!(trace.tracks.values().filter(|name| *name == "1/task").count(), 2);
    assert_eq!(trace.named("pair").args, json!({"a": 1, "b": 2}));
    assert_eq!(
        warnings,
        "warning: ends that match no begin, which are in no row: 1\n\
         warning: objects and other events with no slice, which were left out: 1\n"
    );
}

#[test]
fn arrows_keep_their_slices_and_their_direction() {
    let point =
        |phase, id, tid, ts, bp| event(phase, "arrow", tid, ts, json!({"id": id, "bp": bp}));
    let push = |name, ts| event("i", name, 2, ts, json!({}));
    let events = json!([
        // The work begins at the very time of its push, and two pushes have one time.
        span("a work", 3, 0, 5),
        point("f", 1, 3, 0, "e"),
        push("a push", 0),
        point("s", 1, 2, 0, ""),
        push("b push", 0),
        point("s", 2, 2, 0, ""),
        // A chain, whose end means the next slice.
        span("b step", 3, 10, 5),
        point("t", 2, 3, 12, ""),
        point("f", 2, 4, 13, ""),
        span("b work", 4, 20, 5),
        // A clock that is behind, and an end alone.
        span("c work", 3, 30, 1),
        point("f", 3, 3, 30, "e"),
        push("c push", 40),
        point("s", 3, 2, 40, ""),
        point("f", 4, 3, 30, "e"),
    ]);
    let (trace, warnings) = protobuf(&events.to_string());
    assert_eq!(
        trace.arrow_names(),
        [("a push", "a work"), ("b push", "b step"), ("b step", "b work"), ("c work", "c push")]
    );
    assert!(
        warnings.contains("no other end, which were left out: 1") && warnings.contains("round: 1")
    );
}

#[test]
fn arguments_and_counters_keep_their_types() {
    let mut random = Rng::with_seed(2);
    let large = String::from_iter((0..900_000).map(|_| random.alphanumeric()));
    let args = json!({"i": -3, "u": u64::MAX, "f": 0.5, "t": true, "s": "é\\", "large": large,
        "nested": {"list": [1, [2.5, "x"], {"k": false}]}});
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let events = json!([
        event("X", "a", 2, -2, json!({"dur": 9, "args": args})),
        event("X", "b", 2, 0, json!({"dur": 1, "args": {"none": null, "empty": [], "deep": deep}})),
        event(
            "C",
            "c",
            2,
            1,
            json!({"args": {"bytes": (1_i64 << 60) + 1, "loss": 0.25, "x": "no"}})
        ),
    ]);
    let (trace, warnings) = protobuf(&events.to_string());
    assert_eq!((&trace.named("a").args, trace.named("a").start), (&args, 0));
    let odd = &trace.named("b").args;
    assert_eq!([&odd["none"], &odd["empty"]], ["null", "[]"]);
    assert_eq!(odd["deep"].to_string().replace('"', ""), deep.to_string());
    let expected = json!([["1/c bytes", 3000, (1_i64 << 60) + 1], ["1/c loss", 3000, 0.25]]);
    assert_eq!(json!(trace.counters), expected);
    assert!(
        warnings.contains("not numbers, which were left out: 1")
            && warnings.contains("2000 ns later")
    );
}

#[test]
fn an_operator_takes_at_most_16_bytes_of_protobuf() {
    const SPANS: usize = 30_000;
    let (mut random, mut now) = (Rng::with_seed(3), 0);
    let events = Vec::from_iter((0..SPANS).map(|_| {
        let (start, duration) = (now + random.u64(20..500), random.u64(1000..=40_000));
        now = start + duration;
        let times = json!({"ts": start as f64 / 1e3, "dur": duration as f64 / 1e3});
        event("X", &format!("operator {}", random.usize(..200)), 2, 0, times)
    }));
    let bytes = export(&recording(0, &events), "-o t.pftrace").0;
    let slices = Protobuf::parse(&bytes).slices;
    assert_eq!((slices.len(), slices[SPANS - 1].end), (SPANS, Some(now)));
    assert!(bytes.len() <= 16 * SPANS, "{} bytes a span", bytes.len() as f64 / SPANS as f64);
}

#[test]
fn parquet_has_the_calls_of_all_ranks_on_one_timeline() {
    let events = [
        event("M", "thread_name", 2, 0, json!({"args": {"name": "main"}})),
        event("X", "gemm", 2, 20, json!({"dur": 30, "variant": "m=8", "args": {"m": 8}})),
        span("step", 2, 10, 100),
    ];
    let folder = Folder::with(&[("0", &recording(0, &events)), ("1", &recording(1, &events))]);
    let rows = |options: &str| {
        assert_eq!(folder.run(&format!("export 1 0 {options}-o calls.parquet")).err, "");
        let mut rows = parquet_rows(std::fs::read(folder.path("calls.parquet")).unwrap());
        rows.sort_by_key(|row| row["start_ns"].as_i64());
        rows
    };
    let all = rows("");
    let column = |name| Value::from_iter(all.iter().map(|row| row[name].clone()));
    assert_eq!(column("start_ns"), json!([10_000, 20_000, 1_010_000, 1_020_000]));
    assert_eq!(column("self_ns"), json!([70_000, 30_000, 70_000, 30_000]));
    assert_eq!(column("parent"), json!([null, all[0]["call"], null, all[2]["call"]]));
    assert_eq!(column("rank"), json!([0, 0, 1, 1]));
    assert_eq!(BTreeSet::from_iter(all.iter().map(|row| row["call"].as_i64())).len(), 4);
    assert_ne!(all[0]["pid"], all[2]["pid"]);
    let gemm = json!({
        "name": "gemm", "domain": "c", "variant": "m=8", "kind": "scope", "path": "step/gemm",
        "rank": 1, "pid": 1, "thread": "main", "tid": 2, "start_ns": 1_020_000,
        "duration_ns": 30_000, "self_ns": 30_000, "call": all[3]["call"], "parent": all[2]["call"],
        "released_by": null, "args": "{\"m\":8}",
    });
    assert_eq!(all[3], gemm);
    assert_eq!(rows("--from 60us --to 1015us "), [all[0].clone(), all[2].clone()]);
}

#[test]
fn parquet_is_written_in_row_groups() {
    const CALLS: usize = (1 << 17) + 5;
    let bytes = export(&sequence(&vec![("a", 1); CALLS]), "-o t.parquet").0;
    let reader = SerializedFileReader::new(bytes::Bytes::from(bytes)).unwrap();
    let sizes = Vec::from_iter(reader.metadata().row_groups().iter().map(|it| it.num_rows()));
    assert_eq!(sizes, [1 << 17, 5]);
    assert_eq!(reader.get_row_group(1).unwrap().get_row_iter(None).unwrap().flatten().count(), 5);
}
