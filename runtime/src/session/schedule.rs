//! Which steps are recorded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Who says that a step has ended.
#[derive(Clone, Copy)]
pub(crate) enum Stepper {
    Program,
    /// A framework's hook, which counts only until the program ends a step itself.
    Framework,
}

/// How many steps each stepper has ended. They change only under the lifecycle's lock.
#[derive(Default)]
pub(super) struct Steps {
    by_program: AtomicU64,
    by_framework: AtomicU64,
}

impl Steps {
    /// Gives whether it counts.
    pub(super) fn end_one(&self, stepper: Stepper) -> bool {
        match stepper {
            Stepper::Program => self.by_program.fetch_add(1, Relaxed),
            Stepper::Framework if self.by_program.load(Relaxed) > 0 => return false,
            Stepper::Framework => self.by_framework.fetch_add(1, Relaxed),
        };
        true
    }

    pub(super) fn ended(&self) -> u64 {
        match self.by_program.load(Relaxed) {
            0 => self.by_framework.load(Relaxed),
            own => own,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) skip: u64,
    pub(super) record: u64,
    /// Zero for no end.
    pub(super) repeat: u64,
}

impl Schedule {
    pub(super) fn skips(self, step: u64) -> bool {
        let cycle = self.skip.saturating_add(self.record).max(1);
        step % cycle < self.skip || (self.repeat > 0 && step / cycle >= self.repeat)
    }
}
