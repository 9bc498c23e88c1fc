//! Whether CUPTI is still giving us every record, and what the report says if it is not.
//!
//! Any tool can start tracing without subscribing. It then gets all the buffers, and we are not told.
//! The only sign is that launches stop getting records. The atomics here order nothing else.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::os;

/// A copy of no bytes, or an empty graph, gives no record. This many in a row are no such accident.
const TOO_MANY_UNANSWERED: u64 = 8;

#[derive(Default)]
pub(super) struct Health {
    /// Launches that must give a record, since any record last came.
    unanswered: AtomicU64,
    has_records: AtomicBool,
    has_foreign_buffer: AtomicBool,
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

    pub(super) fn note_unreadable_record(&self) {
        self.unreadable.fetch_add(1, Relaxed);
    }

    /// Gives the least number of records that were lost.
    pub(super) fn note_fatal_error(&self, cause: &str) -> u64 {
        self.warn(&format!("GPU data stops early: CUPTI has shut itself down ({cause})"));
        self.unanswered.swap(0, Relaxed).max(1)
    }

    /// To be asked once all records have been fetched. Gives the launches that were lost.
    pub(super) fn judge_delivery(&self) -> Delivery {
        let unanswered = self.unanswered.swap(0, Relaxed);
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
