//! Measuring one function, against known answers. It runs with `enable` and `perf`, and without.

mod allocations;
#[cfg(feature = "enable")]
mod attached;
mod calls;
mod outputs;
#[cfg(target_os = "linux")]
mod system;
#[cfg(feature = "enable")]
mod variants;

use std::alloc::System;

use opscope::measure::{Device, Measurement, MetricCollector, Options, Reading};
use opscope::memory::TrackingAllocator;

/// Above anything that the test harness allocates on its own threads.
const THRESHOLD: usize = 128 << 10;
const MIB: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(System, THRESHOLD);

/// Waits until no other test is measuring: many metrics cover the whole process.
#[cfg(feature = "enable")]
fn turn() -> opscope_tests::Bench {
    opscope_tests::Bench::take()
}

#[cfg(not(feature = "enable"))]
fn turn() -> std::sync::MutexGuard<'static, ()> {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn exactly(warm_up: u64, repeats: usize, calls: u64) -> Options {
    Options::new().warm_up(warm_up).repeats(repeats).calls(calls)
}

/// Gives what its closure does, on the host.
struct Scripted<F>(F);

impl<F: FnMut() -> Vec<Reading>> MetricCollector for Scripted<F> {
    fn start(&mut self, device: Device) -> bool {
        device == Device::Host
    }

    fn stop(&mut self, _: Device) {}

    fn read(&mut self, _: Device) -> Vec<Reading> {
        self.0()
    }
}

/// Checks that a metric has no figure in any form, and gives the reason and the remedy.
#[track_caller]
fn unavailable(result: &Measurement, name: &str) -> String {
    let metric = result.metric(name).unwrap();
    let Some(why) = &metric.unavailable else { panic!("{name} is available in\n{result}") };
    assert!(metric.samples.is_empty() && metric.statistics.is_none());
    let table = format!("{result:1000}");
    let line = table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(line.contains("unavailable") && table.contains(&why.to_string()), "{table}");
    why.to_string()
}
