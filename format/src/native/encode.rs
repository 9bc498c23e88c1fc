//! Records to blocks.

use std::collections::{BTreeSet, HashSet};

use foldhash::fast::FixedState;

use super::forms::FormsWriter;
use super::varint::{AppendEncoded, zigzag};
use super::{block, file_header, kind, name_flag, packed};
use crate::Number;
use crate::names::{Catalog, ROOT};
use crate::record::form::FormedSpan;
use crate::record::{
    ArgsWriter, Dictionary, Encoded, Encoder, End, Record, Sink, Span, Start, Thread,
};

/// The sizes at which a block is closed. Larger blocks repeat fewer definitions; smaller ones lose less when a file is
/// cut short.
const BLOCK_EVENTS: u32 = 8192;
const BLOCK_BYTES: usize = 1 << 20;

/// Turns records into a `.opscope` file.
#[derive(Default)]
pub struct NativeEncoder {
    out: Encoded,
    dictionary: Dictionary,
    /// The start record, which every block begins with.
    start: Vec<u8>,
    /// The events in the blocks so far.
    events_before: u64,
    block: OpenBlock,
    /// The records of the block that is being closed. The buffer is kept so that its allocation is reused.
    records: Vec<u8>,
}

/// What has come since the last block was closed.
#[derive(Default)]
struct OpenBlock {
    events: u32,
    /// The names and paths that it uses, as records.
    definitions: Vec<u8>,
    defined_names: HashSet<u32, FixedState>,
    defined_paths: HashSet<u32, FixedState>,
    /// The first ticks of the segments that it needs, besides the last one.
    segments: BTreeSet<u64>,
    spans: Columns,
    /// All other records.
    others: Vec<u8>,
    /// The time of the last marker, counter or memory record. The next one stores its time as a difference from this.
    last_time: u64,
}

/// Spans, with like values together so that they compress well.
#[derive(Default)]
struct Columns {
    runs: Vec<u8>,
    rows: Vec<Row>,
    forms: FormsWriter,
    /// The run that is being added to, and the end of its last span.
    run: Run,
    last_end: u64,
}

/// What every span has in the columns.
struct Row {
    gap: u64,
    duration: u64,
    path: u32,
    /// The number of its form, or zero.
    form: u32,
}

/// Spans of one thread, in the order in which they ended.
#[derive(Default)]
struct Run {
    thread: Thread,
    /// The tick that its first span's gap counts from.
    base: u64,
    spans: u64,
}

impl Encoder for NativeEncoder {
    fn formed_span(&mut self, span: &FormedSpan<'_>, form_text: &str, _: &mut ArgsWriter) {
        let is_plain = span.values.is_empty() && span.work == [0, 0];
        let form = if is_plain { 0 } else { self.block.spans.forms.add_formed(span, form_text) };
        self.add_row(&span.span, form);
        self.block.events += 1;
        self.close_block_if_full();
    }

    fn flush(&mut self) {
        if self.block.events > 0 || !self.block.others.is_empty() {
            self.close_block();
        }
    }

    fn output(&mut self) -> &mut Encoded {
        &mut self.out
    }
}

impl Sink for NativeEncoder {
    #[inline]
    fn record(&mut self, record: &Record<'_>) {
        match record {
            Record::Span(span) => {
                let is_plain = span.details.is_none() && span.args.is_empty();
                let form = if is_plain { 0 } else { self.add_details(span) };
                self.add_row(span, form);
            }
            other => self.other_record(other),
        }
        self.block.events += u32::from(record.is_event());
        self.close_block_if_full();
    }
}

impl NativeEncoder {
    /// An encoder that continues a file which already holds the record `start` and `events` events.
    pub fn continuing(start: &Start, events: u64) -> Self {
        let mut encoder = Self::default();
        encoder.start(start);
        Self { out: Encoded::default(), events_before: events, ..encoder }
    }

    #[inline(always)]
    fn close_block_if_full(&mut self) {
        let block = &self.block;
        let bytes = block.definitions.len() + block.others.len() + block.spans.forms.bytes;
        if block.events >= BLOCK_EVENTS || bytes >= BLOCK_BYTES {
            self.close_block();
        }
    }

    #[inline(always)]
    fn add_row(&mut self, span: &Span<'_>, form: u32) {
        if self.block.spans.rows.last().is_none_or(|row| row.path != span.path) {
            self.use_path(span.path);
        }
        if span.start < self.dictionary.timeline.last().from.ticks {
            self.use_time(span.start);
            self.use_time(span.end);
        }
        // The gap's lowest bit is a flag, so a step must leave room for that.
        let step = span.end.checked_sub(self.block.spans.last_end).filter(|step| step >> 63 == 0);
        let step = match step {
            Some(step) if span.thread == self.block.spans.run.thread => step,
            _ => self.begin_run(span),
        };
        let (columns, duration) = (&mut self.block.spans, span.end - span.start);
        // A span usually begins just after the last one ended, or else holds it and ends just after.
        let gap = if step >= duration { (step - duration) << 1 } else { step << 1 | 1 };
        columns.rows.push(Row { gap, duration, path: span.path, form });
        (columns.last_end, columns.run.spans) = (span.end, columns.run.spans + 1);
    }

    /// Starts a new run at `span`. Returns the ticks from the run's base to the span's end, which is zero.
    #[cold]
    fn begin_run(&mut self, span: &Span<'_>) -> u64 {
        self.use_name(span.thread.name);
        self.block.spans.end_run();
        self.block.spans.run = Run { thread: span.thread, base: span.end, spans: 0 };
        0
    }

    /// Returns the number of the span's form.
    #[inline(never)]
    fn add_details(&mut self, span: &Span<'_>) -> u32 {
        if let Some(queued) = span.details.and_then(|details| details.queued.as_ref()) {
            self.use_name(queued.pusher.name);
            self.use_time(queued.pushed);
        }
        self.block.spans.forms.add(span)
    }

    #[inline(never)]
    fn other_record(&mut self, record: &Record<'_>) {
        match *record {
            Record::Span(_) => {}
            Record::Start(start) => self.start(start),
            Record::Clock(_) => {
                // The block's events so far may need the segment that was the last until now.
                self.block.segments.insert(self.dictionary.timeline.last().from.ticks);
                self.dictionary.learn(record);
            }
            Record::Name { .. } | Record::Path(..) => self.dictionary.learn(record),
            Record::Marker(marker) => {
                self.moment(kind::MARKER, marker.thread, marker.name, marker.time, |out| {
                    out.number(marker.scope as u64).bytes(marker.args.0);
                });
            }
            Record::Counter(counter) => {
                self.moment(kind::COUNTER, counter.thread, counter.name, counter.time, |out| {
                    match counter.value {
                        Number::Int(value) => out.number(0).number(zigzag(value as u64)),
                        Number::Float(value) => out.number(1).number(value.to_bits()),
                    };
                });
            }
            Record::Memory(memory) => {
                self.moment(kind::MEMORY, memory.thread, memory.device, memory.time, |out| {
                    out.number(memory.total).number(memory.tags.len() as u64);
                    memory.tags.iter().for_each(|&(tag, bytes)| _ = out.text(tag).number(bytes));
                });
            }
            Record::Gpu(work) => {
                self.use_name(work.name);
                self.use_path(work.owner);
                if let Some((thread, time)) = work.launch {
                    self.use_name(thread.name);
                    self.use_time(time);
                }
                let fill = |out: &mut Vec<u8>| work.to_numbers(|number| _ = out.number(number));
                self.block.others.record(kind::GPU, fill);
            }
            #[cfg(feature = "samples")]
            Record::Samples(samples) => {
                // The record has a block to itself, so that its events stay within a block's limit.
                self.flush();
                self.block.others.record(kind::SAMPLES, |out| super::samples::write(samples, out));
                self.block.events = samples.events() as u32;
                self.flush();
            }
            Record::Loss { time, events } => {
                self.use_time(time);
                self.block.others.record(kind::LOSS, |out| _ = out.number(time).number(events));
            }
            Record::End(end) => self.end(&end),
        }
    }

    /// Adds a record that begins with a thread, a name and a time.
    fn moment(
        &mut self,
        kind: u64,
        thread: Thread,
        name: u32,
        time: u64,
        rest: impl FnOnce(&mut Vec<u8>),
    ) {
        self.use_name(thread.name);
        self.use_name(name);
        self.use_time(time);
        let step = zigzag(time.wrapping_sub(std::mem::replace(&mut self.block.last_time, time)));
        self.block.others.record(kind, |out| {
            rest(out.number(thread.to_word()).number(name.into()).number(step));
        });
    }

    fn start(&mut self, Start { process, program, from_ns }: &Start) {
        self.flush();
        *self = Self { out: std::mem::take(&mut self.out), ..Self::default() };
        self.out.bytes.extend(file_header(process.pid));
        self.start.record(kind::START, |out| {
            out.number(process.pid.into()).number(process.rank.map_or(0, |it| u64::from(it) + 1));
            out.number(process.start_unix_ns).number(*from_ns).text(&process.host).text(program);
        });
        // Write a block now, so that even a file with no events names its process.
        self.close_block();
    }

    /// Writes the report and the end record. The report starts a new block, so that one damaged block cannot lose both
    /// the report and events.
    fn end(&mut self, end: &End<'_>) {
        self.flush();
        let text = end.report.map(|report| report.to_json()).unwrap_or_default();
        for (index, piece) in text.as_bytes().chunks(BLOCK_BYTES).enumerate() {
            self.flush();
            let offset = (index * BLOCK_BYTES) as u64;
            self.block.others.record(kind::REPORT, |out| _ = out.number(offset).bytes(piece));
        }
        self.use_time(end.time);
        self.block.others.record(kind::END, |out| {
            out.number(end.time).number(end.rate.0).number(text.len() as u64);
        });
        self.close_block();
    }

    #[inline(never)]
    fn use_time(&mut self, ticks: u64) {
        let timeline = &self.dictionary.timeline;
        if ticks < timeline.last().from.ticks {
            self.block.segments.insert(timeline.segment_at(ticks).from.ticks);
        }
    }

    fn use_name(&mut self, id: u32) {
        if id != 0
            && self.block.defined_names.insert(id)
            && let Record::Name { name, is_ambiguous, .. } = self.dictionary.name_record(id)
        {
            let flags = [
                (name_flag::HAS_MODULE, name.module.is_some()),
                (name_flag::HAS_VARIANT, name.variant.is_some()),
                (name_flag::IS_AMBIGUOUS, is_ambiguous),
            ];
            let flags = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum();
            self.block.definitions.record(kind::NAME, |out| {
                out.number(id.into()).number(flags).text(name.domain).text(name.name);
                name.module.into_iter().chain(name.variant).for_each(|text| _ = out.text(text));
            });
        }
    }

    #[inline(never)]
    fn use_path(&mut self, id: u32) {
        if !self.block.defined_paths.contains(&id) && id != ROOT {
            self.define_path(id);
        }
    }

    #[cold]
    fn define_path(&mut self, id: u32) {
        let ancestry = self.dictionary.ancestry(id);
        let new = Vec::from_iter(ancestry.take_while(|&id| self.block.defined_paths.insert(id)));
        for id in new.into_iter().rev() {
            let path = self.dictionary.path(id);
            self.use_name(path.name);
            self.block.definitions.record(kind::PATH, |out| {
                out.number(id.into()).number((id - path.parent).into()).number(path.name.into());
            });
        }
    }

    #[cold]
    fn close_block(&mut self) {
        let (records, block, timeline) =
            (&mut self.records, &mut self.block, &self.dictionary.timeline);
        records.clone_from(&self.start);
        block.segments.insert(timeline.last().from.ticks);
        for segment in block.segments.iter().map(|&ticks| timeline.segment_at(ticks)) {
            records.record(kind::CLOCK, |out| {
                out.number(segment.from.ticks).number(segment.from.ns).number(segment.rate.0);
            });
        }
        records.append(&mut block.definitions);
        block.spans.move_into(records);
        records.append(&mut block.others);
        let events = std::mem::take(&mut block.events);
        block::write(&mut self.out.bytes, records, self.events_before, events);
        self.events_before = self.events_before.saturating_add(events.into());
        self.out.events += u64::from(events);
        block.defined_names.clear();
        block.defined_paths.clear();
        block.segments.clear();
        block.last_time = 0;
    }
}

impl Columns {
    fn end_run(&mut self) {
        let Run { thread, base, spans } = std::mem::take(&mut self.run);
        if spans > 0 {
            self.runs.number(thread.to_word()).number(base).number(spans);
        }
    }

    /// Appends the spans as one record, and leaves the columns empty.
    fn move_into(&mut self, records: &mut Vec<u8>) {
        self.end_run();
        self.last_end = 0;
        if !self.runs.is_empty() {
            let Self { runs, rows, forms, .. } = self;
            records.record(kind::SPANS, |out| {
                out.bytes(&std::mem::take(runs));
                out.sized(|out| packed::pack(rows, |row| row.path.into(), out));
                out.sized(|out| packed::pack(rows, |row| row.gap, out));
                out.sized(|out| packed::pack(rows, |row| row.duration, out));
                // Where no span has a form, that column is empty.
                let with_forms = if forms.is_empty() { &[] } else { &rows[..] };
                out.sized(|out| packed::pack(with_forms, |row| row.form.into(), out));
                rows.clear();
                out.sized(|out| forms.move_into(out));
            });
        }
    }
}
