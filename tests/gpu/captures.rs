//! Replays one program, captured on an H100 under three versions of CUPTI.
//!
//! A line is a `header`, a scope's `begin` or `end`, a `callback`, or an `activity` record with its
//! `raw` bytes and the values that they hold. Parameters were not captured, so those of an
//! allocation or a free are built from its record.

use std::ffi::CString;
use std::sync::mpsc;

use opscope::Report;
use opscope_tests::{Trace, advance, record_exactly};
use serde_json::Value;

use crate::stand_in::{Knob, Nvidia};
use crate::{gpu_times, with_nvidia};

fn number(line: &Value, key: &str) -> u64 {
    line[key].as_u64().unwrap_or(0)
}

fn play(nvidia: &Nvidia, lines: &[Value], line: &Value, scopes: &mut Vec<opscope::Scope>) {
    match line["type"].as_str().unwrap() {
        "begin" => scopes.push(opscope::enter_scope!(line["name"].as_str().unwrap())),
        "end" => drop(scopes.pop()),
        "callback" => {
            let record = lines
                .iter()
                .find(|other| other["kind"] == 49 && other["correlation"] == line["correlation"]);
            let (address, bytes) = record.map_or((0, 1 << 40), |record| {
                (number(record, "address"), number(record, "bytes"))
            });
            let is_free = line["function"].as_str().unwrap().contains("Free");
            let parameters = [if is_free { address } else { &raw const address as u64 }, bytes];
            let status = line["result"].as_u64().map(|status| status as u32);
            nvidia.callback(
                number(line, "cbid") as u32,
                status,
                &parameters,
                0,
                number(line, "correlation") as u32,
            );
        }
        "activity" => {
            let hex = line["raw"].as_str().unwrap();
            let mut raw: Vec<_> = (0..hex.len())
                .step_by(2)
                .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
                .collect();
            if let Some(name) = line["name"].as_str() {
                raw[104..112].copy_from_slice(
                    &(CString::new(name).unwrap().into_raw() as u64).to_le_bytes(),
                );
            }
            nvidia.record(&raw, line["what"] == "memcpy");
        }
        _ => {}
    }
}

fn replay(nvidia: &Nvidia, lines: &[Value]) -> (Report, Trace) {
    nvidia.set(Knob::Version, number(&lines[0], "cupti_api_version"));
    nvidia.set(Knob::UsedBytes, 1 << 30);
    record_exactly(|| {
        let ((ask, asked), (answer, answered)) = (mpsc::channel(), mpsc::channel());
        std::thread::scope(|threads| {
            threads.spawn(move || {
                let mut scopes = Vec::new();
                for line in asked {
                    play(nvidia, lines, line, &mut scopes);
                    answer.send(()).unwrap();
                }
            });
            let (mut now, mut scopes) = (0, Vec::new());
            for line in lines {
                let time =
                    if line["type"] == "activity" { now } else { number(line, "ns").max(now) };
                advance(time - std::mem::replace(&mut now, time));
                if line["thread"] == 1 {
                    ask.send(line).unwrap();
                    answered.recv().unwrap();
                } else {
                    play(nvidia, lines, line, &mut scopes);
                }
            }
            drop(ask);
        });
    })
}

fn check(version: &str, capture: &str, more: impl FnOnce(&Report)) {
    with_nvidia(|nvidia| {
        let lines: Vec<Value> =
            capture.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let (report, trace) = replay(nvidia, &lines);
        check_work(&lines, &report, &trace);
        check_memory(&report);
        assert_eq!((&report.warnings, &report.lost), (&Vec::new(), &Default::default()));
        assert_eq!(Report::from_json(&report.to_json()).unwrap(), report);
        more(&report);
        trace.keep_for_viewer(&format!("cupti-{version}"));
    });
}

fn check_work(lines: &[Value], report: &Report, trace: &Trace) {
    let drawn: Vec<_> =
        trace.spans().into_iter().filter(|span| span.domain.starts_with("gpu_")).collect();
    let records: Vec<_> =
        lines.iter().filter(|line| line["type"] == "activity" && line["kind"] != 49).collect();
    assert_eq!((records.len(), drawn.len(), trace.phase("s").count()), (15, 15, 15));
    for record in records {
        let span = drawn.iter().find(|span| span.start == number(record, "start")).unwrap();
        assert_eq!(
            (span.end, &span.args["stream"], &span.args["bytes"]),
            (number(record, "end"), &record["stream"], &record["bytes"])
        );
        assert_eq!(trace.threads()[&span.track.1], format!("GPU 0 stream {}", record["stream"]));
        if record["what"] == "kernel" {
            let shape =
                |key: &str| format!("{}x{}x{}", record[key][0], record[key][1], record[key][2]);
            assert!(
                span.name == record["name"]
                    && span.args["grid"] == shape("grid")
                    && span.args["block"] == shape("block")
            );
        }
    }
    for (scope, expected) in [
        ("load_weights", &["Memcpy HtoD"; 2][..]),
        ("matmul", &["Memset", "gemm", "gemm"]),
        ("softmax", &["spin"; 3]),
        ("worker_op", &["spin"; 2]),
        ("replay", &["spin"; 4]),
        ("read_back", &["Memcpy DtoH"]),
    ] {
        let path = trace.named("opscope_path").find(|path| path["args"]["name"] == scope).unwrap();
        let owned: Vec<_> =
            drawn.iter().filter(|span| span.args["owner"] == path["args"]["id"]).collect();
        assert!(
            owned.len() == expected.len()
                && owned.iter().zip(expected).all(|(span, part)| span.name.contains(part)),
            "{owned:?}"
        );
        let ns = owned.iter().map(|span| span.duration()).sum();
        assert_eq!(gpu_times(report, scope), (ns, ns), "{scope}");
    }
    assert_eq!(gpu_times(report, "attention"), (gpu_times(report, "softmax").0, 0));
    assert_eq!(
        (gpu_times(report, "capture"), report.gpu.as_ref().unwrap().unattributed_ns),
        ((0, 0), 0)
    );
}

fn check_memory(report: &Report) {
    const MIB: u64 = 1 << 20;
    let memory = report.memory.as_ref().unwrap();
    let device = memory.device("cuda:0").unwrap();
    let figures = device.holders.iter().map(|h| {
        (h.path.as_str(), h.allocations, h.allocated_bytes, h.at_peak_bytes, h.live_bytes)
    });
    let expected = [
        ("create_blas", 3, 67_240_960, 67_240_960, 67_240_960),
        ("attention", 1, 50 * MIB, 50 * MIB, 0),
        ("load_weights", 2, 8 * MIB, 8 * MIB, 0),
        ("matmul", 1, 4 * MIB, 4 * MIB, 0),
        ("leak", 1, 2 * MIB, 0, 2 * MIB),
        ("sync_alloc", 1, 3 * MIB, 0, 0),
        ("worker_op", 1, 1000, 0, 0),
    ];
    assert_eq!(Vec::from_iter(figures), expected);
    assert_eq!((device.peak_bytes, device.unknown_frees), (132_252_672, 0));
    let [failure] = &memory.failures[..] else { panic!("{memory}") };
    assert_eq!(
        (&*failure.path, failure.requested_bytes, &*failure.top_holders[0].path),
        ("too_big", 1 << 40, "create_blas")
    );
}

#[test]
fn cupti_11_8() {
    check("11.8", include_str!("captures/cupti-11.8.jsonl"), |_| {});
}

#[test]
fn cupti_12_9() {
    check("12.9", include_str!("captures/cupti-12.9.jsonl"), |_| {});
}

#[test]
fn cupti_13_0() {
    check("13.0", include_str!("captures/cupti-13.0.jsonl"), |report| {
        let scopes = ["load_weights", "softmax", "worker_op", "replay"];
        assert_eq!(
            scopes.map(|scope| gpu_times(report, scope).0),
            [796_927, 303_360, 101_984, 43_392]
        );
        let gemm = report
            .gpu
            .iter()
            .flat_map(|gpu| &gpu.kernels)
            .find(|kernel| kernel.name.contains("gemm"))
            .unwrap();
        assert_eq!((gemm.count, gemm.total_ns), (2, 110_528));
        assert_eq!(format!("{report:100.200}"), include_str!("captures/cupti-13.0.txt"));
    });
}
