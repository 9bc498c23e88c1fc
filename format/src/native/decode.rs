//! The records of a block, from its bytes.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::forms::{self, Form};
use super::packed::Unpacker;
use super::varint::{Cursor, unzigzag};
use super::{block, kind, name_flag};
use crate::clock::{Anchor, Rate, Segment};
use crate::limits;
use crate::names::{Name, Path};
use crate::record::{
    Args, Counter, Details, End, GpuWork, Kind, MARKER_SCOPES, Marker, Memory, Record, Sink, Span,
    Start, Thread,
};
use crate::report::Process;
use crate::{Number, Report};

/// The bits of a span's flags that hold its kind.
const KIND_BITS: u64 = 0xf;

/// The decoder's state that lasts from one block to the next. Blocks repeat their definitions, but the sink gets each
/// definition only once.
#[derive(Default)]
pub(super) struct Decoder {
    /// Whether spans are passed over.
    pub(super) skips_spans: bool,
    start: Option<Start>,
    /// How many events have been read from each file. The key is the process id, the start of the recording and the
    /// start of the file.
    reached: HashMap<(u32, u64, u64), u64>,
    /// Whether a block's events had been read already.
    pub(super) has_repeat: bool,
    /// The bytes in each name.
    names: HashMap<u32, usize>,
    paths: HashSet<u32>,
    segments: HashSet<[u64; 3]>,
    /// The definitions so far, and the bytes in their names, over all of the file's recordings.
    definitions: (usize, usize),
    /// The pieces of the report so far.
    report: Vec<u8>,
    /// Why a report could not be read.
    pub(super) report_fault: Option<String>,
    /// The events that the sink has been given, or that were passed over.
    pub(super) events: u64,
}

/// The state that begins anew with each block.
struct InBlock {
    last_time: u64,
    spans: u64,
    /// How many more numbers its forms may have.
    room_for_numbers: usize,
}

impl Decoder {
    /// Whether the file has defined more than a reader is willing to remember.
    pub(super) fn is_over_limits(&self) -> bool {
        // The limit is doubled to allow for a path for each name, and for the clock's segments.
        self.definitions.0 > 2 * limits::READ_NAMES || self.definitions.1 > limits::READ_NAME_BYTES
    }

    /// Decodes a block's records into `sink`. `events` is the range of the block's events within their file. Returns
    /// `None` if the block is malformed; the sink has then received the records before the fault.
    pub(super) fn block(
        &mut self,
        records: &[u8],
        events: Range<u64>,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let mut records = Cursor(records);
        let mut state = InBlock { last_time: 0, spans: 0, room_for_numbers: forms::MOST_NUMBERS };
        while !records.is_empty() && !self.is_over_limits() {
            let (kind, body) = (records.number()?, Cursor(records.bytes()?));
            if self.start.is_none() && kind != kind::START {
                return None;
            }
            match kind {
                kind::START => self.start(body, &events, sink)?,
                kind::CLOCK..=kind::PATH => self.definition(kind, body, sink)?,
                kind::SPANS => self.spans(body, &mut state, sink)?,
                kind::MARKER..=kind::MEMORY => self.moment(kind, body, &mut state, sink)?,
                _ => self.other(kind, body, sink)?,
            }
        }
        Some(())
    }

    fn give(&mut self, record: &Record<'_>, sink: &mut impl Sink) {
        self.events += u64::from(record.is_event());
        sink.record(record);
    }

    fn definition(&mut self, kind: u64, mut body: Cursor<'_>, sink: &mut impl Sink) -> Option<()> {
        let mut bytes = body.0.len();
        let record = match kind {
            kind::CLOCK => {
                let [ticks, ns, rate] = [body.number()?, body.number()?, body.number()?];
                let segment = Segment { from: Anchor { ticks, ns }, rate: Rate(rate) };
                self.segments.insert([ticks, ns, rate]).then_some(Record::Clock(segment))
            }
            kind::NAME => {
                let (id, flags) = (body.id()?, body.number()?);
                let (domain, name) = (body.text()?, body.text()?);
                let mut text_if =
                    |flag| if flags & flag == 0 { Some(None) } else { body.text().map(Some) };
                let module = text_if(name_flag::HAS_MODULE)?;
                let name = Name { domain, name, module, variant: text_if(name_flag::HAS_VARIANT)? };
                let is_ambiguous = flags & name_flag::IS_AMBIGUOUS != 0;
                let is_new = !self.names.contains_key(&id);
                self.names.entry(id).or_insert(bytes);
                is_new.then_some(Record::Name { id, name, is_ambiguous })
            }
            _ => {
                let id = body.id()?;
                let path = Path { parent: id.checked_sub(body.id()?)?, name: body.id()? };
                let is_new = self.paths.insert(id);
                if is_new {
                    // A report repeats a name for each of its paths, so each path counts the name's bytes again. A name
                    // that has not been defined by now stays undefined.
                    bytes += *self.names.entry(path.name).or_default();
                }
                is_new.then_some(Record::Path(id, path))
            }
        };
        if let Some(record) = record {
            self.definitions = (self.definitions.0 + 1, self.definitions.1 + bytes);
            sink.record(&record);
        }
        Some(())
    }

    fn start(
        &mut self,
        mut body: Cursor<'_>,
        events: &Range<u64>,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let bytes = body.0.len();
        let (pid, rank) = (body.id()?, body.number()?.checked_sub(1).map(|rank| rank as u32));
        let (start_unix_ns, from_ns) = (body.number()?, body.number()?);
        let process = Process { pid, rank, start_unix_ns, host: body.text()?.to_owned() };
        let start = Start { process, program: body.text()?.to_owned(), from_ns };
        let file = (start.process.pid, start_unix_ns, from_ns);
        if self.reached.insert(file, events.end).is_some_and(|end| events.start < end) {
            self.has_repeat = true;
            return None;
        }
        if self.start.as_ref() != Some(&start) {
            sink.record(&Record::Start(&start));
            self.definitions = (self.definitions.0 + 1, self.definitions.1 + bytes);
            (self.names, self.paths, self.segments, self.report) = Default::default();
            self.start = Some(start);
        }
        Some(())
    }

    fn spans(
        &mut self,
        mut body: Cursor<'_>,
        state: &mut InBlock,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let mut column = || body.bytes().map(Cursor);
        let mut runs = column()?;
        let [mut paths, mut gaps, mut durations, mut form_numbers] =
            [column()?, column()?, column()?, column()?].map(Unpacker::new);
        let (mut stored_forms, mut forms, mut args) = (column()?, Vec::new(), Vec::new());
        while !stored_forms.is_empty() && !self.skips_spans {
            let form = Form::read(Cursor(stored_forms.bytes()?), &mut state.room_for_numbers);
            forms.push(form.filter(|_| forms.len() < block::MOST_EVENTS as usize)?);
        }
        while !runs.is_empty() {
            let (thread, mut end) = (Thread::from_word(runs.number()?), runs.number()?);
            let count = runs.number()?;
            state.spans =
                state.spans.checked_add(count).filter(|&it| it <= block::MOST_EVENTS.into())?;
            if self.skips_spans {
                self.events += count;
                continue;
            }
            for _ in 0..count {
                let (path, gap, duration) =
                    (paths.next()?.try_into().ok()?, gaps.next()?, durations.next()?);
                end = end.checked_add(gap >> 1)?.checked_add(if gap & 1 == 0 {
                    duration
                } else {
                    0
                })?;
                let start = end.checked_sub(duration)?;
                let span = Span { thread, path, start, end, details: None, args: Args::default() };
                let number = if form_numbers.has_run_out() { 0 } else { form_numbers.next()? };
                let Some(index) = usize::try_from(number).ok()?.checked_sub(1) else {
                    self.give(&Record::Span(span), sink);
                    continue;
                };
                let form = forms.get_mut(index)?;
                // A kind of span from a later version is skipped, as a kind of record is.
                if Kind::ALL.get((form.flags & KIND_BITS) as usize).is_some() {
                    let stated = form.next(start, &mut args)?;
                    let details = Some(&stated).filter(|&stated| *stated != Details::default());
                    sink.record(&Record::Span(Span { details, args: Args(&args), ..span }));
                }
                self.events += 1;
            }
        }
        Some(())
    }

    /// A record that begins with a thread, a name and a time.
    fn moment(
        &mut self,
        kind: u64,
        mut body: Cursor<'_>,
        state: &mut InBlock,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let (thread, name) = (Thread::from_word(body.number()?), body.id()?);
        state.last_time = state.last_time.wrapping_add(unzigzag(body.number()?));
        let (time, mut tags) = (state.last_time, Vec::new());
        let record = match kind {
            kind::MARKER => {
                let scope = *MARKER_SCOPES.get(body.id()? as usize)?;
                Record::Marker(Marker { thread, name, time, scope, args: Args(body.bytes()?) })
            }
            kind::COUNTER => {
                let value = match body.number()? {
                    0 => Number::Int(unzigzag(body.number()?) as i64),
                    _ => Number::Float(f64::from_bits(body.number()?)),
                };
                Record::Counter(Counter { thread, name, time, value })
            }
            _ => {
                let total = body.number()?;
                for _ in 0..body.number().filter(|&count| count <= limits::READ_NAMES as u64)? {
                    tags.push((body.text()?, body.number()?));
                }
                Record::Memory(Memory { thread, device: name, time, total, tags: &tags })
            }
        };
        self.give(&record, sink);
        Some(())
    }

    fn other(&mut self, kind: u64, mut body: Cursor<'_>, sink: &mut impl Sink) -> Option<()> {
        match kind {
            kind::GPU => self.give(&Record::Gpu(GpuWork::from_numbers(|| body.number())?), sink),
            #[cfg(feature = "samples")]
            kind::SAMPLES => {
                let samples = super::samples::read(body)?;
                self.events += samples.events() as u64;
                sink.record(&Record::Samples(&samples));
            }
            kind::LOSS => {
                sink.record(&Record::Loss { time: body.number()?, events: body.number()? })
            }
            kind::REPORT => {
                let (offset, piece) = (body.number()?, body.bytes()?);
                // If a piece is missing, no later piece's offset matches. The end record then finds that the text is
                // too short.
                if offset == self.report.len() as u64
                    && self.report.len() + piece.len() <= limits::REPORT_BYTES
                {
                    self.report.extend_from_slice(piece);
                }
            }
            kind::END => {
                let (time, rate, length) = (body.number()?, Rate(body.number()?), body.number()?);
                // A part that was cut from a longer trace has no report.
                let report = (length > 0).then(|| self.take_report(length)).transpose();
                let report = report.map_err(|why| self.report_fault = Some(why)).ok().flatten();
                sink.record(&Record::End(End { time, rate, report: report.as_ref() }));
            }
            _ => {}
        }
        Some(())
    }

    fn take_report(&mut self, length: u64) -> Result<Report, String> {
        let text = std::mem::take(&mut self.report);
        if length > limits::REPORT_BYTES as u64 {
            return Err(format!("it is over the limit of {} MiB", limits::REPORT_BYTES >> 20));
        } else if text.len() as u64 != length {
            return Err("part of it is missing".to_owned());
        }
        let text = String::from_utf8(text).map_err(|error| error.to_string())?;
        Report::from_json(&text).map_err(|error| error.to_string())
    }
}
