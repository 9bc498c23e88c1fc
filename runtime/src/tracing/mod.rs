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

mod callsites;
mod entered;
mod fields;
mod numbers;
mod spans;

use std::fmt;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use self::callsites::Callsites;
use self::entered::Key;
use self::numbers::Numbers;
use self::spans::Spans;
use crate::MarkerScope;
use crate::annotate::IfEnabled;
use crate::annotate::point::mark;
use crate::annotate::scope::enter;
use crate::catalog::sites::IDLE;
use crate::record::Busy;

/// Makes the [`Layer`]. Install it before the spans are made: for a candle model, before it is
/// loaded. Recordings may start and end at any time.
#[must_use]
pub fn layer() -> Layer {
    let make = || {
        let _busy = Busy::enter();
        let (callsites, spans) = (Callsites::new(), Spans::new());
        Some(Box::new(State { callsites, spans, numbers: Numbers::default() }))
    };
    Layer(IfEnabled::new(make))
}

/// Turns spans into scopes, and events into markers.
///
/// It wants every span, recording or not, and disables none. Narrow it with `with_filter`.
/// Compiled out it does nothing, but the registry still keeps spans for it; to spare that too,
/// install `opscope::ENABLED.then(opscope::tracing::layer)`.
pub struct Layer(IfEnabled<Box<State>>);

struct State {
    callsites: Callsites,
    spans: Spans,
    numbers: Numbers,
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
        if let Some(state) = self.0.get_mut() {
            state.callsites.number(glob);
        }
        self
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer").finish_non_exhaustive()
    }
}

impl State {
    /// Ids are unique only within one subscriber, and a thread may be in the spans of several.
    #[inline]
    fn key(&self, id: &Id) -> Key {
        Key { layer: std::ptr::from_ref(self).addr(), span: id.into_u64() }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(state) = self.0.get() else { return };
        let metadata = attributes.metadata();
        let Some(callsite) = state.callsites.get(metadata) else { return };
        state.spans.insert(id, &context, |span| {
            let numbered = callsite.is_numbered.then(|| state.numbers.take(callsite.name));
            match numbered.flatten() {
                Some((name, number)) => span.set_name(name, Some(number)),
                None => span.set_name(callsite.name, None),
            }
            if !metadata.fields().is_empty() {
                // No other code has the span yet, so a field's formatter cannot want this lock.
                let _busy = Busy::enter();
                attributes.record(&mut fields::Writer(&mut span.fields()));
            }
            if span.site().is_some_and(|site| site.state() != IDLE)
                && let Some(recorder) = Busy::enter().as_mut().and_then(Busy::recorder)
            {
                recorder.begin_lifetime(&span.life);
            }
        });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(state) = self.0.get() else { return };
        let mut busy = Busy::enter();
        let mut newer = Default::default();
        values.record(&mut fields::Writer(&mut newer));
        state.spans.with(id, &context, |span| span.fields().update(&newer));
        if let Some(recorder) = busy.as_mut().and_then(Busy::recorder) {
            entered::amend(state.key(id), recorder, &newer);
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(callsite) = self.0.get().and_then(|state| state.callsites.get(event.metadata()))
        else {
            return;
        };
        mark(callsite.site, MarkerScope::Thread, |moment| {
            if let Some(args) = moment.traced_args() {
                fields::write_event(event, args);
            }
        });
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(state) = self.0.get() else { return };
        let key = state.key(id);
        let known = state.spans.with(id, &context, |span| match span.site() {
            Some(site) if site.state() == IDLE => entered::skip(key),
            Some(site)
                if span.life.watches_entries()
                    || span.has_fields() && entered::wants_args(site) =>
            {
                entered::open_described(key, site, span);
            }
            Some(site) => entered::open(key, || enter(site)),
            None => entered::skip(key),
        });
        if known.is_none() {
            // The span is older than the layer, which `reload` allows. Its name is still known.
            match context.metadata(id).and_then(|metadata| state.callsites.get(metadata)) {
                Some(callsite) => entered::open(key, || enter(callsite.site)),
                None => entered::skip(key),
            }
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if let Some(state) = self.0.get() {
            entered::close(state.key(id));
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(state) = self.0.get()
            && let Some(number) = state.spans.remove(&id, &context)
        {
            state.numbers.give_back(number);
        }
    }
}
