//! A recording's ledger and its watch on the GPUs.

use std::sync::Arc;

use super::Config;
#[cfg(feature = "cuda")]
use crate::gpu::{self, Watch};
use crate::ledger::{self, Device};
use crate::record::Recording;
use crate::record::clock::Rate;
use crate::record::totals::Totals;
use crate::report::{Gpu, Memory};

pub(super) struct Devices {
    recording: Arc<Recording>,
    #[cfg(feature = "cuda")]
    gpus: Option<Arc<Watch>>,
}

/// The devices' part of a report.
#[derive(Default)]
pub(super) struct Sections {
    pub(super) gpu: Option<Gpu>,
    pub(super) memory: Option<Memory>,
    pub(super) warnings: Vec<String>,
}

impl Devices {
    pub(super) fn start(
        recording: &Arc<Recording>,
        config: &Config,
        warnings: &mut Vec<String>,
    ) -> Self {
        if !cfg!(feature = "cuda") && config.gpu == Some(true) {
            warnings
                .push("GPU data is missing: this build lacks opscope's `cuda` feature".to_owned());
        }
        set_ledger_open(true);
        Self {
            recording: Arc::clone(recording),
            #[cfg(feature = "cuda")]
            gpus: (config.gpu != Some(false) && (config.gpu_kernels || config.gpu_memory)).then(
                || {
                    let options = gpu::Options {
                        kernels: config.gpu_kernels,
                        memory: config.gpu_memory,
                        period: config.flush_period,
                    };
                    Watch::start(recording, options)
                },
            ),
        }
    }

    /// Takes in the GPU work that has ended.
    pub(super) fn flush(&self) {
        #[cfg(feature = "cuda")]
        self.gpus.iter().for_each(|gpus| gpus.flush());
    }

    /// Waits for the GPU work in flight, and stops watching.
    pub(super) fn finish(&self) {
        #[cfg(feature = "cuda")]
        self.gpus.iter().for_each(Watch::finish);
    }

    /// Also adds each path's GPU time to `totals`.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(super) fn read(&self, totals: &mut Totals, wall_ns: u64, reset: bool) -> Sections {
        let mut sections = Sections::default();
        #[cfg(feature = "cuda")]
        if let Some(gpus) = &self.gpus {
            sections.gpu = gpus.read(totals, wall_ns, reset, &mut sections.warnings);
        }
        sections.memory = self.memory(&mut sections.warnings);
        sections
    }

    pub(super) fn memory(&self, warnings: &mut Vec<String>) -> Option<Memory> {
        let start = self.recording.start;
        let rate = Rate::between(start, self.recording.clock.anchor());
        ledger::summary(|ticks| rate.ns(ticks.saturating_sub(start.ticks)), &driver_usage, warnings)
    }
}

pub(super) fn set_ledger_open(open: bool) {
    ledger::lock().iter_mut().for_each(|ledger| ledger.set_open(open));
}

/// What the driver counts for this process on a device, or why it cannot say.
pub(crate) fn driver_usage(device: Device) -> Option<Result<u64, String>> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(ordinal) => gpu::driver_usage(ordinal),
        _ => None,
    }
}

/// The locks that a fork must find free. They come after all others.
pub(super) struct ForkLocks {
    ledger: Option<ledger::Locked>,
    #[cfg(feature = "cuda")]
    watch: std::sync::MutexGuard<'static, Option<Arc<Watch>>>,
}

impl ForkLocks {
    pub(super) fn take() -> Self {
        Self {
            #[cfg(feature = "cuda")]
            watch: gpu::current(),
            ledger: ledger::lock(),
        }
    }

    pub(super) fn release_in_child(mut self) {
        // Its threads are gone, and may have held its locks.
        #[cfg(feature = "cuda")]
        std::mem::forget(self.watch.take());
        self.ledger.iter_mut().for_each(|ledger| ledger.set_open(false));
    }
}
