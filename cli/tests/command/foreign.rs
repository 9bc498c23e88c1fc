//! Other tools' traces.

use opscope::report::Number;
use opscope_tests::{counts, paths, times};

use crate::support::{MXNET, PYTORCH, TRACING, read};

#[test]
fn mxnet_operators_count_once() {
    let report = read(MXNET);
    assert_eq!(counts(&report), [("Op::add", 1), ("Op::pure_python", 1), ("dot", 2), ("epoch", 1)]);
    assert_eq!(times(&report, "dot"), (2, 350_000, 350_000));
    let items = report.counter("items").unwrap();
    assert_eq!((items.updates, items.last, items.max), (2, Number::Int(4), Number::Int(8)));
    let memory = &report.memory.as_ref().unwrap().devices[0];
    assert_eq!((memory.peak_bytes, memory.peak_at_ns, memory.live_bytes), (4096, 110_000, 1024));
    assert_eq!((report.wall_ns, &report.warnings[..]), (500_000, &[][..]));
}

#[test]
fn an_async_slice_that_repeats_nothing_counts() {
    let later = MXNET
        .replace("1700000000000101", "1700000000000450")
        .replace("1700000000000398", "1700000000000460");
    assert_eq!(times(&read(later), "dot"), (3, 360_000, 360_000));
}

#[test]
fn pytorch_kernels_go_to_their_operators() {
    let report = read(PYTORCH);
    let gpu_times = |name| report.row(name).map(|row| (row.gpu_ns, row.gpu_self_ns)).unwrap();
    assert_eq!(gpu_times("aten::addmm"), (Some(300_000), Some(300_000)));
    // The copy's launch is missing, so its operator's id is used.
    assert_eq!(gpu_times("aten::linear"), (Some(450_000), Some(150_000)));
    assert_eq!(gpu_times("step"), (Some(450_000), Some(0)));
    assert_eq!(gpu_times("cudaLaunchKernel"), (None, None));
    assert_eq!(times(&report, "step"), (1, 100_000, 40_000));
    assert_eq!(times(&report, "aten::addmm"), (1, 60_000, 54_500));
    assert_eq!(report.rows.len(), 4);
    let gpu = report.gpu.as_ref().unwrap();
    assert_eq!((gpu.total_ns(), gpu.unattributed_ns, gpu.kernels[1].bytes), (457_000, 7000, 4096));
    assert_eq!((gpu.devices[0].busy_ns, gpu.devices[0].busy_share), (357_000, 0.357));
    let memory = report.memory.as_ref().unwrap().device("cuda:0").unwrap();
    assert_eq!((memory.peak_bytes, memory.pooled_bytes), (6144, 2048));
}

#[test]
fn ids_may_have_a_point_or_quotes() {
    let respelt = PYTORCH
        .replacen(": 71}", ": 71.0}", 1)
        .replace("id\": 2}", "id\": \"2\"}")
        .replacen("\"tid\": 41", "\"tid\": 41.0", 1);
    assert_eq!(read(respelt), read(PYTORCH));
}

#[test]
fn tracing_chrome_nests_on_threads_and_on_ids() {
    let report = read(TRACING);
    assert_eq!(times(&report, "forward"), (1, 100_000, 70_000));
    assert_eq!(times(&report, "request"), (2, 200_000, 160_000));
    let expected = [("forward", 1), ("forward/attention", 1), ("request", 2), ("request/fetch", 1)];
    assert_eq!(paths(&report), expected.map(|(path, count)| (path.to_owned(), count)));
}
