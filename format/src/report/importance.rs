//! Which rows of a report matter most, for a screen that cannot show them all.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::split::Line;
use super::{Column, Order, Report, groups};
use crate::sorting::Arrange;

/// A member of a group stands for itself only if it has 1 / `OWN_PLACE_PARTS` of all self time.
const OWN_PLACE_PARTS: f64 = 20.0;

/// What decides a row's place.
pub(super) struct Weight {
    pub(super) total_ns: u64,
    pub(super) self_ns: u64,
    /// Whether another table speaks for it, so that it comes last.
    pub(super) is_minor: bool,
}

/// A key for each row. The least matter most.
///
/// The greatest self times do not say where they are called, and the greatest totals do not say what is slow. So the two
/// take turns. Scopes that only wrap each other have nearly one total, and only the first of those gets a turn for it.
pub(super) fn keys(weights: &[Weight]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..weights.len());
    let mut keys = vec![0; weights.len()];
    order.arrange_by_key(|&it| (weights[it].is_minor, Reverse(weights[it].self_ns)));
    for (place, &index) in order.iter().enumerate() {
        keys[index] = 2 * place;
    }
    order.retain(|&it| !weights[it].is_minor);
    order.arrange_by_key(|&it| Reverse(weights[it].total_ns));
    order.dedup_by(|next, kept| weights[*next].total_ns > weights[*kept].total_ns / 20 * 19);
    for (place, &index) in order.iter().enumerate() {
        keys[index] = keys[index].min(2 * place + 1);
    }
    keys
}

impl Report {
    /// Whether the rows are as a report first has them, so that the user has not said which come first.
    fn has_default_order(&self) -> bool {
        self.view.order == (Column::Total, Order::Descending)
            && self.view.top.is_none()
            && self.rows.is_sorted_by_key(|row| Reverse(row.total_ns))
    }

    /// The [`keys`] of a table's lines.
    pub(super) fn importance(&self, lines: &[Line<'_>]) -> Vec<usize> {
        let is_total = |index: usize| {
            !lines[index].is_part && lines.get(index + 1).is_some_and(|next| next.is_part)
        };
        let mut all = Vec::from_iter(0..lines.len());
        if self.has_default_order() {
            let names = Vec::from_iter(self.rows.iter().map(|row| (&*row.domain, &*row.name)));
            let members = groups::by_numbers(&names).into_iter().flat_map(|(_, members)| members);
            let grouped = HashSet::<_>::from_iter(members.map(|member| names[member]));
            let least_ns = super::all_self_ns(self) / OWN_PLACE_PARTS;
            let weight = |(index, Line { row, .. }): (usize, &Line<'_>)| {
                let is_grouped = grouped.contains(&(&*row.domain, &*row.name));
                let is_minor = is_total(index) || (is_grouped && (row.self_ns as f64) < least_ns);
                Weight { total_ns: row.total_ns, self_ns: row.self_ns, is_minor }
            };
            all = keys(&Vec::from_iter(lines.iter().enumerate().map(weight)));
        }
        // The total of a split operator is shown with the first of its parts that is.
        for index in (0..lines.len()).filter(|&index| is_total(index)) {
            let parts = (index + 1..lines.len()).take_while(|&part| lines[part].is_part);
            all[index] = parts.map(|part| all[part]).min().unwrap_or(0);
        }
        all
    }
}
