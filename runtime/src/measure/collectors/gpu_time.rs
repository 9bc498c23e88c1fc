//! GPU time, from CUPTI's records.

use super::WantedMetrics;
use crate::measure::{Covers, Device, MetricCollector, Reading, Unavailable, Value};
#[cfg(recording)]
use crate::session::RecordingInUse;

pub(super) const NAMES: [&str; 3] = ["gpu_time", "gpu_kernel_time", "gpu_kernels"];

/// Collects `gpu_time`, the summed time of kernels, copies and memsets; `gpu_kernel_time`, that of
/// the kernels alone; and `gpu_kernels`, their number. It covers all threads and streams.
///
/// It needs the features `enable` and `cuda`, and CUPTI. It uses the running recording, or else
/// starts one of its own that records no site. It waits for the device at both ends of a repeat, so
/// the wall time includes the GPU's work. The default device is `cuda:0`.
#[derive(Debug, Default)]
pub struct GpuTime {
    wanted: WantedMetrics,
    #[cfg(recording)]
    in_use: Option<Result<RecordingInUse, Unavailable>>,
    meters: Vec<Meter>,
}

#[derive(Debug)]
struct Meter {
    ordinal: u16,
    is_running: bool,
    /// The sums at the start, unless something has gone wrong since.
    first: Result<Sums, Unavailable>,
}

/// One for each of [`NAMES`], and then the records that were lost.
type Sums = [u64; 4];

impl GpuTime {
    /// All three metrics.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn of(wanted: WantedMetrics) -> Self {
        Self { wanted, ..Self::default() }
    }

    fn meter(&mut self, device: Device) -> Option<&mut Meter> {
        self.meters.iter_mut().find(|meter| Device::Cuda(meter.ordinal) == device)
    }

    fn outcome(&mut self, device: Device) -> Result<[Value; 3], Unavailable> {
        let meter = if_recording!(
            RecordingInUse::check(&self.in_use)
                .and_then(|()| self.meter(device).ok_or_else(RecordingInUse::ended)),
            Err::<&Meter, _>(super::compiled_out())
        )?;
        let (first, last) = (meter.first.clone()?, watch::sums(meter.ordinal)?);
        let gain = |index: usize| last[index].saturating_sub(first[index]) as f64;
        if gain(3) > 0.0 {
            let reason = format!("CUPTI lost {} records, or gave them no times", gain(3));
            return Err(Unavailable::new(reason, "make fewer calls in each repeat"));
        }
        if last[0] == 0 {
            let remedy = "name the function's device with `Options::devices`";
            return Err(Unavailable::new("no work has been seen on this device", remedy));
        }
        Ok([Value::Duration(gain(0)), Value::Duration(gain(1)), Value::Count(gain(2))])
    }
}

impl MetricCollector for GpuTime {
    fn init(&mut self, devices: &[Device]) {
        let meter = |&device| match device {
            Device::Cuda(ordinal) => Some(Meter { ordinal, is_running: false, first: Ok([0; 4]) }),
            _ => None,
        };
        self.meters = devices.iter().filter_map(meter).collect();
        #[cfg(recording)]
        {
            self.in_use = (!self.meters.is_empty()).then(|| RecordingInUse::take(true));
        }
    }

    fn synchronize(&mut self, device: Device) {
        let Some(meter) = self.meter(device) else {
            return;
        };
        match watch::wait(meter.ordinal) {
            Err(why) => meter.first = Err(why),
            // Fetching records is slow, so it is done here, before any collector has started.
            Ok(()) if !meter.is_running => meter.first = watch::sums(meter.ordinal),
            Ok(()) => {}
        }
    }

    fn start(&mut self, device: Device) -> bool {
        self.meter(device).map(|meter| meter.is_running = true).is_some()
    }

    fn stop(&mut self, device: Device) {
        self.meter(device).into_iter().for_each(|meter| meter.is_running = false);
    }

    fn read(&mut self, device: Device) -> Vec<Reading> {
        let outcome = self.outcome(device);
        let value = |index: usize| outcome.clone().map(|values| values[index].clone());
        self.wanted.pick((0..NAMES.len()).map(|index| Reading::of(NAMES[index], value(index))))
    }

    #[cfg(recording)]
    fn finish(&mut self) {
        self.in_use = None;
    }

    fn default_device(&self) -> Device {
        Device::Cuda(0)
    }

    fn covers(&self) -> Covers {
        Covers::AllThreads
    }

    fn name(&self) -> &str {
        "GpuTime"
    }
}

pub(super) use watch::sees_allocations;

#[cfg(all(recording, feature = "cuda"))]
use crate::cuda::meter as watch;

#[cfg(not(all(recording, feature = "cuda")))]
mod watch {
    use super::{Sums, Unavailable};

    fn lacking<T>() -> Result<T, Unavailable> {
        Err(Unavailable::new(
            "this build cannot watch GPUs",
            "build with `--features opscope/cuda`",
        ))
    }

    pub(super) fn wait(_: u16) -> Result<(), Unavailable> {
        lacking()
    }

    pub(super) fn sums(_: u16) -> Result<Sums, Unavailable> {
        lacking()
    }

    pub(crate) fn sees_allocations() -> Result<(), Unavailable> {
        lacking()
    }
}
