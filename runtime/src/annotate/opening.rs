//! Opens the scope of a site.

use std::marker::PhantomData;

use super::details::{Details, no_details};
use super::gathering::{DescribedCall, with_details};
use super::scope::Scope;
use crate::catalog::NameId;
use crate::catalog::sites::{FRESH, IDLE, Site, SiteKind, UNNAMED, WATCHED};
use crate::record::{Busy, Recorder, Token, local, vendor_scopes};

impl Scope {
    #[inline(always)]
    pub(crate) fn new(open: impl FnOnce() -> Option<Token>) -> Self {
        Self { token: open(), on_this_thread: PhantomData }
    }

    /// Gives up the token, whose frame the caller then closes.
    #[inline]
    pub(super) fn take_token(&mut self) -> Option<Token> {
        self.token.take()
    }
}

#[inline]
fn open_described(call: DescribedCall<'_>) -> Option<Token> {
    vendor_scopes::open(call.shown, || call.record(Recorder::open))
}

#[inline(never)]
fn open(site: &'static Site, state: u32) -> Option<Token> {
    /// Opens a scope on another clock, or directly under a ticket, or on the general path.
    #[cold]
    #[inline(never)]
    fn open_otherwise(site: &'static Site) -> Option<Token> {
        let plain = || Busy::enter()?.last_recorder()?.try_open_on_any_clock(site.state());
        plain().or_else(|| open_with_details(site, &mut no_details))
    }
    local::open(site, state, open_otherwise)
}

/// `describe` comes through `dyn`, so that a site adds only its own closure to the binary.
#[inline(never)]
fn open_with_details(
    site: &'static Site,
    describe: &mut dyn FnMut(&mut Details<'_>),
) -> Option<Token> {
    #[inline(never)]
    fn open_in_general(
        site: &'static Site,
        describe: &mut dyn FnMut(&mut Details<'_>),
    ) -> Option<Token> {
        with_details(site, describe, open_described)
    }
    let (mut busy, state) = (Busy::enter()?, site.state());
    let is_active_scope = site.kind == SiteKind::Scope && !matches!(state, IDLE | FRESH | WATCHED);
    let Some(recorder) =
        busy.last_recorder().filter(|it| it.is_ready_for_details() && is_active_scope)
    else {
        drop(busy);
        return open_in_general(site, describe);
    };
    let mut details =
        Details::of_ready(recorder, Some(site), (state != UNNAMED).then_some(NameId(state)));
    details.call.is_fast = true;
    describe(&mut details);
    details.call.open()
}

/// Opens the scope of a site with no details. Idle, it is one load and one branch.
#[inline(always)]
pub fn enter(site: &'static Site) -> Scope {
    Scope::new(|| match site.state() {
        IDLE => None,
        state => {
            // Marked cold so that an idle site takes no jump. In an active site, reading the clock hides the jumps'
            // cost.
            crate::backports::cold_path();
            open(site, state)
        }
    })
}

/// Opens the scope of any site.
#[inline(always)]
pub fn enter_with(site: &'static Site, mut describe: impl FnMut(&mut Details<'_>)) -> Scope {
    Scope::new(|| {
        if site.state() == IDLE {
            return None;
        }
        crate::backports::cold_path();
        open_with_details(site, &mut describe)
    })
}
