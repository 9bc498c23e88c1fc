//! GPU work and memory.

use super::json::Json;
use super::{ChromeEncoder, keys};
use crate::names::Catalog;
use crate::record::{GpuWork, Memory, Thread};

impl ChromeEncoder {
    pub(super) fn gpu_work(&mut self, work: &GpuWork) {
        let start = self.in_file(work.start_ns);
        let end = start.saturating_add(work.duration_ns);
        let track = self.gpu_tracks.place(work.device, work.stream, start, end);
        if let Some(name) = track.name {
            self.metadata("thread_name", track.id, 0).raw("\"name\":").text(&name).raw("}}");
        }
        self.move_to(Thread { id: track.id, name: 0 });
        let pair_id = (!track.is_free).then(|| self.new_pair_id());
        let out = match &pair_id {
            None => self
                .open_named(work.name, ",\"ph\":\"X\"", start)
                .raw(",\"dur\":")
                .micros(end - start),
            Some(id) => self.open_named(work.name, ",\"ph\":\"b\"", start).raw(id),
        };
        let mut separator = ",\"args\":{\"";
        keys::for_each_of_gpu_work(work, |key, value| {
            out.raw(std::mem::replace(&mut separator, ",\"")).raw(key).raw("\":").value(value);
        });
        out.raw("}}");
        if let Some(id) = &pair_id {
            self.open_named(work.name, ",\"ph\":\"e\"", end).raw(id).raw("}");
        }
        if let Some(launch) = work.launch {
            self.arrow(launch, "launch", track.is_free, start);
        }
    }

    pub(super) fn memory(&mut self, memory: &Memory<'_>) {
        self.switch_to(memory.thread);
        let ns = self.ns(memory.time);
        let name = format!("Memory: {}", self.dictionary.name(memory.device).name);
        let out = self.out.bytes.raw(",\n{\"name\":").text(&name);
        self.position.write(out.raw(",\"cat\":\"memory\",\"ph\":\"C\""), ns);
        out.raw(",\"args\":{\"total\":").integer(memory.total);
        for (tag, bytes) in memory.tags {
            out.raw(",").text(&format!("tag {tag}")).raw(":").integer(*bytes);
        }
        out.raw("}}");
    }
}
