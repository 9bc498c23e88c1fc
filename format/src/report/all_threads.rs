//! Each row's time in and under it on all threads, which follows from the call tree.

use super::{PathRow, Report};
use crate::names::IdMap;

/// The time in and under each path.
pub(super) fn under_ns(paths: &[PathRow]) -> Vec<u64> {
    let mut sums = Vec::from_iter(paths.iter().map(|it| it.self_ns));
    for (index, path) in paths.iter().enumerate().rev() {
        if let Some(parent) = path.parent.filter(|&parent| parent < index) {
            sums[parent] = sums[parent].saturating_add(sums[index]);
        }
    }
    sums
}

impl Report {
    /// Sets `all_threads_ns` of the rows. Work counts once for each distinct row on its path.
    pub(crate) fn derive_all_threads(&mut self) {
        let parent = |index: usize| self.paths[index].parent.filter(|&parent| parent < index);
        let under_ns = under_ns(&self.paths);
        let keys = self.rows.iter().map(|it| (&it.domain, &it.name, &it.module, &it.variant));
        let places: IdMap<_, usize> = keys.zip(0..).collect();
        let keys = self.paths.iter().map(|it| (&it.domain, &it.name, &it.module, &it.variant));
        let rows = Vec::from_iter(keys.map(|key| places.get(&key).copied()));

        // For each row: the calls on all its paths, and the time under its outermost ones.
        let mut in_tree = vec![(0u64, 0u64); self.rows.len()];
        for (index, &row) in rows.iter().enumerate() {
            let Some((calls, ns)) = row.map(|row| &mut in_tree[row]) else { continue };
            *calls = calls.saturating_add(self.paths[index].count);
            let above = std::iter::successors(parent(index), |&above| parent(above));
            // No recording has a longer path, and a made-up file must not take quadratic time.
            if above.take(crate::limits::PATH_DEPTH.into()).all(|above| rows[above] != row) {
                *ns = ns.saturating_add(under_ns[index]);
            }
        }
        let is_split: IdMap<_, ()> = (self.rows.iter().zip(&in_tree))
            .filter(|(row, (calls, _))| row.variant.is_some() && row.count > 0 && *calls == 0)
            .map(|(row, _)| ((row.domain.clone(), row.name.clone()), ()))
            .collect();
        for (row, (_, ns)) in self.rows.iter_mut().zip(in_tree) {
            // A row that the command split after the recording has no paths of its own, so its time on all threads is
            // unknown.
            let is_known = is_split.is_empty()
                || !is_split.contains_key(&(row.domain.clone(), row.name.clone()));
            // Each path's time was rounded down separately, so their sum can be less than the row's self time.
            row.all_threads_ns = is_known.then_some(ns.max(row.self_ns));
        }
    }
}
