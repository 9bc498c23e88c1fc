//! opscope with its defaults. `PEER_TRACE` names the trace, whose ending picks the format, and `PEER_OVERHEAD` gives a budget.
//!
//! It keeps statistics for each name, with the FLOPs. A trace also has each span with its thread and
//! its named, typed arguments; without a trace the arguments are not evaluated. A run-time name is
//! passed as text and looked up on every call.

use std::hint::black_box;
use std::sync::OnceLock;

use opscope::{Config, Profiler, Report, profile_op, profile_scope};
use opscope_peers::Setup;

static REPORT: OnceLock<Report> = OnceLock::new();

struct Opscope(Profiler);

#[inline(never)]
#[profile_op]
fn operator(value: u64) -> u64 {
    black_box(value)
}

impl opscope_peers::Peer for Opscope {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(setup: &Setup) -> Self {
        let config = match std::env::var_os("PEER_TRACE") {
            Some(name) => Config::new().trace(setup.folder.join(name)),
            None => Config::new(),
        };
        let config = match std::env::var("PEER_OVERHEAD") {
            Ok(share) => config.overhead(share.parse().expect("a share")),
            Err(_) => config,
        };
        Self(config.start().expect("the recording starts"))
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    #[inline(never)]
    fn operator(&self, m: u64, n: u64, k: u64) -> u64 {
        profile_scope!("matmul", args(m, n, k), flops = 2 * m * n * k);
        black_box(m)
    }

    #[inline(never)]
    fn named(&self, _: usize, name: &'static String, m: u64, n: u64, k: u64) -> u64 {
        profile_scope!(name, args(m, n, k), flops = 2 * m * n * k);
        black_box(m)
    }

    #[inline(never)]
    #[profile_op]
    fn short(&self, value: u64) -> u64 {
        opscope_peers::short_work(value)
    }

    fn settle(&self) {
        opscope::dump().expect("the trace is written");
    }

    fn finish(self) {
        REPORT.get_or_init(|| self.0.finish().expect("the recording finishes"));
    }

    fn kept(_: &std::path::Path) -> Option<u64> {
        let report = REPORT.get()?;
        Some(report.rows.iter().map(|row| row.count).sum::<u64>() - report.lost.events)
    }
}

fn main() {
    opscope_peers::main::<Opscope>();
}
