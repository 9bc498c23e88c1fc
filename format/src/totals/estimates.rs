//! What calls that were not timed mean for a report: the errors of its times, and children that must fit in their callers.

use std::collections::HashMap;

use crate::clock::Rate;
use crate::limits::PULSE_NS;
use crate::report::{Estimate, PathRow, Report};

/// An error is this many standard deviations.
const DEVIATIONS: f64 = 3.0;

/// What a path has only under a budget for overhead. Its times are in ticks.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct EstimateTotals {
    /// Calls that were not timed.
    pub untimed: u64,
    /// The variance of the path's total.
    pub variance: f64,
    /// A bound on the errors that are not random, and so do not cancel.
    pub bias: u64,
    /// The time by which the estimates inside its calls exceed those calls.
    pub excess: u64,
}

impl EstimateTotals {
    /// Adds those of other calls.
    pub fn add(&mut self, other: &Self) {
        self.untimed = self.untimed.saturating_add(other.untimed);
        self.variance += other.variance;
        self.bias = self.bias.saturating_add(other.bias);
        self.excess = self.excess.saturating_add(other.excess);
    }

    /// What has been added since `before`.
    pub(crate) fn since(&self, before: &Self) -> Self {
        Self {
            untimed: self.untimed.saturating_sub(before.untimed),
            variance: (self.variance - before.variance).max(0.0),
            bias: self.bias.saturating_sub(before.bias),
            excess: self.excess.saturating_sub(before.excess),
        }
    }

    fn error_ns(&self, rate: Rate) -> u64 {
        if self.untimed == 0 {
            return 0;
        }
        // Calls that add up to about one pulse's period can escape both the timing and the pulses, and leave no sign.
        let deviation_ns = (rate.ns(self.variance.sqrt() as u64) as f64).hypot(PULSE_NS as f64);
        ((DEVIATIONS * deviation_ns) as u64).saturating_add(rate.ns(self.bias))
    }
}

/// What the errors of a total and of a self time come from.
#[derive(Clone, Copy, Default)]
struct Sources {
    total: EstimateTotals,
    own: EstimateTotals,
}

impl Sources {
    fn estimate(&self, rate: Rate) -> Option<Estimate> {
        (self.own.untimed > 0).then(|| Estimate {
            untimed: self.total.untimed,
            total_error_ns: self.total.error_ns(rate),
            self_error_ns: self.own.error_ns(rate),
        })
    }
}

/// Marks a report's estimated times. `of_paths` has an item for each of the report's paths.
pub(super) fn apply(report: &mut Report, of_paths: &[EstimateTotals], rate: Rate) {
    let mut sources = Vec::from_iter(of_paths.iter().map(|&it| Sources { total: it, own: it }));
    let mut estimated_children = vec![Vec::new(); of_paths.len()];
    for (index, path) in report.paths.iter().enumerate() {
        if let Some(parent) = path.parent.filter(|_| of_paths[index].untimed > 0) {
            sources[parent].own.add(&of_paths[index]);
            estimated_children[parent].push(index);
        }
    }
    let places: HashMap<_, _> = report.rows.iter().map(|row| row.key()).zip(0..).collect();
    let row_of = |path: &PathRow| {
        let PathRow { domain, name, module, variant, .. } = path.clone();
        places.get(&(domain, name, module, variant)).copied()
    };
    let rows = Vec::from_iter(report.paths.iter().map(row_of));
    let mut row_sources = vec![Sources::default(); report.rows.len()];
    let mut cuts_ns = vec![0; of_paths.len()];
    for index in 0..of_paths.len() {
        let before = (report.paths[index].total_ns, report.paths[index].self_ns);
        let children = &estimated_children[index];
        fit(&mut report.paths, index, children, rate.ns(of_paths[index].excess), &mut cuts_ns);
        report.paths[index].estimate = sources[index].estimate(rate);
        let Some(row_index) = rows[index] else { continue };
        let (path, row) = (&report.paths[index], &mut report.rows[row_index]);
        let Sources { total, own } = &mut row_sources[row_index];
        own.add(&sources[index].own);
        row.self_ns = row.self_ns.saturating_sub(before.1 - path.self_ns);
        // Only a row's outermost paths can have estimates, so their totals add up to the row's.
        total.add(&of_paths[index]);
        row.total_ns = row.total_ns.saturating_sub(before.0 - path.total_ns);
    }
    for (row, sources) in report.rows.iter_mut().zip(row_sources) {
        row.estimate = sources.estimate(rate);
    }
}

/// Takes a path's cut from its total, and passes what its self time cannot pay for to its estimated children, as their
/// cuts. A timed call lasts longer than an untimed one, so a short operator's estimate can exceed its caller's exact total.
fn fit(
    paths: &mut [PathRow],
    index: usize,
    children: &[usize],
    excess_ns: u64,
    cuts_ns: &mut [u64],
) {
    let share = |ns: u64, part: u64, whole: u64| {
        (u128::from(ns) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
    };
    let children_ns = children.iter().map(|&it| paths[it].total_ns).fold(0, u64::saturating_add);
    let (path, cut_ns) = (&mut paths[index], cuts_ns[index]);
    let own_cut_ns = share(cut_ns, path.self_ns, path.self_ns.saturating_add(children_ns));
    let paid_ns = own_cut_ns.saturating_add(excess_ns).min(path.self_ns);
    path.total_ns -= cut_ns;
    path.self_ns -= paid_ns;
    let left_ns = cut_ns.saturating_add(excess_ns) - paid_ns;
    for &child in children {
        cuts_ns[child] = share(paths[child].total_ns, left_ns, children_ns);
    }
}
