//! The scopes that had not ended, and which of them stands inside which.

use std::cmp::Reverse;

use super::OpenScope;
use crate::names::IdMap;
use crate::record::{Args, Details, Kind, NO_CALL};

/// An open scope, as a recording knows it.
pub struct Unfinished {
    /// What a report lists, but for its parent.
    pub scope: OpenScope,
    /// Its kind and its ids.
    pub details: Details,
}

/// Arguments as a report spells them: `m=2, n=3`.
pub fn spelled(args: Args<'_>) -> Option<String> {
    let pairs = Vec::from_iter(args.into_iter().map(|(key, value)| format!("{key}={value}")));
    (!pairs.is_empty()).then(|| pairs.join(", "))
}

/// Links one recording's open scopes, which come oldest first. A future that is being polled is
/// listed once, with the thread of that poll.
pub fn nested(unfinished: Vec<Unfinished>) -> Vec<OpenScope> {
    let mut scopes = Vec::<OpenScope>::with_capacity(unfinished.len());
    let (mut calls, mut innermost) = (IdMap::<u64, usize>::default(), IdMap::default());
    for Unfinished { mut scope, details } in unfinished {
        let find = |call: u64| calls.get(&call).copied().filter(|_| call != NO_CALL);
        let (whole, mut place) = (find(details.call), scopes.len());
        if !details.kind.is_on_stack() {
            scope.parent = find(details.parent);
            calls.insert(details.call, place);
            scopes.push(scope);
            continue;
        }
        let thread = (scope.thread_id, scope.thread.clone());
        let outer = innermost.get(&thread).copied();
        if let Some(future) = whole.filter(|_| details.kind == Kind::Poll) {
            let listed = &mut scopes[future];
            (listed.thread, listed.thread_id, place) = (scope.thread, scope.thread_id, future);
            listed.parent = listed.parent.or(outer);
        } else {
            // A custom operator begins just before its body, and stands where that was opened.
            if let Some(operator) = whole {
                scopes[operator].parent = outer.or(scopes[operator].parent);
            }
            scope.parent = whole.or(outer);
            scopes.push(scope);
        }
        innermost.insert(thread, place);
    }
    scopes
}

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
    let mut all = Vec::from_iter(scopes.drain(..).zip(0..).chain(moved));
    all.sort_by_key(|(scope, _)| Reverse(scope.age_ns));
    let places: IdMap<usize, usize> = all.iter().map(|&(_, old)| old).zip(0..).collect();
    for (mut scope, _) in all {
        scope.parent = scope.parent.and_then(|old| places.get(&old).copied());
        scopes.push(scope);
    }
}

/// Each scope with its depth, after the one that it stands inside.
pub fn depth_first(scopes: &[OpenScope]) -> Vec<(usize, &OpenScope)> {
    let (mut children, mut roots) = (vec![Vec::new(); scopes.len()], Vec::new());
    for (index, scope) in scopes.iter().enumerate().rev() {
        scope.parent.and_then(|parent| children.get_mut(parent)).unwrap_or(&mut roots).push(index);
    }
    // Two futures can each stand inside the other, and no root then leads to them. So every scope
    // gets a turn as a root, after the true ones.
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

/// Its name, set in by its depth.
pub fn indented((depth, scope): (usize, &OpenScope)) -> String {
    const DEEPEST: usize = 12;
    "  ".repeat(depth.min(DEEPEST)) + &scope.name
}
