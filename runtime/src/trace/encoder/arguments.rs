//! An event's `args`: the program's, then the recorder's facts.

use super::{Encoder, Json};
use crate::record::args::{self, Entry, Fact, Value};
use crate::record::event::{Event, Kind};

/// Whether a reader of the trace would take a program's key for the recorder's.
fn is_reserved(key: &str, event: &Event<'_>) -> bool {
    // GPU work is told by its category and this key.
    let passes_for_gpu_work = || {
        key == "stream" && event.kind != Kind::Gpu && event.name.get().domain.starts_with("gpu_")
    };
    Fact::KEYS.contains(&key) || passes_for_gpu_work()
}

impl Encoder {
    pub(super) fn arguments(&mut self, event: &Event<'_>) {
        let waits = event.origin.into_iter().flat_map(|origin| {
            [
                Fact::DependencyWait.entry(Value::Ticks(origin.dependency_wait())),
                Fact::WorkerWait.entry(Value::Ticks(origin.worker_wait())),
            ]
        });
        self.out.raw(",\"args\":{");
        for (index, entry) in args::decode(event.args).chain(waits).enumerate() {
            let Entry { key, value, is_fact } = entry;
            let out = self.out.raw(if index == 0 { "" } else { "," });
            if is_fact {
                out.raw("\"").raw(key).raw("\":");
            } else if is_reserved(key, event) {
                out.raw("\"field.").raw(key).raw("\":");
            } else {
                out.text(key).raw(":");
            }
            match value {
                Value::Bool(value) => out.raw(if value { "true" } else { "false" }),
                Value::Signed(value) => out.integer(value),
                Value::Unsigned(value) => out.integer(value),
                Value::Float(value) => out.float(value),
                Value::Ticks(ticks) => out.integer(self.timeline.duration_ns(ticks)),
                Value::Text(text) => out.text(text),
            };
        }
        self.out.raw("}");
    }
}
