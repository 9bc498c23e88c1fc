//! Files of each released format version, which every later version must read whole.
//!
//! They were written once, and are never written again. `tests/stored/values` has what the released
//! command gave for each, and `CONTRIBUTING.md` says how to add one.

use std::path::Path;
use std::process::Command;

use opscope::Report;
use serde_json::Value;

use crate::support::{Folder, read};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stored");
const REPORT: &str = include_str!("../../../tests/stored/v1/report.json");
const TRACE: &str = include_str!("../../../tests/stored/v1/trace.json");

/// Later versions may add keys, and must keep every value.
#[track_caller]
fn assert_holds(whole: &Value, stored: &Value, place: &str) {
    match (whole, stored) {
        (Value::Object(keys), Value::Object(stored)) => {
            for (key, stored) in stored {
                let Some(value) = keys.get(key) else { panic!("{place}.{key} is missing") };
                assert_holds(value, stored, &format!("{place}.{key}"));
            }
        }
        (Value::Array(items), Value::Array(stored)) if items.len() == stored.len() => {
            for (index, (item, stored)) in items.iter().zip(stored).enumerate() {
                assert_holds(item, stored, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(whole, stored, "{place}"),
    }
}

/// The paths of what is in a folder of `tests/stored`, from `tests/stored` and in order.
fn entries(folder: &str) -> Vec<String> {
    let listed = std::fs::read_dir(Path::new(STORED).join(folder)).unwrap();
    let paths = listed.map(|entry| Path::new(folder).join(entry.unwrap().file_name()));
    let mut paths = Vec::from_iter(paths.map(|path| path.to_str().unwrap().to_owned()));
    paths.sort();
    paths
}

fn sample_folders() -> Vec<String> {
    entries("").into_iter().filter(|name| name != "values").collect()
}

fn sample_files() -> Vec<String> {
    sample_folders().iter().flat_map(|folder| entries(folder)).collect()
}

/// The command reads a copy, so that it cannot change the samples.
fn copy_of_samples() -> Folder {
    let copy = Folder::with(&[]);
    for folder in sample_folders() {
        std::fs::create_dir(copy.path(&folder)).unwrap();
    }
    for file in sample_files() {
        std::fs::copy(Path::new(STORED).join(&file), copy.path(&file)).unwrap();
    }
    copy
}

#[test]
fn the_samples_are_the_files_that_were_released() {
    let sums = Command::new("sha256sum").args(sample_files()).current_dir(STORED).output().unwrap();
    let released = include_str!("../../../tests/stored/values/SHA256SUMS");
    let mut released = Vec::from_iter(released.lines());
    let sums = String::from_utf8(sums.stdout).unwrap();
    let mut sums = Vec::from_iter(sums.lines());
    released.sort();
    sums.sort();
    assert_eq!(sums, released);
}

#[test]
fn each_sample_gives_every_value_that_the_release_gave() {
    let is_live = |sample: &str| sample.starts_with("live-");
    // The command reads a black box and a summary only as parts of their folder.
    let is_part = |file: &str| file.ends_with(".box") || file.ends_with(".summary.json");
    let files = sample_files().into_iter().filter(|it| !is_part(it));
    let folders = sample_folders().into_iter().filter(|it| is_live(it));
    for sample in files.chain(folders) {
        let Ok(values) = std::fs::read(format!("{STORED}/values/{sample}.expected")) else {
            panic!("tests/stored/values/{sample}.expected is missing");
        };
        let mut released: Value = serde_json::from_slice(&values).unwrap();
        let mut report = copy_of_samples().json(&format!("report {sample} -f json"));
        if is_live(&sample) {
            // The command words these warnings itself, so only their number is compared.
            for it in [&mut released, &mut report] {
                it["warnings"] = it["warnings"].as_array().unwrap().len().into();
            }
        }
        assert_holds(&report, &released, &sample);
    }
}

#[test]
fn a_trace_of_version_1_gives_its_reports_figures() {
    let (stored, recomputed) = (Report::from_json(REPORT).unwrap(), read(TRACE));
    let figures = |report: &Report| {
        let rows = report.rows.iter().cloned();
        Vec::from_iter(rows.map(|row| {
            // A trace has the module inside the name, where two names collide.
            let module = row.module.map(|module| format!(" ({module})"));
            (
                row.name + &module.unwrap_or_default(),
                row.variant,
                [row.count, row.total_ns, row.self_ns],
                row.gpu_ns,
                row.flops,
                row.queue,
            )
        }))
    };
    assert_eq!((figures(&recomputed), stored.rows.len()), (figures(&stored), 12));
    // The stored report is from before kernels had launchers.
    let mut gpu = recomputed.gpu.clone();
    let kernels = gpu.iter_mut().flat_map(|gpu| &mut gpu.kernels);
    let launched_ns: u64 =
        kernels.flat_map(|it| std::mem::take(&mut it.launchers)).map(|it| it.total_ns).sum();
    assert_eq!(launched_ns, stored.rows.iter().filter_map(|row| row.gpu_self_ns).sum::<u64>());
    assert_eq!(
        (&recomputed.counters, &gpu, &recomputed.open),
        (&stored.counters, &stored.gpu, &stored.open)
    );
    assert_eq!(
        recomputed.memory.unwrap().devices[0].holders,
        stored.memory.unwrap().devices[0].holders
    );
}

#[test]
fn gpu_records_that_a_trace_says_it_lacks_are_a_warning() {
    let lost = r#""lost":{"events":0,"gpu_records":4,"invalid_gpu_records":3}"#;
    let warnings = read(TRACE.replace(r#""lost":{"events":0}"#, lost)).warnings;
    assert!(
        warnings[0].starts_with("records of GPU work") && warnings[0].ends_with(": 7"),
        "{warnings:?}"
    );
}

#[test]
fn a_report_and_its_trace_have_the_same_rows_in_a_diff() {
    let folder = Folder::with(&[("report", REPORT), ("trace", TRACE)]);
    // `fetch` has a latency, and by self time `step` has a time from end to end as well.
    for (line, more) in [("report trace", 2), ("trace report", 2), ("report trace --by total", 1)] {
        let diff = folder.json(&format!("diff {line} -f json"));
        let sections = diff["sections"].as_array().unwrap().iter();
        let rows = Vec::from_iter(sections.flat_map(|section| section["rows"].as_array().unwrap()));
        assert_eq!(rows.len(), 12 + 4 + 1 + more, "host, GPU and memory: {diff}");
        assert!(rows.iter().all(|row| row["old"] == row["new"]), "{diff}");
    }
}

#[test]
fn arrows_that_are_written_from_their_head_still_link_threads() {
    let paths = opscope_tests::paths(&read(TRACE));
    assert!(
        paths
            .iter()
            .any(|(path, count)| path.ends_with("step/Swish/Swish::sigmoid") && *count == 2),
        "{paths:?}"
    );
}

#[test]
fn a_native_trace_of_version_1_holds_its_report_and_every_event() {
    let trace = include_bytes!("../../../tests/stored/native-v1/trace.opscope");
    let text = include_str!("../../../tests/stored/native-v1/report.json");
    let stored: Value = serde_json::from_str(text).unwrap();
    assert_holds(&serde_json::json!(read(trace)), &stored, "report");
    let recomputed = serde_json::json!(crate::support::recompute(trace));
    for key in ["wall_ns", "process", "rows", "paths", "counters", "gpu", "memory", "open"] {
        assert!(!stored[key].is_null(), "{key}");
        assert_holds(&recomputed[key], &stored[key], key);
    }
    let json = Folder::with(&[]).pipe("export - -o -", trace).out;
    let exported = opscope_tests::Trace::parse(json.into_bytes());
    let gemm = exported.named("Swish::gemm").next().unwrap();
    assert_eq!((&gemm["args"]["m"], &gemm["args"]["label"]), (&64.into(), &"a \"b\"".into()));
    assert_eq!(
        gemm["args"]["op.parent"],
        exported.named("Swish").next().unwrap()["args"]["op.call"]
    );
    assert_eq!(["i", "C", "s"].map(|phase| exported.phase(phase).count()), [6, 6, 4]);
}

/// Its process wrote five calls of `op` to the trace, made two more, and was killed.
#[test]
fn a_live_folder_of_version_1_exports_every_call() {
    let trace =
        opscope_tests::Trace::parse(copy_of_samples().ok("export live-v1 -o -").into_bytes());
    let numbers = trace.named("op").filter_map(|span| span["args"]["n"].as_u64());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(1..=7));
}

/// Its process made 20,300 short calls under a budget, and then seven with arguments. It aborted with all events in its ring.
#[test]
fn a_black_box_of_version_2_has_its_estimates_and_the_keys_of_its_arguments() {
    let folder = copy_of_samples();
    let report = folder.report("live-v2");
    let short = report.row("short").unwrap();
    assert!(short.count == 20_300 && short.estimate.unwrap().untimed > 10_000, "{report}");
    assert_eq!(report.open[1].args.as_deref(), Some("step=1"));
    let trace = opscope_tests::Trace::parse(folder.ok("export live-v2 -o -").into_bytes());
    let arguments =
        trace.named("op").map(|it| (it["args"]["n"].as_u64(), it["args"]["is_odd"].as_bool()));
    assert_eq!(
        Vec::from_iter(arguments),
        Vec::from_iter((1..=7).map(|n| (Some(n), Some(n % 2 == 1))))
    );
}

/// Seventeen runs made one call each. The next had two ranks, of which one had workers and one was killed.
#[test]
fn a_summary_of_version_1_keeps_its_runs_apart() {
    let folder = copy_of_samples();
    let all = read(folder.ok("report live-summary-v1 -f json"));
    assert_eq!((all.row("op").unwrap().count, all.runs.unwrap().count), (33, 19));
    let run = read(folder.ok("report live-summary-v1 --run 18 -f json"));
    assert_eq!((run.row("op").unwrap().count, &*run.open[0].name), (11, "outer"));
    let host = &run.memory.unwrap().devices[0];
    assert_eq!((host.peak_bytes, host.live_bytes), (5120, 5120));
    folder.refuses("report live-summary-v1/ended.summary.json", "a live folder's summary");
}

/// Two requests each waited 5 ns for their first poll and 30 ns after a wake, round a `tracing` span.
#[test]
fn wakes_and_lifetimes_are_read_from_the_events() {
    for file in ["trace.opscope", "trace.json"] {
        let report = copy_of_samples().report(&format!("futures-v1/{file} --from-events"));
        assert_eq!(report.row("request").unwrap().queue.unwrap().worker_wait_ns, 70);
        assert_eq!(report.row("lookup").unwrap().elapsed_ns, Some(2 * 735));
    }
}

/// Its process ran `heavy` and `light` in eight calls of `mixed`, and slept in `naps`. A thread with no scope ran `heavy`.
#[test]
fn samples_of_version_1_have_their_names_without_the_binary() {
    let report = copy_of_samples().json("report samples-v1/trace.opscope --split-by shape -f json");
    let rows = report["rows"].as_array().unwrap();
    let samples = |row: &str, function: &str| {
        let rows = rows.iter().filter(|it| it["name"] == row);
        let functions = rows.flat_map(|it| it["functions"].as_array().unwrap());
        let own = functions.filter(|it| it["name"] == function);
        Vec::from_iter(own.map(|it| it["samples"].as_u64().unwrap()))
    };
    assert_eq!(samples("[no scope: helper]", "sample::heavy"), [30]);
    let of_shapes = samples("mixed", "sample::heavy");
    assert_eq!((of_shapes.len(), of_shapes.iter().sum()), (2, 28));
}
