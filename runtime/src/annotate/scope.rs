//! Scopes on one thread's stack.

use std::marker::PhantomData;

#[cfg(recording)]
use crate::record::{Busy, Token, local};

/// Ends its scope when dropped. It cannot leave its thread.
///
/// Guards may be dropped in any order, and after their recording has finished.
#[derive(Debug)]
#[must_use = "the scope ends when this is dropped"]
pub struct Scope {
    #[cfg(recording)]
    pub(super) token: Option<Token>,
    pub(super) on_this_thread: PhantomData<*const ()>,
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        #[cfg(recording)]
        if let Some(token) = self.token {
            crate::backports::cold_path();
            local::close(token);
        }
    }
}

/// The guard of a compiled-out site.
#[inline(always)]
pub fn idle_scope() -> Scope {
    Scope {
        #[cfg(recording)]
        token: None,
        on_this_thread: PhantomData,
    }
}

/// Marks a wait until the guard is dropped, which keeps it out of the caller's self time and out
/// of a custom operator's body.
///
/// ```
/// # let (sender, results) = std::sync::mpsc::channel();
/// # sender.send(1).unwrap();
/// let waiting = opscope::waiting();
/// let result = results.recv();
/// drop(waiting);
/// ```
#[inline]
pub fn waiting() -> Scope {
    if_recording!(
        Scope::new(|| crate::is_recording().then(|| Busy::enter()?.recorder()?.open_wait())?),
        idle_scope()
    )
}
