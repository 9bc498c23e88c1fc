//! tracing-chrome, without source locations, and with arguments only in the loads that have them.
//!
//! It writes a span's beginning and end as JSON, each with the named arguments as strings, and keeps
//! no statistics. tracing's names are static, so a run-time name is one more field. Idle is no
//! subscriber.

use std::hint::black_box;
use std::sync::Mutex;

use opscope_peers::{Load, Setup};
use tracing_subscriber::layer::SubscriberExt;

const TRACE: &str = "trace.json";

struct TracingChrome(Mutex<tracing_chrome::FlushGuard>);

#[inline(never)]
fn operator(value: u64) -> u64 {
    let _span = tracing::info_span!("operator").entered();
    black_box(value)
}

impl opscope_peers::Peer for TracingChrome {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(setup: &Setup) -> Self {
        let (layer, guard) = tracing_chrome::ChromeLayerBuilder::new()
            .file(setup.folder.join(TRACE))
            .include_args(setup.load != Load::Plain)
            .include_locations(false)
            .build();
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))
            .expect("it is the first");
        Self(Mutex::new(guard))
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    #[inline(never)]
    fn operator(&self, m: u64, n: u64, k: u64) -> u64 {
        let _span = tracing::info_span!("matmul", m, n, k, flops = 2 * m * n * k).entered();
        black_box(m)
    }

    #[inline(never)]
    fn named(&self, _: usize, name: &'static String, m: u64, n: u64, k: u64) -> u64 {
        let _span = tracing::info_span!("matmul", %name, m, n, k, flops = 2 * m * n * k).entered();
        black_box(m)
    }

    fn finish(self) {
        drop(self.0);
    }

    fn kept(folder: &std::path::Path) -> Option<u64> {
        let trace = std::fs::read_to_string(folder.join(TRACE)).expect("the trace is written");
        Some(trace.matches(r#""ph":"E""#).count() as u64)
    }
}

fn main() {
    opscope_peers::main::<TracingChrome>();
}
