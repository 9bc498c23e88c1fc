//! GPU work and memory.

use std::sync::atomic::Ordering::Relaxed;

use super::{Encoder, Json};
use crate::catalog::{NameId, PathId};
use crate::ledger;
use crate::record::Recording;
use crate::record::args::{self, Entry, Value};
use crate::record::event::{Event, Thread};

impl Encoder {
    /// Its times are nanoseconds since the start already.
    pub(super) fn gpu_work(&mut self, event: &Event<'_>) {
        let (start, duration) =
            (event.start.saturating_add(self.offset_ns), event.end - event.start);
        if duration < self.min_duration_ns {
            return;
        }
        self.events += 1;
        let number = |wanted: &str| match args::decode(event.args).find(|it| it.key == wanted) {
            Some(Entry { value: Value::Unsigned(number), .. }) => Some(number),
            _ => None,
        };
        if let Some(owner) = number("owner") {
            self.define(PathId(owner as u32));
        }
        let (device, stream) = (number("device").unwrap_or(0), number("stream").unwrap_or(0));
        let track = self.gpu_tracks.place(device, stream, event.start, event.end);
        if let Some(name) = track.name {
            self.metadata("thread_name", track.id, 0).raw("\"name\":").text(&name).raw("}}");
        }
        self.move_to(Thread::new(track.id, NameId::NONE));
        self.slice(
            &Event { origin: None, ..*event },
            track.is_free,
            start,
            start.saturating_add(duration),
        );
        if let Some(origin) = event.origin {
            self.arrow(origin, "launch", track.is_free, start);
        }
    }

    /// Says what a path's id stands for, and its ancestors', once in each file.
    fn define(&mut self, path: PathId) {
        let new: Vec<_> = path.ancestry().take_while(|&path| self.defined.insert(path)).collect();
        for path in new.into_iter().rev() {
            let (parent, row) = (path.get().parent, path.get().row);
            let (name, domain) = (self.labels.shown(row), row.get().domain);
            self.metadata("opscope_path", 0, 0).raw("\"id\":").integer(path.0);
            if parent != PathId::ROOT {
                self.out.raw(",\"parent\":").integer(parent.0);
            }
            self.out.raw(",\"name\":").text(&name).raw(",\"domain\":").text(domain);
            if let Some(variant) = row.get().variant {
                self.out.raw(",\"variant\":").text(variant);
            }
            self.out.raw("}}");
        }
    }

    /// Adds the counts since the last file, where they are not zero.
    pub(super) fn lost_gpu_records(&mut self, recording: &Recording) {
        let incidents = &recording.incidents;
        let counts = [
            ("gpu_records", &incidents.dropped_gpu_records),
            ("invalid_gpu_records", &incidents.invalid_gpu_records),
        ];
        for ((key, count), stated) in counts.into_iter().zip(&mut self.stated_gpu_losses) {
            let new = count.load(Relaxed) - *stated;
            if new > 0 {
                *stated += new;
                self.out.raw(",").text(key).raw(":").integer(new);
            }
        }
    }

    /// The report's memory section, without what only the driver knows.
    pub(super) fn memory(&mut self, now_ns: u64) {
        if let Some(memory) = ledger::summary(|ticks| self.ns(ticks), &|_| None, &mut Vec::new()) {
            let out = self.metadata("opscope_memory", 0, now_ns);
            out.pop();
            out.serialized(&memory);
            out.raw("}");
        }
    }
}
