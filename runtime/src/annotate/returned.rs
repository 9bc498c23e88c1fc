//! Functions that return a future. The function's own code is the call's first stretch.
#![allow(missing_docs, reason = "only the macros use these")]

use std::cell::RefCell;

use super::async_scope::{AsyncScope, idle_async_scope};
use super::future::Profiled;
use super::scope::{Scope, idle_scope};
use crate::record::AfterStretch;
use crate::record::reboxing::BoxedFuture;

/// A call whose future is being built. The function's body shares it with the code that wraps the body's result.
pub struct Building(RefCell<(Scope, AsyncScope)>);

impl Building {
    #[inline]
    pub fn idle() -> Self {
        Self(RefCell::new((idle_scope(), idle_async_scope())))
    }

    #[inline]
    pub fn begin(&self, mut call: AsyncScope) {
        *self.0.borrow_mut() = (call.resume(None), call);
    }

    /// For a function whose result the macro cannot reach.
    #[inline]
    pub fn note_unwrapped(&self) {
        self.0.borrow().1.note_unwrapped();
    }

    #[inline]
    fn take(&self) -> AsyncScope {
        let (mut stretch, mut call) = self.0.replace((idle_scope(), idle_async_scope()));
        call.suspend(&mut stretch, AfterStretch::RunsOn);
        call
    }

    /// For a future whose type may change.
    #[inline]
    pub fn wrap<F: Future>(&self, future: F) -> Profiled<F> {
        self.take().wrap(future)
    }

    /// For a value whose type must stay. The macros call `timed` on the result.
    #[inline]
    pub fn keep_type<R>(&self, value: R) -> Returned<R> {
        Returned(Some((value, self.take())))
    }
}

impl Drop for Building {
    #[inline]
    fn drop(&mut self) {
        drop(self.take());
    }
}

/// A returned value with its call. Two traits have a method `timed`, and the compiler picks the first that applies.
pub struct Returned<R>(Option<(R, AsyncScope)>);

impl<R> Returned<R> {
    #[inline]
    fn take(&mut self) -> (R, AsyncScope) {
        self.0.take().expect("the macros call `timed` once")
    }
}

pub trait AsBoxedFuture<R> {
    fn timed(self) -> R;
}

impl<R: BoxedFuture> AsBoxedFuture<R> for Returned<R> {
    #[inline]
    fn timed(mut self) -> R {
        let (future, call) = self.take();
        if call.is_idle() { future } else { future.wrapped(call) }
    }
}

pub trait AsOtherType<R> {
    fn timed(&mut self) -> R;
}

impl<R> AsOtherType<R> for Returned<R> {
    #[inline]
    fn timed(&mut self) -> R {
        let (value, call) = self.take();
        call.note_unwrapped();
        value
    }
}

/// Calls a function's body, as a closure that may return what it has borrowed.
#[inline(always)]
pub fn call_body<R>(body: impl FnOnce() -> R) -> R {
    body()
}
