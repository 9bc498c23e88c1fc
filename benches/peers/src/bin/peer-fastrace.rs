//! fastrace with local spans under a root for each batch, and a reporter that only counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrace::collector::{Config, Reporter, SpanContext, SpanRecord};
use fastrace::local::LocalSpan;

static REPORTED: AtomicU64 = AtomicU64::new(0);

struct Fastrace;

impl Reporter for Fastrace {
    fn report(&mut self, spans: Vec<SpanRecord>) {
        REPORTED
            .fetch_add(spans.iter().filter(|span| span.name == "operator").count() as u64, Relaxed);
    }
}

#[inline(never)]
fn operator(value: u64) -> u64 {
    let _span = LocalSpan::enter_with_local_parent("operator");
    std::hint::black_box(value)
}

impl opscope_peers::Peer for Fastrace {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(_: &std::path::Path) -> Self {
        fastrace::set_reporter(Self, Config::default());
        Self
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    fn batch(&self, spans: impl FnOnce()) {
        let root = fastrace::Span::root("batch", SpanContext::random());
        let _parent = root.set_local_parent();
        spans();
    }

    fn settle(&self) {
        fastrace::flush();
    }

    fn finish(self) -> u64 {
        fastrace::flush();
        opscope_benches::COMPARED_SPANS - REPORTED.load(Relaxed)
    }
}

fn main() {
    opscope_peers::main::<Fastrace>();
}
