//! The parts of a session that follow devices: the memory ledger, the recording's GPU work, and the `Watch` that gets such
//! work from CUPTI.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Config;
#[cfg(feature = "cuda")]
use crate::cuda::{self, Watch};
use crate::ledger::{self, Device};
use crate::record::Recording;
use crate::report::Memory;
use opscope_format::clock::Rate;
use opscope_format::report::editing;
use opscope_format::totals::GpuTotals;

pub(super) struct Devices {
    recording: Arc<Recording>,
    #[cfg(feature = "cuda")]
    gpus: Option<Arc<Watch>>,
}

impl Devices {
    pub(super) fn start(
        recording: &Arc<Recording>,
        config: &Config,
        warnings: &mut Vec<String>,
    ) -> Self {
        if !cfg!(any(feature = "cuda", feature = "wgpu")) && config.gpu == Some(true) {
            warnings
                .push("GPU data is missing: this build lacks opscope's `cuda` feature".to_owned());
        }
        let is_on = config.gpu != Some(false);
        recording.gpu.takes_work.store(is_on && config.gpu_kernels, Relaxed);
        recording.gpu.takes_blocks.store(is_on && config.gpu_memory, Relaxed);
        set_ledger_open(true);
        Self {
            recording: Arc::clone(recording),
            #[cfg(feature = "cuda")]
            gpus: (is_on && (config.gpu_kernels || config.gpu_memory)).then(|| {
                let options = cuda::Options {
                    kernels: config.gpu_kernels,
                    memory: config.gpu_memory,
                    is_asked_for: config.gpu == Some(true),
                    record_limit: config.gpu_record_limit,
                    teardown: config.gpu_teardown,
                    period: config.flush_period,
                    // A failure is ignored here, because the finish reports it again.
                    save_outputs: || drop(super::dump()),
                };
                Watch::start(recording, options)
            }),
        }
    }

    /// Takes in the GPU work that has ended.
    pub(super) fn flush(&self) {
        #[cfg(feature = "cuda")]
        self.gpus.iter().for_each(|gpus| gpus.flush());
    }

    /// Marks the start of the finish. Returns whether [`Self::finish`] will call foreign code that could crash or
    /// hang.
    pub(super) fn begin_finish(&self) -> bool {
        #[cfg(feature = "cuda")]
        if let Some(gpus) = &self.gpus {
            return gpus.begin_finish();
        }
        false
    }

    /// Waits for the GPU work in flight, and stops watching.
    pub(super) fn finish(&self) {
        #[cfg(feature = "cuda")]
        self.gpus.iter().for_each(|gpus| gpus.finish());
        // Only the program can wait for this work: a poll from here would run its callbacks.
        let reason =
            "the recording ended before its times were read: wait for the device before the finish";
        self.recording.lose_gpu_work(self.recording.gpu.pending.swap(0, Relaxed), reason);
    }

    /// Detaches CUPTI, if that was asked for. It is the riskiest step, so it comes after all outputs have been
    /// written.
    pub(super) fn tear_down(&self) {
        #[cfg(feature = "cuda")]
        self.gpus.iter().for_each(|gpus| gpus.tear_down());
    }

    /// The GPU work since the last reset.
    pub(super) fn gpu_totals(&self, reset: bool) -> GpuTotals {
        self.recording.gpu.totals(reset)
    }

    /// Adds the memory section, and the devices' warnings.
    pub(super) fn add_to(&self, report: &mut crate::Report) {
        #[cfg(feature = "cuda")]
        self.gpus.iter().for_each(|gpus| gpus.warn(&mut report.warnings));
        self.recording.gpu.warn(&mut report.warnings);
        editing::withhold_doubtful_rates(report);
        report.memory = self.memory(&mut report.warnings);
    }

    pub(super) fn memory(&self, warnings: &mut Vec<String>) -> Option<Memory> {
        let start = self.recording.start;
        let rate = Rate::between(start, self.recording.anchor());
        ledger::summary(
            &self.recording.catalog,
            |ticks| rate.ns(ticks.saturating_sub(start.ticks)),
            &driver_usage,
            warnings,
        )
    }
}

pub(super) fn set_ledger_open(open: bool) {
    ledger::lock().iter_mut().for_each(|ledger| ledger.set_open(open));
}

/// What the driver counts for this process on a device, or why it cannot say.
pub(crate) fn driver_usage(device: Device) -> Option<Result<u64, String>> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(ordinal) => cuda::driver_usage(ordinal),
        _ => None,
    }
}

/// The locks of the GPU watch and the ledger, held across a fork. They come last in the lock order.
pub(super) struct ForkLocks {
    ledger: Option<ledger::LockedForFork>,
    #[cfg(feature = "cuda")]
    watch: crate::os::Guard<'static, Option<Arc<Watch>>>,
}

impl ForkLocks {
    pub(super) fn take() -> Self {
        Self {
            #[cfg(feature = "cuda")]
            watch: cuda::current(),
            ledger: ledger::lock_for_fork(),
        }
    }

    #[cfg_attr(not(feature = "cuda"), expect(unused_mut))]
    pub(super) fn release_in_child(mut self) {
        // The parent's watch is leaked. Its threads are gone, and may have held its locks.
        #[cfg(feature = "cuda")]
        {
            std::mem::forget(self.watch.take());
            cuda::outdate_copies();
        }
        self.ledger.into_iter().for_each(ledger::LockedForFork::close_in_child);
    }
}
