//! Keeps a sum of many processes' reports within a size, even if each process makes names of its own.

use std::cmp::Reverse;

use super::{Holder, Kernel, PathRow, Report, Row};
use crate::names::OWN_DOMAIN;
use crate::sorting::Arrange;

const NAMES: &str = "[overflow: names]";
const PATHS: &str = "[overflow: paths]";
const WARNING: &str = "processes that have ended had too many different names: those with the least time are added up as `[overflow: names]`, and further counters are left out";
const MOST_WARNINGS: usize = 32;
const MORE_WARNINGS: &str = "processes that have ended gave further warnings, which were not kept";

/// The length of the report's longest list.
pub(crate) fn longest_list(report: &Report) -> usize {
    let kernels = report.gpu.as_ref().map_or(0, |gpu| gpu.kernels.len());
    let devices = report.memory.iter().flat_map(|memory| &memory.devices);
    let holders = devices.map(|device| device.holders.len());
    holders
        .chain([report.rows.len(), report.paths.len(), report.counters.len(), kernels])
        .max()
        .unwrap_or(0)
}

/// Cuts each list to `most` entries, and one that adds up the rest. The sums of calls and of self time stay the same.
pub(crate) fn limit_lists(report: &mut Report, most: usize) {
    if report.warnings.len() > MOST_WARNINGS {
        report.warnings.retain(|it| it != MORE_WARNINGS);
        report.warnings.truncate(MOST_WARNINGS);
        report.warnings.push(MORE_WARNINGS.to_owned());
    }
    if longest_list(report) <= most {
        return;
    }
    if !report.warnings.iter().any(|it| it == WARNING) {
        report.warnings.insert(0, WARNING.to_owned());
    }
    report.counters.truncate(most);
    let (name, domain) = (NAMES.to_owned(), OWN_DOMAIN.to_owned());
    let rest = Row { name: name.clone(), domain: domain.clone(), ..Row::default() };
    add_up_rest(&mut report.rows, most, rest, |row| row.name == NAMES, Row::merge);
    if let Some(gpu) = &mut report.gpu {
        let rest = Kernel { name, domain: domain.clone(), ..Kernel::default() };
        add_up_rest(&mut gpu.kernels, most, rest, |kernel| kernel.name == NAMES, Kernel::add);
        for kernel in &mut gpu.kernels {
            kernel.launchers.truncate(most);
        }
    }
    if report.paths.len() > most {
        // A parent comes before its children, so the paths that stay still form a tree.
        let mut rest = PathRow { name: PATHS.to_owned(), domain, ..PathRow::default() };
        for path in report.paths.split_off(most) {
            rest.count = rest.count.saturating_add(path.count);
            rest.self_ns = rest.self_ns.saturating_add(path.self_ns);
            rest.estimate = super::Estimate::sum(rest.estimate, path.estimate);
        }
        rest.total_ns = rest.self_ns;
        report.merge_paths(&[rest]);
    }
}

/// As [`limit_lists`], for the holders of a device's memory.
pub(crate) fn limit_holders(holders: &mut Vec<Holder>, most: usize) {
    holders.arrange_by_key(|it| Reverse((it.at_peak_bytes.max(it.live_bytes), it.allocated_bytes)));
    let rest = Holder { path: PATHS.to_owned(), ..Holder::default() };
    add_up_rest(holders, most, rest, |holder| holder.path == PATHS, Holder::add);
}

/// Replaces the items after the first `most` with `rest`, to which it adds them and any earlier item of that kind.
fn add_up_rest<T>(
    items: &mut Vec<T>,
    most: usize,
    mut rest: T,
    is_rest: impl Fn(&T) -> bool,
    add: impl Fn(&mut T, &T),
) {
    if items.len() > most {
        let last = items.split_off(most);
        for item in items.extract_if(.., |item| is_rest(item)).chain(last) {
            add(&mut rest, &item);
        }
        items.push(rest);
    }
}
