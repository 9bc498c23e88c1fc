//! The end of a recording harms nothing, and says what it could not collect.

use std::time::Duration;

use opscope::{Config, OnFull, Report};
use opscope_tests::pipe::Pipe;
use opscope_tests::{Bench, eventually, record};

use crate::stand_in::{Knob, LAUNCH, Nvidia, kernel};
use crate::{arranged, in_child, with_nvidia};

const BEGIN_CAPTURE: u32 = 539;
const END_CAPTURE: u32 = 497;

fn launch(nvidia: &Nvidia) {
    nvidia.call(LAUNCH, &[], 1);
    nvidia.record(&kernel(c"k", 1, 7, (10, 20)), true);
}

#[test]
fn a_capture_that_begins_during_the_wait_is_held_back() {
    with_nvidia(|nvidia| {
        let profiler = Config::new().start().unwrap();
        launch(nvidia);
        nvidia.set(Knob::SlowSync, 1);
        std::thread::scope(|threads| {
            threads.spawn(|| profiler.finish().unwrap());
            while nvidia.get(Knob::Syncs) == 0 {
                std::thread::yield_now();
            }
            threads.spawn(|| {
                nvidia.call(BEGIN_CAPTURE, &[], 2);
                nvidia.set(Knob::Capturing, 1);
            });
            std::thread::sleep(Duration::from_millis(50));
            nvidia.set(Knob::SlowSync, 0);
        });
        assert_eq!((nvidia.get(Knob::Capturing), nvidia.get(Knob::Syncs)), (1, 1));
    });
}

#[test]
fn a_refused_call_neither_begins_nor_ends_a_capture() {
    with_nvidia(|nvidia| {
        for (begin, end, waits) in [(0, 0, 1), (0, 901, 1), (0, 903, 0), (900, 401, 1)] {
            nvidia.set(Knob::Syncs, 0);
            record(|| {
                for (call, status) in [(BEGIN_CAPTURE, begin), (END_CAPTURE, end)] {
                    nvidia.callback(call, None, &[], 0, 1);
                    nvidia.callback(call, Some(status), &[], 0, 1);
                }
            });
            assert_eq!(nvidia.get(Knob::Syncs), waits, "{begin}, {end}");
        }
    });
}

#[test]
fn versions_that_cannot_start_again_safely_are_not_torn_down() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::Version, 23);
        Bench::take().record(Config::new().gpu_teardown(true), || launch(nvidia));
        assert_eq!((nvidia.get(Knob::Subscribed), nvidia.get(Knob::Teardowns)), (0, 0));
    });
}

#[test]
fn a_failed_wait_and_launches_with_no_records_are_warned_of() {
    with_nvidia(|nvidia| {
        let (report, _) = record(|| nvidia.call(LAUNCH, &[], 1));
        assert!(report.warnings[0].contains("no record of any launch"));
        nvidia.set(Knob::SyncStatus, 700);
        assert!(record(|| launch(nvidia)).0.warnings[0].contains("could not wait"));
    });
}

#[test]
fn an_exit_collects_before_the_driver_shuts_down() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    arranged(
        |_, child| _ = child.env("OPSCOPE_REPORT", &path),
        |nvidia| {
            opscope::profile_scope!("op");
            cudarc::driver::result::init().unwrap();
            nvidia.set(Knob::UsedBytes, 1000);
            nvidia.call(243, &[std::ptr::from_ref(&64_u64) as u64, 10], 0);
            launch(nvidia);
        },
    );
    if Nvidia::load().is_none() {
        let report = Report::from_json(&std::fs::read_to_string(path).unwrap()).unwrap();
        assert_eq!(crate::gpu_times(&report, "op"), (10, 10));
        let device = &report.memory.unwrap().devices[0];
        assert_eq!((device.live_bytes, device.untracked_bytes), (10, Some(990)));
    }
}

#[test]
fn cupti_is_torn_down_only_on_request() {
    with_nvidia(|nvidia| {
        for (config, teardowns) in [(Config::new(), 0), (Config::new().gpu_teardown(true), 1)] {
            Bench::take().record(config, || launch(nvidia));
            assert_eq!((nvidia.get(Knob::Subscribed), nvidia.get(Knob::Teardowns)), (0, teardowns));
        }
    });
}

#[test]
fn a_thread_that_launches_during_the_tear_down_takes_part_in_it() {
    with_nvidia(|nvidia| {
        let profiler = Config::new().gpu_teardown(true).start().unwrap();
        launch(nvidia);
        nvidia.set(Knob::SlowTeardown, 1);
        std::thread::scope(|threads| {
            threads.spawn(|| profiler.finish().unwrap());
            eventually("the tear-down begins", || nvidia.get(Knob::Finalisers) == 1);
            // The stand-in aborts if this returns to the program before CUPTI is finalised.
            threads.spawn(|| nvidia.call(LAUNCH, &[], 2));
            eventually("the other thread joins", || nvidia.get(Knob::Finalisers) == 2);
            nvidia.set(Knob::SlowTeardown, 0);
        });
        assert_eq!((nvidia.get(Knob::Subscribed), nvidia.get(Knob::Teardowns)), (0, 1));
    });
}

#[test]
fn a_crash_inside_cupti_at_the_end_leaves_the_hosts_outputs() {
    if let Some(nvidia) = Nvidia::load() {
        let case = std::env::var("CASE").unwrap();
        let profiler = Config::from_env().unwrap().start().unwrap();
        drop((opscope::enter_scope!("op"), launch(&nvidia)));
        nvidia.set(Knob::AbortIn, if case == "teardown" { 2 } else { 1 });
        match &*case {
            "exit" => std::process::exit(0),
            "no context left" => nvidia.destroy_context(0),
            _ => {}
        }
        return drop(profiler.finish());
    }
    for case in ["finish", "exit", "no context left", "teardown"] {
        let folder = tempfile::tempdir().unwrap();
        let (status, said) = in_child(|_, child| {
            child.current_dir(folder.path()).env("CASE", case).env("OPSCOPE_GPU_TEARDOWN", "1");
            child.env("OPSCOPE_REPORT", "report.json").env("OPSCOPE_TRACE", "trace.json");
        });
        assert_eq!(status.code(), None, "{case}: {said}");
        let text = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        let report = Report::from_json(&text("report.json")).unwrap();
        assert_eq!((report.row("op").unwrap().count, report.unfinished), (1, case != "teardown"));
        assert!(text("trace.json").contains(r#""name":"op","#), "{case}");
        assert_eq!(report.gpu.is_some(), case == "teardown");
    }
}

#[test]
fn gpu_work_behind_a_stalled_pipe_does_not_hang_the_finish() {
    with_nvidia(|nvidia| {
        let bench = Bench::take();
        let _pipe = Pipe::new(&bench.path("pipe.json"));
        let config = Config::new().trace(bench.path("pipe.json")).buffer_mb(1);
        let profiler = config.on_full(OnFull::Wait).start().unwrap();
        for id in 1..=50_000 {
            nvidia.call(LAUNCH, &[], id);
            nvidia.record(&kernel(c"k", id, 7, (2 * u64::from(id), 2 * u64::from(id) + 1)), false);
        }
        let report = opscope::report();
        assert_eq!(report.gpu.unwrap().kernels[0].count, 50_000);
        assert!(report.lost.events > 0);
        assert!(profiler.finish().unwrap_err().to_string().contains("pipe.json"));
    });
}
