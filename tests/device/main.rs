//! The tests that need an NVIDIA GPU and CUPTI. They are ignored unless `--ignored` is given, as the kit does.

mod spinner;

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use opscope::measure::{CudaEvents, GpuTime, MetricCollector, Options};
use opscope::{Config, Report, memory, profile_scope};
use opscope_tests::Bench;
use spinner::Spinner;

const MS: u64 = 1_000_000;
const NOWHERE: &str = "/nowhere/libcupti.so";

/// Records `work` on a real GPU, twice in one process, and hands each report to `check`.
fn on_device(work: impl Fn(&Spinner), check: impl Fn(&Report)) {
    on_device_with(Config::new(), work, check);
}

fn on_device_with(config: Config, work: impl Fn(&Spinner), check: impl Fn(&Report)) {
    let bench = Bench::take();
    let gpu = Spinner::new().unwrap();
    for _ in 0..2 {
        let (report, _) = bench.record(config.clone(), || work(&gpu));
        assert!(report.gpu.is_some() && report.lost == Default::default(), "{report}");
        check(&report);
    }
}

#[track_caller]
fn assert_gpu_time(report: &Report, name: &str, expected: u64) {
    let ns = report.row(name).and_then(|row| row.gpu_ns).unwrap_or(0);
    assert!(ns.abs_diff(expected) <= expected / 20, "{name} should have {expected} ns:\n{report}");
}

/// Where the report warns that this CUPTI gives graphs to the wrong owner, only their time can be checked.
#[track_caller]
fn assert_replay_time(report: &Report, expected: u64) {
    if report.warnings.iter().any(|it| it.starts_with("a graph's kernels may be charged")) {
        let ns = report.gpu.as_ref().unwrap().total_ns();
        assert!(ns.abs_diff(expected) <= expected / 20, "{report}");
    } else {
        assert_gpu_time(report, "replay", expected);
    }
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

/// A graph of three kernels of 1 ms.
fn captured(gpu: &Spinner) -> CudaGraph {
    captured_with(gpu, 3, MS)
}

fn captured_with(gpu: &Spinner, kernels: u64, ns: u64) -> CudaGraph {
    profile_scope!("capture");
    gpu.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    (0..kernels).for_each(|_| gpu.launch(ns));
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    gpu.stream.end_capture(flags).unwrap().unwrap()
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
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
#[ignore = "it needs an NVIDIA GPU"]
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
        let read_back = report.row("read_back").unwrap();
        assert!(
            read_back.gpu_ns.unwrap() < MS && read_back.waited_ns > read_back.self_ns,
            "{report}"
        );
        let launchers = &report.gpu.as_ref().unwrap().kernels[0].launchers;
        assert_eq!(
            Vec::from_iter(launchers.iter().map(|it| (&*it.path, it.count))),
            [("producer", 100)]
        );
    });
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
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
#[ignore = "it needs an NVIDIA GPU"]
fn a_graph_is_captured_and_its_replays_are_seen() {
    let work = |gpu: &Spinner| {
        let graph = captured(gpu);
        profile_scope!("replay");
        (0..10).for_each(|_| graph.launch().unwrap());
        gpu.stream.synchronize().unwrap();
    };
    on_device(work, |report| {
        assert_eq!(runs(report), 30);
        assert_replay_time(report, 30 * MS);
    });
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn launches_after_a_long_idle_all_have_records() {
    let work = |gpu: &Spinner| {
        gpu.launch(1000);
        std::thread::sleep(std::time::Duration::from_secs(5));
        (0..50).for_each(|_| gpu.launch(1000));
    };
    on_device(work, |report| assert_eq!(runs(report), 51));
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn allocations_and_failures_have_owners() {
    let work = |gpu: &Spinner| {
        let _tag = memory::tag("encoder");
        let weight = gpu.stream.alloc_zeros::<f32>(1 << 20).unwrap();
        assert!(opscope::cudarc::name(&weight, "weight"));
        assert!(gpu.stream.alloc_zeros::<u8>(1 << 40).is_err());
        gpu.launch(0);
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

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn each_kind_of_synchronisation_is_a_marked_wait() {
    let work = |gpu: &Spinner| {
        let waits: [(&str, &dyn Fn()); 3] = [
            ("stream", &|| gpu.stream.synchronize().unwrap()),
            ("event", &|| gpu.stream.record_event(None).unwrap().synchronize().unwrap()),
            ("context", &|| gpu.stream.context().synchronize().unwrap()),
        ];
        for (name, wait) in waits {
            gpu.launch(50 * MS);
            profile_scope!(name);
            wait();
        }
    };
    on_device(work, |report| {
        for row in ["stream", "event", "context"].map(|name| report.row(name).unwrap()) {
            assert!(
                row.waited_ns > 0 && row.waited_ns + row.self_ns <= row.total_ns + 1,
                "{report}"
            );
        }
    });
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn a_recording_after_a_tear_down_is_whole_even_beside_an_older_graph() {
    let graph = std::cell::OnceCell::new();
    let work = |gpu: &Spinner| {
        let graph = graph.get_or_init(|| captured(gpu));
        profile_scope!("replay");
        graph.launch().unwrap();
        gpu.launch(MS);
    };
    on_device_with(Config::new().gpu_teardown(true), work, |report| {
        assert_eq!(runs(report), 4);
        assert_replay_time(report, 4 * MS);
    });
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn a_stream_that_several_threads_use_is_one_track() {
    let bench = Bench::take();
    let gpu = Spinner::new().unwrap();
    let turn = std::sync::Mutex::new(&gpu);
    let launch = || (0..2000).for_each(|_| turn.lock().unwrap().launch(1000));
    let (report, trace) = bench.record(Config::new(), || {
        std::thread::scope(|threads| (0..8).for_each(|_| drop(threads.spawn(launch))));
    });
    assert_eq!(runs(&report), 16_000);
    let tracks =
        trace.events.iter().filter(|it| it["name"] == "spin").map(|it| it["tid"].to_string());
    assert_eq!(std::collections::HashSet::<_>::from_iter(tracks).len(), 1);
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn without_cupti_a_stream_is_timed_by_events() {
    let bench = Bench::take();
    let gpu = Spinner::new().unwrap();
    // A process keeps the CUPTI that it has loaded, so this needs one of its own.
    if std::env::var_os("OPSCOPE_CUPTI_PATH").is_none_or(|path| path != NOWHERE) {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child
            .args(["--ignored", "without_cupti"])
            .env("OPSCOPE_CUPTI_PATH", NOWHERE)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains("1 passed"), "{said}");
    }
    gpu.launch(0);
    let (report, _) = bench.record(Config::new(), || {
        profile_scope!("timed");
        let _timer = opscope::cudarc::time_stream(&gpu.stream);
        gpu.launch(50 * MS);
    });
    assert_gpu_time(&report, "timed", 50 * MS);
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn both_collectors_measure_a_kernel() {
    let _bench = Bench::take();
    let gpu = Spinner::new().unwrap();
    let options = Options::new().devices([memory::Device::Cuda(0)]).warm_up(1).repeats(3).calls(2);
    let collectors: [Box<dyn MetricCollector>; 2] =
        [Box::new(GpuTime::new()), Box::new(CudaEvents::new(&gpu.stream))];
    for collector in collectors {
        let result = opscope::profile_function(|| gpu.launch(10 * MS), &mut [collector], &options);
        let result = result.unwrap();
        let time = result.metrics.iter().find(|it| it.name != "wall_time").unwrap();
        let share = time.statistics.as_ref().map_or(0.0, |it| it.median / (10 * MS) as f64);
        assert!((0.95..1.05).contains(&share), "{result}");
    }
}

/// CUPTI 13.0 is reported to leak the device's memory, and to spoil times after 25 million kernels in graphs.
#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn a_soak_of_graph_replays_does_no_harm() {
    const KERNELS: u64 = 1000;
    let replays = std::env::var("OPSCOPE_TEST_REPLAYS").map_or(30_000, |it| it.parse().unwrap());
    let _bench = Bench::take();
    let gpu = Spinner::new().unwrap();
    let profiler = Config::from_env().unwrap().start().unwrap();
    let graph = captured_with(&gpu, KERNELS, 0);
    let free_mib = || cudarc::driver::result::mem_get_info().unwrap().0 as i64 >> 20;
    let began = std::time::Instant::now();
    let before = free_mib();
    for replay in 1..=replays {
        profile_scope!("replay");
        graph.launch().unwrap();
        if replay % 100 == 0 {
            gpu.stream.synchronize().unwrap();
        }
    }
    gpu.stream.synchronize().unwrap();
    let taken_mib = before - free_mib();
    let report = profiler.finish().unwrap();
    let (all, timed) = (replays * KERNELS, runs(&report));
    println!(
        "\n= {all} kernels in {:.0?}: {timed} were timed, and the device lost {taken_mib} MiB",
        began.elapsed()
    );
    let is_stopped = report.warnings.iter().any(|it| it.starts_with("GPU times stop early"));
    assert!(timed == all || is_stopped, "{report}");
    assert!(taken_mib < 400 && report.lost.invalid_gpu_records == 0, "{report}");
}
