//! The floor: two clock reads and a store. Its idle state is the bare call.

use std::cell::UnsafeCell;
use std::hint::black_box;

thread_local!(static BUFFER: UnsafeCell<[(u64, u64); 1024]> = const { UnsafeCell::new([(0, 0); 1024]) });

struct Floor;

#[inline(never)]
fn bare(value: u64) -> u64 {
    black_box(value)
}

impl opscope_peers::Peer for Floor {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(bare);

    fn start(_: &opscope_peers::Setup) -> Self {
        Self
    }

    fn span(&self, value: u64) -> u64 {
        // SAFETY: the buffer is this thread's, and nothing else refers to it.
        BUFFER.with(|buffer| {
            opscope_benches::floor_span(black_box(unsafe { &mut *buffer.get() }), value)
        })
    }

    /// The work alone, with no span.
    #[inline(never)]
    fn short(&self, value: u64) -> u64 {
        opscope_peers::short_work(value)
    }
}

fn main() {
    opscope_peers::main::<Floor>();
}
