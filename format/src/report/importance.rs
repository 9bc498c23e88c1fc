//! Which rows of a report matter most, for a screen that cannot show them all.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::split::Line;
use super::{Column, Order, Report, groups};
use crate::sorting::Arrange;

/// A member of a group stands for itself only if it has 1 / `OWN_PLACE_PARTS` of all self time.
const OWN_PLACE_PARTS: f64 = 20.0;

impl Report {
    /// Whether the rows are as a report first has them, so that the user has not said which come first.
    pub(super) fn has_default_order(&self) -> bool {
        self.view.order == (Column::Total, Order::Descending)
            && self.view.top.is_none()
            && self.rows.is_sorted_by_key(|row| Reverse(row.total_ns))
    }

    /// A key for each line of the first table. The least matter most.
    ///
    /// The greatest totals are often scopes that only wrap each other, and the greatest self times say nothing of where
    /// they are called. So the two take turns. A group's members come last, since the table of groups speaks for them.
    pub(super) fn importance(&self, lines: &[Line<'_>]) -> Vec<usize> {
        let is_total = |index: usize| {
            !lines[index].is_part && lines.get(index + 1).is_some_and(|next| next.is_part)
        };
        let mut rows = Vec::from_iter((0..lines.len()).filter(|&index| !is_total(index)));
        let mut keys = Vec::from_iter(0..lines.len());
        if self.has_default_order() {
            let names = Vec::from_iter(self.rows.iter().map(|row| (&*row.domain, &*row.name)));
            let members = groups::by_numbers(&names).into_iter().flat_map(|(_, members)| members);
            let grouped = HashSet::<_>::from_iter(members.map(|member| names[member]));
            let least_ns = super::all_self_ns(self) / OWN_PLACE_PARTS;
            let is_spoken_for = |index: usize| {
                let row = &lines[index].row;
                grouped.contains(&(&*row.domain, &*row.name)) && (row.self_ns as f64) < least_ns
            };
            rows.arrange_by_key(|&it| (is_spoken_for(it), Reverse(lines[it].row.self_ns)));
            for (place, &index) in rows.iter().enumerate() {
                keys[index] = 2 * place;
            }
            rows.arrange_by_key(|&it| (is_spoken_for(it), Reverse(lines[it].row.total_ns)));
            for (place, &index) in rows.iter().enumerate() {
                keys[index] = keys[index].min(2 * place + 1);
            }
        }
        // The total of a split operator is shown with the first of its parts that is.
        for index in (0..lines.len()).filter(|&index| is_total(index)) {
            let parts = (index + 1..lines.len()).take_while(|&part| lines[part].is_part);
            keys[index] = parts.map(|part| keys[part]).min().unwrap_or(0);
        }
        keys
    }
}
