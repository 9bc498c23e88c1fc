//! Calls that run in stretches, on any threads.

use opscope_format::record::Kind;

use super::details::{Details, with_details};
use super::future::Profiled;
use super::{IfEnabled, scope::Scope};
use crate::catalog::NameId;
use crate::catalog::sites::{IDLE, Site};
use crate::ledger::tags;
use crate::record::{Busy, SuspendableCall, vendor_scopes};

/// One call that outlives a block: a future, or an operator that completes later. It is `Send`.
/// [`async_scope!`](crate::async_scope) begins it, and dropping it ends it.
///
/// Its row's times are those of its busy stretches, and `elapsed_ns` is from start to end.
#[must_use = "the call ends when this is dropped"]
pub struct AsyncScope {
    call: IfEnabled<Box<Call>>,
}

struct Call {
    recorded: Option<SuspendableCall>,
    /// The call's name, if a vendor's tool is attached. The tool sees each stretch as a range.
    shown: Option<NameId>,
    /// The memory tag under which it began.
    tag: NameId,
}

/// A busy stretch of an [`AsyncScope`], which ends when this is dropped.
#[must_use = "the stretch ends when this is dropped"]
pub struct Stretch<'a> {
    scope: Scope,
    call: &'a mut AsyncScope,
    _tag: IfEnabled<tags::TagPosition>,
}

impl AsyncScope {
    /// Times this thread's work for the call, until the guard is dropped.
    #[inline]
    pub fn enter(&mut self) -> Stretch<'_> {
        let tag = IfEnabled::new(|| tags::restore(self.call.get()?.tag));
        Stretch { scope: self.resume(), call: self, _tag: tag }
    }

    /// Times each poll of `future`. The call ends when that completes or is dropped.
    #[inline]
    pub fn wrap<F: IntoFuture>(self, future: F) -> Profiled<F::IntoFuture> {
        Profiled::new(future.into_future(), self)
    }

    #[inline]
    pub(super) fn resume(&self) -> Scope {
        fn resume(call: &Call) -> Option<crate::record::Token> {
            let mut busy = Busy::enter()?;
            vendor_scopes::open(call.shown, || {
                let activity = call.recorded.as_ref()?;
                busy.recorder_of(activity.epoch)?.resume(activity)
            })
        }
        Scope::new(|| resume(self.call.get()?))
    }

    #[inline]
    pub(super) fn suspend(&mut self, stretch: &mut Scope) {
        let ticks = stretch.close();
        if let Some(activity) = self.call.get_mut().and_then(|call| call.recorded.as_mut()) {
            activity.busy = activity.busy.saturating_add(ticks);
        }
    }

    #[inline]
    pub(super) fn end(&mut self) {
        /// The box was allocated while the thread was `Busy`, so the ledger has never seen it. It must be freed the
        /// same way.
        fn end(call: Box<Call>) -> Option<()> {
            let mut busy = Busy::enter()?;
            let activity = { call }.recorded?;
            busy.recorder_of(activity.epoch).map(|recorder| recorder.end(activity))
        }
        self.call.take().and_then(end);
    }
}

impl Drop for AsyncScope {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}

impl Drop for Stretch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.call.suspend(&mut self.scope);
    }
}

impl std::fmt::Debug for AsyncScope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AsyncScope").finish_non_exhaustive()
    }
}

/// Begins the call of any site.
#[inline(always)]
pub fn begin_async(site: &'static Site, describe: impl FnOnce(&mut Details<'_>)) -> AsyncScope {
    #[inline(never)]
    fn begin(site: &'static Site, describe: impl FnOnce(&mut Details<'_>)) -> Option<Box<Call>> {
        with_details(site, describe, |call| {
            let shown = call.shown;
            let recorded = call.record(|recorder, name| Some(recorder.begin(name, Kind::Future)));
            (recorded.is_some() || shown.is_some())
                .then(|| Box::new(Call { recorded, shown, tag: tags::current() }))
        })
    }
    AsyncScope {
        call: IfEnabled::new(|| if site.state() == IDLE { None } else { begin(site, describe) }),
    }
}

/// The call of a compiled-out site.
#[inline(always)]
pub fn idle_async_scope() -> AsyncScope {
    AsyncScope { call: IfEnabled::EMPTY }
}
