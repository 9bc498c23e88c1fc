//! The marks and the errors of times that were estimated, under a budget for overhead.

use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::{Report, units};

/// How far a row's or a path's times may be from the times that its calls took.
///
/// A caller has one too if only its children were estimated, because its self time is then an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// Calls that were counted and not timed. If there are any, every time and rate of the row is an estimate.
    pub untimed: u64,
    /// The error of the total, either way. It is zero if the total is exact.
    pub total_error_ns: u64,
    /// The error of the self time.
    pub self_error_ns: u64,
}

impl Estimate {
    /// The estimate for the sum of two rows. Their errors may have one cause, so they add up in full.
    pub(super) fn sum(left: Option<Self>, right: Option<Self>) -> Option<Self> {
        super::merge::either(left, right, |left, right| Self {
            untimed: left.untimed.saturating_add(right.untimed),
            total_error_ns: left.total_error_ns.saturating_add(right.total_error_ns),
            self_error_ns: left.self_error_ns.saturating_add(right.self_error_ns),
        })
    }
}

/// A figure that comes from the calls' durations, with a `~` before it if some were not timed.
pub fn mark_total(estimate: Option<Estimate>, figure: String) -> String {
    mark_self(estimate.filter(|it| it.untimed > 0), figure)
}

/// A figure that comes from self time, with a `~` before it if that is an estimate.
pub fn mark_self(estimate: Option<Estimate>, figure: String) -> String {
    if estimate.is_some() && !figure.is_empty() { format!("~{figure}") } else { figure }
}

impl Report {
    /// The table of errors.
    pub(super) fn errors(&self) -> Grid {
        let (rows, mut grid) = self.section("Estimated (~)", |row| row.estimate.is_some());
        let estimates = rows.iter().map(|row| (row.count, row.estimate.unwrap_or_default()));
        let error =
            |ns| if ns == 0 { "exact".to_owned() } else { format!("±{}", units::time(ns)) };
        let timed =
            estimates.clone().map(|(count, it)| count.saturating_sub(it.untimed).to_string());
        grid.figures("Timed calls", 1, timed)
            .figures("Total", 0, estimates.clone().map(|(_, it)| error(it.total_error_ns)))
            .figures("Self", 0, estimates.map(|(_, it)| error(it.self_error_ns)));
        grid
    }

    /// A sentence for any output that shows estimated times.
    pub(super) fn estimate_caution(&self) -> Option<String> {
        let rows = self.rows.iter().filter_map(|row| Some((row, row.estimate?)));
        let untimed = rows.clone().map(|(_, it)| it.untimed).fold(0, u64::saturating_add);
        let (row, estimate) = rows.max_by_key(|(_, it)| (it.untimed > 0, it.self_error_ns))?;
        Some(format!(
            "under the budget for overhead, {untimed} short calls were counted and not timed, so their times and their callers' self times are estimates; that of `{}` may be out by {}",
            row.name,
            units::time(estimate.self_error_ns)
        ))
    }
}
