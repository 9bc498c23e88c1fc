//! opscope's wgpu feature, on whichever adapter the machine has. CI has Mesa's lavapipe.
#![cfg(feature = "profile")]

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use opscope::report::DeviceMemory;
use opscope::wgpu::{Buffer, CommandBuffer, Gpu};
use opscope::{Config, Report, memory, profile_scope};
use opscope_wgpu::Kernel;
use serde_json::Value;

const SPIN: &str = "
    @group(0) @binding(0) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(64) fn spin(@builtin(local_invocation_index) i: u32) {
        var x = y[i];
        for (var k = 0u; k < 2000u; k++) { x = sin(x) + 1.0; }
        y[i] = x;
    }";

struct Rig {
    gpu: Gpu,
    kernel: Kernel,
    data: Buffer,
    _turn: MutexGuard<'static, ()>,
}

fn storage(gpu: &Gpu, label: &str, size: u64) -> Buffer {
    let usage = wgpu::BufferUsages::STORAGE;
    gpu.create_buffer(&wgpu::BufferDescriptor {
        label: Some(label),
        size,
        usage,
        mapped_at_creation: false,
    })
}

impl Rig {
    fn new() -> Self {
        Self::with(wgpu::Features::TIMESTAMP_QUERY, |ticks| ticks)
    }

    fn with(features: wgpu::Features, stamps: fn(u64) -> u64) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (device, queue) =
            opscope_wgpu::device(&opscope_wgpu::adapter().unwrap(), features).unwrap();
        let gpu = Gpu::with_stamps(&device, &queue, stamps);
        let rig = Self {
            kernel: Kernel::new(&gpu, SPIN, "spin"),
            data: storage(&gpu, "data", 256),
            gpu,
            _turn,
        };
        // The driver may compile a shader in its first pass.
        rig.run(1);
        rig
    }

    fn encode(&self, passes: usize, workgroups: u32) -> CommandBuffer {
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        for _ in 0..passes {
            self.kernel.encode(&mut encoder, &[&self.data], workgroups);
        }
        encoder.finish()
    }

    fn wait(&self) {
        self.gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    }

    fn run(&self, workgroups: u32) {
        self.gpu.submit([self.encode(1, workgroups)]);
        self.wait();
    }

    fn memory(&self) -> DeviceMemory {
        memory::snapshot().device(self.gpu.memory()).cloned().unwrap_or_default()
    }
}

fn record(work: impl FnOnce()) -> (Report, Vec<Value>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let profiler = Config::new().trace(&path).start().unwrap();
    work();
    let report = profiler.finish().unwrap();
    (report, serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
}

/// The start and the end of each slice of a name, in microseconds and in order.
fn slices(events: &[Value], name: &str) -> Vec<(f64, f64)> {
    let own = events.iter().filter(|it| it["name"] == name && it["ph"] == "X");
    let times = own.map(|it| (it["ts"].as_f64().unwrap(), it["dur"].as_f64().unwrap()));
    let mut slices = Vec::from_iter(times.map(|(start, length)| (start, start + length)));
    slices.sort_by(|a, b| a.0.total_cmp(&b.0));
    slices
}

fn passes(report: &Report) -> u64 {
    report.gpu.iter().flat_map(|gpu| &gpu.kernels).map(|kernel| kernel.count).sum()
}

#[track_caller]
fn assert_lost(report: &Report, count: u64, reason: &str) {
    let warning = format!("GPU work has no time in {count} cases, because {reason}");
    assert!(report.warnings.iter().any(|it| it.starts_with(&warning)), "{report}");
    assert_eq!(report.lost.gpu_records, count);
}

#[test]
fn work_of_one_two_and_four_measures_so_under_the_scopes_that_encoded_it() {
    let rig = Rig::new();
    let (report, events) = record(|| {
        for _ in 0..15 {
            let mut encoder = rig.gpu.create_command_encoder(&Default::default());
            for (name, size) in [("one", 1), ("two", 2), ("four", 4)] {
                profile_scope!(name);
                rig.kernel.encode(&mut encoder, &[&rig.data], 64 * size);
            }
            profile_scope!("submit");
            rig.gpu.submit([encoder.finish()]);
            rig.wait();
        }
    });
    let launchers = &report.gpu.as_ref().unwrap().kernels[0].launchers;
    let launchers = Vec::from_iter(launchers.iter().map(|it| (&*it.path, it.count)));
    assert_eq!(launchers, [("four", 15), ("two", 15), ("one", 15)]);
    // Other programs can only lengthen a pass on a software device, so each size is taken at its shortest.
    let drawn = slices(&events, "spin");
    let shortest = |size: usize| {
        drawn.iter().skip(size).step_by(3).map(|it| it.1 - it.0).fold(f64::MAX, f64::min)
    };
    let ratios = [shortest(1) / shortest(0), shortest(2) / shortest(0)];
    println!("1 : {:.2} : {:.2}", ratios[0], ratios[1]);
    assert!((1.5..2.6).contains(&ratios[0]) && (3.0..5.2).contains(&ratios[1]), "{ratios:?}");
    let waiter = report.row("submit").unwrap();
    assert!(waiter.waited_ns > 0 && waiter.gpu_ns.unwrap_or(0) == 0, "{report}");
    assert!(report.warnings.is_empty() && report.lost == Default::default(), "{report}");
}

/// A clock that is a day ahead, and gains so many parts in a million.
fn skewed<const DRIFT: i64>(ticks: u64) -> u64 {
    static FIRST: OnceLock<u64> = OnceLock::new();
    let elapsed = ticks as i64 - *FIRST.get_or_init(|| ticks) as i64;
    (ticks + 86_400_000_000_000).saturating_add_signed(elapsed * DRIFT / 1_000_000)
}

#[test]
fn each_pass_lies_between_its_submission_and_its_completion_on_a_clock_that_drifts() {
    for stamps in [skewed::<2000>, skewed::<-2000>] {
        let rig = Rig::with(wgpu::Features::TIMESTAMP_QUERY, stamps);
        let (report, events) = record(|| {
            for _ in 0..20 {
                let buffer = rig.encode(2, 4);
                // In all, this lets the clock drift by more than a pass lasts.
                std::thread::sleep(std::time::Duration::from_millis(50));
                profile_scope!("round trip");
                rig.gpu.submit([buffer]);
                rig.wait();
            }
        });
        let drawn = slices(&events, "spin");
        assert!(drawn.len() == 40 && report.warnings.is_empty(), "{report}");
        for (trip, pair) in slices(&events, "round trip").iter().zip(drawn.chunks(2)) {
            let times = [trip.0, pair[0].0, pair[0].1, pair[1].0, pair[1].1, trip.1];
            assert!(times.is_sorted(), "{times:?}");
        }
    }
}

#[test]
fn many_passes_in_flight_from_several_threads_are_all_timed_on_one_track() {
    let rig = Rig::new();
    let (gpu, kernel, data) = (&rig.gpu, &rig.kernel, &rig.data);
    let work = || {
        for passes in [1, 32, 33, 100] {
            let mut encoder = gpu.create_command_encoder(&Default::default());
            (0..passes).for_each(|_| kernel.encode(&mut encoder, &[data], 1));
            gpu.submit([encoder.finish()]);
        }
    };
    let (report, _) = record(|| {
        std::thread::scope(|threads| (0..3).for_each(|_| drop(threads.spawn(work))));
        rig.wait();
    });
    assert!(passes(&report) == 3 * 166 && report.lost == Default::default(), "{report}");
}

#[test]
fn a_librarys_own_commands_are_timed_as_one_piece_of_work() {
    let rig = Rig::new();
    let (report, _) = record(|| {
        for (name, workgroups) in [("long", 2048), ("short", 1)] {
            profile_scope!(name);
            let mut encoder = rig.gpu.create_command_encoder(&Default::default());
            encoder.time("library", |plain| {
                let mut pass = plain.begin_compute_pass(&Default::default());
                rig.kernel.dispatch(&mut pass, &[&rig.data], workgroups);
            });
            rig.gpu.submit([encoder.finish()]);
            rig.wait();
        }
    });
    let [long, short] = ["long", "short"].map(|name| report.row(name).unwrap().gpu_ns.unwrap());
    assert!(passes(&report) == 2 && long > 3 * short, "{report}");
}

#[test]
fn a_pass_that_is_never_submitted_is_counted_and_takes_the_rates_with_it() {
    let rig = Rig::new();
    let (report, _) = record(|| {
        profile_scope!("step", flops = 1000);
        drop(rig.encode(3, 1));
        rig.run(1);
    });
    assert_lost(&report, 3, "it was never submitted");
    assert_eq!((passes(&report), report.row("step").unwrap().flops_per_s), (1, None));
}

#[test]
fn work_that_is_pending_at_the_finish_is_counted_and_stays_out_of_the_next_recording() {
    let rig = Rig::new();
    let mut late = None;
    assert_lost(&record(|| late = Some(rig.encode(2, 1))).0, 2, "the recording ended");
    let (report, _) = record(|| {
        rig.gpu.submit(late);
        rig.run(1);
    });
    assert!(passes(&report) == 1 && report.lost == Default::default(), "{report}");
}

#[test]
fn a_lost_device_gives_no_time_and_no_panic() {
    let rig = Rig::new();
    let (report, _) = record(|| {
        rig.run(1);
        let buffer = rig.encode(2, 1);
        rig.gpu.destroy();
        rig.gpu.submit([buffer, rig.encode(40, 1)]);
        let _ = rig.gpu.poll(wgpu::PollType::wait_indefinitely());
    });
    assert_eq!((passes(&report), report.lost.gpu_records), (1, 42), "{report}");
}

#[test]
fn an_invalid_command_buffer_gives_no_earlier_passes_time() {
    let rig = Rig::new();
    let (report, _) = record(|| {
        rig.run(1);
        let errors = rig.gpu.device().push_error_scope(wgpu::ErrorFilter::Validation);
        let mut encoder = rig.gpu.create_command_encoder(&Default::default());
        encoder.compute_pass("no pipeline").dispatch_workgroups(1, 1, 1);
        rig.gpu.submit([encoder.finish()]);
        rig.wait();
        assert!(pollster::block_on(errors.pop()).is_some());
        rig.run(1);
    });
    assert_lost(&report, 1, "its submission failed");
    assert_eq!(passes(&report), 2);
}

#[test]
fn stamps_that_are_zero_or_run_backwards_never_become_a_time() {
    for stamps in [|_| 0, |ticks| u64::MAX - ticks] {
        let rig = Rig::with(wgpu::Features::TIMESTAMP_QUERY, stamps);
        let (report, _) = record(|| (0..3).for_each(|_| rig.run(1)));
        assert_eq!((report.gpu, report.lost.invalid_gpu_records), (None, 3));
    }
}

#[test]
fn the_pool_of_queries_is_bounded_and_serves_again() {
    let rig = Rig::new();
    let (report, _) = record(|| {
        let buffers = Vec::from_iter((0..515).map(|_| rig.encode(1, 1)));
        rig.gpu.submit(buffers);
        rig.wait();
        rig.run(1);
    });
    assert_lost(&report, 3, "too many encoders");
    assert_eq!(passes(&report), 513);
}

#[test]
fn a_device_with_no_timestamps_has_host_times_and_says_why() {
    let rig = Rig::with(wgpu::Features::empty(), |ticks| ticks);
    let (report, _) = record(|| {
        profile_scope!("step");
        (0..2).for_each(|_| rig.run(1));
    });
    assert_lost(&report, 2, "its device lacks wgpu's TIMESTAMP_QUERY");
    assert!(report.gpu.is_none() && report.row("step").unwrap().waited_ns > 0);
}

#[test]
fn a_pause_and_the_options_leave_passes_and_buffers_out() {
    let rig = Rig::new();
    let (report, _) = record(|| {
        opscope::pause();
        rig.run(1);
        opscope::resume();
    });
    assert!(report.gpu.is_none() && report.lost == Default::default());
    let profiler = Config::new().gpu(false).start().unwrap();
    drop((storage(&rig.gpu, "unseen", 256), rig.run(1)));
    let report = profiler.finish().unwrap();
    assert!(report.gpu.is_none() && report.memory.is_none() && report.warnings.is_empty());
}

#[test]
fn the_holders_are_those_of_wgpus_own_allocator_and_a_leak_is_named() {
    let rig = Rig::new();
    let theirs = || {
        rig.wait();
        let all = rig.gpu.device().generate_allocator_report().unwrap().allocations;
        let named = all.into_iter().filter(|it| it.name.starts_with("tensor"));
        let mut sizes = Vec::from_iter(named.map(|it| (it.name, it.size)));
        sizes.sort();
        sizes
    };
    let ours = || {
        let live = rig.memory().holders.into_iter().filter(|it| it.live_bytes > 0);
        let mut sizes = Vec::from_iter(live.map(|it| (it.name.unwrap(), it.live_bytes)));
        sizes.sort();
        sizes
    };
    record(|| {
        let _tag = memory::tag("cache");
        let make = |n: u64| storage(&rig.gpu, &format!("tensor{n}"), n << 16);
        let mut buffers = Vec::from_iter((1..=6).map(make));
        assert_eq!((ours().len(), ours()), (6, theirs()));
        buffers.truncate(4);
        buffers[0].destroy();
        assert_eq!((ours().len(), ours()), (3, theirs()));
        let before = memory::snapshot();
        let _leak = {
            profile_scope!("request");
            make(7)
        };
        let growth = memory::snapshot().since(&before).changes;
        let leak = &growth[0].holder;
        assert_eq!((growth.len(), &*leak.path, &*leak.label()), (1, "request", "cache:tensor7"));
        let at_peak = rig.memory().holders.iter().filter(|it| it.at_peak_bytes > 0).count();
        assert_eq!((rig.memory().peak_bytes, at_peak), (21 << 16, 6));
    });
}

#[test]
fn a_buffer_that_wgpu_refuses_is_a_failure_and_holds_nothing() {
    let rig = Rig::new();
    let (report, _) = record(|| {
        let _errors = rig.gpu.device().push_error_scope(wgpu::ErrorFilter::Validation);
        let _refused = storage(&rig.gpu, "huge", 1 << 50);
        assert_eq!(rig.memory().live_bytes, 0);
    });
    assert_eq!(report.memory.unwrap().failures[0].requested_bytes, 1 << 50);
}
