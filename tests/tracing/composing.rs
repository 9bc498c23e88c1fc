use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opscope::Config;
use opscope::tracing::layer;
use opscope_tests::{Bench, advance, counts, record, record_exactly, times};
use tracing::{Level, Subscriber, info_span, span, trace_span};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry, reload};

use crate::{install, paths_are};

struct CountEntries(&'static AtomicU64);

impl<S: Subscriber> Layer<S> for CountEntries {
    fn on_enter(&self, _: &span::Id, _: Context<'_, S>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn nested() {
    let _request = info_span!(target: "server", "request").entered();
    let _http = info_span!(target: "http", "parse").entered();
    let _linear = trace_span!(target: "model", "linear").entered();
}

#[test]
fn each_layer_keeps_its_own_filter() {
    static OTHERS: AtomicU64 = AtomicU64::new(0);
    let ours = Targets::new().with_default(Level::TRACE).with_target("http", LevelFilter::OFF);
    let _subscriber = registry()
        .with(CountEntries(&OTHERS).with_filter(LevelFilter::INFO))
        .with(layer().with_filter(ours))
        .set_default();
    let (report, _) = record(nested);
    paths_are(&report, &[("request", 1), ("request/linear", 1)]);
    assert_eq!(OTHERS.load(Relaxed), 2);
}

#[test]
fn a_global_filter_applies() {
    let _subscriber = registry().with(layer()).with(LevelFilter::INFO).set_default();
    paths_are(&record(nested).0, &[("request", 1), ("request/parse", 1)]);
}

#[test]
fn the_recordings_filter_hides_a_span_from_no_other_layer() {
    static OTHERS: AtomicU64 = AtomicU64::new(0);
    let _subscriber = registry().with(layer()).with(CountEntries(&OTHERS)).set_default();
    let (report, _) = Bench::take().record(Config::new().filter("-http:*"), nested);
    paths_are(&report, &[("request", 1), ("request/linear", 1)]);
    assert_eq!(OTHERS.load(Relaxed), 3);
}

#[test]
fn a_layer_that_is_added_later_times_older_spans() {
    static OTHERS: AtomicU64 = AtomicU64::new(0);
    let (later, handle) = reload::Layer::new(None);
    let _subscriber = registry().with(CountEntries(&OTHERS)).with(later).set_default();
    let (report, _) = record(|| {
        let older = trace_span!("older", width = 1);
        older.in_scope(|| handle.reload(layer()).unwrap());
        older.in_scope(|| ());
    });
    assert_eq!(counts(&report), [("older", 1)]);
}

#[test]
fn spans_of_two_subscribers_with_one_id_are_not_confused() {
    let (report, _) = record_exactly(|| {
        let in_its_own = |make: fn() -> tracing::Span| {
            let _subscriber = install(layer());
            make()
        };
        let (one, two) = (in_its_own(|| trace_span!("one")), in_its_own(|| trace_span!("two")));
        assert_eq!(one.id(), two.id());
        let (first, _second) = (one.enter(), two.enter());
        advance(1);
        drop(first);
        advance(2);
    });
    assert_eq!((times(&report, "one").1, times(&report, "two").1), (1, 3));
}
