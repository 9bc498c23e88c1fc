//! What every object holds.

use std::fmt;

use crate::annotate::IfEnabled;
use crate::annotate::details::Details;
use crate::catalog::sites::{self, IDLE, Site, SiteKind};
use crate::record::Call;
use crate::{ENABLED, session};

#[derive(Clone, Copy)]
pub(super) struct Handle(IfEnabled<&'static Site>);

impl Handle {
    #[inline]
    pub(super) fn new(kind: SiteKind, domain: &str, name: &str) -> Self {
        /// An object that an allocator makes while the profiler holds a lock records nothing.
        fn find(kind: SiteKind, domain: &str, name: &str) -> Option<&'static Site> {
            let call = Call::enter()?;
            if call.busy.is_some() {
                // This also registers the fork handlers, which make the catalog's locks safe across a fork.
                session::start_from_environment(call.may_lock());
            }
            Some(sites::lock(call.may_lock()).run_time(call.may_lock(), kind, domain, name))
        }
        Self(IfEnabled::new(|| find(kind, domain, name)))
    }

    #[inline(always)]
    pub(super) fn site(&self) -> Option<&'static Site> {
        self.0.get().copied()
    }

    /// The site, unless it has nothing to do.
    #[inline(always)]
    pub(super) fn active(&self) -> Option<&'static Site> {
        self.site().filter(|site| ENABLED && site.state() != IDLE)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.site().and_then(Site::id).map(|id| id.lasting()) {
            Some(name) => write!(f, "{:?}, {:?}", name.domain, name.name),
            None => f.write_str(".."),
        }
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
