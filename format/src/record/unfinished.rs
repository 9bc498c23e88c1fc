//! Turns a recording's open scopes into a report's list of them, and finds each one's parent.

use super::{Args, Details, Kind, NO_CALL};
use crate::names::IdMap;
use crate::report::OpenScope;

/// An open scope, as a recording knows it.
pub struct Unfinished {
    /// The report's entry for the scope, with no parent set yet.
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
pub fn nested(unfinished: impl ExactSizeIterator<Item = Unfinished>) -> Vec<OpenScope> {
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
            // A custom operator begins just before its body, so its parent is the scope in which the body was opened.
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
