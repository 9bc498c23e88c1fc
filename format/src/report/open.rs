//! Merging and listing the scopes that had not ended.

use std::cmp::Reverse;

use super::OpenScope;
use crate::names::IdMap;
use crate::sorting::Arrange;

/// Adds those of `more` that are wanted, and puts the oldest first. A scope whose parent is left
/// out has none.
pub fn extend(
    scopes: &mut Vec<OpenScope>,
    more: &[OpenScope],
    is_wanted: impl Fn(&OpenScope) -> bool,
) {
    let offset = scopes.len();
    let moved =
        more.iter().zip(offset..).filter(|(scope, _)| is_wanted(scope)).map(|(scope, at)| {
            let parent = scope.parent.map(|parent| parent.saturating_add(offset));
            (OpenScope { parent, ..scope.clone() }, at)
        });
    *scopes = relinked(scopes.drain(..).zip(0..).chain(moved).collect());
}

/// Sorts scopes that come with their old indices, and makes their parents follow.
fn relinked(mut all: Vec<(OpenScope, usize)>) -> Vec<OpenScope> {
    all.arrange_by_key(|(scope, _)| Reverse(scope.age_ns));
    let places: IdMap<usize, usize> = all.iter().map(|&(_, old)| old).zip(0..).collect();
    let mut scopes = Vec::with_capacity(all.len());
    for (mut scope, _) in all {
        scope.parent = scope.parent.and_then(|old| places.get(&old).copied());
        scopes.push(scope);
    }
    scopes
}

/// The scopes whose indices are wanted, oldest first. A scope whose parent is left out has none.
pub fn select(scopes: &[OpenScope], is_wanted: impl Fn(usize) -> bool) -> Vec<OpenScope> {
    let wanted = (0..scopes.len()).filter(|&index| is_wanted(index));
    relinked(wanted.map(|index| (scopes[index].clone(), index)).collect())
}

/// Each scope with its depth, after the one that it stands inside.
pub fn depth_first(scopes: &[OpenScope]) -> Vec<(usize, &OpenScope)> {
    let (mut children, mut roots) = (vec![Vec::new(); scopes.len()], Vec::new());
    for (index, scope) in scopes.iter().enumerate().rev() {
        scope.parent.and_then(|parent| children.get_mut(parent)).unwrap_or(&mut roots).push(index);
    }
    // Two futures can each be the other's parent, and no root then leads to them. So after the true roots, every scope
    // that is not yet listed is treated as a root.
    let mut pending = Vec::from_iter((0..scopes.len()).rev().chain(roots).map(|index| (0, index)));
    let (mut order, mut is_listed) = (Vec::new(), vec![false; scopes.len()]);
    while let Some((depth, index)) = pending.pop() {
        if !std::mem::replace(&mut is_listed[index], true) {
            order.push((depth, &scopes[index]));
            pending.extend(children[index].iter().map(|&child| (depth + 1, child)));
        }
    }
    order
}

/// The scope's name, indented by its depth.
pub fn indented((depth, scope): (usize, &OpenScope)) -> String {
    const DEEPEST: usize = 12;
    "  ".repeat(depth.min(DEEPEST)) + &scope.name
}
