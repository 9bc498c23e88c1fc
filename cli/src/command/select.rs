//! `--filter`, `--top`, `--within` and `--depth`.

use foldhash::{HashMap, HashSet};
use opscope_format::Report;
use opscope_format::report::editing::{self, retain_rows};
use opscope_format::report::sampled::cut_stacks;
use opscope_format::report::{PathRow, Row};

use crate::trace::Pattern;

/// A domain, a name, a module and a variant.
type Key = (String, String, Option<String>, Option<String>);

fn key_of_row(row: &Row) -> Key {
    (row.domain.clone(), row.name.clone(), row.module.clone(), row.variant.clone())
}

fn key_of_path(path: &PathRow) -> Key {
    (path.domain.clone(), path.name.clone(), path.module.clone(), path.variant.clone())
}

/// Keeps the first `top` rows that are accepted, their paths, and the paths above those. Gives
/// true if that leaves nothing of a report that had rows.
pub fn keep(report: &mut Report, accepts: impl Fn(&str, &str) -> bool, top: Option<usize>) -> bool {
    let (had_rows, mut kept) = (!report.rows.is_empty(), HashSet::default());
    retain_rows(report, |row| {
        kept.len() < top.unwrap_or(usize::MAX)
            && accepts(&row.domain, &row.name)
            && kept.insert(key_of_row(row))
    });
    report.counters.retain(|counter| accepts(&counter.domain, &counter.name));

    let in_tree = HashSet::from_iter(report.paths.iter().map(key_of_path));
    let kept = HashSet::from_iter(kept.into_iter().map(|row| as_in_tree(row, &in_tree)));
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

/// Makes the calls that `within` matches the top of the tree, and keeps `depth` levels. The self time of what is deeper
/// goes to the last level, in the tree and in the rows.
pub fn cut_tree(report: &mut Report, within: Option<&str>, depth: u16) {
    let pattern = within.map(Pattern::new);
    let in_tree = HashSet::from_iter(report.paths.iter().map(key_of_path));
    // For each old path: its level, and the new path that stands for it.
    let mut places = Vec::<Option<(u16, usize)>>::new();
    let mut moved_ns = HashMap::<Key, i128>::default();
    for mut path in std::mem::take(&mut report.paths) {
        let above = path.parent.and_then(|it| places[it]);
        if let Some((_, last)) = above.filter(|&(level, _)| level == depth) {
            let last = &mut report.paths[last];
            last.self_ns = last.self_ns.saturating_add(path.self_ns);
            last.gpu_self_ns =
                last.gpu_self_ns.into_iter().chain(path.gpu_self_ns).reduce(u64::saturating_add);
            *moved_ns.entry(key_of_path(last)).or_default() += i128::from(path.self_ns);
            *moved_ns.entry(key_of_path(&path)).or_default() -= i128::from(path.self_ns);
            places.push(above);
        } else if above.is_some() || pattern.as_ref().is_none_or(|it| it.matches(&path.name)) {
            let level = above.map_or(1, |(level, _)| level + 1);
            places.push(Some((level, report.paths.len())));
            cut_stacks(&mut path, (depth - level).into());
            path.parent = above.map(|(_, place)| place);
            report.paths.push(path);
        } else {
            places.push(None);
        }
    }
    let shown = HashSet::from_iter(report.paths.iter().map(key_of_path));
    for row in &mut report.rows {
        let self_ns = i128::from(row.self_ns) + moved_ns.get(&key_of_row(row)).unwrap_or(&0);
        row.self_ns = self_ns.clamp(0, u64::MAX.into()) as u64;
    }
    retain_rows(report, |row| shown.contains(&as_in_tree(key_of_row(row), &in_tree)));
    if within.is_some() {
        editing::mark_as_part(report);
    }
}

/// The key under which a row appears in the call tree. `--split-by` adds arguments to a row's variant but does not
/// split its paths, so those arguments are removed again.
fn as_in_tree(mut row: Key, in_tree: &HashSet<Key>) -> Key {
    while !in_tree.contains(&row)
        && let Some(variant) = row.3.take()
    {
        row.3 = variant.rsplit_once(", ").map(|(earlier, _)| earlier.to_owned());
    }
    row
}
