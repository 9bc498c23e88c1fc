//! A layer for [`tracing_subscriber`], which profiles code that is annotated with `tracing`.
//!
//! ```
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry().with(opscope::tracing::layer()).init();
//!
//! let attention = tracing::trace_span!("attention", heads = 12);
//! let profiler = opscope::Config::new().start()?;
//! attention.in_scope(|| tracing::info!(tokens = 7, "cache miss"));
//! println!("{}", profiler.finish()?);
//! # Ok::<(), opscope::Error>(())
//! ```
//!
//! | In `tracing` | In opscope |
//! |---|---|
//! | a span, from each enter to its exit | one call of a scope, under the thread's current path |
//! | a future's span, from its creation until it closes | one call in the row's latency |
//! | its target | the domain |
//! | its fields | the call's arguments |
//! | an event | a marker, with its level and fields |

#[cfg(recording)]
mod callsites;
#[cfg(recording)]
mod entered;
#[cfg(recording)]
mod events;
#[cfg(recording)]
mod fields;
#[cfg(recording)]
mod numbers;
#[cfg(recording)]
mod spans;

use std::fmt;

/// Makes the [`Layer`]. Install it before the spans are made: for a candle model, before it is
/// loaded. Recordings may start and end at any time.
#[must_use]
pub fn layer() -> Layer {
    Layer {
        #[cfg(recording)]
        state: events::State::new(),
    }
}

/// Turns spans into scopes, and events into markers.
///
/// It wants every span, recording or not, and disables none. Narrow it with `with_filter`.
/// Compiled out it does nothing, but the registry still keeps spans for it; to spare that too,
/// install `opscope::ENABLED.then(opscope::tracing::layer)`.
#[non_exhaustive]
pub struct Layer {
    #[cfg(recording)]
    state: Box<events::State>,
}

impl Layer {
    /// Tells apart the spans whose name matches `glob`, as `layer[0]`, `layer[1]` and so on. It
    /// may be called more than once.
    ///
    /// ```
    /// let layer = opscope::tracing::layer().numbered("layer").numbered("*-block");
    /// ```
    ///
    /// A new span takes the lowest number that no living span of its target and name has. So a
    /// model's layers count in the order of their making, and get the same numbers when the model
    /// is dropped and loaded again. Those past 1,024 at once keep the plain name.
    #[must_use]
    pub fn numbered(mut self, glob: &str) -> Self {
        if_recording!(self.state.callsites.number(glob));
        self
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer").finish_non_exhaustive()
    }
}

#[cfg(not(recording))]
impl<S: tracing_core::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>>
    tracing_subscriber::Layer<S> for Layer
{
}
