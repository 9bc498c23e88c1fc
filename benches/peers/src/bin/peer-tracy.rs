//! Tracy with no viewer: it queues every span in memory, writes nothing, and keeps no statistics.
//!
//! The four numbers are unnamed values of the zone. Each run-time name has a source location made
//! beforehand, through Tracy's C interface, since `Client::span_alloc` allocates on every call.

use std::ffi::CString;
use std::hint::black_box;

use opscope_peers::Setup;
use tracy_client::{Client, sys};

struct Location(sys::___tracy_source_location_data);

// SAFETY: it points only to strings that are never changed or freed.
unsafe impl Sync for Location {}

struct Tracy(&'static [Location]);

#[inline(never)]
fn operator(value: u64) -> u64 {
    let _span = tracy_client::span!("operator");
    black_box(value)
}

impl opscope_peers::Peer for Tracy {
    const IDLE_SPAN: Option<fn(u64) -> u64> =
        if cfg!(feature = "tracy-on-demand") { Some(operator) } else { None };

    fn start(setup: &Setup) -> Self {
        let locations = setup.names.iter().map(|name| {
            Location(sys::___tracy_source_location_data {
                name: CString::new(name.as_str()).expect("a name has no NUL").into_raw(),
                function: c"named".as_ptr(),
                file: c"peer-tracy.rs".as_ptr(),
                line: line!(),
                color: 0,
            })
        });
        Self(Vec::from_iter(locations).leak())
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    #[inline(never)]
    fn operator(&self, m: u64, n: u64, k: u64) -> u64 {
        let span = tracy_client::span!("matmul");
        for value in [m, n, k, 2 * m * n * k] {
            span.emit_value(value);
        }
        black_box(m)
    }

    #[inline(never)]
    fn named(&self, index: usize, _: &'static String, m: u64, n: u64, k: u64) -> u64 {
        // SAFETY: `main` has started the client, the location is never freed, and the zone ends once,
        // on the thread that began it.
        unsafe {
            let zone = sys::___tracy_emit_zone_begin(&self.0[index].0, 1);
            for value in [m, n, k, 2 * m * n * k] {
                sys::___tracy_emit_zone_value(zone, value);
            }
            let value = black_box(m);
            sys::___tracy_emit_zone_end(zone);
            value
        }
    }
}

fn main() {
    let _client = Client::start();
    opscope_peers::main::<Tracy>();
}
