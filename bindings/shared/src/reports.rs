//! The last finished recording's report, for a language whose caller holds none.

use opscope::Report;

use crate::PerProcess;

static FINISHED: PerProcess<Option<Report>> = PerProcess::new(|_| None);

/// Keeps the report of a recording that has just finished.
pub fn keep(report: Report) {
    *FINISHED.lock() = Some(report);
}

/// The running recording's report, or else the last one's.
pub fn latest(reset: bool) -> Report {
    let report = if reset { opscope::take_report() } else { opscope::report() };
    // Whatever recording the runtime still has a report of is the newest.
    if report.process.is_some() { report } else { FINISHED.lock().clone().unwrap_or(report) }
}
