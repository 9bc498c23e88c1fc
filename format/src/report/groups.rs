//! Sums of the rows whose names differ only in numbers, such as a model's layers.

use std::collections::BTreeMap;

use serde::Serialize;

use super::grid::Grid;
use super::importance::{self, Weight};
use super::units::{percent, time};
use super::{Estimate, Report, mark_self, mark_total};
use crate::sorting::Arrange;

/// The sum of some rows. This is a stored format, which is worked out again from the rows and never read.
#[derive(Serialize)]
pub struct Group<'a> {
    name: String,
    domain: &'a str,
    /// How many rows it has.
    rows: usize,
    count: u64,
    /// A call inside another of the group counts once.
    total_ns: u64,
    self_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimate: Option<Estimate>,
}

/// A report's groups, by descending self time. They include rows that are hidden.
pub fn of(report: &Report) -> Vec<Group<'_>> {
    let rows = Vec::from_iter(report.rows.iter().chain(&report.view.hidden));
    let names = Vec::from_iter(rows.iter().map(|row| (&*row.domain, &*row.name)));
    let mut groups = Vec::new();
    let mut places = BTreeMap::new();
    // A filter hides a group with the last of its rows.
    for (name, members) in
        by_numbers(&names).into_iter().filter(|(_, members)| members[0] < report.rows.len())
    {
        let sum = |of: fn(&super::Row) -> u64| {
            members.iter().map(|&it| of(rows[it])).fold(0, u64::saturating_add)
        };
        places.extend(members.iter().map(|&it| (names[it], groups.len())));
        let (count, total_ns, self_ns) =
            (sum(|it| it.count), sum(|it| it.total_ns), sum(|it| it.self_ns));
        groups.push(Group {
            name,
            domain: names[members[0]].0,
            rows: members.len(),
            count,
            total_ns,
            self_ns,
            estimate: members.iter().map(|&it| rows[it].estimate).fold(None, Estimate::sum),
        });
    }
    let paths = report.view.whole_tree.as_ref().unwrap_or(&report.paths);
    let in_groups =
        Vec::from_iter(paths.iter().map(|path| places.get(&(&*path.domain, &*path.name)).copied()));
    for (path, group) in
        paths.iter().zip(&in_groups).filter_map(|(path, group)| Some((path, (*group)?)))
    {
        let above = std::iter::successors(path.parent, |&it| paths[it].parent)
            .filter(|&it| in_groups[it] == Some(group));
        // A row's own total counts its recursion once already.
        if above.clone().next().is_some() && above.clone().all(|it| paths[it].name != path.name) {
            let group = &mut groups[group];
            group.total_ns =
                group.total_ns.saturating_sub(path.total_ns).max(group.self_ns.min(group.total_ns));
        }
    }
    groups.arrange_by_key(|group| std::cmp::Reverse(group.self_ns));
    groups
}

/// The table of the groups that have a total of at least 1% of all self time, or of all groups.
pub(super) fn table(report: &Report, is_long: bool) -> Grid {
    let (mut groups, mut grid, all_self_ns) =
        (of(report), Grid::default(), super::all_self_ns(report));
    groups
        .retain(|group| is_long || group.self_ns.max(group.total_ns) as f64 >= all_self_ns / 100.0);
    grid.text("Group", 0, groups.iter().map(|it| it.name.clone()))
        .figures("Rows", 3, groups.iter().map(|it| it.rows.to_string()))
        .figures("Count", 4, groups.iter().map(|it| it.count.to_string()))
        .figures("Total", 0, groups.iter().map(|it| mark_total(it.estimate, time(it.total_ns))))
        .figures("Self", 1, groups.iter().map(|it| mark_self(it.estimate, time(it.self_ns))))
        .figures(
            "Self %",
            2,
            groups
                .iter()
                .map(|it| mark_self(it.estimate, percent(it.self_ns as f64 / all_self_ns))),
        );
    let weights = groups.iter().map(|it| Weight {
        total_ns: it.total_ns,
        self_ns: it.self_ns,
        is_minor: false,
    });
    grid.rank_by(&importance::keys(&Vec::from_iter(weights)));
    grid
}

/// A name's runs of digits and of other characters, in turn.
fn runs(name: &str) -> impl Iterator<Item = &str> {
    let mut rest = name;
    std::iter::from_fn(move || {
        let is_number = rest.chars().next()?.is_ascii_digit();
        let length = rest.find(|it: char| it.is_ascii_digit() != is_number).unwrap_or(rest.len());
        let run;
        (run, rest) = rest.split_at(length);
        Some(run)
    })
}

/// Finds the groups among pairs of a domain and a name. Each has the indices of its members, and a name with `*` for
/// every number in which they differ.
pub fn by_numbers(names: &[(&str, &str)]) -> Vec<(String, Vec<usize>)> {
    // In Python's stacks, as in `model.py(12): forward`, the number is all that tells two functions apart.
    let may_group =
        |name: &str| name.contains(|it: char| it.is_ascii_digit()) && !name.contains(".py(");
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, &(domain, name)) in names.iter().enumerate().filter(|(_, it)| may_group(it.1)) {
        let words =
            runs(name).map(|run| Some(run).filter(|run| !run.as_bytes()[0].is_ascii_digit()));
        alike.entry((domain, Vec::from_iter(words))).or_default().push(index);
    }
    let named = alike.into_values().filter_map(|members| {
        let first = names[members[0]].1;
        let mut common = Vec::from_iter(runs(first));
        for &member in &members[1..] {
            for (known, run) in common.iter_mut().zip(runs(names[member].1)) {
                if *known != run {
                    *known = "*";
                }
            }
        }
        Some((common.concat(), members)).filter(|(name, _)| name != first)
    });
    named.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_that_differ_become_stars() {
        let names = [
            "layers.0.conv2d",
            "head",
            "layers.11.conv2d",
            "ffn_up-3",
            "ffn_up-4",
            "fc1",
            "fc1",
            "layers.2",
        ];
        let mut names = names.map(|name| ("", name)).to_vec();
        names.extend([("other", "layers.3"), ("", "a.py(1): f"), ("", "a.py(2): f")]);
        let expected =
            [("ffn_up-*".to_owned(), vec![3, 4]), ("layers.*.conv2d".to_owned(), vec![0, 2])];
        assert_eq!(by_numbers(&names), expected);
    }
}
