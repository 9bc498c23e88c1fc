//! For the command, which builds reports from other tools' traces and shows parts of reports.
//!
//! These are not methods, so that they stay out of the interface that `opscope` re-exports.

use super::{Memory, Report, Row};

/// Counts `calls` calls of `ns` each. Total and self time are the caller's to add.
#[inline]
pub fn add_calls(row: &mut Row, ns: u64, calls: u64) {
    row.min_ns = if row.count == 0 { ns } else { row.min_ns.min(ns) };
    row.max_ns = row.max_ns.max(ns);
    row.count += calls;
    row.sum_ns = row.sum_ns.saturating_add(ns.saturating_mul(calls));
    row.histogram.add(ns, calls);
}

/// Works out the mean, the percentiles and the rates.
pub fn derive(row: &mut Row) {
    row.derive();
}

/// Adds the memory of a process that ran beside this one.
pub fn merge_memory(memory: &mut Memory, other: &Memory) {
    memory.merge(other);
}

/// Hides the rows that are not kept. They still count in the number of calls, in the shares of
/// self time, and in the total of a split operator.
pub fn retain_rows(report: &mut Report, mut keep: impl FnMut(&Row) -> bool) {
    if report.rows.iter().any(|row| row.variant.is_some()) {
        report.view.whole_tree.get_or_insert_with(|| report.paths.clone());
    }
    report.view.hidden.extend(report.rows.extract_if(.., |row| !keep(row)));
}
