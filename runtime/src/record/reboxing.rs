//! Puts a boxed future into a wrapper, and the wrapper into a box of the same type.
#![allow(unsafe_code)]

use std::pin::Pin;

/// `Pin<Box<dyn Future>>`, with or without `Send` and `Sync`.
pub trait BoxedFuture: Future + Sized {
    /// A future of the same type, which polls this one through `state`.
    fn wrapped<S: PollsFuture>(self, state: S) -> Self;
}

/// The state of a wrapper round a future.
pub trait PollsFuture: Send + Sync + Unpin + 'static {
    /// Polls the future that is wrapped.
    fn poll<F: Future>(
        &mut self,
        future: Pin<&mut F>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<F::Output>;
}

macro_rules! boxed_future {
    ($($bound:ident),*) => {
        impl<'a, T> BoxedFuture for Pin<Box<dyn Future<Output = T> $(+ $bound)* + 'a>> {
            fn wrapped<S: PollsFuture>(self, state: S) -> Self {
                // The future comes first, so that on cancellation it is dropped before the state.
                let mut both = (self, state);
                let wrapper = std::future::poll_fn(move |context| {
                    let (future, state) = &mut both;
                    state.poll(Pin::new(future), context)
                });
                let boxed: Pin<Box<dyn Future<Output = T> $(+ $bound)* + '_>> = Box::pin(wrapper);
                // SAFETY: only the lifetime changes. The wrapper holds no `T`, and all that it does hold is valid for
                // `'a`. The compiler would also demand `T: 'a`, which the annotated function need not promise.
                unsafe { std::mem::transmute::<_, Self>(boxed) }
            }
        }
    };
}
boxed_future!();
boxed_future!(Send);
boxed_future!(Send, Sync);
