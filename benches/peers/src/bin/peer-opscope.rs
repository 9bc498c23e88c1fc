//! opscope with its defaults: a trace, or with `PEER_AGGREGATES` set, statistics alone.

use opscope::{Config, Profiler, profile_op};

struct Opscope(Profiler);

#[inline(never)]
#[profile_op]
fn operator(value: u64) -> u64 {
    std::hint::black_box(value)
}

impl opscope_peers::Peer for Opscope {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(folder: &std::path::Path) -> Self {
        let config = match std::env::var_os("PEER_AGGREGATES") {
            Some(_) => Config::new(),
            None => Config::new().trace(folder.join("trace.json")),
        };
        Self(config.start().expect("the recording starts"))
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    fn settle(&self) {
        opscope::dump().expect("the trace is written");
    }

    fn finish(self) -> u64 {
        let report = self.0.finish().expect("the recording finishes");
        assert_eq!(report.rows[0].count, opscope_benches::COMPARED_SPANS);
        report.lost.events
    }
}

fn main() {
    opscope_peers::main::<Opscope>();
}
