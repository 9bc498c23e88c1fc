//! fastrace with local spans under a root for each batch, and a reporter that only counts.
//!
//! It hands each span to the reporter with its parent, and keeps no statistics and no file. Properties
//! are owned strings, so the four numbers share one, which takes one allocation. A run-time name is
//! borrowed for `'static`, so it is not copied.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrace::collector::{Config, Reporter, SpanContext, SpanRecord};
use fastrace::local::LocalSpan;
use opscope_peers::{Setup, with_text};

static REPORTED: AtomicU64 = AtomicU64::new(0);

struct Fastrace;

impl Reporter for Fastrace {
    fn report(&mut self, spans: Vec<SpanRecord>) {
        REPORTED
            .fetch_add(spans.iter().filter(|span| span.name != "batch").count() as u64, Relaxed);
    }
}

#[inline(never)]
fn operator(value: u64) -> u64 {
    let _span = LocalSpan::enter_with_local_parent("operator");
    black_box(value)
}

#[inline(never)]
fn with_arguments(name: &'static str, m: u64, n: u64, k: u64) -> u64 {
    let _span = LocalSpan::enter_with_local_parent(name)
        .with_property(|| ("m n k flops", with_text([m, n, k], b' ', str::to_owned)));
    black_box(m)
}

impl opscope_peers::Peer for Fastrace {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(_: &Setup) -> Self {
        fastrace::set_reporter(Self, Config::default());
        Self
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    fn operator(&self, m: u64, n: u64, k: u64) -> u64 {
        with_arguments("matmul", m, n, k)
    }

    fn named(&self, _: usize, name: &'static String, m: u64, n: u64, k: u64) -> u64 {
        with_arguments(name, m, n, k)
    }

    fn batch(&self, spans: impl FnOnce()) {
        let root = fastrace::Span::root("batch", SpanContext::random());
        let _parent = root.set_local_parent();
        spans();
    }

    fn settle(&self) {
        fastrace::flush();
    }

    fn finish(self) {
        fastrace::flush();
    }

    fn kept(_: &std::path::Path) -> Option<u64> {
        Some(REPORTED.load(Relaxed))
    }
}

fn main() {
    opscope_peers::main::<Fastrace>();
}
