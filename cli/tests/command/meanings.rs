//! What other tools' events mean: which span is whose parent, and what a piece of GPU work is.

use opscope::Report;
use opscope_tests::{counts, paths, times};
use serde_json::json;

use crate::export::parquet_rows;
use crate::faults::fixtures;
use crate::protobuf::Protobuf;
use crate::support::read;

const US: u64 = 1000;
const MS: u64 = 1_000_000;

#[track_caller]
fn gpu_ns(report: &Report, name: &str) -> u64 {
    report.row(name).unwrap().gpu_ns.unwrap_or(0)
}

#[test]
fn a_span_stands_under_the_nearest_that_contains_it() {
    let report = fixtures().report("overlap");
    let owner = report.rows.iter().find(|row| row.gpu_self_ns > Some(0)).unwrap();
    assert!(owner.name.contains("layer_norm_backward"), "{}", owner.name);
    assert_eq!(gpu_ns(&report, "aten::empty"), 0);
}

#[test]
fn python_frames_that_straddle_steps_leave_them_apart() {
    let folder = fixtures();
    let paths = paths(&folder.report("with-stack"));
    let under_step = |(path, count): &(String, u64)| {
        (path.contains("ProfilerStep#*/") && path.ends_with("forward")).then_some(*count)
    };
    assert_eq!(paths.iter().filter_map(under_step).sum::<u64>(), 3, "{paths:?}");
    let explanation = folder.json("explain with-stack --within ProfilerStep#* -f json");
    assert_eq!(explanation["within"]["count"], 3);
}

#[test]
fn autograds_thread_works_for_the_call_that_waits_for_it() {
    let report = fixtures().report("autograd-thread");
    assert_eq!(["ProfilerStep#*", "backward"].map(|it| gpu_ns(&report, it)), [4 * MS, 3 * MS]);
}

#[test]
fn two_processes_may_use_one_correlation_id() {
    let report = fixtures().report("shared-correlation");
    assert_eq!(["op_a", "op_b"].map(|it| gpu_ns(&report, it)), [MS, 3 * MS]);
}

#[test]
fn xlas_streams_are_gpu_work_and_its_derived_lines_are_not() {
    let report = fixtures().report("xla-streams");
    let kernels = report.gpu.unwrap().kernels;
    assert_eq!(Vec::from_iter(kernels.iter().map(|it| (it.count, it.total_ns))), [(2, MS)]);
    assert!(report.rows.iter().all(|row| !row.name.contains("fusion")), "{:?}", report.rows);
}

#[test]
fn a_collective_need_not_be_named_nccl() {
    let gpu = &fixtures().json("explain custom-allreduce -f json")["gpus"][0];
    assert_eq!([&gpu["compute_ns"], &gpu["exposed_communication_ns"]], [MS, 3 * MS]);
}

#[test]
fn onnx_runtimes_copies_are_not_compute() {
    let work = |name, ts| json!({"name": name, "cat": "Kernel", "ph": "X", "pid": 1, "tid": 1, "ts": ts, "dur": 10, "args": {"stream": "1", "parent_name": "node"}});
    let gpu =
        read(json!([work("MemcpyHostToDevice", 0), work("gemm", 10)]).to_string()).gpu.unwrap();
    let mut kinds = Vec::from_iter(gpu.kernels.iter().map(|it| (&*it.name, &*it.domain)));
    kinds.sort_unstable();
    assert_eq!(kinds, [("MemcpyHostToDevice", "gpu_copy"), ("gemm", "gpu_kernel")]);
}

#[test]
fn a_pair_of_events_is_one_call_in_every_command() {
    let folder = fixtures();
    let report = folder.report("pair");
    let [(name, 1)] = counts(&report)[..] else { panic!("{:?}", report.rows) };
    assert_eq!(times(&report, name), (1, 10 * US, 10 * US));
    assert_eq!(folder.json("explain pair -f json")["critical_path"]["length_ns"], 10 * US);
    let [table, drawing] = ["t.parquet", "t.pftrace"].map(|file| {
        folder.ok(&format!("export pair -o {file}"));
        std::fs::read(folder.path(file)).unwrap()
    });
    let [row] = &parquet_rows(table)[..] else { panic!("one row") };
    let [slice] = &Protobuf::parse(&drawing).slices[..] else { panic!("one slice") };
    assert_eq!((&row["duration_ns"], slice.end), (&json!(10 * US), Some(slice.start + 10 * US)));
}

#[test]
fn a_merge_does_not_turn_a_repeat_into_work() {
    let event = |cat, pid| json!({"name": "new kind", "cat": cat, "ph": "X", "pid": pid, "tid": 0, "ts": 0, "dur": 9});
    let trace = json!([
        event("Trace", json!("Spans")),
        event("overhead", json!(-1)),
        event("cpu_op", json!(7))
    ]);
    let folder = crate::support::Folder::with(&[("t", &trace.to_string())]);
    folder.ok("merge t -o merged.json");
    assert_eq!(counts(&folder.report("merged.json")), [("new kind", 1)]);
}
