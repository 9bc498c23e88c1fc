//! The tests that need an NVIDIA GPU and CUPTI. With no GPU each says that it is skipped.

mod spinner;

use std::io::Write;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use opscope::{Config, Report, memory, profile_scope};
use opscope_tests::Bench;
use spinner::Spinner;

const MS: u64 = 1_000_000;

/// Records `work` on a real GPU, twice in one process, and hands each report to `check`.
fn on_device(work: impl Fn(&Spinner), check: impl Fn(&Report)) {
    let bench = Bench::take();
    let gpu = match Spinner::new() {
        Ok(gpu) => gpu,
        Err(reason) => {
            assert!(std::env::var_os("OPSCOPE_TEST_REQUIRE_GPU").is_none(), "{reason}");
            // Past the test harness, which would hide it.
            let name = std::thread::current().name().map(str::to_owned).unwrap_or_default();
            let line = format!("skipped {name}: {reason}\n");
            return std::io::stderr().write_all(line.as_bytes()).unwrap();
        }
    };
    for _ in 0..2 {
        let (report, _) = bench.record(Config::new(), || work(&gpu));
        assert!(report.gpu.is_some() && report.lost == Default::default(), "{report}");
        check(&report);
    }
}

#[track_caller]
fn assert_gpu_time(report: &Report, name: &str, expected: u64) {
    let ns = report.row(name).and_then(|row| row.gpu_ns).unwrap_or(0);
    assert!(ns.abs_diff(expected) <= expected / 20, "{name} should have {expected} ns:\n{report}");
}

fn runs(report: &Report) -> u64 {
    report
        .gpu
        .iter()
        .flat_map(|gpu| &gpu.kernels)
        .filter(|kernel| kernel.name == "spin")
        .map(|kernel| kernel.count)
        .sum()
}

#[test]
fn a_kernel_still_in_flight_is_charged_to_its_launcher() {
    let work = |gpu: &Spinner| {
        profile_scope!("outer");
        profile_scope!("heavy");
        gpu.launch(20 * MS);
    };
    on_device(work, |report| {
        assert_gpu_time(report, "heavy", 20 * MS);
        assert_eq!(report.row("outer").unwrap().gpu_self_ns, Some(0));
    });
}

#[test]
fn producers_own_the_time_that_a_read_back_waits_for() {
    let work = |gpu: &Spinner| {
        let value = gpu.stream.alloc_zeros::<f32>(1).unwrap();
        for _ in 0..100 {
            profile_scope!("producer");
            gpu.launch(MS);
        }
        profile_scope!("read_back");
        gpu.stream.clone_dtoh(&value).unwrap();
    };
    on_device(work, |report| {
        assert_gpu_time(report, "producer", 100 * MS);
        assert!(report.row("read_back").unwrap().gpu_ns.unwrap() < MS);
    });
}

#[test]
fn inner_scopes_do_not_change_kernel_times() {
    let work = |gpu: &Spinner| {
        for (name, has_inner) in [("plain", false), ("scoped", true)] {
            profile_scope!(name);
            (0..100).for_each(|_| {
                drop((has_inner.then(|| opscope::enter_scope!("inner")), gpu.launch(MS / 2)))
            });
        }
    };
    on_device(work, |report| {
        assert_gpu_time(report, "scoped", report.row("plain").unwrap().gpu_ns.unwrap())
    });
}

#[test]
fn a_graph_is_captured_and_its_replays_are_seen() {
    let work = |gpu: &Spinner| {
        let capturing = opscope::enter_scope!("capture");
        gpu.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        (0..3).for_each(|_| gpu.launch(MS));
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = gpu.stream.end_capture(flags).unwrap().unwrap();
        drop(capturing);
        profile_scope!("replay");
        (0..10).for_each(|_| graph.launch().unwrap());
        gpu.stream.synchronize().unwrap();
    };
    on_device(work, |report| {
        assert_eq!(runs(report), 30);
        assert_gpu_time(report, "replay", 30 * MS);
    });
}

#[test]
fn launches_after_a_long_idle_all_have_records() {
    let work = |gpu: &Spinner| {
        gpu.launch(1000);
        std::thread::sleep(std::time::Duration::from_secs(5));
        (0..50).for_each(|_| gpu.launch(1000));
    };
    on_device(work, |report| assert_eq!(runs(report), 51));
}

#[test]
fn allocations_and_failures_have_owners() {
    let work = |gpu: &Spinner| {
        let _tag = memory::tag("encoder");
        let weight = gpu.stream.alloc_zeros::<f32>(1 << 20).unwrap();
        assert!(opscope::cudarc::name(&weight, "weight"));
        assert!(gpu.stream.alloc_zeros::<u8>(1 << 40).is_err());
    };
    on_device(work, |report| {
        let memory = report.memory.as_ref().unwrap();
        let holder = &memory.device("cuda:0").unwrap().holders[0];
        assert_eq!(
            (holder.label().as_str(), holder.at_peak_bytes, holder.live_bytes),
            ("encoder:weight", 4 << 20, 0)
        );
        assert_eq!(memory.failures[0].requested_bytes, 1 << 40);
    });
}
