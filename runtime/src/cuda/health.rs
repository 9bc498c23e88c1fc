//! Whether CUPTI is still giving us every record, and what the report says if it is not.
//!
//! Another tool can start tracing without subscribing. That tool then gets all the buffers, and we are not told.
//! The only sign is that our launches stop getting records. The atomics here order no other memory.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::os;

/// This many launches in a row with no record mean that records are being lost. A few are normal: a copy of no
/// bytes, or an empty graph, gives none.
const TOO_MANY_UNANSWERED: u64 = 8;

#[derive(Default)]
pub(super) struct Health {
    /// The launches that should give a record, counted since the last record arrived.
    unanswered: AtomicU64,
    has_records: AtomicBool,
    has_foreign_buffer: AtomicBool,
    is_past_limit: AtomicBool,
    unreadable: AtomicU64,
    warnings: Mutex<Vec<String>>,
}

impl Health {
    pub(super) fn note_launch(&self) {
        self.unanswered.fetch_add(1, Relaxed);
    }

    pub(super) fn note_failed_launch(&self) {
        let _ = self.unanswered.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }

    pub(super) fn note_records(&self) {
        self.has_records.store(true, Relaxed);
        self.unanswered.store(0, Relaxed);
    }

    pub(super) fn note_buffer(&self, is_ours: bool) {
        if !is_ours && !self.has_foreign_buffer.swap(true, Relaxed) {
            self.warn("another tool was already tracing with CUPTI: it has lost its records, and some of its work may be counted here");
        }
    }

    pub(super) fn note_limit(&self, limit: u64) {
        self.is_past_limit.store(true, Relaxed);
        self.warn(&format!("GPU times stop early: this process has reached its limit of {limit} records, and each later launch counts as one dropped record. CUPTI before 13.4 Update 1 uses ever more CPU in a long trace, and 13.0 is reported to leak GPU memory; use a newer one, or set OPSCOPE_GPU_RECORD_LIMIT"));
    }

    pub(super) fn is_past_limit(&self) -> bool {
        self.is_past_limit.load(Relaxed)
    }

    pub(super) fn note_unreadable_record(&self) {
        self.unreadable.fetch_add(1, Relaxed);
    }

    /// Adds the warning for a fatal error, and returns a lower bound on the records that were lost.
    pub(super) fn note_fatal_error(&self, cause: &str) -> u64 {
        self.warn(&format!("GPU data stops early: CUPTI has shut itself down ({cause})"));
        self.unanswered.swap(0, Relaxed).max(1)
    }

    /// Decides how many launches were lost, and whether another tool is tracing. Call it once all records have been
    /// fetched.
    pub(super) fn judge_delivery(&self) -> Delivery {
        let unanswered = self.unanswered.swap(0, Relaxed);
        if self.is_past_limit() {
            // Our tracing is off already, and there would be no sign of a tool that has started its own since.
            return Delivery { lost: unanswered, is_ours: false };
        }
        let is_diverted = unanswered >= TOO_MANY_UNANSWERED;
        let has_records = self.has_records.load(Relaxed);
        if unanswered > 0 && !has_records {
            self.warn("GPU data is missing: CUPTI gave no record of any launch; it may be older than the GPU, or another tool may have taken its buffers");
        } else if is_diverted {
            self.warn(&format!("GPU data stops early: the last {unanswered} launches got no record; another tool, such as torch.profiler, may have taken CUPTI's buffers"));
        }
        Delivery {
            lost: if is_diverted || !has_records { unanswered } else { 0 },
            is_ours: !is_diverted && !self.has_foreign_buffer.load(Relaxed),
        }
    }

    /// Adds a warning to the report, unless that has it.
    pub(super) fn warn(&self, warning: &str) {
        let mut warnings = os::lock(&self.warnings);
        if !warnings.iter().any(|known| known == warning) {
            warnings.push(warning.to_owned());
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = os::lock(&self.warnings).clone();
        match self.unreadable.load(Relaxed) {
            0 => {}
            count => warnings.push(format!("buffers from CUPTI with an incomplete record, after which the rest could not be read: {count}")),
        }
        warnings
    }
}

pub(super) struct Delivery {
    pub(super) lost: u64,
    /// Whether no other tool seems to be tracing, so that tracing may be switched off.
    pub(super) is_ours: bool,
}
