//! What the operating system counts for every thread.

use super::WantedMetrics;
use crate::measure::{Covers, Device, MetricCollector, Reading, Unavailable, Value};
use crate::os;

pub(super) const NAMES: [&str; 4] = ["cpu_time", "page_faults", "context_switches", "preemptions"];

/// Collects `cpu_time`, `page_faults`, `context_switches`, and the `preemptions` among those.
///
/// It needs no permission, and costs two system calls at each end.
#[derive(Debug)]
pub struct Usage {
    wanted: WantedMetrics,
    covers: Covers,
    first: Option<os::Usage>,
    last: Option<os::Usage>,
}

impl Usage {
    /// Covers every thread of the process, and so a pool that the function hands work to.
    pub fn process() -> Self {
        Self::of(WantedMetrics::default(), Covers::AllThreads)
    }

    /// Covers the calling thread alone. It is available on Linux.
    pub fn calling_thread() -> Self {
        Self::of(WantedMetrics::default(), Covers::CallingThread)
    }

    pub(super) fn of(wanted: WantedMetrics, covers: Covers) -> Self {
        Self { wanted, covers, first: None, last: None }
    }
}

impl MetricCollector for Usage {
    fn start(&mut self, device: Device) -> bool {
        if device == Device::Host {
            self.first = os::Usage::at_start(self.covers == Covers::CallingThread);
        }
        device == Device::Host
    }

    fn stop(&mut self, _: Device) {
        self.last = os::Usage::at_end(self.covers == Covers::CallingThread);
    }

    fn read(&mut self, _: Device) -> Vec<Reading> {
        let Some((first, last)) = self.first.zip(self.last) else {
            let why = Unavailable::new(
                "this system does not count it",
                "use Linux, or `Usage::process` on another Unix",
            );
            return self.wanted.pick(NAMES.map(|name| Reading::unavailable(name, why.clone())));
        };
        let gain = |of: fn(os::Usage) -> u64| of(last).saturating_sub(of(first)) as f64;
        let values = [
            Value::Duration(gain(|usage| usage.cpu_ns)),
            Value::Count(gain(|usage| usage.page_faults)),
            Value::Count(gain(|usage| usage.yields + usage.preemptions)),
            Value::Count(gain(|usage| usage.preemptions)),
        ];
        self.wanted.pick(NAMES.into_iter().zip(values).map(|(name, it)| Reading::new(name, it)))
    }

    fn covers(&self) -> Covers {
        self.covers
    }

    fn name(&self) -> &str {
        "Usage"
    }
}
