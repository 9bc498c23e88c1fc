//! MXNet's scopes, which are tags on memory.

use std::cell::Cell;

use opscope::memory::{self, Tag};

use crate::Result;
use crate::guards::{self, Guard};

const NO_SCOPE: &str = "<unk>:";

/// The memory tag of MXNet's `scope`, and its full name with a colon at the end.
pub fn scope(name: &str, append: bool) -> (Tag, String) {
    let name = name.strip_suffix(':').unwrap_or(name);
    let whole = match memory::current_tag().filter(|_| append) {
        Some(outer) => format!("{outer}:{name}:"),
        None => format!("{name}:"),
    };
    (memory::whole_tag(if whole == NO_SCOPE { "" } else { &whole }), whole)
}

/// Gives this thread a tag that stays until the next call.
pub fn set_scope(whole: &str) -> Result {
    thread_local!(static GUARD: Cell<u64> = const { Cell::new(0) });
    // End the previous tag first, if there is one, so that the new tag replaces it on the stack.
    let _ = guards::end(GUARD.get());
    guards::hold(Guard::Tag(scope(whole, false).0)).map(|guard| GUARD.set(guard))
}
