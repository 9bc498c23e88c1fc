//! measureme, with every name interned beforehand. It has no idle state.
//!
//! It writes each span to a file from the span's own thread, and keeps no statistics. Arguments are
//! unnamed text in the event's ID, so each call adds one string to the file: a reference to the name,
//! and the four numbers. `EventIdBuilder` would add five.

use std::hint::black_box;

use measureme::event_id::SEPARATOR_BYTE;
use measureme::{EventId, Profiler, StringComponent, StringId};
use opscope_peers::{Setup, with_text};

struct Measureme {
    profiler: Profiler,
    kind: StringId,
    literal: StringId,
    names: Vec<StringId>,
}

impl Measureme {
    #[inline(never)]
    fn with_arguments(&self, name: StringId, m: u64, n: u64, k: u64) -> u64 {
        let id = with_text([m, n, k], SEPARATOR_BYTE.as_bytes()[0], |text| {
            self.profiler.alloc_string(&[
                StringComponent::Ref(name),
                StringComponent::Value(SEPARATOR_BYTE),
                StringComponent::Value(text),
            ])
        });
        let _span =
            self.profiler.start_recording_interval_event(self.kind, EventId::from_label(id), 0);
        black_box(m)
    }
}

impl opscope_peers::Peer for Measureme {
    const IDLE_SPAN: Option<fn(u64) -> u64> = None;

    fn start(setup: &Setup) -> Self {
        let profiler = Profiler::new(setup.folder.join("trace")).expect("the folder is writable");
        let (kind, literal) = (profiler.alloc_string("span"), profiler.alloc_string("operator"));
        let names = setup.names.iter().map(|name| profiler.alloc_string(name.as_str())).collect();
        Self { profiler, kind, literal, names }
    }

    #[inline(never)]
    fn span(&self, value: u64) -> u64 {
        let id = EventId::from_label(self.literal);
        let _span = self.profiler.start_recording_interval_event(self.kind, id, 0);
        black_box(value)
    }

    fn operator(&self, m: u64, n: u64, k: u64) -> u64 {
        self.with_arguments(self.literal, m, n, k)
    }

    fn named(&self, index: usize, _: &'static String, m: u64, n: u64, k: u64) -> u64 {
        self.with_arguments(self.names[index], m, n, k)
    }
}

fn main() {
    opscope_peers::main::<Measureme>();
}
