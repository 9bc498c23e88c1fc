//! What watching a GPU costs. With no GPU, or with `--stand-in`, it measures opscope's own share
//! against a stand-in for NVIDIA's libraries. `--short` makes a hundredth of the launches.

mod bare;
#[path = "../../../../tests/device/spinner.rs"]
mod spinner;
#[allow(dead_code)]
#[path = "../../../../tests/gpu/stand_in.rs"]
mod stand_in;

use opscope::{Config, OnFull, Report, profile_scope};
use opscope_benches::{cpu_time, median, peak_rss_mib, per_call};
use spinner::Spinner;
use stand_in::{LAUNCH, Nvidia};

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

fn scaled(launches: u64) -> u64 {
    if has_flag("--short") { launches / 100 } else { launches }
}

fn recorded<R>(config: Config, work: impl FnOnce() -> R) -> (R, Report) {
    let profiler = config.gpu_record_limit(0).start().expect("the recording starts");
    let result = {
        profile_scope!("launches");
        work()
    };
    let report = profiler.finish().expect("the recording finishes");
    assert!(
        report.lost == Default::default(),
        "a figure counts only if nothing was lost:\n{report}"
    );
    (result, report)
}

fn soak(mut launch: impl FnMut(u64) -> u64) {
    let (config, launches) =
        (Config::new().trace("/dev/null").on_full(OnFull::Wait), scaled(10_000_000));
    let (peaks, report) = recorded(config, || {
        let tenth = |part| {
            (per_call(launches / 10, |index| launch(part * launches / 10 + index)), peak_rss_mib())
                .1
        };
        Vec::from_iter((0..10).map(tenth))
    });
    let gpu = report.gpu.expect("kernels were seen");
    assert_eq!((gpu.kernels[0].count, gpu.unattributed_ns), (launches, 0));
    println!(
        "peak RSS with a trace: {:.0} MiB after {} launches, {:.0} MiB after {launches}",
        peaks[0],
        launches / 10,
        peaks[9]
    );
}

fn on_device(gpu: &Spinner) {
    let launches = |count, ns| {
        let each = per_call(count, |index| (gpu.launch(ns), index).1);
        gpu.stream.synchronize().expect("the kernels end");
        each
    };
    let cost = || median((0..21).map(|_| launches(scaled(20_000), 0)).collect());
    let before = cost();
    println!("a launch with no recording: {before:.0} ns");
    for (name, config) in
        [("aggregates only", Config::new()), ("with a trace", Config::new().trace("/dev/null"))]
    {
        println!("added, {name}: {:.0} ns (target: 1600)", recorded(config, cost).0 - before);
    }
    let ours = recorded(Config::new(), || launches(5000, 20_000))
        .1
        .gpu
        .expect("kernels were seen")
        .total_ns();
    soak(|index| (gpu.launch(0), index).1);
    // Late, because it may crash.
    recorded(Config::new().gpu_teardown(true), || launches(1, 0));
    println!("after a tear-down: {:+.1}% (target: within 2%)", 100.0 * (cost() / before - 1.0));
    // Last, because it leaves CUPTI attached.
    let bare = bare::kernel_ns(|| _ = launches(5000, 20_000));
    println!(
        "kernel time against bare CUPTI's: {:+.2}% (target: within 2%)",
        100.0 * (ours as f64 / bare as f64 - 1.0)
    );
}

fn on_stand_in(nvidia: &Nvidia) {
    let callbacks = |index: u64| (nvidia.call(LAUNCH, &[], index as u32), index).1;
    let whole = |index: u64| {
        let start = (1 << 50) + index * 2000;
        callbacks(index);
        nvidia.record(&stand_in::kernel(c"kernel", index as u32, 7, (start, start + 900)), false);
        index
    };
    let allocation = |index: u64| {
        let address = (1 + index % 1000) << 20;
        nvidia.call(245, &[address], 0);
        nvidia.call(243, &[&raw const address as u64, 4096], 0);
        index
    };
    let rounds = |measure: &dyn Fn() -> f64| median((0..5).map(|_| measure()).collect());
    let all_cpu = |config: Config| {
        let before = cpu_time();
        recorded(config, || per_call(500_000, whole));
        (cpu_time() - before).as_nanos() as f64 / 500_000.0
    };
    // Launches that never get a record would be reported as lost, so one comes after the timing.
    let only_callbacks = || (per_call(500_000, callbacks), whole(0)).0;
    soak(whole);
    println!(
        "a launch's callbacks: {:.0} ns",
        rounds(&|| recorded(Config::new(), only_callbacks).0)
    );
    let on_two_threads = || {
        let own_ids = |thread: u64| per_call(500_000, |index| callbacks(2 * index + thread));
        let each = std::thread::scope(|threads| {
            threads.spawn(|| own_ids(1));
            own_ids(0)
        });
        whole(0);
        each
    };
    println!(
        "the same, on each of two threads: {:.0} ns",
        rounds(&|| recorded(Config::new(), on_two_threads).0)
    );
    println!("all CPU for a kernel, aggregates only: {:.0} ns", rounds(&|| all_cpu(Config::new())));
    println!(
        "all CPU for a kernel, with a trace: {:.0} ns",
        rounds(&|| all_cpu(Config::new().trace("/dev/null").on_full(OnFull::Wait)))
    );
    println!(
        "an allocation and its free, 1,000 live: {:.0} ns",
        rounds(&|| recorded(Config::new(), || per_call(500_000, allocation)).0)
    );
}

fn main() {
    if let Some(nvidia) = Nvidia::load() {
        return on_stand_in(&nvidia);
    }
    match if has_flag("--stand-in") { Err("as asked".to_owned()) } else { Spinner::new() } {
        Ok(gpu) => on_device(&gpu),
        Err(reason) => {
            println!("Against a stand-in for CUPTI, so without CUPTI's own cost: {reason}.");
            let folder = tempfile::tempdir().expect("a temporary folder");
            stand_in::install(folder.path());
            assert!(
                stand_in::this_program_again(folder.path()).status().expect("it runs").success()
            );
        }
    }
}
