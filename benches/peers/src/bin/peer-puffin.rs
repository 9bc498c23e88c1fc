//! puffin with an outer scope for each batch, and its frames compressed and written to a file.
//!
//! It records each span with its thread and nesting, and keeps no statistics. A scope has one string
//! of data, which holds the four numbers. Run-time names are registered beforehand, since its macros
//! keep the first name that a site sees.

use std::hint::black_box;
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use opscope_peers::{Setup, with_text};
use puffin::{GlobalProfiler, ProfilerScope, ScopeDetails, ScopeId};

static BATCHES: AtomicU64 = AtomicU64::new(0);
static WRITTEN: AtomicU64 = AtomicU64::new(0);

struct Puffin {
    file: Arc<Mutex<BufWriter<std::fs::File>>>,
    names: Vec<ScopeId>,
}

#[inline(never)]
fn operator(value: u64) -> u64 {
    puffin::profile_scope!("operator");
    black_box(value)
}

impl opscope_peers::Peer for Puffin {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(setup: &Setup) -> Self {
        let file = std::fs::File::create(setup.folder.join("trace.puffin"));
        let file = Arc::new(Mutex::new(BufWriter::new(file.expect("the folder is writable"))));
        let sink = Arc::clone(&file);
        GlobalProfiler::lock().add_sink(Box::new(move |frame| {
            frame
                .write_into(None, &mut *sink.lock().expect("no panic"))
                .expect("the frame is written");
            WRITTEN.fetch_add(frame.meta().num_scopes as u64, Relaxed);
        }));
        let names = setup.names.iter().map(|name| ScopeDetails::from_scope_name(name.as_str()));
        let names = GlobalProfiler::lock().register_user_scopes(&Vec::from_iter(names));
        puffin::set_scopes_on(true);
        Self { file, names }
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    #[inline(never)]
    fn operator(&self, m: u64, n: u64, k: u64) -> u64 {
        let _scope =
            with_text([m, n, k], b' ', |text| puffin::profile_scope_custom!("matmul", text));
        black_box(m)
    }

    #[inline(never)]
    fn named(&self, index: usize, _: &'static String, m: u64, n: u64, k: u64) -> u64 {
        let _scope = puffin::are_scopes_on().then(|| {
            with_text([m, n, k], b' ', |text| ProfilerScope::new(self.names[index], text))
        });
        black_box(m)
    }

    /// A thread hands its spans over only when its outermost scope ends.
    fn batch(&self, spans: impl FnOnce()) {
        BATCHES.fetch_add(1, Relaxed);
        puffin::profile_scope!("batch");
        spans();
    }

    /// Frames end outside the timed part, as if another thread wrote them.
    fn settle(&self) {
        GlobalProfiler::lock().new_frame();
    }

    fn finish(self) {
        self.settle();
        self.file.lock().expect("no panic").flush().expect("the file is written");
    }

    fn kept(_: &std::path::Path) -> Option<u64> {
        Some(WRITTEN.load(Relaxed) - BATCHES.load(Relaxed))
    }
}

fn main() {
    opscope_peers::main::<Puffin>();
}
