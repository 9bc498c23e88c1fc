//! Encodes records as Chrome's events, one to a line. Each event begins with the comma that separates it from the one
//! before.

use super::gpu_tracks::GpuTracks;
use super::json::Json;
use super::position::Position;
use super::snippet::Snippet;
use crate::Number;
use crate::names::{Catalog, DEFAULT_DOMAIN, IdMap, Path, ROOT};
use crate::record::{
    Counter, Dictionary, Encoded, Encoder, End, Marker, MarkerScope, Record, Sink, Start, Thread,
};
use crate::report::Memory;

/// The most threads that `named` remembers. Past this limit it is cleared, and threads' names are written again.
const NAMED_THREADS: usize = 4096;

/// Turns records into Chrome's JSON events.
#[derive(Default)]
pub struct ChromeEncoder {
    pub(super) out: Encoded,
    /// Added to every time, when a recording extends an earlier one's file.
    offset_ns: u64,
    /// The last id of an arrow or an async slice. Viewers never release one, so none is used twice.
    last_id: u64,
    pid: u32,
    pub(super) dictionary: Dictionary,
    /// The start of a span's JSON for each path, escaped once.
    pub(super) path_labels: IdMap<u32, Snippet>,
    /// The start of an event's JSON for each name, for events that have no path.
    name_labels: IdMap<u32, Snippet>,
    /// The threads whose names have been written, by id.
    named: IdMap<u32, Thread>,
    /// The thread of the events that are being written.
    thread: Option<Thread>,
    pub(super) position: Position,
    pub(super) gpu_tracks: GpuTracks,
}

impl Encoder for ChromeEncoder {
    fn output(&mut self) -> &mut Encoded {
        &mut self.out
    }
}

impl Sink for ChromeEncoder {
    #[inline]
    fn record(&mut self, record: &Record<'_>) {
        self.out.events += u64::from(record.is_event());
        match record {
            Record::Span(span) => self.span(span),
            Record::Start(start) => self.start(start),
            Record::Clock(_) | Record::Name { .. } => self.dictionary.learn(record),
            &Record::Path(id, _) => {
                self.dictionary.learn(record);
                self.define_path(id);
            }
            Record::Marker(marker) => self.marker(marker),
            Record::Counter(counter) => self.counter(counter),
            Record::Memory(memory) => self.memory(memory),
            Record::Gpu(work) => self.gpu_work(work),
            &Record::Loss { time, events } => self.loss(time, events),
            Record::End(end) => self.end(end),
            #[cfg(feature = "samples")]
            Record::Samples(_) => {}
        }
    }
}

impl ChromeEncoder {
    /// For a file that holds `length` bytes already, and whose zero is `offset_ns` before the start
    /// of this recording.
    pub fn extending(length: u64, offset_ns: u64) -> Self {
        // Every id in the file takes more than a byte, so no id so far is greater than the file's length.
        Self { offset_ns, last_id: length, ..Self::default() }
    }

    /// An encoder that continues a file which already holds the record `start`, and is `length` bytes long.
    pub fn continuing(start: &Start, length: u64, offset_ns: u64) -> Self {
        Self { pid: start.process.pid, ..Self::extending(length, offset_ns) }
    }

    /// Places the start of the next recording `offset_ns` after time zero of the file.
    pub fn set_offset_ns(&mut self, offset_ns: u64) {
        self.offset_ns = offset_ns;
    }

    fn start(&mut self, Start { process, program, from_ns }: &Start) {
        let (out, gpu_tracks) =
            (std::mem::take(&mut self.out), std::mem::take(&mut self.gpu_tracks));
        let fresh = Self::extending(self.last_id, self.offset_ns);
        *self = Self { out, gpu_tracks, pid: process.pid, ..fresh };
        let out = self.metadata("opscope", 0, self.offset_ns);
        out.raw("\"version\":").integer(super::VERSION);
        out.raw(",\"start_unix_ns\":").integer(process.start_unix_ns);
        out.raw(",\"host\":").text(&process.host);
        if let Some(rank) = process.rank {
            out.raw(",\"rank\":").integer(rank);
        }
        if *from_ns > 0 {
            out.raw(",\"from_ns\":").integer(*from_ns);
        }
        out.raw("}}");
        let rank = process.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
        let out = self.metadata("process_name", 0, 0);
        out.raw("\"name\":").text(&format!("{program}{rank}")).raw("}}");
    }

    fn end(&mut self, end: &End<'_>) {
        let ns = self.ns(end.time);
        let Some(report) = end.report else {
            self.metadata("opscope_end", 0, ns).raw("}}");
            return;
        };
        if let Some(memory) = &report.memory {
            let mut memory: Memory = memory.clone();
            for device in &mut memory.devices {
                device.resident_bytes = None;
                device.untracked_bytes = None;
            }
            self.metadata_of("opscope_memory", ns, &memory);
        }
        self.metadata_of("opscope_report", ns, report);
        self.metadata("opscope_end", 0, ns).raw("\"lost\":").serialized(&report.lost).raw("}}");
    }

    /// Shows the loss so far in the viewer.
    fn loss(&mut self, time: u64, events: u64) {
        let ns = self.ns(time);
        self.move_to(Thread::NONE);
        let out = self.own_event("events lost", "i\",\"s\":\"p", ns);
        out.raw(",\"args\":{\"events\":").integer(events).raw("}}");
    }

    fn define_path(&mut self, id: u32) {
        let Path { parent, name } = self.dictionary.path(id);
        self.metadata("opscope_path", 0, 0).raw("\"id\":").integer(id);
        let (out, shown) = (&mut self.out.bytes, self.dictionary.shown(name));
        if parent != ROOT {
            out.raw(",\"parent\":").integer(parent);
        }
        let name = self.dictionary.name(name);
        out.raw(",\"name\":").text(&shown).raw(",\"domain\":").text(name.domain);
        for (key, text) in [(",\"module\":", name.module), (",\"variant\":", name.variant)] {
            text.into_iter().for_each(|text| _ = out.raw(key).text(text));
        }
        out.raw("}}");
    }

    fn marker(&mut self, marker: &Marker<'_>) {
        self.switch_to(marker.thread);
        let phase = match marker.scope {
            MarkerScope::Thread => ",\"ph\":\"i\",\"s\":\"t\"",
            MarkerScope::Process => ",\"ph\":\"i\",\"s\":\"p\"",
            MarkerScope::Global => ",\"ph\":\"i\",\"s\":\"g\"",
        };
        self.open_named(marker.name, phase, self.ns(marker.time));
        self.close_with(marker.name, marker.args, None);
    }

    /// Viewers ignore a counter's category, so the key keeps two domains' counters apart.
    fn counter(&mut self, counter: &Counter) {
        self.switch_to(counter.thread);
        self.open_named(counter.name, ",\"ph\":\"C\"", self.ns(counter.time));
        let domain = self.dictionary.name(counter.name).domain;
        let key = if domain == DEFAULT_DOMAIN { "value" } else { domain };
        let out = self.out.bytes.raw(",\"args\":{").text(key).raw(":");
        match counter.value {
            Number::Float(value) => out.float(value),
            Number::Int(value) => out.integer(value),
        }
        .raw("}}");
    }

    /// Draws an arrow from the thread `from` at the tick `at` to the current thread at `start`.
    ///
    /// Both ends come from one record, so an arrow never lacks an end. Viewers attach each end to a slice on its
    /// thread. So the tail always gets an instant event named `cause`, and the head gets one named `start` unless its
    /// span is `nested` on the thread.
    pub(super) fn arrow(
        &mut self,
        (from, at): (Thread, u64),
        cause: &str,
        nested: bool,
        start: u64,
    ) {
        let (id, target) = (self.new_id(), self.thread.unwrap_or_default());
        // The tail comes first, since viewers keep the file's order at equal times.
        self.switch_to(from);
        let pushed = self.ns(at).min(start);
        self.own_event(cause, "i\",\"s\":\"t", pushed).raw("}");
        self.own_event("queue", "s", pushed).raw(",\"id\":").integer(id).raw("}");
        if target != from {
            self.move_to(target);
        }
        if !nested {
            self.own_event("start", "i\",\"s\":\"t", start).raw("}");
        }
        self.own_event("queue", "f\",\"bp\":\"e", start).raw(",\"id\":").integer(id).raw("}");
    }

    fn own_event(&mut self, name: &str, phase: &str, ns: u64) -> &mut Vec<u8> {
        let out = self.out.bytes.raw(",\n{\"name\":\"").raw(name);
        out.raw("\",\"cat\":\"opscope\",\"ph\":\"").raw(phase).raw("\"");
        self.position.write(out, ns)
    }

    /// Writes the start of a metadata event, up to and including the opening brace of its `args`.
    pub(super) fn metadata(&mut self, name: &str, tid: u32, ns: u64) -> &mut Vec<u8> {
        let out = self.out.bytes.raw(",\n{\"name\":\"").raw(name);
        out.raw("\",\"ph\":\"M\",\"pid\":").integer(self.pid).raw(",\"tid\":").integer(tid);
        out.raw(",\"ts\":").micros(ns).raw(",\"args\":{")
    }

    /// Writes a whole metadata event, whose `args` is `value`.
    fn metadata_of(&mut self, name: &str, ns: u64, value: &impl serde::Serialize) {
        let out = self.metadata(name, 0, ns);
        out.pop();
        out.serialized(value).raw("}");
    }

    /// The start of an event with this name: `,\n{"name":…,"cat":…`, and `,"variant":…` if its row is split.
    pub(super) fn label(dictionary: &Dictionary, id: u32) -> Vec<u8> {
        let (name, mut label) = (dictionary.name(id), Vec::new());
        label.raw(",\n{\"name\":").text(&dictionary.shown(id)).raw(",\"cat\":").text(name.domain);
        if let Some(variant) = name.variant {
            label.raw(",\"variant\":").text(variant);
        }
        label
    }

    /// Writes the start of an event, up to and including its timestamp.
    pub(super) fn open_named(&mut self, name: u32, phase: &str, ns: u64) -> &mut Vec<u8> {
        let make = || Snippet::of(&Self::label(&self.dictionary, name));
        self.name_labels.entry(name).or_insert_with(make).append_to(&mut self.out.bytes);
        self.position.write(self.out.bytes.raw(phase), ns)
    }

    /// The keys that tie the two halves of a new async slice together.
    pub(super) fn new_pair_id(&mut self) -> String {
        format!(",\"id2\":{{\"local\":\"{:#x}\"}}", self.new_id())
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// The time of a tick on the file's timeline.
    #[inline]
    pub(super) fn ns(&self, ticks: u64) -> u64 {
        self.in_file(self.dictionary.timeline.ns(ticks))
    }

    #[inline]
    pub(super) fn in_file(&self, since_start_ns: u64) -> u64 {
        since_start_ns.saturating_add(self.offset_ns)
    }

    /// Puts the following events on `thread`, and writes the thread's name if it has not been written yet.
    #[inline]
    pub(super) fn switch_to(&mut self, thread: Thread) {
        if self.thread != Some(thread) {
            self.introduce(thread);
        }
    }

    pub(super) fn move_to(&mut self, thread: Thread) {
        self.thread = Some(thread);
        self.position.move_to(self.pid, thread.id);
    }

    fn introduce(&mut self, thread: Thread) {
        self.move_to(thread);
        if self.named.len() >= NAMED_THREADS {
            self.named.clear();
        }
        if thread != Thread::NONE && self.named.insert(thread.id, thread) != Some(thread) {
            let name = thread.label(&self.dictionary);
            self.metadata("thread_name", thread.id, 0).raw("\"name\":").text(&name).raw("}}");
        }
    }
}
