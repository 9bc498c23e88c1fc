//! Traces as other tools write them: bad events, spans that are not work, and names that vary.

use opscope::Report;
use opscope_tests::{advance, clock, counts, paths, times};
use serde_json::{Value, json};

use crate::support::{Folder, MXNET, PYTORCH, read, record_as, sequence, span};

pub fn fixtures() -> Folder {
    let folder = Folder::with(&[]);
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/faults")).unwrap()
    {
        let path = file.unwrap().path();
        std::fs::copy(&path, folder.path(path.file_stem().unwrap().to_str().unwrap())).unwrap();
    }
    folder
}

fn report(name: &str) -> Report {
    read(fixtures().ok(&format!("report {name} -f json")))
}

#[track_caller]
fn assert_warns(report: &Report, part: &str) {
    assert!(matches!(&report.warnings[..], [only] if only.contains(part)), "{:?}", report.warnings);
}

#[test]
fn a_bad_byte_costs_that_byte_and_a_bad_event_that_event() {
    for (file, name, count) in
        [("bad-utf8", "f\u{fffd}\u{fffd}", 2), ("control-byte", "f\u{fffd}g", 1)]
    {
        assert_eq!(counts(&report(file)), [(name, 1), ("good", 1)]);
        assert_warns(
            &report(file),
            &format!("bad bytes, which were replaced: {count}; the first is at line 2"),
        );
    }
    assert_eq!(counts(&report("negative-dur")), [("good", 1)]);
    assert_warns(
        &report("negative-dur"),
        "left out: 1; the first is at line 2, column 1: the event's `dur` is negative",
    );
}

#[test]
fn half_of_a_surrogate_pair_costs_that_character() {
    let text = |name: &str| {
        format!(r#"[{{"name":"{name}","ph":"X","ts":0,"dur":1,"args":{{"file":"{name}"}}}}]"#)
    };
    for half in [r"\udc80", r"\uD83D"] {
        for after in ["", "b", r"\u0062"] {
            let report = read(text(&format!(r"\ud83d\ude00{half}{after}")));
            assert_eq!(
                counts(&report),
                [(&*format!("😀\u{fffd}{}", if after.is_empty() { "" } else { "b" }), 1)]
            );
            assert_warns(&report, "bad bytes, which were replaced: 2;");
        }
    }
    let units = format!("\u{feff}{}", text("a?b"));
    let units =
        units.encode_utf16().map(|unit| if unit == u16::from(b'?') { 0xd800 } else { unit });
    let report = read(Vec::from_iter(units.flat_map(u16::to_le_bytes)));
    assert_eq!(counts(&report), [("a\u{fffd}b", 1)]);
    assert_warns(&report, "replaced: 4; the first is at line 1, column 12: the text is not UTF-16");
}

#[test]
fn every_command_reads_past_faults_and_strict_refuses_them() {
    let folder = fixtures();
    for file in ["bad-utf8", "control-byte", "negative-dur", "huge-dur"] {
        let exports = ["json", "pftrace", "parquet"].map(|it| format!("export {file} -o out.{it}"));
        let others = [
            format!("report {file}"),
            format!("explain {file}"),
            format!("diff {file} {file}"),
            format!("merge {file} -o out.json"),
        ];
        for line in others.into_iter().chain(exports) {
            let ran = folder.run(&line);
            assert!(
                ran.status == 0 && (ran.out + &ran.err).contains("bad "),
                "{line}: {}",
                ran.err
            );
            folder.refuses(&format!("{line} --strict"), &format!("{file}: line 2"));
        }
    }
    assert_eq!(folder.pipe("report - --strict", PYTORCH.as_bytes()).status, 0);
}

#[test]
fn whatever_stands_between_two_good_events_costs_neither() {
    let bad = [
        "7",
        "null",
        "\0\0\0",
        "[1, 2]",
        "{\"ph\": \"Z\"}",
        "{\"ph\": \"X\", \"ts\" 1}",
        "{\"ph\": \"b\", \"ts\": 1}",
        "{\"name\": \"a \"quoted\" name\", \"ph\": \"X\", \"ts\": 1}",
        "{\"name\": \"no end, \"ph\": \"X\"}",
        "{\"name\": \"C:\\dir\", \"ph\": \"X\", \"ts\": 1}",
        "{\"ph\": \"X\", \"args\": {\"a\": {\"b\": ",
        "{\"ph\": \"X\", \"args\": {\"dims\": [1,, 2], \"b\": {}}}",
    ];
    for text in bad {
        let (first, last) = (span("first", 0, 1), span("last", 5, 1));
        let report = read(format!("[{first},\n{text},\n{last}]"));
        assert_eq!(counts(&report), [("first", 1), ("last", 1)], "{text}");
        assert_warns(&report, "bad events, which were left out: 1;");
    }
    let last_is_bad = format!(
        "{{\"traceEvents\": [{}, {{\"ts\" 1}}], \"distributedInfo\": {{}}}}",
        span("a", 0, 1)
    );
    assert_warns(&read(last_is_bad), "left out: 1;");
}

#[test]
fn bad_text_beside_the_list_or_that_seems_to_end_it_costs_no_good_event() {
    let (first, last) = (span("first", 0, 1), span("last", 5, 1));
    for text in [
        format!(r#"{{"traceEvents": [{first}, 2],[3]]}}}}, {last}]}}"#),
        format!(r#"{{"traceEvents": [{first}, 2]], "Ev Idx": 1}}}}, {last}], "a": 1}}"#),
        format!("[{first}, 2],[3]]}}}}, {last}]"),
        format!("[{first}]{}[{last}]", " x".repeat(400_000)),
        format!("{{\"host\": \"a\u{1}\", \"traceEvents\": [{first}, {last}]}}"),
        format!(r#"{{"traceEvents": [{first}, {last}], "traceName": "C:\users"}}"#),
    ] {
        let report = read(&text);
        assert_eq!(counts(&report), [("first", 1), ("last", 1)], "{text:.200}");
        let is_counted = |it: &String| it.starts_with("bad ");
        assert!(!report.warnings.is_empty() && report.warnings.iter().all(is_counted));
        assert!(opscope_cli::check_strictly(text.as_bytes()).is_err());
    }
    let cut_lines = "{\"ph\": \"X\", \"args\": {\n".repeat(50);
    assert_warns(&read(format!("[{first},\n{cut_lines}{last}]")), "left out: 50;");
}

#[test]
fn many_faults_are_all_counted_across_blocks() {
    let pair = |n: u64| {
        format!(
            "{}\n,{{\"name\":\"\u{1}\",\"ph\":\"X\",\"ts\":0,\"dur\":0}},{{\"a\" 1}}",
            span("a", n, 1)
        )
    };
    let report = read(format!("[{}]", Vec::from_iter((0..10_000).map(pair)).join(",")));
    assert_eq!(counts(&report), [("a", 10_000), ("\u{fffd}", 10_000)]);
    assert!(
        report.warnings.iter().all(|it| it.contains(": 10000; ")) && report.warnings.len() == 2
    );
}

#[test]
fn spans_that_repeat_or_sum_others_are_not_work() {
    assert_eq!(counts(&report("session-span")), [("aten::mm", 1)]);
    assert_eq!(counts(&report("sync-twice")), [("cudaDeviceSynchronize", 1)]);
    let events = json!([
        span("Frontend", 0, 9),
        span("Total recall", 9, 1),
        {"ph": "X", "name": "Total Frontend", "pid": 1, "tid": 2, "ts": 0, "dur": 9, "args": {"count": 1, "avg ms": 0}},
        {"ph": "X", "cat": "overhead", "name": "Activity Buffer Request", "pid": -1, "tid": 0, "ts": 0, "dur": 5},
        {"ph": "X", "cat": "overhead", "name": "mine", "pid": 1, "tid": 0, "ts": 20, "dur": 5},
    ]);
    assert_eq!(
        counts(&read(events.to_string())),
        [("Frontend", 1), ("Total recall", 1), ("mine", 1)]
    );
    assert_eq!(times(&read(MXNET), "epoch"), (1, 500_000, 0));
}

#[test]
fn tensorflows_and_onnx_runtimes_kernels_belong_to_their_operators() {
    let gpu = |report: &Report, name| report.row(name).map(|row| (row.count, row.gpu_self_ns));
    let streams = report("tf-streams");
    assert_eq!(
        (gpu(&streams, "MatMul"), streams.gpu.as_ref().unwrap().total_ns()),
        (Some((1, Some(50_000))), 50_000)
    );
    assert_eq!(gpu(&report("ort-gpu"), "mm0_kernel_time"), Some((1, Some(300_000))));
    let with_host = json!([
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/job:localhost/replica:0/task:0/device:GPU:0 Compute"}},
        {"ph": "M", "name": "process_name", "pid": 3, "args": {"name": "/device:GPU:0/stream:all Compute"}},
        {"ph": "X", "cat": "Op", "name": "MatMul", "pid": 1, "tid": 0, "ts": 0, "dur": 5},
        {"ph": "X", "cat": "Op", "name": "MatMul", "pid": 3, "tid": 0, "ts": 4, "dur": 50},
    ]);
    assert_eq!(gpu(&read(with_host.to_string()), "MatMul"), Some((1, Some(50_000))));
}

#[test]
fn impossible_times_give_a_warning() {
    assert_warns(
        &report("overrun"),
        "outlasts later work on its stream, so that its time cannot be right: 1",
    );
    let huge = report("huge-dur");
    assert_warns(&huge, "over a year");
    assert_eq!((huge.gpu.unwrap().total_ns(), huge.wall_ns), (5000, 5000));
    let kernel = |ts: u64| json!({"ph": "X", "cat": "kernel", "name": "k", "ts": ts, "dur": 10, "args": {"stream": 7}});
    assert!(
        read(json!([0, 7, 15].map(kernel)).to_string()).warnings.is_empty(),
        "programmatic launches overlap so"
    );
    assert_warns(
        &read(json!([0, 1_700_000_000_000_000].map(kernel)).to_string()),
        "over a year apart",
    );
}

#[test]
fn counters_go_by_id_and_a_gpu_has_one_name() {
    let names = Vec::from_iter(report("counter-ids").counters.into_iter().map(|it| it.name));
    assert_eq!(names, ["multi x", "multi y", "queue[a]", "queue[b]"]);
    let hip = report("hip-memory");
    assert_eq!(hip.memory.unwrap().devices[0].device, hip.gpu.unwrap().devices[0].device);
}

#[test]
fn addresses_and_the_numbers_of_steps_are_grouped() {
    let folder = fixtures();
    assert_eq!(folder.run("diff names-old names-new --fail-above 10%").status, 0);
    assert!(folder.ok("diff names-old names-new").contains("no row changed"));
    assert!(folder.ok("diff names-old names-new --exact-names").contains("gone"));
    folder.ok("report names-old --exact-names -o stored.json");
    assert_eq!(folder.run("diff stored.json names-new --fail-above 10%").status, 0);
    let names = [
        "ProfilerStep#9",
        "ProfilerStep#10",
        "f at 0x7f00aa11>",
        "f at 0x55bb2200>",
        "gemm_1280x100000",
        "mask 0xff",
        "layer 3",
        "worker#2",
        "writer 1",
        "train_iter 7",
        "0x401230",
    ];
    let report = read(sequence(&names.map(|name| (name, 1))));
    let grouped = [
        ("0x401230", 1),
        ("ProfilerStep#*", 2),
        ("f at 0x*>", 2),
        ("gemm_1280x100000", 1),
        ("layer 3", 1),
        ("mask 0xff", 1),
        ("train_iter *", 1),
        ("worker#2", 1),
        ("writer 1", 1),
    ];
    assert_eq!(counts(&report), grouped);
}

#[test]
fn viztracers_anchor_places_its_trace() {
    let merged = fixtures().json("merge viz-a viz-b -o -");
    let starts = merged
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["ph"] == "X")
        .map(|it| it["ts"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(starts), [0.0, 3e6]);
}

#[test]
fn two_tools_traces_of_one_process_share_its_threads() {
    let (own, trace) = record_as("own.json", clock::config(), || {
        drop((opscope::enter_scope!("step"), advance(100_000)))
    });
    let events: Vec<Value> = serde_json::from_slice(&trace).unwrap();
    let step = events.iter().find(|event| event["name"] == "step").unwrap();
    let torch = |late_ns: u64, host: Option<&str>| {
        let mut trace = json!({"baseTimeNanoseconds": own.process.as_ref().unwrap().start_unix_ns + late_ns, "traceEvents": [
            {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": step["pid"], "tid": step["tid"], "ts": 10, "dur": 30, "args": {"External id": 1}},
            {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 20, "dur": 50, "args": {"External id": 1, "stream": 7}},
        ]});
        host.into_iter().for_each(|host| trace["host_name"] = host.into());
        trace.to_string()
    };
    let files = [
        ("same", torch(0, None)),
        ("later", torch(1_000_000, None)),
        ("elsewhere", torch(0, Some("another host"))),
    ];
    let folder = Folder::with(&files.each_ref().map(|(name, text)| (*name, &**text)));
    std::fs::write(folder.path("own"), trace).unwrap();
    let nested = |files: &str| {
        folder.ok(&format!("merge {files} -o all.json"));
        paths(&read(folder.text("all.json"))).iter().any(|(path, _)| path == "step/aten::mm")
    };
    assert_eq!(
        ["own later", "own elsewhere", "own same", "same own"].map(nested),
        [false, false, true, true]
    );
    let report = read(folder.text("all.json"));
    assert_eq!(
        (times(&report, "step"), report.row("step").unwrap().gpu_ns),
        ((1, 100_000, 70_000), Some(50_000))
    );
    let explained = folder.json("explain all.json -f json");
    assert_eq!(
        (explained["threads"].as_array().unwrap().len(), &explained["gpus"][0]["compute_ns"]),
        (1, &50_000.into())
    );
}

#[test]
fn top_and_filter_leave_the_count_of_calls_alone_in_every_form() {
    let folder = Folder::with(&[("t", &sequence(&[("a", 30), ("b", 10), ("b", 10)]))]);
    for flags in ["--top 1", "--filter a"] {
        folder.ok(&format!("report t {flags} -o cut.json"));
        for text in [folder.ok(&format!("report t {flags}")), folder.ok("report cut.json")] {
            assert!(text.starts_with("opscope: 3 calls") && text.contains("60.0%"), "{text}");
        }
        assert!(folder.ok(&format!("report t {flags} -f html")).contains("\"all_calls\":3.0"));
    }
    assert!(folder.ok("diff cut.json t").contains("cut.json lacks the rows"));
}

#[test]
fn a_page_of_very_many_names_has_the_greatest_and_says_so() {
    let names = Vec::from_iter((0..50_010).map(|n| format!("n{n}")));
    let spans = Vec::from_iter(names.iter().zip(0..).map(|(name, n)| (&**name, 1 + n / 10)));
    let page = Folder::with(&[("t", &sequence(&spans))]).ok("report t -f html");
    assert!(page.contains("the greatest 50000 of 50010 operators"));
    assert_eq!(
        page.matches("\"p50_ns\":").count(),
        50_000 + include_str!("../../src/write/page/main.js").matches("\"p50_ns\":").count()
    );
}
