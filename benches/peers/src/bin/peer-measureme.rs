//! measureme with its strings interned beforehand. It has no idle state.

use measureme::{EventId, Profiler, StringId};

struct Measureme {
    profiler: Profiler,
    kind: StringId,
    name: EventId,
}

impl opscope_peers::Peer for Measureme {
    const IDLE_SPAN: Option<fn(u64) -> u64> = None;

    fn start(folder: &std::path::Path) -> Self {
        let profiler = Profiler::new(folder.join("trace")).expect("the folder is writable");
        let (kind, name) =
            (profiler.alloc_string("span"), EventId::from_label(profiler.alloc_string("operator")));
        Self { profiler, kind, name }
    }

    #[inline(never)]
    fn span(&self, value: u64) -> u64 {
        let _span = self.profiler.start_recording_interval_event(self.kind, self.name, 0);
        std::hint::black_box(value)
    }

    fn finish(self) -> u64 {
        0
    }
}

fn main() {
    opscope_peers::main::<Measureme>();
}
