//! Cuts a native trace down to what has happened since some moment. That is how a capture is taken from a ring.

use anyhow::Result;
use opscope_format::clock::Timeline;
use opscope_format::native::{NativeEncoder, Reader};
use opscope_format::record::{End, Record, Sink, Start, ToFile};

use super::trace::{open_temporary, temporary_file};
use crate::read::Source;

/// Gives the events of `trace` that ended at `since_unix_ns` or later, and the number of spans among them.
pub fn events_since(trace: &Source, since_unix_ns: u64) -> Result<(Source, u64)> {
    let mut spans = 0;
    let file = temporary_file(|out| {
        let mut encoder = NativeEncoder::default();
        let mut window = Window {
            out: ToFile::new(&mut encoder, out),
            since_unix_ns,
            since_ns: 0,
            timeline: Timeline::default(),
            last_time: 0,
            spans: 0,
        };
        let mut reader = Reader::new(trace.open()?)?;
        while reader.next_block(&mut window)? {}
        let end = End { time: window.last_time, rate: window.timeline.last().rate, report: None };
        window.out.record(&Record::End(end));
        spans = window.spans;
        Ok(window.out.finish()?)
    })?;
    Ok((Source::made(trace.name.clone(), move || open_temporary(&file)), spans))
}

struct Window<'a> {
    out: ToFile<'a>,
    since_unix_ns: u64,
    /// The same moment, from the start of the recording.
    since_ns: u64,
    timeline: Timeline,
    /// The latest tick so far.
    last_time: u64,
    spans: u64,
}

impl Sink for Window<'_> {
    fn record(&mut self, record: &Record<'_>) {
        let time = match *record {
            Record::Start(start) => {
                self.since_ns = self.since_unix_ns.saturating_sub(start.process.start_unix_ns);
                let from_ns = self.since_ns.max(start.from_ns);
                return self.out.record(&Record::Start(&Start { from_ns, ..start.clone() }));
            }
            Record::Clock(segment) => {
                self.timeline.add(segment);
                return self.out.record(record);
            }
            Record::Name { .. } | Record::Path(..) => return self.out.record(record),
            // Only the command writes these, and never into a ring.
            Record::Samples(_) => return,
            Record::Gpu(work) => {
                if work.start_ns.saturating_add(work.duration_ns) >= self.since_ns {
                    self.out.record(record);
                }
                return;
            }
            // The stored report and the count of lost events are those of the whole trace.
            Record::Loss { time, .. } | Record::End(End { time, .. }) => {
                self.last_time = self.last_time.max(time);
                return;
            }
            Record::Span(span) => span.end,
            Record::Marker(marker) => marker.time,
            Record::Counter(counter) => counter.time,
            Record::Memory(memory) => memory.time,
        };
        self.last_time = self.last_time.max(time);
        if self.timeline.ns(time) >= self.since_ns {
            self.spans += u64::from(matches!(record, Record::Span(_)));
            self.out.record(record);
        }
    }
}
