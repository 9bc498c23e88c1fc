//! Times the polls of a future, and begins the call of an `async fn`.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::async_scope::{AsyncScope, idle_async_scope};
use super::future::Profiled;
use crate::os;
use crate::record::reboxing::PollsFuture;

impl PollsFuture for AsyncScope {
    #[inline]
    fn poll<F: Future>(
        &mut self,
        future: Pin<&mut F>,
        context: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let (woken, waker) = self.watch_wakes(context.waker()).unzip();
        let stretch = self.enter_after(woken.flatten());
        let mut watched = waker.as_ref().map(Context::from_waker);
        // A context is invariant in its lifetime, so the two cannot be one variable.
        let poll = match &mut watched {
            Some(watched) => future.poll(watched),
            None => future.poll(context),
        };
        if poll.is_pending() {
            stretch.end_in_await();
        } else {
            drop(stretch);
            self.end();
        }
        poll
    }
}

/// Wraps the body of an `async fn`, which is being polled already.
#[inline]
pub fn wrap_body<F: Future>(mut call: AsyncScope, body: F) -> Profiled<F> {
    call.set_began_in_poll();
    Profiled::new(body, call)
}

/// Passes a call from inside a future out to its wrapper. The call must begin inside, because the details of an
/// `async fn` may use names that its argument patterns bind, which exist only there.
#[derive(Default)]
pub struct CallSlot(Mutex<Option<AsyncScope>>);

pin_project! {
    /// A future that begins its own call.
    pub struct BeginsOwnCall<'a, F> {
        #[pin]
        future: F,
        call: AsyncScope,
        handover: Option<&'a CallSlot>,
    }
}

#[allow(missing_docs, reason = "only the macros call these")]
impl CallSlot {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn wrap<F: Future>(&self, future: F) -> BeginsOwnCall<'_, F> {
        BeginsOwnCall { future, call: idle_async_scope(), handover: Some(self) }
    }

    /// Stores the call, and returns a future that is pending once. The wrapper then takes the call and polls again
    /// at once, so the executor never sees that `Pending`.
    pub fn give(&self, call: AsyncScope) -> impl Future<Output = ()> + use<> {
        *os::lock(&self.0) = Some(call);
        let mut yielded = false;
        std::future::poll_fn(move |_| {
            if std::mem::replace(&mut yielded, true) { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl<F: Future> Future for BeginsOwnCall<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(handover) = this.handover.take() {
            let poll = this.future.as_mut().poll(context);
            match os::lock(&handover.0).take() {
                Some(call) => *this.call = call,
                None => return poll,
            }
            this.call.set_began_in_poll();
        }
        this.call.poll(this.future, context)
    }
}
