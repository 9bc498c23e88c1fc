//! tracing-chrome, without arguments or source locations. Idle is no subscriber.

use std::sync::Mutex;

use tracing_subscriber::layer::SubscriberExt;

struct TracingChrome(Mutex<tracing_chrome::FlushGuard>);

#[inline(never)]
fn operator(value: u64) -> u64 {
    let _span = tracing::info_span!("operator").entered();
    std::hint::black_box(value)
}

impl opscope_peers::Peer for TracingChrome {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(folder: &std::path::Path) -> Self {
        let builder = tracing_chrome::ChromeLayerBuilder::new().file(folder.join("trace.json"));
        let (layer, guard) = builder.include_args(false).include_locations(false).build();
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))
            .expect("it is the first");
        Self(Mutex::new(guard))
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    fn finish(self) -> u64 {
        drop(self.0);
        0
    }
}

fn main() {
    opscope_peers::main::<TracingChrome>();
}
