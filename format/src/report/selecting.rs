//! Keeps some of a report's rows, with the paths that lead to them.

use std::collections::HashSet;

use super::editing::retain_rows;
use super::merge::add;
use super::model::LeftOut;
use super::units::percent;
use super::{PathRow, Report, Row};
use crate::filter::Filter;
use crate::names::DEFAULT_DOMAIN;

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

/// Keeps the first `top` rows that the filter accepts, their paths, and the paths above those. Gives
/// true if that leaves nothing of a report that had rows.
pub fn keep(report: &mut Report, filter: &Filter, top: Option<usize>) -> bool {
    if !filter.is_empty() {
        keep_on_devices(report, filter);
    }
    let had_rows = !report.rows.is_empty();
    let mut kept = HashSet::new();
    let mut past_top = Vec::new();
    retain_rows(report, |row| {
        let is_accepted = filter.accepts(&row.domain, &row.name);
        let has_room = kept.len() < top.unwrap_or(usize::MAX);
        if is_accepted && !has_room && row.elapsed_ns.is_some() {
            past_top.push(row.clone());
        }
        is_accepted && has_room && kept.insert(key_of_row(row))
    });
    report.view.past_top.retain(|row| filter.accepts(&row.domain, &row.name));
    report.view.past_top.append(&mut past_top);
    report.view.top = top.or(report.view.top);
    let counters = report.counters.len();
    report.counters.retain(|counter| filter.accepts(&counter.domain, &counter.name));
    report.view.hidden_counters += counters - report.counters.len();

    let in_tree = HashSet::<_>::from_iter(report.paths.iter().map(key_of_path));
    let kept = HashSet::<_>::from_iter(kept.into_iter().map(|row| as_in_tree(row, &in_tree)));
    let mut is_shown = vec![false; report.paths.len()];
    for index in (0..report.paths.len()).rev() {
        let path = &report.paths[index];
        is_shown[index] |= kept.contains(&key_of_path(path));
        let Some(parent) = path.parent else { continue };
        if is_shown[index] {
            is_shown[parent] = true;
        } else {
            let ns = path.self_ns.saturating_add(path.left_out_ns);
            add([(&mut report.paths[parent].left_out_ns, ns)]);
        }
    }
    let mut places = Vec::with_capacity(is_shown.len());
    for (mut path, is_shown) in std::mem::take(&mut report.paths).into_iter().zip(is_shown) {
        path.parent = path.parent.map(|parent| places[parent]);
        places.push(report.paths.len());
        report.paths.extend(is_shown.then_some(path));
    }
    let has_holders =
        report.memory.iter().flat_map(|it| &it.devices).any(|device| !device.holders.is_empty());
    let has_kernels = report.gpu.as_ref().is_some_and(|gpu| !gpu.kernels.is_empty());
    had_rows && report.rows.is_empty() && report.counters.is_empty() && !has_holders && !has_kernels
}

/// Keeps the kernels and the holders of memory that the filter names, or that come from in or under an operator that it names.
fn keep_on_devices(report: &mut Report, filter: &Filter) {
    let rows = report.rows.iter().map(|row| (&*row.domain, &*row.name));
    let operators = rows.chain(report.open.iter().map(|scope| (&*scope.domain, &*scope.name)));
    let names_where = |is_wanted: fn(&Filter, &str, &str) -> bool| {
        let wanted = operators.clone().filter(|&(domain, name)| is_wanted(filter, domain, name));
        HashSet::<&str>::from_iter(wanted.map(|(_, name)| name))
    };
    let (accepted, excluded) = (names_where(Filter::accepts), names_where(Filter::excludes));
    let most_slashes = operators.map(|(_, name)| name.matches('/').count()).max().unwrap_or(0);
    // Whether a call path ends with one of the names. A name may itself hold slashes, and be followed by its variant.
    let ends_with = |path: &str, names: &HashSet<&str>| {
        let starts = path.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]);
        starts.take(most_slashes + 1).map(|start| &path[start..]).any(|last| {
            names.contains(last) || last.split_once(" [").is_some_and(|it| names.contains(it.0))
        })
    };
    let is_under_accepted = |path: &str| {
        let mut ends = path.match_indices('/').map(|(slash, _)| slash).chain([path.len()]);
        !ends_with(path, &excluded) && ends.any(|end| ends_with(&path[..end], &accepted))
    };
    if let Some(gpu) = &mut report.gpu {
        let before_ns = gpu.total_ns();
        gpu.kernels.retain(|kernel| {
            let is_launched = kernel.launchers.iter().any(|it| is_under_accepted(&it.path));
            filter.accepts(&kernel.domain, &kernel.name)
                || (is_launched && !filter.excludes(&kernel.domain, &kernel.name))
        });
        add([(&mut report.left_out.kernel_ns, before_ns - gpu.total_ns())]);
    }
    for device in report.memory.iter_mut().flat_map(|memory| &mut memory.devices) {
        let before = device.holders.len();
        device.holders.retain(|holder| {
            let label = holder.label();
            let mut words = label.split(':');
            !ends_with(&holder.path, &excluded)
                && !words.clone().any(|word| filter.excludes(DEFAULT_DOMAIN, word))
                && (is_under_accepted(&holder.path)
                    || words.any(|word| filter.accepts(DEFAULT_DOMAIN, word)))
        });
        report.view.hidden_holders += before - device.holders.len();
    }
}

/// Says what a selection has left out of a report, if anything.
pub fn remark(report: &Report) -> Option<String> {
    let LeftOut { rows, self_ns, kernel_ns, .. } = report.left_out;
    let counted = |count: u64, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let mut parts = Vec::new();
    // `--within` also hides the rows that have no time in its calls. That is no filter.
    if rows > 0 && (self_ns > 0 || !report.view.is_part) {
        let share = percent(self_ns as f64 / super::all_self_ns(report));
        parts.push(format!("{} with {share} of all self time", counted(rows, "operator")));
    }
    if kernel_ns > 0 {
        let share = percent(kernel_ns as f64 / super::all_gpu_ns(report));
        parts.push(format!("kernels with {share} of all GPU time"));
    }
    if report.view.hidden_counters > 0 {
        parts.push(counted(report.view.hidden_counters as u64, "counter"));
    }
    if report.view.hidden_holders > 0 {
        parts.push(counted(report.view.hidden_holders as u64, "holder") + " of memory");
    }
    (!parts.is_empty()).then(|| format!("filtered out: {}", parts.join(", ")))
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
