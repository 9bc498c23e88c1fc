//! Puts the total of an operator that is split by its arguments above its parts.

use std::borrow::Cow;
use std::collections::HashMap;

use super::{Report, Row, sort};
use crate::sorting::Arrange;

/// What the parts of one operator share: a domain, a name and a module.
type Operator<'a> = (&'a str, &'a str, Option<&'a str>);

fn operator(row: &Row) -> Operator<'_> {
    (&row.domain, &row.name, row.module.as_deref())
}

/// A line of a table of rows.
pub(super) struct Line<'a> {
    pub(super) row: Cow<'a, Row>,
    /// Whether it stands under its operator's total.
    pub(super) is_part: bool,
}

impl Report {
    /// The rows in their order. A split operator takes the place of its total, with its parts below.
    pub(super) fn lines(&self) -> Vec<Line<'_>> {
        let (mut totals, mut groups) =
            (self.split_totals(), Vec::<(Cow<'_, Row>, Vec<&Row>)>::new());
        let mut places: HashMap<Operator<'_>, usize> = HashMap::new();
        for row in &self.rows {
            if let Some(total) = totals.remove(&operator(row)) {
                places.insert(operator(row), groups.len());
                groups.push((Cow::Owned(total), Vec::new()));
            }
            match places.get(&operator(row)) {
                Some(&place) => groups[place].1.push(row),
                None => groups.push((Cow::Borrowed(row), Vec::new())),
            }
        }
        // A program may have put the rows in an order of its own.
        let compare = |a: &Row, b: &Row| sort::compare(self.view.order, a, b);
        if !places.is_empty() && self.rows.is_sorted_by(|a, b| compare(a, b).is_le()) {
            groups.arrange_by(|a, b| compare(&a.0, &b.0));
        }
        let mut lines = Vec::with_capacity(self.rows.len());
        for (row, parts) in groups {
            lines.push(Line { row, is_part: false });
            lines.extend(
                parts.into_iter().map(|row| Line { row: Cow::Borrowed(row), is_part: true }),
            );
        }
        lines
    }

    /// The sum of the parts of each operator that has a variant, hidden parts included.
    fn split_totals(&self) -> HashMap<Operator<'_>, Row> {
        let all = || self.rows.iter().chain(&self.view.hidden);
        let mut parts: HashMap<Operator<'_>, Vec<&Row>> = all()
            .filter(|row| row.variant.is_some())
            .map(|row| (operator(row), Vec::new()))
            .collect();
        all().for_each(|row| parts.get_mut(&operator(row)).into_iter().for_each(|it| it.push(row)));
        let mut totals: HashMap<_, _> =
            parts.into_iter().map(|(operator, parts)| (operator, Row::sum(&parts))).collect();
        if !totals.is_empty() {
            self.count_recursion_once(&mut totals);
        }
        totals
    }

    /// Corrects the totals of split operators. One part may call another, and the sum of the parts then counts that
    /// time twice. So an operator's total is capped at the total of its outermost paths in the call tree. The tree can
    /// lack paths, so the cap applies only if the tree has all of the operator's calls.
    fn count_recursion_once(&self, totals: &mut HashMap<Operator<'_>, Row>) {
        let paths = self.view.whole_tree.as_ref().unwrap_or(&self.paths);
        let operator_at = |index: usize| {
            let path = &paths[index];
            (&*path.domain, &*path.name, path.module.as_deref())
        };
        let under_ns = super::all_threads::under_ns(paths);
        // For each operator: the calls on all its paths, and the outermost paths' times.
        let mut in_tree: HashMap<Operator<'_>, (u64, u64, u64, u64)> = HashMap::new();
        for (index, path) in paths.iter().enumerate() {
            let operator = operator_at(index);
            if !totals.contains_key(&operator) {
                continue;
            }
            let parent = |&child: &usize| paths[child].parent.filter(|&above| above < child);
            let mut above = std::iter::successors(parent(&index), parent);
            let (calls, total_ns, gpu_ns, all_threads_ns) = in_tree.entry(operator).or_default();
            *calls = calls.saturating_add(path.count);
            if above.all(|above| operator_at(above) != operator) {
                *total_ns = total_ns.saturating_add(path.total_ns);
                *gpu_ns = gpu_ns.saturating_add(path.gpu_ns.unwrap_or(0));
                *all_threads_ns = all_threads_ns.saturating_add(under_ns[index]);
            }
        }
        for (operator, total) in totals {
            if let Some(&(calls, total_ns, gpu_ns, all_threads_ns)) = in_tree.get(operator)
                && calls == total.count
            {
                // With work under the operator on other threads, its self time can exceed the outermost paths' total.
                total.total_ns = total.total_ns.min(total_ns.max(total.self_ns));
                total.gpu_ns = total.gpu_ns.map(|ns| ns.min(gpu_ns));
                total.all_threads_ns = Some(all_threads_ns.max(total.self_ns));
            }
        }
    }
}

impl Row {
    /// The row that these parts would be, had they not been split.
    fn sum(parts: &[&Row]) -> Self {
        let mut sum = Self { variant: None, ..parts[0].clone() };
        parts[1..].iter().for_each(|part| sum.merge(part));
        sum
    }
}
