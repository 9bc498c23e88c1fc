//! Keeps some of a report's rows, with the paths that lead to them.

use std::collections::HashSet;

use super::editing::retain_rows;
use super::{PathRow, Report, Row};

/// A domain, a name, a module and a variant.
pub type Key = (String, String, Option<String>, Option<String>);

/// What tells a row from the others.
pub fn key_of_row(row: &Row) -> Key {
    (row.domain.clone(), row.name.clone(), row.module.clone(), row.variant.clone())
}

/// The key of a path's operator.
pub fn key_of_path(path: &PathRow) -> Key {
    (path.domain.clone(), path.name.clone(), path.module.clone(), path.variant.clone())
}

/// Keeps the first `top` rows that are accepted, their paths, and the paths above those. Gives
/// true if that leaves nothing of a report that had rows.
pub fn keep(report: &mut Report, accepts: impl Fn(&str, &str) -> bool, top: Option<usize>) -> bool {
    let (had_rows, mut kept) = (!report.rows.is_empty(), HashSet::new());
    retain_rows(report, |row| {
        kept.len() < top.unwrap_or(usize::MAX)
            && accepts(&row.domain, &row.name)
            && kept.insert(key_of_row(row))
    });
    report.counters.retain(|counter| accepts(&counter.domain, &counter.name));

    let in_tree = HashSet::<_>::from_iter(report.paths.iter().map(key_of_path));
    let kept = HashSet::<_>::from_iter(kept.into_iter().map(|row| as_in_tree(row, &in_tree)));
    let mut is_shown = vec![false; report.paths.len()];
    for (index, path) in report.paths.iter().enumerate().rev() {
        is_shown[index] |= kept.contains(&key_of_path(path));
        if let Some(parent) = path.parent {
            is_shown[parent] |= is_shown[index];
        }
    }
    let mut places = Vec::with_capacity(is_shown.len());
    for (mut path, is_shown) in std::mem::take(&mut report.paths).into_iter().zip(is_shown) {
        path.parent = path.parent.map(|parent| places[parent]);
        places.push(report.paths.len());
        report.paths.extend(is_shown.then_some(path));
    }
    had_rows && report.rows.is_empty() && report.counters.is_empty()
}

/// The key under which a row appears in the call tree. `--split-by` adds arguments to a row's variant but does not
/// split its paths, so those arguments are removed again.
pub fn as_in_tree(mut row: Key, in_tree: &HashSet<Key>) -> Key {
    while !in_tree.contains(&row)
        && let Some(variant) = row.3.take()
    {
        row.3 = variant.rsplit_once(", ").map(|(earlier, _)| earlier.to_owned());
    }
    row
}
