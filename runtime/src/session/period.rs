//! The stretches of time that reports cover.
//!
//! `take_report` ends the report's period, and `switch_trace` ends the trace file's. The threads' statistics can be
//! reset only for all periods at once. So whichever call resets them adds what it took to every period.

use opscope_format::totals::Totals;

use crate::report::Lost;

#[derive(Clone, Default)]
pub(super) struct Period {
    /// The clock's nanoseconds at its start.
    pub(super) since_ns: u64,
    /// What the recording had lost by then.
    pub(super) lost_before: Lost,
    /// The period's statistics, apart from what the threads have counted since their last reset.
    pub(super) totals: Totals,
}

pub(super) struct Periods {
    pub(super) report: Period,
    /// None if there is no trace.
    pub(super) trace: Option<Period>,
    /// The whole recording, which a live folder shows. None if there is no folder.
    pub(super) whole: Option<Period>,
    /// Whether the threads' statistics have ever been reset. Until then all the periods are the same.
    pub(super) have_parted: bool,
}

impl Periods {
    pub(super) fn new(since_ns: u64, has_trace: bool, has_folder: bool) -> Self {
        let report = Period { since_ns, ..Period::default() };
        let [trace, whole] = [has_trace, has_folder].map(|has| has.then(|| report.clone()));
        Self { trace, whole, report, have_parted: false }
    }

    /// Adds statistics that have been taken from the threads.
    pub(super) fn add(&mut self, taken: &Totals) {
        self.have_parted = true;
        self.report.totals.add(taken);
        self.trace.iter_mut().chain(&mut self.whole).for_each(|period| period.totals.add(taken));
    }
}

impl Period {
    /// The period so far, with `counted` added: what the threads have counted since their last reset.
    pub(super) fn with(&self, mut counted: Totals) -> Self {
        counted.add(&self.totals);
        Self { since_ns: self.since_ns, lost_before: self.lost_before.clone(), totals: counted }
    }

    /// Gives this period, and begins the next.
    pub(super) fn end(&mut self, now_ns: u64, lost: Lost) -> Self {
        let next = Self { since_ns: now_ns, lost_before: lost, totals: Totals::default() };
        std::mem::replace(self, next)
    }

    /// The part of the recording's loss that falls in this period.
    pub(super) fn share_of(&self, mut lost: Lost) -> Lost {
        let before = &self.lost_before;
        lost.events = lost.events.saturating_sub(before.events);
        lost.gpu_records = lost.gpu_records.saturating_sub(before.gpu_records);
        lost.invalid_gpu_records =
            lost.invalid_gpu_records.saturating_sub(before.invalid_gpu_records);
        lost
    }
}
