//! Gives the GPU work of known length and size, and checks that the report matches.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use opscope::report::DeviceMemory;
use opscope::{Config, Profiler, Report, memory};
use opscope_format::report::{cautions, units};

use super::check::{Check, Status, event};
use super::driver::{Found, Gpu};

pub const DRIVER: &str = "driver";
/// In the order in which they run.
pub const CHECKS: [&str; 8] =
    [DRIVER, "cupti", "kernel", "allocation", "nvml", "graph", "launch_cost", "second_recording"];

const MS: u64 = 1_000_000;
const BLOCK_BYTES: usize = 4 << 20;
const WRONG_FIGURES: &str = "try again with nothing else on the GPU and no other profiler, and then with a newer CUPTI in OPSCOPE_CUPTI_PATH";

/// Sends one check for each of [`CHECKS`].
pub fn check_all(send: &mut impl FnMut(Check)) {
    let mut sent = 0;
    let reason = check_until_stopped(&mut |check| {
        sent += 1;
        send(check);
    });
    for name in &CHECKS[sent..] {
        send(Check::new(
            name,
            Status::Absent,
            format!("not checked {}", reason.unwrap_or_default()),
        ));
    }
}

/// Runs the checks in order. Returns the reason if it has to stop before the last.
fn check_until_stopped(send: &mut impl FnMut(Check)) -> Option<&'static str> {
    let gpu = match Gpu::open() {
        Ok(Found::Gpu(gpu)) => gpu,
        Ok(Found::Nothing(reason)) => {
            let remedy = "if there is an NVIDIA GPU, install its driver, pass it into the container, and see CUDA_VISIBLE_DEVICES";
            send(Check::new(DRIVER, Status::Absent, reason).with_remedy(remedy));
            return Some("without a GPU");
        }
        Err(error) => {
            send(judged(
                DRIVER,
                Err(error),
                "see whether nvidia-smi works; the driver must be for CUDA 11.8 or later",
            ));
            return Some("without a working driver");
        }
    };
    // This comes before CUPTI is loaded, which slows launches from then on.
    let plain_launch_ns = launch_ns(&gpu);
    send(Check::new(DRIVER, Status::Ok, &gpu.description));
    let profiler = match start() {
        Ok(profiler) => profiler,
        Err(error) => {
            let remedy = "stop any other profiler, and point OPSCOPE_CUPTI_PATH at a CUPTI that is no newer than the driver";
            send(judged("cupti", Err(error), remedy));
            return Some("without CUPTI");
        }
    };
    send(Check::new(
        "cupti",
        Status::Ok,
        loaded_cupti().unwrap_or_else(|| "it is loaded".to_owned()),
    ));
    send(judged("kernel", kernel(&gpu), WRONG_FIGURES));
    send(judged("allocation", allocation(&gpu), WRONG_FIGURES));
    send(nvml(&opscope::report()));
    send(judged("graph", graph(&gpu), WRONG_FIGURES));
    send(judged(
        "launch_cost",
        plain_launch_ns.and_then(|ns| launch_cost(&gpu, ns)),
        WRONG_FIGURES,
    ));
    send(judged("second_recording", second_recording(&gpu, profiler), WRONG_FIGURES));
    None
}

fn judged(name: &str, outcome: Result<String>, remedy: &str) -> Check {
    match outcome {
        Ok(detail) => Check::new(name, Status::Ok, detail),
        Err(error) => Check::new(name, Status::Failed, format!("{error:#}")).with_remedy(remedy),
    }
}

fn start() -> Result<Profiler> {
    let profiler = Config::new().start()?;
    whole(opscope::report()).map(|_| profiler)
}

/// Refuses a report whose GPU data is incomplete or wrong.
fn whole(report: Report) -> Result<Report> {
    const FAULTS: [&str; 4] =
        ["GPU ", "another tool", "buffers from", "the GPU's clock was at least"];
    let is_fault = |warning: &String| FAULTS.iter().any(|start| warning.starts_with(start));
    let lost = report.lost.gpu_records + report.lost.invalid_gpu_records;
    let is_whole = lost == 0 && !report.warnings.iter().any(is_fault);
    ensure!(is_whole, "{}", Vec::from_iter(cautions(&report)).join("; "));
    Ok(report)
}

fn loaded_cupti() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("/libcupti"))?;
    Some(line[line.find('/')?..].to_owned())
}

/// Checks that `launcher` ran the kernel so often, and for `expected_ns` in all. Gives the time.
fn launched(report: &Report, launcher: &str, runs: u64, expected_ns: u64) -> Result<String> {
    let kernels = report.gpu.iter().flat_map(|gpu| &gpu.kernels);
    let mut launchers = kernels.filter(|it| it.name == "spin").flat_map(|it| &it.launchers);
    let own = launchers
        .find(|it| it.name == launcher)
        .context("no kernel was charged to the scope that launched it")?;
    ensure!(own.count == runs, "the report has {} of {runs} kernels", own.count);
    let (got, expected) = (units::time(own.total_ns), units::time(expected_ns));
    ensure!(
        own.total_ns.abs_diff(expected_ns) <= expected_ns / 20,
        "work of {expected} was recorded as {got}"
    );
    Ok(got)
}

fn launch_long_kernel(gpu: &Gpu) -> Result<()> {
    let _scope = event("producer").enter();
    gpu.launch(20 * MS)
}

fn kernel(gpu: &Gpu) -> Result<String> {
    launch_long_kernel(gpu)?;
    {
        let _scope = event("read_back").enter();
        gpu.synchronize()?;
    }
    let report = whole(opscope::take_report())?;
    let time = launched(&report, "producer", 1, 20 * MS)?;
    ensure!(
        report.row("read_back").is_some_and(|it| it.waited_ns > 0),
        "the wait for the kernel was not marked"
    );
    Ok(format!(
        "a kernel of 20 ms was charged to its launcher as {time}, and the wait for it was marked"
    ))
}

fn first_gpu(report: &Report) -> Option<&DeviceMemory> {
    report.memory.as_ref()?.device("cuda:0")
}

fn allocation(gpu: &Gpu) -> Result<String> {
    let held = || -> u64 {
        let report = opscope::report();
        first_gpu(&report)
            .into_iter()
            .flat_map(|it| it.tagged("doctor"))
            .map(|it| it.live_bytes)
            .sum()
    };
    let _tag = memory::tag("doctor");
    let (during, after) = (gpu.with_block(BLOCK_BYTES, held)?, held());
    ensure!(
        (during, after) == (BLOCK_BYTES as u64, 0),
        "the tag of a block of {BLOCK_BYTES} bytes held {during}, and {after} after its free"
    );
    Ok("a block of 4 MiB was charged to its tag until it was freed".to_owned())
}

fn nvml(report: &Report) -> Check {
    if let Some(bytes) = first_gpu(report).and_then(|it| it.untracked_bytes) {
        let detail = format!(
            "it counts {} for this process beyond its allocations",
            units::bytes(bytes.into())
        );
        return Check::new("nvml", Status::Ok, detail);
    }
    let warning = report.warnings.iter().find(|it| it.contains("untracked"));
    Check::new("nvml", Status::Absent, warning.map_or("it gave no figure", String::as_str)).with_remedy(
        "only the figure for untracked memory needs it; install the driver's libnvidia-ml, and give a container the host's process ids",
    )
}

fn graph(gpu: &Gpu) -> Result<String> {
    let graph = gpu.capture(|| (0..3).try_for_each(|_| gpu.launch(MS)))?;
    {
        let _scope = event("replay").enter();
        (0..10).try_for_each(|_| gpu.replay(&graph))?;
    }
    gpu.synchronize()?;
    let time = launched(&whole(opscope::take_report())?, "replay", 30, 30 * MS)?;
    Ok(format!("10 replays of 3 kernels of 1 ms were charged to their launcher as {time}"))
}

/// The median time of a launch on the host. A round fits in the driver's queue, so it never waits for the GPU.
fn launch_ns(gpu: &Gpu) -> Result<u64> {
    const LAUNCHES: u32 = 500;
    let round = |_| {
        let start = Instant::now();
        (0..LAUNCHES).try_for_each(|_| gpu.launch(0))?;
        let each = (start.elapsed() / LAUNCHES).as_nanos() as u64;
        gpu.synchronize().map(|()| each)
    };
    let mut rounds = (0..101).map(round).collect::<Result<Vec<_>>>()?;
    rounds.sort_unstable();
    Ok(rounds[rounds.len() / 2])
}

fn launch_cost(gpu: &Gpu, plain_ns: u64) -> Result<String> {
    let _scope = event("launches").enter();
    let added = launch_ns(gpu)?.saturating_sub(plain_ns);
    Ok(format!("a recording adds {} to a launch of {}", units::time(added), units::time(plain_ns)))
}

fn second_recording(gpu: &Gpu, first: Profiler) -> Result<String> {
    let mut warnings = whole(first.finish()?)?.warnings;
    let (second, graph) = (start()?, gpu.capture(|| gpu.launch(MS))?);
    // In a second recording, some versions of CUPTI give a replay the id of another launch, and the report then warns. So its
    // kernel is taken out of the figures before the one that is checked is launched.
    gpu.replay(&graph)?;
    gpu.synchronize()?;
    whole(opscope::take_report())?;
    launch_long_kernel(gpu)?;
    let report = whole(second.finish()?)?;
    let time = launched(&report, "producer", 1, 20 * MS)?;
    // The remaining warnings are not failures, but are shown because the user's reports will have them too. NVML's are
    // left to its own check.
    warnings.extend(report.warnings);
    warnings.retain(|it| !it.contains("untracked"));
    let notes = String::from_iter(warnings.iter().map(|it| format!("; note that {it}")));
    Ok(format!(
        "a kernel of 20 ms that was still running at its finish was recorded as {time}{notes}"
    ))
}
