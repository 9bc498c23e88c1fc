//! Takes `tracing`'s calls to the recorder.

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::callsites::Callsites;
use super::entered::{self, Key};
use super::numbers::Numbers;
use super::spans::Spans;
use super::{Layer, fields};
use crate::MarkerScope;
use crate::annotate::opening::enter;
use crate::annotate::point::mark;
use crate::catalog::sites::IDLE;
use crate::record::Busy;

pub(super) struct State {
    pub(super) callsites: Callsites,
    spans: Spans,
    numbers: Numbers,
}

impl State {
    pub(super) fn new() -> Box<Self> {
        let _busy = Busy::enter();
        Box::new(Self {
            callsites: Callsites::new(),
            spans: Spans::new(),
            numbers: Numbers::default(),
        })
    }

    /// Ids are unique only within one subscriber, and a thread may be in the spans of several.
    #[inline]
    fn key(&self, id: &Id) -> Key {
        Key { layer: std::ptr::from_ref(self).addr(), span: id.into_u64() }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let state = &*self.state;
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
        let state = &*self.state;
        let mut busy = Busy::enter();
        let mut newer = Default::default();
        values.record(&mut fields::Writer(&mut newer));
        state.spans.with(id, &context, |span| span.fields().update(&newer));
        if let Some(recorder) = busy.as_mut().and_then(Busy::recorder) {
            entered::amend(state.key(id), recorder, &newer);
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(callsite) = self.state.callsites.get(event.metadata()) else {
            return;
        };
        mark(callsite.site, MarkerScope::Thread, |moment| {
            if let Some(args) = moment.call.traced_args() {
                fields::write_event(event, args);
            }
        });
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let state = &*self.state;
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
        entered::close(self.state.key(id));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(number) = self.state.spans.remove(&id, &context) {
            self.state.numbers.give_back(number);
        }
    }
}
