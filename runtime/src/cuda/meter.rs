//! Running sums of each device's work, for measuring a stretch of the program.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::decode::{Record, RecordContents};
use super::{Watch, current, foreign};
use crate::metric::Unavailable;
use crate::os;
use crate::record::Busy;

/// The sums since the recording began. Neither a pause nor a reset affects them.
#[derive(Default)]
pub(super) struct Meter {
    /// For each device: the time of all work, the time of the kernels, and the number of kernels.
    devices: BTreeMap<u16, [u64; 3]>,
    invalid: u64,
}

impl Meter {
    pub(super) fn add(&mut self, records: &[Record<'_>]) {
        for record in records {
            if !record.is_valid() {
                self.invalid += 1;
                continue;
            }
            let (ns, kernels) = (
                record.end - record.start,
                u64::from(matches!(record.contents, RecordContents::Kernel { .. })),
            );
            let sums = self.devices.entry(record.device).or_default();
            for (sum, more) in sums.iter_mut().zip([ns, ns * kernels, kernels]) {
                *sum = sum.saturating_add(more);
            }
        }
    }
}

/// The running recording's `Watch`, if it has CUPTI and `is_on` accepts it.
fn watch(is_on: fn(&Watch) -> bool) -> Result<Arc<Watch>, Unavailable> {
    let watch = current().clone().filter(|watch| is_on(watch));
    let watch = watch.ok_or_else(|| {
        Unavailable::new(
            "the running recording does not watch this on the GPUs",
            "leave its GPU options on, or measure outside it",
        )
    })?;
    if watch.has_cupti.load(Relaxed) {
        return Ok(watch);
    }
    let reason =
        watch.why_cupti_is_missing.get().cloned().unwrap_or_else(|| "CUPTI has stopped".to_owned());
    Err(Unavailable::new(
        reason,
        "it needs an NVIDIA driver and CUPTI, which `CudaEvents` can do without",
    ))
}

pub(crate) fn sees_allocations() -> Result<(), Unavailable> {
    watch(|watch| watch.options.memory).map(drop)
}

/// Waits until the device has done all that this process gave it.
pub(crate) fn wait(ordinal: u16) -> Result<(), Unavailable> {
    let _busy = Busy::enter();
    wait_for(|device| device == ordinal).map(drop)
}

fn wait_for(is_wanted: impl Fn(u16) -> bool) -> Result<Arc<Watch>, Unavailable> {
    let watch = watch(|watch| watch.options.kernels)?;
    if watch.health.is_past_limit() {
        let remedy = "use CUPTI 13.4 Update 1 or later, or measure in a new process";
        return Err(Unavailable::new("this process has reached its limit of GPU records", remedy));
    }
    let _no_capture = watch.captures.exclude().ok_or_else(|| {
        Unavailable::new("a stream is being captured", "measure the graph's launch")
    })?;
    let contexts = os::lock(&watch.contexts).clone();
    let mut wanted = contexts.into_iter().filter(|&(_, device)| is_wanted(device));
    let is_idle = wanted.all(|(context, _)| foreign::synchronize(context));
    is_idle.then(|| Arc::clone(&watch)).ok_or_else(|| {
        let remedy = "check the results of the function's own launches";
        Unavailable::new("the CUDA driver could not wait for the device", remedy)
    })
}

/// Fetches the work so far. Gives a device's sums, and the records lost on any device.
pub(crate) fn sums(ordinal: u16) -> Result<[u64; 4], Unavailable> {
    let _busy = Busy::enter();
    // CUPTI keeps back a buffer while any record in it is incomplete, on whichever device.
    let watch = wait_for(|_| true)?;
    watch.flush();
    let meter = os::lock(&watch.meter);
    let [ns, kernel_ns, kernels] = meter.devices.get(&ordinal).copied().unwrap_or_default();
    Ok([ns, kernel_ns, kernels, meter.invalid + watch.dropped().load(Relaxed)])
}
