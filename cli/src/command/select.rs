//! `--within` and `--depth`.

use std::collections::HashSet;

use foldhash::HashMap;
use opscope_format::Report;
use opscope_format::report::editing::{self, retain_rows};
use opscope_format::report::sampled::cut_stacks;
use opscope_format::report::selecting::{Key, as_in_tree, key_of_path, key_of_row};

use crate::trace::Pattern;

/// Makes the calls that `within` matches the top of the tree, and keeps `depth` levels. The self time of what is deeper
/// goes to the last level, in the tree and in the rows.
pub fn cut_tree(report: &mut Report, within: Option<&str>, depth: u16) {
    let pattern = within.map(Pattern::new);
    let in_tree = HashSet::<_>::from_iter(report.paths.iter().map(key_of_path));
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
    let shown = HashSet::<_>::from_iter(report.paths.iter().map(key_of_path));
    for row in &mut report.rows {
        let self_ns = i128::from(row.self_ns) + moved_ns.get(&key_of_row(row)).unwrap_or(&0);
        row.self_ns = self_ns.clamp(0, u64::MAX.into()) as u64;
    }
    retain_rows(report, |row| shown.contains(&as_in_tree(key_of_row(row), &in_tree)));
    if within.is_some() {
        editing::mark_as_part(report);
    }
}
