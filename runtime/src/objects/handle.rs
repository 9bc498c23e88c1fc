//! What every object holds.

use std::fmt;

use crate::annotate::details::Details;
#[cfg(recording)]
use crate::{
    catalog::sites::{self, IDLE, Site, SiteKind},
    record::Call,
    session,
};

#[derive(Clone, Copy)]
pub(super) struct Handle(#[cfg(recording)] Option<&'static Site>);

/// Makes the handle of an object, from a variant of `SiteKind`, a domain and a name.
macro_rules! handle {
    ($kind:ident, $domain:expr, $name:expr) => {
        if_recording!(
            super::handle::Handle::new(crate::catalog::sites::SiteKind::$kind, $domain, $name),
            super::handle::Handle()
        )
    };
}
pub(super) use handle;

#[cfg(recording)]
impl Handle {
    /// An object that an allocator makes while the profiler holds a lock records nothing.
    pub(super) fn new(kind: SiteKind, domain: &str, name: &str) -> Self {
        let Some(call) = Call::enter() else { return Self(None) };
        if call.busy.is_some() {
            // This also registers the fork handlers, which make the catalog's locks safe across a fork.
            session::start_from_environment(call.may_lock());
        }
        Self(Some(sites::lock(call.may_lock()).run_time(call.may_lock(), kind, domain, name)))
    }

    #[inline(always)]
    pub(super) fn site(&self) -> Option<&'static Site> {
        self.0
    }

    /// The site, unless it has nothing to do.
    #[inline(always)]
    pub(super) fn active(&self) -> Option<&'static Site> {
        self.0.filter(|site| site.state() != IDLE)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(recording)]
        if let Some(name) = self.site().and_then(Site::id).map(|id| id.lasting()) {
            return write!(f, "{:?}, {:?}", name.domain, name.name);
        }
        f.write_str("..")
    }
}

/// As in the macros, details are evaluated only for a call that is timed.
#[inline(always)]
pub(super) fn if_timed(describe: impl FnOnce(&mut Details<'_>)) -> impl FnOnce(&mut Details<'_>) {
    |details| {
        if details.is_timed() {
            describe(details);
        }
    }
}
