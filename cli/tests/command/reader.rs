//! The forms that a file may take, and what is refused.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use opscope_cli::Profile;
use opscope_tests::{counts, times};
use serde_json::{Value, json};

use crate::support::{Folder, PYTORCH, TRACING, read, refusal, sequence, span};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_form_gives_the_same_report() {
    let events: Vec<Value> = serde_json::from_str(TRACING).unwrap();
    let mut quoted = events.clone();
    for value in quoted.iter_mut().flat_map(|event| event.as_object_mut().unwrap().values_mut()) {
        if value.is_number() {
            *value = value.to_string().into();
        }
    }
    let marked = format!("\u{feff}{}", TRACING.replace('\n', "\r\n").replace("main", "m😀"));
    let (head, tail) = TRACING.as_bytes().split_at(300);
    let forms: Vec<Vec<u8>> = vec![
        json!({"a": [1], "version": 9, "traceEvents": events, "z": 1}).to_string().into(),
        format!("{:#}", json!(events.iter().rev().collect::<Vec<_>>())).into(),
        json!(quoted).to_string().into(),
        events.iter().map(|event| format!("{event}\n")).collect::<String>().into(),
        TRACING.replace("\n]", ",]").into(),
        TRACING.replace("\n]", ",{}]").into(),
        TRACING
            .replace("110.5", "1.105e2")
            .replace("\"ph\":\"E\"", "\"\\u0070h\":\"\\u0045\"")
            .into(),
        gzip(marked.as_bytes()),
        [gzip(head), gzip(tail)].concat(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(read(form).rows, read(TRACING).rows, "form {index}");
        assert_eq!(read(form).warnings, [""; 0], "form {index}");
    }
    let piped = Folder::with(&[]).pipe("report - -f json", &forms[7]);
    assert_eq!(read(piped.out), read(TRACING));
}

#[test]
fn a_file_cut_anywhere_keeps_its_whole_events_and_warns() {
    let first = PYTORCH.find("\"traceEvents\":").unwrap() + "\"traceEvents\":".len();
    for cut in first..PYTORCH.trim_end().len() {
        let head = &PYTORCH.as_bytes()[..cut];
        let report = read(head);
        assert!(report.warnings[0].contains("cut short at line"), "{cut}");
        let text = String::from_utf8_lossy(head);
        let whole =
            text.lines().filter(|line| line.contains("cpu_op") && line.contains("}}")).count();
        assert_eq!(report.rows.iter().filter(|row| row.domain == "cpu_op").count(), whole, "{cut}");
    }
    let packed = gzip(sequence(&[("a", 1); 2000]).as_bytes());
    for cut in [packed.len() / 2, packed.len() - 3] {
        let report = read(&packed[..cut]);
        assert!(report.rows[0].count > 500 && report.warnings[0].contains("cut short"));
    }
}

#[test]
fn values_may_straddle_blocks() {
    let events = json!([span("é😀", 12_345, 678), span("b", 20_000, 1)]);
    let tail = format!("\"n\": -123456.5e+1, \"traceEvents\": {events}}}");
    for padding in (256 << 10) - tail.len() - 8..256 << 10 {
        let report = read(format!("{{{}{tail}", " ".repeat(padding)));
        assert_eq!((times(&report, "é😀").1, report.warnings.len()), (678_000, 0));
    }
}

#[test]
fn errors_name_the_position_and_the_cause() {
    let after_one = |event: &str| format!("[{},\n  {event}]", span("a", 0, 1));
    for (text, expected) in [
        (String::new(), "it is empty"),
        ("name,ts\n".into(), "line 1, column 1: expected a Chrome trace or a report"),
        ("{\"a\": 1}".into(), "neither a trace's `traceEvents` nor a report's `version`"),
        ("{\"traceEvents\": 5}".into(), "line 1, column 17: expected an array of events"),
        ("[] []".into(), "line 1, column 4: expected nothing after the end"),
        ("{\"version\": 1, \"rows\": [".into(), "the report is cut short"),
        (
            "{\"version\": 2, \"rows\": 1}".into(),
            "format version is 2, and this opscope reads up to 1",
        ),
        (after_one("7"), "line 2, column 3: expected an event"),
        (
            after_one("{\"ph\": \"X\",\n \"ts\" 1}"),
            "line 3, column 7: not JSON at `1}]`: expected `:`",
        ),
        (after_one(r#"{"ph": "X", "ts": NaN}"#), "`ts` is NaN"),
        (after_one(r#"{"args": [NaN, Nope]}"#), "column 19: not JSON at `ope]}]`"),
        (after_one(r#"{"name": "a"}"#), "line 2, column 3: the event has no phase"),
        (after_one(r#"{"ph": "Z"}"#), "phase `Z` is not one of Chrome's"),
        (after_one(r#"{"ph": "X", "dur": 1}"#), "has no time"),
        (after_one(r#"{"ph": "X", "ts": "1,5", "dur": 1}"#), "`ts` is \"1,5\""),
        (after_one(r#"{"ph": "X", "ts": 1e30, "dur": 1}"#), "`ts` is 1e30"),
        (after_one(r#"{"ph": "X", "ts": 9e15, "dur": 9e15}"#), "ends past 2^63 ns"),
        (after_one(r#"{"ph": "X", "ts": 1, "dur": -5}"#), "`dur` is negative"),
        (after_one(r#"{"ph": "b", "ts": 1}"#), "has no `id`"),
        (after_one(r#"{"ph": "i"} {"ph": "i"}"#), "line 2, column 15: expected `,` or `]`"),
        (
            after_one(r#"{"ph": "M", "name": "opscope", "args": {"version": 2}}"#),
            "trace's format version is 2",
        ),
    ] {
        assert!(refusal(&text).contains(expected), "{text}: {}", refusal(&text));
    }
    assert_eq!(refusal(b"[\n{\"name\": \"caf\xe9\"}]"), "line 2, column 14: the text is not UTF-8");
    let far = format!("[{}\n!", format!("{},\n", span("a", 0, 0)).repeat(10_000));
    assert!(refusal(far).starts_with("line 10002, column 1:"));
    let mut damaged = gzip(TRACING.as_bytes());
    *damaged.iter_mut().nth_back(6).unwrap() ^= 1;
    assert!(refusal(damaged).contains("checksum"));

    let folder = Folder::with(&[("bad.json", "[\u{1b}[2J]")]);
    folder.refuses("report bad.json", "error: bad.json: line 1, column 2: expected an event, which begins with `{`, found `\\u{1b}[2J]`");
    folder.refuses("report absent.json", "absent.json: No such file");
    folder.refuses("report .", "it is a folder");
    folder.refuses("report - -", "only once");
}

#[test]
fn endless_values_are_refused_at_their_limits() {
    let endless = |head: &str, byte| {
        let error = Profile::read(head.as_bytes().chain(io::repeat(byte))).err().unwrap();
        format!("{error:#}")
    };
    assert!(endless("[{\"args\":", b'[').contains("limit of 200 levels"));
    assert!(endless("{\"other\":", b'[').contains("limit of 200 levels"));
    assert!(endless("[{\"name\":\"", b'a').contains("limit of 16 MiB"));
    assert!(
        refusal(sequence(&[(&"n".repeat(1 << 20), 1)])).contains("name is over the limit of 1 MiB")
    );
    let nested = |depth| {
        json!((0..depth).map(|level| span("r", level, 2 * (depth - level))).collect::<Vec<_>>())
    };
    assert_eq!(times(&read(nested(16_384).to_string()), "r"), (16_384, 32_768_000, 32_768_000));
    assert!(
        refusal(nested(16_385).to_string())
            .contains("`r` at ts 16384.000: spans nest past the limit of 16384")
    );
    let begins = json!(vec![json!({"ph": "B", "name": "r", "ts": 0}); 16_385]);
    assert!(refusal(begins.to_string()).contains("nest past the limit"));
}

#[test]
fn what_is_in_no_row_is_counted_in_a_warning() {
    let events = json!([
        {"ph": "E", "name": "early", "ts": 0},
        {"ph": "B", "name": "never", "ts": 1},
        {"ph": "B", "name": "whole", "cat": "c", "ts": 2},
        {"ph": "E", "ts": 5},
        {"ph": "X", "name": "running", "ts": 6},
        {"ph": "C", "name": "load", "ts": 9, "args": {"user": "2.5", "note": "high"}},
        {"ph": "P", "name": "sample", "ts": 9},
    ]);
    let report = read(json!({"traceEvents": events, "samples": [1]}).to_string());
    assert_eq!(counts(&report), [("whole", 1)]);
    let open: Vec<_> = report.open.iter().map(|scope| (&*scope.name, scope.age_ns)).collect();
    assert_eq!(open, [("never", 8000), ("running", 3000)]);
    assert_eq!(report.counter("load user").unwrap().last.as_f64(), 2.5);
    let expected = [
        "`samples` holds",
        "never end, which are in no row: 2",
        "no begin, which are in no row: 1",
        "not numbers",
        "stack samples",
    ];
    assert_eq!(report.warnings.len(), expected.len());
    assert!(
        report.warnings.iter().zip(expected).all(|(warning, part)| warning.contains(part)),
        "{report}"
    );
}

#[test]
fn spans_that_partly_overlap_share_the_time() {
    let chain: Vec<_> = (0..20_000).map(|index| span("link", 2 * index, 3)).collect();
    assert_eq!(times(&read(json!(chain).to_string()), "link"), (20_000, 40_001_000, 40_001_000));
    let report = read(json!([span("p", 0, 20), span("a", 1, 9), span("b", 5, 10)]).to_string());
    assert_eq!(["p", "a", "b"].map(|name| times(&report, name).2), [6000, 4000, 10_000]);
}

#[test]
fn a_tree_past_its_limit_warns_and_leaves_rows_exact() {
    let nested: Vec<_> =
        (0..1100).map(|level| span(&format!("n{level}"), level, 2 * (1100 - level))).collect();
    let report = read(json!(nested).to_string());
    assert_eq!((times(&report, "n1099"), report.paths.len()), ((1, 2000, 2000), 1025));
    assert!(report.warnings[0].contains("[overflow: paths]"));
}

#[test]
fn pythons_numbers_that_are_not_finite_are_read() {
    let events = r#"{"args": {"a": NaN, "b": [-Infinity]}, "ph": "X", "name": "NaN", "ts": 0, "dur": 1},
        {"\u0070h": "C", "name": "c", "ts": 0, "args": {"a": NaN, "b": 2}},
        {"ph": "C", "name": "c", "ts": 1, "args": {"a": Infinity, "b": -Infinity}}"#;
    let check = |text: &str| {
        let report = read(text);
        assert_eq!((counts(&report), report.counters.len()), (vec![("NaN", 1)], 1));
        assert_eq!(
            report.warnings,
            ["counter values that are not numbers, which were left out: 3"]
        );
    };
    check(events);
    let tail = format!("\"loss\": -Infinity, \"traceEvents\": [{events}]}}");
    for padding in (256 << 10) - tail.len() - 1..256 << 10 {
        check(&format!("{{{}{tail}", " ".repeat(padding)));
    }
    let folder = Folder::with(&[("t", &format!("[{events}]"))]);
    let merged: Vec<Value> = serde_json::from_str(&folder.ok("merge t -o -")).unwrap();
    assert_eq!(merged[1]["args"], json!({"a": "NaN", "b": ["-Infinity"]}));
    assert!(read(json!(merged).to_string()).warnings[1].ends_with("left out: 3"));
}
