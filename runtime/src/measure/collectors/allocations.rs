//! Allocations, from the memory ledger.

use super::WantedMetrics;
use crate::measure::{Covers, Device, MetricCollector, Reading, Unavailable, Value};
#[cfg(recording)]
use crate::{
    ledger::{Tallied, Tally},
    memory,
    record::Busy,
    session::RecordingInUse,
};

pub(super) const NAMES: [&str; 3] = ["allocations", "allocated_bytes", "peak_bytes"];

/// Collects `allocations`, `allocated_bytes`, and `peak_bytes` above what was live at the start, on
/// each device and from all threads.
///
/// It reads the memory ledger, so it needs the `enable` feature, and on the host a
/// [`TrackingAllocator`](crate::memory::TrackingAllocator). It uses the running recording, or else
/// starts one of its own that records no site.
#[derive(Debug, Default)]
pub struct Allocations {
    wanted: WantedMetrics,
    #[cfg(recording)]
    in_use: Option<Result<RecordingInUse, Unavailable>>,
    #[cfg(recording)]
    accounts: Vec<RunningTally>,
}

#[cfg(recording)]
#[derive(Debug)]
struct RunningTally {
    device: Device,
    /// The smallest allocation on the device that reaches the ledger, or why none does.
    threshold: Result<usize, Unavailable>,
    running: Option<Tally>,
    ended: Option<Tallied>,
}

impl Allocations {
    /// All three metrics.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn of(wanted: WantedMetrics) -> Self {
        let mut all = Self::new();
        all.wanted = wanted;
        all
    }
}

#[cfg(recording)]
impl Allocations {
    fn account(&mut self, device: Device) -> Option<&mut RunningTally> {
        self.accounts.iter_mut().find(|account| account.device == device)
    }

    /// The figures, and a note on what they leave out.
    fn outcome(&mut self, device: Device) -> Result<(Tallied, Option<String>), Unavailable> {
        RecordingInUse::check(&self.in_use)?;
        let account = self.account(device).ok_or_else(RecordingInUse::ended)?;
        let tallied = account.ended.take().ok_or_else(RecordingInUse::ended)?;
        let note = match &account.threshold {
            Ok(0 | 1) => None,
            Ok(threshold) => Some(format!("blocks under {threshold} bytes are not counted")),
            Err(why) if tallied.was_ever_fed => {
                Some(format!("only pools and tagged buffers are counted, because {}", why.reason))
            }
            Err(why) => return Err(why.clone()),
        };
        Ok((tallied, note))
    }
}

#[cfg(recording)]
fn threshold(device: Device) -> Result<usize, Unavailable> {
    if device != Device::Host {
        return super::gpu_time::sees_allocations().map(|()| 0);
    }
    memory::tracking_threshold().ok_or_else(|| {
        Unavailable::new(
            "the host's allocator is not tracked",
            "make `opscope::memory::TrackingAllocator` the `#[global_allocator]`",
        )
    })
}

impl MetricCollector for Allocations {
    #[cfg(recording)]
    fn init(&mut self, devices: &[Device]) {
        self.in_use =
            Some(RecordingInUse::take(devices.iter().any(|&device| device != Device::Host)));
        let _busy = Busy::enter();
        let account = |&device| RunningTally {
            device,
            threshold: threshold(device),
            running: None,
            ended: None,
        };
        self.accounts = devices.iter().map(account).collect();
    }

    fn start(&mut self, device: Device) -> bool {
        if_recording!(
            self.account(device).map(|account| account.running = Tally::begin(device)).is_some(),
            true
        )
    }

    fn stop(&mut self, device: Device) {
        #[cfg(recording)]
        if let Some(account) = self.account(device) {
            account.ended = account.running.take().and_then(Tally::end);
        }
    }

    fn read(&mut self, device: Device) -> Vec<Reading> {
        #[cfg(not(recording))]
        let readings = NAMES.map(|name| Reading::unavailable(name, super::compiled_out()));
        #[cfg(recording)]
        let readings = match self.outcome(device) {
            Ok((tallied, note)) => [
                Reading::new(NAMES[0], Value::Count(tallied.allocations as f64)),
                Reading::new(NAMES[1], Value::Bytes(tallied.bytes as f64)),
                Reading::new(NAMES[2], Value::Bytes(tallied.peak as f64)).peak(),
            ]
            .map(|reading| note.iter().fold(reading, Reading::note)),
            Err(why) => NAMES.map(|name| Reading::unavailable(name, why.clone())),
        };
        self.wanted.pick(readings)
    }

    #[cfg(recording)]
    fn finish(&mut self) {
        self.in_use = None;
    }

    fn covers(&self) -> Covers {
        Covers::AllThreads
    }

    fn name(&self) -> &str {
        "Allocations"
    }
}
