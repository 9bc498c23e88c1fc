//! Calls that run in stretches, on any threads.

use super::future::Profiled;
use super::scope::Scope;

/// One call that outlives a block: a future, or an operator that completes later. It is `Send`.
/// [`async_scope!`](crate::async_scope) begins it, and dropping it ends it.
///
/// Its row's times are those of its busy stretches, and `elapsed_ns` is from start to end.
#[must_use = "the call ends when this is dropped"]
#[non_exhaustive]
pub struct AsyncScope {
    #[cfg(recording)]
    pub(super) call: Option<Box<super::async_call::Call>>,
}

/// A busy stretch of an [`AsyncScope`], which ends when this is dropped.
#[must_use = "the stretch ends when this is dropped"]
pub struct Stretch<'a> {
    pub(super) scope: Scope,
    pub(super) call: &'a mut AsyncScope,
    #[cfg(recording)]
    pub(super) _tag: Option<crate::ledger::tags::TagPosition>,
}

impl AsyncScope {
    /// Times this thread's work for the call, until the guard is dropped.
    #[inline]
    pub fn enter(&mut self) -> Stretch<'_> {
        if_recording!(
            self.enter_after(None),
            Stretch { scope: super::scope::idle_scope(), call: self }
        )
    }

    /// Times each poll of `future`. The call ends when that completes or is dropped.
    #[inline]
    pub fn wrap<F: IntoFuture>(self, future: F) -> Profiled<F::IntoFuture> {
        Profiled::new(future.into_future(), self)
    }
}

impl Drop for AsyncScope {
    #[inline]
    fn drop(&mut self) {
        if_recording!(self.end());
    }
}

impl Drop for Stretch<'_> {
    #[inline]
    fn drop(&mut self) {
        if_recording!(self.call.suspend(&mut self.scope, crate::record::AfterStretch::RunsOn));
    }
}

impl std::fmt::Debug for AsyncScope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AsyncScope").finish_non_exhaustive()
    }
}

/// The call of a compiled-out site.
#[inline(always)]
pub fn idle_async_scope() -> AsyncScope {
    AsyncScope {
        #[cfg(recording)]
        call: None,
    }
}
