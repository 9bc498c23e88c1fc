//! Events to Chrome's JSON, one to a line. Each begins with the comma that follows the last.

mod arguments;
mod devices;
mod gpu_tracks;
mod position;

use std::collections::BTreeSet;

use gpu_tracks::GpuTracks;
use position::Position;

use super::json::Json;
use super::labels::Labels;
use super::timeline::Timeline;
use crate::catalog::names::DEFAULT_DOMAIN;
use crate::catalog::{IdMap, NameId, PathId};
use crate::output::Identity;
use crate::record::Recording;
use crate::record::event::{Event, Kind, Origin, Thread};

/// The threads remembered as named. Past it, they are named again.
const NAMED_THREADS: usize = 4096;

/// Where a recording's part of a file stands in time.
pub(super) struct Part {
    pub(super) start_unix_ns: u64,
    /// From the recording's start to the part's.
    pub(super) from_ns: u64,
    /// From the file's zero to the recording's start.
    pub(super) offset_ns: u64,
}

pub(super) struct Encoder {
    pub(super) out: Vec<u8>,
    /// Recorded events in `out`.
    pub(super) events: u64,
    timeline: Timeline,
    labels: Labels,
    pid: u32,
    min_duration_ns: u64,
    /// Added to every time, when a recording extends an earlier one's file.
    offset_ns: u64,
    /// For arrows and async slices. Viewers never release an id, so none is used twice.
    next_id: u64,
    named: IdMap<u32, Thread>,
    thread: Option<Thread>,
    /// That of `thread`.
    position: Position,
    gpu_tracks: GpuTracks,
    /// The paths whose ids this file explains.
    defined: BTreeSet<PathId>,
    /// The dropped and the invalid GPU records that earlier files have stated.
    stated_gpu_losses: [u64; 2],
}

impl Encoder {
    pub(super) fn new(recording: &Recording, pid: u32) -> Self {
        Self {
            out: Vec::new(),
            events: 0,
            timeline: Timeline::new(recording.clock, recording.start),
            labels: Labels::new(),
            pid,
            min_duration_ns: recording.min_duration_ns,
            offset_ns: 0,
            next_id: 1,
            named: IdMap::default(),
            thread: None,
            position: Position::default(),
            gpu_tracks: GpuTracks::default(),
            defined: BTreeSet::new(),
            stated_gpu_losses: [0; 2],
        }
    }

    /// Begins this recording's part of a file.
    pub(super) fn begin(
        &mut self,
        identity: &Identity,
        Part { start_unix_ns, from_ns, offset_ns }: Part,
        first_id: u64,
    ) {
        (self.offset_ns, self.next_id, self.thread) = (offset_ns, first_id, None);
        self.named.clear();
        (self.gpu_tracks, self.defined) = Default::default();
        self.metadata("opscope", 0, offset_ns).raw("\"version\":").integer(super::VERSION);
        self.out
            .raw(",\"start_unix_ns\":")
            .integer(start_unix_ns)
            .raw(",\"host\":")
            .text(&identity.host);
        if let Some(rank) = identity.rank {
            self.out.raw(",\"rank\":").integer(rank);
        }
        if from_ns > 0 {
            self.out.raw(",\"from_ns\":").integer(from_ns);
        }
        self.out.raw("}}");
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let rank = identity.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
        self.metadata("process_name", 0, 0)
            .raw("\"name\":")
            .text(&format!("{program}{rank}"))
            .raw("}}");
    }

    pub(super) fn end(&mut self, recording: &Recording, now: u64, lost_events: u64) {
        let ns = self.ns(now);
        self.memory(ns);
        self.metadata("opscope_end", 0, ns).raw("\"lost\":{\"events\":").integer(lost_events);
        self.lost_gpu_records(recording);
        self.out.raw("}}}");
    }

    /// Shows the loss so far in the viewer, and keeps it in a file that is never finished.
    pub(super) fn loss(&mut self, now: u64, lost_events: u64) {
        let ns = self.ns(now);
        self.out.raw(
            ",\n{\"name\":\"events lost\",\"cat\":\"opscope\",\"ph\":\"i\",\"s\":\"p\",\"pid\":",
        );
        self.out.integer(self.pid).raw(",\"tid\":0,\"ts\":").micros(ns);
        self.out.raw(",\"args\":{\"events\":").integer(lost_events).raw("}}");
    }

    fn metadata(&mut self, name: &str, tid: u32, ns: u64) -> &mut Vec<u8> {
        self.out.raw(",\n{\"name\":\"").raw(name).raw("\",\"ph\":\"M\",\"pid\":").integer(self.pid);
        self.out.raw(",\"tid\":").integer(tid).raw(",\"ts\":").micros(ns).raw(",\"args\":{")
    }

    pub(super) fn since_start_ns(&mut self, ticks: u64) -> u64 {
        self.timeline.ns(ticks)
    }

    #[inline]
    fn ns(&mut self, ticks: u64) -> u64 {
        self.timeline.ns(ticks).saturating_add(self.offset_ns)
    }

    #[inline]
    pub(super) fn event(&mut self, thread: Thread, event: &Event<'_>) {
        match event.kind {
            Kind::Span | Kind::Async => {}
            Kind::Gpu => return self.gpu_work(event),
            _ => return self.point(thread, event),
        }
        let end = self.ns(event.end);
        let start = self.ns(event.start);
        let duration = end.saturating_sub(start);
        if duration < self.min_duration_ns {
            return;
        }
        self.events += 1;
        self.switch_to(thread);
        self.slice(event, event.kind == Kind::Span, start, end.max(start));
        if let Some(origin) = event.origin {
            self.arrow(origin, "push", event.kind == Kind::Span, start);
        }
    }

    #[inline(always)]
    fn slice(&mut self, event: &Event<'_>, nests: bool, start: u64, end: u64) {
        if nests {
            self.open(event.name, ",\"ph\":\"X\"", start).raw(",\"dur\":").micros(end - start);
            self.close(event);
        } else {
            let id = self.new_id();
            let id = format!(",\"id2\":{{\"local\":\"{id:#x}\"}}");
            self.open(event.name, ",\"ph\":\"b\"", start).raw(&id);
            self.close(event);
            // At equal times viewers keep the file's order, so an empty slice stays whole.
            self.open(event.name, ",\"ph\":\"e\"", end).raw(&id).raw("}");
        }
    }

    fn point(&mut self, thread: Thread, event: &Event<'_>) {
        self.events += 1;
        self.switch_to(thread);
        let ns = self.ns(event.start);
        let phase = match event.kind {
            Kind::ThreadMarker => ",\"ph\":\"i\",\"s\":\"t\"",
            Kind::ProcessMarker => ",\"ph\":\"i\",\"s\":\"p\"",
            Kind::GlobalMarker => ",\"ph\":\"i\",\"s\":\"g\"",
            Kind::Gauge => ",\"ph\":\"C\"",
            _ => return self.counter(event, ns),
        };
        self.open(event.name, phase, ns);
        self.close(event);
    }

    /// Viewers ignore a counter's category, so the key keeps two domains' counters apart.
    fn counter(&mut self, event: &Event<'_>, ns: u64) {
        let domain = event.name.get().domain;
        let key = if domain == DEFAULT_DOMAIN { "value" } else { domain };
        let out = self.open(event.name, ",\"ph\":\"C\"", ns).raw(",\"args\":{").text(key).raw(":");
        match event.kind {
            Kind::FloatCounter => out.float(f64::from_bits(event.end)),
            _ => out.integer(event.end as i64),
        }
        .raw("}}");
    }

    /// Both ends come from one record. An end needs a slice on its thread: the push always gets
    /// an instant, and so does a start that is not drawn there.
    fn arrow(&mut self, origin: Origin, cause: &str, nests: bool, start: u64) {
        let (id, target) = (self.new_id(), self.thread.unwrap_or_default());
        // The start comes first, since viewers keep the file's order at equal times.
        self.switch_to(origin.thread);
        let pushed = self.ns(origin.pushed).min(start);
        self.own_event(cause, "i\",\"s\":\"t", pushed).raw("}");
        self.own_event("queue", "s", pushed).raw(",\"id\":").integer(id).raw("}");
        if target != origin.thread {
            self.move_to(target);
        }
        if !nests {
            self.own_event("start", "i\",\"s\":\"t", start).raw("}");
        }
        self.own_event("queue", "f\",\"bp\":\"e", start).raw(",\"id\":").integer(id).raw("}");
    }

    fn own_event(&mut self, name: &str, phase: &str, ns: u64) -> &mut Vec<u8> {
        self.out
            .raw(",\n{\"name\":\"")
            .raw(name)
            .raw("\",\"cat\":\"opscope\",\"ph\":\"")
            .raw(phase)
            .raw("\"");
        self.position.write(&mut self.out, ns)
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    #[inline(always)]
    fn open(&mut self, name: NameId, phase: &str, ns: u64) -> &mut Vec<u8> {
        self.labels.get(name).append_to(&mut self.out);
        self.position.write(self.out.raw(phase), ns)
    }

    #[inline(always)]
    fn close(&mut self, event: &Event<'_>) {
        if !event.args.is_empty() || event.origin.is_some() {
            self.arguments(event);
        }
        self.out.push(b'}');
    }

    #[inline]
    fn switch_to(&mut self, thread: Thread) {
        if self.thread != Some(thread) {
            self.introduce(thread);
        }
    }

    fn move_to(&mut self, thread: Thread) {
        self.thread = Some(thread);
        self.position.move_to(self.pid, thread.id());
    }

    fn introduce(&mut self, thread: Thread) {
        self.move_to(thread);
        if self.named.len() >= NAMED_THREADS {
            self.named.clear();
        }
        // The default thread stands for the whole process.
        if thread != Thread::default() && self.named.insert(thread.id(), thread) != Some(thread) {
            self.metadata("thread_name", thread.id(), 0)
                .raw("\"name\":")
                .text(&thread.name())
                .raw("}}");
        }
    }
}
