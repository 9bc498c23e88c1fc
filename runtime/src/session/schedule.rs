//! Which steps are recorded.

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
