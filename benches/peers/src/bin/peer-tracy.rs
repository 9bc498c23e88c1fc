//! Tracy with no viewer: it queues every span in memory, and writes nothing.

use tracy_client::Client;

struct Tracy;

#[inline(never)]
fn operator(value: u64) -> u64 {
    let _span = tracy_client::span!("operator");
    std::hint::black_box(value)
}

impl opscope_peers::Peer for Tracy {
    const IDLE_SPAN: Option<fn(u64) -> u64> =
        if cfg!(feature = "tracy-on-demand") { Some(operator) } else { None };

    fn start(_: &std::path::Path) -> Self {
        Self
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    fn finish(self) -> u64 {
        0
    }
}

fn main() {
    let _client = Client::start();
    opscope_peers::main::<Tracy>();
}
