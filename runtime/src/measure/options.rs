//! How often a function is called, and what happens between the calls.

use std::time::Duration;

use super::Device;
use crate::Error;

const DEFAULT_MIN_TIME: Duration = Duration::from_millis(10);

/// The options of a measurement.
///
/// ```
/// use std::time::Duration;
///
/// let options = opscope::measure::Options::new()
///     .name("gemm 256")
///     .warm_up(3)
///     .repeats(30)
///     .min_time(Duration::from_millis(50));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) name: String,
    pub(super) warm_up: u64,
    calls: Option<u64>,
    pub(super) repeats: usize,
    min_time: Option<Duration>,
    pub(super) cool_down: Duration,
    pub(super) repeats_per_cool_down: usize,
    pub(super) flush_bytes: usize,
    pub(super) devices: Vec<Device>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// Ten calls to warm up, then ten repeats of at least 10 ms each.
    pub fn new() -> Self {
        Self {
            name: "function".to_owned(),
            warm_up: 10,
            calls: None,
            repeats: 10,
            min_time: None,
            cool_down: Duration::ZERO,
            repeats_per_cool_down: 1,
            flush_bytes: 0,
            devices: Vec::new(),
        }
    }

    /// What tables call the function.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Calls that are made first, and not measured.
    pub fn warm_up(self, calls: u64) -> Self {
        Self { warm_up: calls, ..self }
    }

    /// Calls in each repeat: exactly these, unless a [`min_time`](Self::min_time) is given too.
    pub fn calls(self, calls: u64) -> Self {
        Self { calls: Some(calls), ..self }
    }

    /// Samples to take. Each is the mean over one repeat's calls.
    pub fn repeats(self, repeats: usize) -> Self {
        Self { repeats, ..self }
    }

    /// A repeat that takes less is discarded, and made again with more calls.
    ///
    /// The default is 10 ms. It is zero where [`calls`](Self::calls) are given, and where a set-up
    /// step or a cache flush is, so that every call feels those.
    pub fn min_time(self, min_time: Duration) -> Self {
        Self { min_time: Some(min_time), ..self }
    }

    /// Sleeps for `pause` after every `repeats` repeats, but not after the last.
    pub fn cool_down(self, pause: Duration, repeats: usize) -> Self {
        Self { cool_down: pause, repeats_per_cool_down: repeats, ..self }
    }

    /// Before each repeat, rewrites a buffer of this size to empty the CPU's caches. Make it a few
    /// times the size of the largest.
    pub fn flush_cache(self, bytes: usize) -> Self {
        Self { flush_bytes: bytes, ..self }
    }

    /// The devices that collectors are offered. The default is the host and each collector's own.
    pub fn devices(self, devices: impl IntoIterator<Item = Device>) -> Self {
        Self { devices: devices.into_iter().collect(), ..self }
    }

    /// Checks the options. Returns the number of calls in the first repeat, and the least time of a repeat.
    pub(super) fn pace(&self, has_setup: bool) -> Result<(u64, Duration), Error> {
        let counts = [
            ("repeats", self.repeats == 0),
            ("calls", self.calls == Some(0)),
            ("repeats between cool-downs", self.repeats_per_cool_down == 0),
        ];
        if let Some((setting, _)) = counts.into_iter().find(|&(_, is_zero)| is_zero) {
            return Err(Error::setting(setting, 0, "1 or more"));
        }
        let is_fixed = self.calls.is_some() || has_setup || self.flush_bytes > 0;
        let default = if is_fixed { Duration::ZERO } else { DEFAULT_MIN_TIME };
        Ok((self.calls.unwrap_or(1), self.min_time.unwrap_or(default)))
    }
}
