//! The built-in collectors, and their metrics by name.

mod allocations;
#[cfg(feature = "cudarc")]
mod cuda_events;
mod gpu_time;
mod perf;
mod usage;

pub use allocations::Allocations;
#[cfg(feature = "cudarc")]
pub use cuda_events::CudaEvents;
pub use gpu_time::GpuTime;
pub use perf::PerfCounters;
pub use usage::Usage;

use super::WALL_TIME;
use super::{Covers, MetricCollector, Reading};
use crate::Error;

/// The names that [`collectors`] takes, besides raw CPU events such as `r01c2`.
pub fn metric_names() -> impl Iterator<Item = &'static str> {
    let host = [WALL_TIME].into_iter().chain(usage::NAMES).chain(allocations::NAMES);
    host.chain(gpu_time::NAMES).chain(perf::names())
}

/// The collectors for these metrics, each covering all threads. `wall_time` needs none.
///
/// ```
/// let collectors = opscope::measure::collectors(["cpu_time", "peak_bytes", "cache_misses"])?;
/// # Ok::<(), opscope::Error>(())
/// ```
///
/// # Errors
/// If a name is unknown. The error lists the valid ones.
pub fn collectors(
    names: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Vec<Box<dyn MetricCollector>>, Error> {
    Ok(covering(&checked(names, metric_names)?, Covers::AllThreads))
}

/// Makes the collectors for these metrics. The most exact come last, and so start and stop closest to the function.
pub(super) fn covering(names: &[String], covers: Covers) -> Vec<Box<dyn MetricCollector>> {
    let among = |known: &[&str]| {
        let chosen = names.iter().filter(|name| known.contains(&name.as_str()));
        Some(WantedMetrics(Some(chosen.cloned().collect())))
            .filter(|wanted| wanted.0 != Some(Vec::new()))
    };
    let events: Vec<_> = names.iter().filter(|name| perf::knows(name)).cloned().collect();
    let built: [Option<Box<dyn MetricCollector>>; 4] = [
        among(&gpu_time::NAMES).map(|wanted| Box::new(GpuTime::of(wanted)) as _),
        among(&allocations::NAMES).map(|wanted| Box::new(Allocations::of(wanted)) as _),
        among(&usage::NAMES).map(|wanted| Box::new(Usage::of(wanted, covers)) as _),
        (!events.is_empty()).then(|| Box::new(PerfCounters::of(events, covers)) as _),
    ];
    built.into_iter().flatten().collect()
}

/// Each name once, in our spelling: `perf`'s `cache-misses` is `cache_misses`.
pub(super) fn checked<V: Iterator<Item = &'static str>>(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    valid: fn() -> V,
) -> Result<Vec<String>, Error> {
    let mut checked = Vec::new();
    for given in names {
        let name = given.as_ref().trim().to_ascii_lowercase().replace('-', "_");
        if !valid().any(|valid| valid == name) && !perf::knows(&name) {
            let valid = Vec::from_iter(valid()).join(", ");
            let expected = format!("one of {valid}, or a raw CPU event such as r01c2");
            return Err(Error::setting("metric", given.as_ref(), expected));
        } else if !checked.contains(&name) {
            checked.push(name);
        }
    }
    Ok(checked)
}

/// The metrics that were asked for by name. The default is all that a collector has.
#[derive(Debug, Default)]
struct WantedMetrics(Option<Vec<String>>);

impl WantedMetrics {
    fn pick(&self, readings: impl IntoIterator<Item = Reading>) -> Vec<Reading> {
        let is_wanted = |it: &Reading| self.0.as_ref().is_none_or(|names| names.contains(&it.name));
        readings.into_iter().filter(is_wanted).collect()
    }
}

/// Why a collector that needs a recording has no readings.
#[cfg(not(recording))]
fn compiled_out() -> super::Unavailable {
    let remedy = if cfg!(opscope_off) {
        "build without `--cfg opscope_off`"
    } else {
        "build with `--features opscope/enable`"
    };
    super::Unavailable::new("it needs the recorder, which is compiled out", remedy)
}
