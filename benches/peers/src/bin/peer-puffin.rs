//! puffin with an outer scope for each batch, and its frames compressed and written to a file.

use std::io::{BufWriter, Write};
use std::sync::{Arc, Mutex};

use puffin::GlobalProfiler;

struct Puffin(Arc<Mutex<BufWriter<std::fs::File>>>);

#[inline(never)]
fn operator(value: u64) -> u64 {
    puffin::profile_scope!("operator");
    std::hint::black_box(value)
}

impl opscope_peers::Peer for Puffin {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(folder: &std::path::Path) -> Self {
        let file =
            std::fs::File::create(folder.join("trace.puffin")).expect("the folder is writable");
        let file = Arc::new(Mutex::new(BufWriter::new(file)));
        let sink = Arc::clone(&file);
        GlobalProfiler::lock().add_sink(Box::new(move |frame| {
            frame
                .write_into(None, &mut *sink.lock().expect("no panic"))
                .expect("the frame is written");
        }));
        puffin::set_scopes_on(true);
        Self(file)
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    /// A thread hands its spans over only when its outermost scope ends.
    fn batch(&self, spans: impl FnOnce()) {
        puffin::profile_scope!("batch");
        spans();
    }

    /// Frames end outside the timed part, as if another thread wrote them.
    fn settle(&self) {
        GlobalProfiler::lock().new_frame();
    }

    fn finish(self) -> u64 {
        self.settle();
        self.0.lock().expect("no panic").flush().expect("the file is written");
        0
    }
}

fn main() {
    opscope_peers::main::<Puffin>();
}
