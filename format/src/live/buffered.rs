//! The events in a black box that have not reached the trace file.

use std::io::{self, Read, Seek, Write};

use super::black_box::{BlackBox, Block, BoxError, Journal};
use super::event::{self, Scratch};
use super::frames::Open;
use super::layout::{Commit, Kind, TraceEntry, block, header};
use crate::Report;
use crate::clock::{Anchor, Rate, Segment, Timeline};
use crate::names::IdMap;
use crate::record::{Encoder, End, Record, Sink, Start, Thread, ToFile};
use crate::sorting::Arrange;

/// How often the chunks are read again if the process writes to its trace meanwhile.
const ATTEMPTS: usize = 10;

/// The events that had not reached the trace file at one moment.
pub struct Buffered<'a, R> {
    black_box: &'a BlackBox<R>,
    /// Each chunk's thread and unwritten words, in the order in which the chunks were begun.
    chunks: Vec<(Thread, Vec<u64>)>,
    /// The trace that they belong to.
    pub trace: TraceEntry,
    /// How much the trace file held when the chunks were read.
    pub commit: Commit,
    /// Whether some events could not be read, because the black box had no room or the process kept writing.
    pub is_partial: bool,
}

/// What a trace made from a black box is to cover.
#[derive(Clone, Copy)]
pub enum Extent<'a> {
    /// The whole recording, with this report.
    Whole(&'a Report),
    /// Only a part of the recording, so no report is stored with it.
    Part,
}

impl<R: Read + Seek> BlackBox<R> {
    /// Reads the events that have not reached the trace file. Returns `None` if no trace was being written.
    ///
    /// # Errors
    /// If the chunks are damaged.
    pub fn buffered(&mut self) -> Result<Option<Buffered<'_, R>>, BoxError> {
        let mut chunks = None;
        for _ in 0..ATTEMPTS {
            let [number] = self.file.array(header::COMMIT as u64)?;
            // The open scopes are read before the chunks. A scope that ends after this line is then found in the
            // chunks, or else the commit's number changes and the loop tries again.
            self.open = self.file.open_scopes()?;
            let read = self.unread_chunks(number);
            self.header = self.file.array(0)?;
            if self.header[header::COMMIT] == number {
                chunks = Some(read?);
                break;
            }
        }
        self.journal = Journal::read(&mut self.file)?;
        Open::add_keys(&mut self.open, &self.journal.dictionary);
        let is_partial =
            chunks.is_none() || self.header[header::MISSING_KINDS] & 1 << Kind::Chunk as u64 != 0;
        let (chunks, commit) = (chunks.unwrap_or_default(), self.commit());
        let trace = self.open_trace().cloned();
        Ok(trace.map(|trace| Buffered { black_box: self, chunks, trace, commit, is_partial }))
    }

    fn unread_chunks(&mut self, commit: u64) -> Result<Vec<(Thread, Vec<u64>)>, BoxError> {
        let [mut blocks] = self.file.blocks([Kind::Chunk])?;
        blocks.retain(|it| it.head[block::SERIAL] != 0);
        blocks.arrange_by_key(|it| it.head[block::SERIAL]);
        let mut chunks = Vec::new();
        // The newest chunks are read first, so that a ring buffer that is still being written overwrites only the
        // oldest before they are read.
        for Block { at, head: listed } in blocks.into_iter().rev() {
            let head: [u64; block::HEAD_WORDS] = self.file.array(at)?;
            let mark =
                if head[block::READ_COMMIT] <= commit { block::READ } else { block::READ_BEFORE };
            let [from, to] = [mark, block::PUBLISHED].map(|word| u64::from(head[word] as u32));
            let is_sound =
                block::HEAD_WORDS as u64 <= from && from <= to && to <= listed[block::SIZE];
            let words = is_sound.then(|| self.file.get(at + from, to - from)).transpose()?;
            if self.file.array(at + block::SERIAL as u64)? == [listed[block::SERIAL]] {
                let words = words.ok_or(BoxError::Damaged("its events"))?;
                chunks.push((Thread::from_word(head[block::THREAD]), words));
            }
        }
        chunks.reverse();
        Ok(chunks)
    }
}

impl<R: Read + Seek> Buffered<'_, R> {
    /// The record that the trace began with.
    pub fn start(&self) -> Start {
        Start { from_ns: self.trace.from_ns, ..self.black_box.start().clone() }
    }

    /// As [`Self::start`], for a copy of a ring alone. If the ring has overwritten events, the copy covers only the time
    /// from its oldest event on.
    pub fn start_of_ring(&self) -> Start {
        let mut oldest = None;
        for (thread, words) in self.chunks.iter().filter(|_| self.black_box.lost_events() > 0) {
            let mut scratch = Scratch::default();
            let first = event::decode(&mut words.iter().copied(), &mut scratch)
                .filter(event::Event::is_sound);
            let Some(first) = first else { continue };
            first.with_record(
                *thread,
                &self.black_box.journal.dictionary,
                &mut |record: &Record<'_>| {
                    let time = match record {
                        Record::Span(span) => span.end,
                        Record::Marker(marker) => marker.time,
                        Record::Counter(counter) => counter.time,
                        Record::Memory(memory) => memory.time,
                        _ => return,
                    };
                    oldest = Some(time.min(oldest.unwrap_or(time)));
                },
            );
        }
        // A span that only touches the start of a part would be outside it.
        let from_ns = oldest.map_or(0, |ticks| self.timeline().ns(ticks).saturating_sub(1));
        Start { from_ns: from_ns.max(self.trace.from_ns), ..self.start() }
    }

    /// The map from ticks to nanoseconds: the trace file's own up to the tick `settled`, and the black box's rate from
    /// there on.
    fn timeline(&self) -> Timeline {
        let (mut timeline, settled) = (Timeline::default(), self.commit.settled);
        let segments = self.black_box.journal.segments.iter();
        segments.filter(|it| it.from.ticks <= settled).for_each(|&it| timeline.add(it));
        if settled != u64::MAX {
            let from = Anchor { ticks: settled, ns: timeline.ns(settled) };
            timeline.add(Segment { from, rate: Rate(self.black_box.header[header::RATE]) });
        }
        timeline
    }

    /// Gives the sink the definitions, the events and the scopes that were open. The sink must already have been given
    /// the [start](Self::start). Returns the number of damaged chunks.
    pub fn replay(&self, sink: &mut dyn Sink, extent: Extent<'_>) -> usize {
        let (black_box, timeline) = (self.black_box, self.timeline());
        timeline.segments().for_each(|&segment| sink.record(&Record::Clock(segment)));
        black_box.journal.define_all(sink);
        let key = |it: &Open| (it.start, it.thread, it.path);
        let mut open: IdMap<_, ()> = black_box.open.iter().map(|it| (key(it), ())).collect();
        let latest_start = black_box.open.last().map_or(0, |it| it.start);
        let (mut now, mut scratch) = (black_box.now.max(latest_start), Scratch::default());
        let least_ns = black_box.journal.min_duration_ns;
        let mut give = |record: &Record<'_>| {
            let duration_ns = match record {
                Record::Span(span) => {
                    now = now.max(span.end);
                    // A thread that was stopped while closing a scope may have written the span but not yet freed the
                    // frame. Such a scope must not also appear as unfinished.
                    if span.end > span.start && span.start <= latest_start {
                        open.remove(&(span.start, Some(span.thread), span.path));
                    }
                    timeline.ns(span.end).saturating_sub(timeline.ns(span.start))
                }
                Record::Gpu(work) => work.duration_ns,
                _ => u64::MAX,
            };
            if duration_ns >= least_ns {
                sink.record(record);
            }
        };
        let mut damaged = 0;
        for (thread, words) in &self.chunks {
            let mut words = words.iter().copied();
            while words.len() > 0 {
                let Some(event) =
                    event::decode(&mut words, &mut scratch).filter(event::Event::is_sound)
                else {
                    damaged += 1;
                    break;
                };
                event.with_record(*thread, &black_box.journal.dictionary, &mut give);
            }
        }
        black_box
            .open
            .iter()
            .filter(|it| open.contains_key(&key(it)))
            .for_each(|it| it.as_unfinished(now, |span| sink.record(&Record::Span(span))));
        if let events @ 1.. = black_box.lost_events() {
            sink.record(&Record::Loss { time: now, events });
        }
        if let Extent::Whole(report) = extent {
            let rate = Rate(black_box.header[header::RATE]);
            sink.record(&Record::End(End { time: now, rate, report: Some(report) }));
        }
        damaged
    }

    /// As [`Self::replay`], into a file through `encoder`. `report` is the whole recording's, and is stored only if the
    /// trace began when the recording did.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(
        &self,
        encoder: &mut dyn Encoder,
        out: &mut dyn Write,
        report: Option<&Report>,
    ) -> io::Result<usize> {
        let extent = report.filter(|_| self.trace.from_ns == 0).map_or(Extent::Part, Extent::Whole);
        let mut sink = ToFile::new(encoder, out);
        let damaged = self.replay(&mut sink, extent);
        sink.finish().map(|()| damaged)
    }

    /// As [`Self::write`], for the end of a native trace that has what was committed.
    ///
    /// # Errors
    /// If `out` fails, or some events are damaged.
    pub fn continue_native(&self, out: &mut dyn Write, report: Option<&Report>) -> io::Result<()> {
        let mut encoder =
            crate::native::NativeEncoder::continuing(&self.start(), self.commit.events);
        match self.write(&mut encoder, out, report)? {
            0 => Ok(()),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
