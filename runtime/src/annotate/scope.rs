//! Scopes on one thread's stack.

use std::marker::PhantomData;

use super::Gated;
use super::details::{Described, Details, no_details, with_details};
use crate::catalog::sites::{IDLE, Site};
use crate::record::{Busy, Recorder, Token, local, mirror};

/// Ends its scope when dropped. It cannot leave its thread.
///
/// Guards may be dropped in any order, and after their recording has finished.
#[derive(Debug)]
#[must_use = "the scope ends when this is dropped"]
pub struct Scope {
    token: Gated<Token>,
    on_this_thread: PhantomData<*const ()>,
}

impl Scope {
    #[inline(always)]
    pub(crate) fn new(open: impl FnOnce() -> Option<Token>) -> Self {
        Self { token: Gated::new(open), on_this_thread: PhantomData }
    }

    /// Ends the scope now, and gives the ticks that count for it if it is a poll.
    #[inline]
    pub(super) fn close(&mut self) -> u64 {
        self.token.take().map_or(0, local::close_stretch)
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(&token) = self.token.get() {
            std::hint::cold_path();
            close(token);
        }
    }
}

/// `extern "C"` says that it never unwinds, which spares each site a landing pad.
#[inline(never)]
extern "C" fn close(token: Token) {
    local::close(token);
}

#[inline]
fn open_described(call: Described<'_>) -> Option<Token> {
    mirror::open(call.shown, || call.record(Recorder::open))
}

#[inline(never)]
fn open(site: &'static Site, state: u32) -> Option<Token> {
    #[cold]
    #[inline(never)]
    fn open_slowly(site: &'static Site) -> Option<Token> {
        with_details(site, no_details, open_described)
    }
    local::try_open(state).or_else(|| open_slowly(site))
}

/// Opens the scope of a site with no details. Idle, it is one load and one branch.
#[inline(always)]
pub fn enter(site: &'static Site) -> Scope {
    Scope::new(|| match site.state() {
        IDLE => None,
        state => {
            // So that an idle site takes no jump. In an active one, the clock hides them.
            std::hint::cold_path();
            open(site, state)
        }
    })
}

/// Opens the scope of any site.
#[inline(always)]
pub fn enter_with(site: &'static Site, describe: impl FnOnce(&mut Details<'_>)) -> Scope {
    #[inline(never)]
    fn open_with(site: &'static Site, describe: impl FnOnce(&mut Details<'_>)) -> Option<Token> {
        with_details(site, describe, open_described)
    }
    Scope::new(|| if site.state() == IDLE { None } else { open_with(site, describe) })
}

/// The guard of a compiled-out site.
#[inline(always)]
pub fn idle_scope() -> Scope {
    Scope::new(|| None)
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
    Scope::new(|| crate::is_recording().then(|| Busy::enter()?.recorder()?.open_wait())?)
}
