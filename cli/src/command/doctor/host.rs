//! The checks that need no GPU.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use opscope::Config;
use opscope::measure::{self, Options};
use opscope_format::report::sampled::Sampling;
use opscope_format::report::units;

use super::check::{Check, Status, event};
use crate::sample::{DEFAULT_RATE, Refusal, Sampler};
use crate::trace::{Analysis, Profile};

pub fn clock() -> Check {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let source = std::fs::read_to_string(SOURCE).ok().map(|it| it.trim().to_owned());
    let remedy = format!("if the kernel offers the processor's own counter, select it in {SOURCE}");
    let span_ns = match time_spans() {
        Ok(ns) => ns,
        Err(error) => {
            return Check::new("clock", Status::Failed, format!("{error:#}")).with_remedy(remedy);
        }
    };
    let detail = format!("it agrees with the system's, and an empty span costs {span_ns} ns");
    match source.filter(|it| it != "tsc" && it != "arch_sys_counter") {
        None => Check::new("clock", Status::Ok, detail),
        Some(source) => {
            let detail =
                format!("{detail}; the kernel uses {source}, which can make spans cost more");
            Check::new("clock", Status::Ok, detail).with_remedy(remedy)
        }
    }
}

/// Checks one span against the system's clock, and returns the cost of an empty span.
fn time_spans() -> Result<u128> {
    const SPANS: u32 = 10_000;
    let (profiler, outside) = (Config::new().gpu(false).start()?, Instant::now());
    let (least, cost) = {
        let _scope = event("sleep").enter();
        let (inside, empty) = (Instant::now(), event("empty"));
        let round = |_| {
            let start = Instant::now();
            (0..SPANS).for_each(|_| drop(empty.enter()));
            start.elapsed() / SPANS
        };
        let cost = (0..5).map(round).min().unwrap_or_default();
        std::thread::sleep(Duration::from_millis(50));
        (inside.elapsed(), cost)
    };
    // However the thread was held up, the span is no shorter than `least` and no longer than `most`.
    let (most, report) = (outside.elapsed(), profiler.finish()?);
    let ns = report.row("sleep").context("this build of opscope records nothing")?.total_ns;
    if !(least.mul_f64(0.999)..=most.mul_f64(1.001)).contains(&Duration::from_nanos(ns)) {
        bail!(
            "a span of {} was recorded as {}",
            units::time(least.as_nanos() as u64),
            units::time(ns)
        );
    }
    Ok(cost.as_nanos())
}

pub fn perf_events() -> Check {
    const NAME: &str = "perf_events";
    let count = || {
        let work = || (0..10_000_u64).map(std::hint::black_box).sum::<u64>();
        opscope::profile_function(
            work,
            &mut measure::collectors(["instructions"])?,
            &Options::new(),
        )
    };
    match count().map(|it| it.metric("instructions").and_then(|it| it.unavailable.clone())) {
        Ok(None) => Check::new(NAME, Status::Ok, "the processor's counters can be read"),
        Ok(Some(why)) => Check::new(NAME, Status::Absent, why.reason).with_remedy(why.remedy),
        Err(error) => Check::new(NAME, Status::Failed, error.to_string()),
    }
}

/// Samples a short program, as `opscope run --sample` would.
pub fn sampling(this_command: &[OsString]) -> Check {
    const NAME: &str = "sampling";
    match sample_a_spin(this_command) {
        Ok(sampling) if sampling.samples > sampling.cut_stacks => {
            let detail = format!("`--sample` works: {}", sampling.summary());
            let check = Check::new(NAME, Status::Ok, detail);
            if sampling.has_kernel {
                return check;
            }
            check.with_remedy(
                "to sample time in the kernel too, run `sudo sysctl kernel.perf_event_paranoid=1`",
            )
        }
        Ok(sampling) => Check::new(
            NAME,
            Status::Failed,
            format!("no stack could be read: {}", sampling.summary()),
        ),
        Err(error) => match error.downcast::<Refusal>() {
            Ok(Refusal { reason, remedy }) => {
                Check::new(NAME, Status::Absent, reason).with_remedy(remedy)
            }
            Err(error) => Check::new(NAME, Status::Absent, format!("{error:#}")),
        },
    }
}

fn sample_a_spin(this_command: &[OsString]) -> Result<Sampling> {
    let sampler = Sampler::start(DEFAULT_RATE, &std::env::temp_dir(), None)?;
    let (program, arguments) =
        this_command.split_first().context("the command cannot start itself")?;
    let mut command = Command::new(program);
    command.args(arguments).args(["doctor", "--spin"]);
    sampler.spawn(command)?.wait()?;
    let profile = Profile::load_all(&[sampler.finish()?], &Analysis::default())?;
    profile.report.sampling.context("the samples cannot be read back")
}

/// What that program does. It counts steps and not time, so that it is sampled however busy the machine is.
pub fn spin() {
    for step in 0..50_000_000_u64 {
        std::hint::black_box(step);
    }
}

pub fn live_folder(folder: &Path) -> Check {
    const NAME: &str = "live_folder";
    const REMEDY: &str = "put the live folder on tmpfs, such as /dev/shm";
    // A recording makes its folder if that is missing. The check must leave nothing behind.
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(&folder);
    let record = || {
        let trial = tempfile::Builder::new().prefix(".opscope-doctor").tempdir_in(existing)?;
        let profiler = Config::new().gpu(false).dir(trial.path()).start()?;
        drop(event("trial").enter());
        anyhow::Ok(profiler.finish()?.warnings)
    };
    let shown = folder.display();
    match record() {
        Err(error) => {
            Check::new(NAME, Status::Failed, format!("cannot record into {shown}: {error}"))
                .with_remedy("choose a folder that you can write to, such as one under /dev/shm")
        }
        Ok(warnings) if !warnings.is_empty() => {
            Check::new(NAME, Status::Absent, warnings.join("; ")).with_remedy(REMEDY)
        }
        Ok(_) if is_in_memory(existing) => Check::new(
            NAME,
            Status::Ok,
            format!("{shown} is on tmpfs, and a recording there survives a kill"),
        ),
        Ok(_) => {
            let detail = format!(
                "a recording in {shown} survives a kill, but a disk can stall a thread for some milliseconds"
            );
            Check::new(NAME, Status::Ok, detail)
                .with_remedy(format!("where latency matters, {REMEDY}"))
        }
    }
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    use nix::sys::statfs::{TMPFS_MAGIC, statfs};
    statfs(folder).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}
