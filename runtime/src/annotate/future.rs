//! Futures, timed poll by poll.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::async_scope::AsyncScope;
#[cfg(recording)]
use crate::record::reboxing::PollsFuture;

pin_project! {
    /// A future whose polls are timed. See [`AsyncScope::wrap`].
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Profiled<F> {
        // Declared first, so that on cancellation the calls inside the future end before this call.
        #[pin]
        future: F,
        call: AsyncScope,
    }
}

impl<F> Profiled<F> {
    #[inline]
    pub(super) fn new(future: F, call: AsyncScope) -> Self {
        Self { future, call }
    }
}

impl<F: Future> Future for Profiled<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        if_recording!(this.call.poll(this.future, context), this.future.poll(context))
    }
}
