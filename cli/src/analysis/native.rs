//! Takes the records of a native trace, which need no parsing and no guessing.

use anyhow::{Error, Result};
use opscope_format::record::{Record, Sink};

use super::Collector;
use super::memory::Owner;
use crate::input::NativeReader;

impl Collector {
    pub(super) fn read_native(&mut self, reader: &mut NativeReader<'_>) -> Result<()> {
        if self.skips_spans {
            reader.skip_spans();
        }
        let mut sink = Feed {
            collector: self,
            replay: 0,
            latest: 0,
            first_unix_ns: None,
            zero: 0,
            failure: None,
        };
        while reader.next_block(&mut sink)? {
            sink.failure.take().map_or(Ok(()), Err)?;
        }
        sink.note_latest();
        Ok(())
    }
}

struct Feed<'a> {
    collector: &'a mut Collector,
    /// The index of the current recording's replay. A start record always comes first.
    replay: usize,
    /// The last tick at which a span has ended, which stands for the end of an unfinished file.
    latest: u64,
    /// The wall-clock start of the file's first recording. `zero` is where the current recording starts on the
    /// timeline.
    first_unix_ns: Option<u64>,
    zero: i64,
    failure: Option<Error>,
}

impl Sink for Feed<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) {
        if let Err(failure) = self.take(record) {
            self.failure.get_or_insert(failure);
        }
    }
}

impl Feed<'_> {
    #[inline]
    fn take(&mut self, record: &Record<'_>) -> Result<()> {
        match record {
            Record::Span(span) => {
                self.latest = self.latest.max(span.end);
                if self.collector.recordings.is_later_part(self.collector.process)
                    && span.details.is_none_or(|details| details.kind.is_on_stack())
                {
                    let start = self.ns(span.start);
                    self.collector.recordings.note_start(self.collector.process, start);
                }
            }
            other => self.other(other)?,
        }
        let collector = &mut *self.collector;
        collector.count_event()?;
        collector.take_record(record, collector.number, true)
    }

    /// Notes what the collector keeps for all recordings together.
    fn other(&mut self, record: &Record<'_>) -> Result<()> {
        let process = self.collector.process;
        match *record {
            Record::Start(start) => {
                self.note_latest();
                self.collector.enter_thread(&start.process.pid.to_string(), "0")?;
                // A report adds recordings up, but an execution has them all on one timeline.
                let unix_ns = start.process.start_unix_ns;
                let later_ns = unix_ns.saturating_sub(*self.first_unix_ns.get_or_insert(unix_ns));
                let later_ns = self.collector.execution.as_ref().map_or(0, |_| later_ns);
                self.zero = later_ns.try_into().unwrap_or(i64::MAX);
                let from = self.zero.saturating_add_unsigned(start.from_ns);
                self.replay =
                    self.collector.begin_recording(start.process.clone(), self.zero, from);
            }
            Record::Memory(memory) => {
                let ns = self.ns(memory.time);
                let device = self.collector.replays[self.replay].dictionary();
                let device = opscope_format::names::Catalog::name(device, memory.device).name;
                let tags = memory.tags.iter().copied();
                let owner = Owner { process, replay: Some(self.replay) };
                self.collector.memory.update((device, owner), ns, memory.total, tags);
            }
            Record::Gpu(work) => {
                let end = work.start_ns.saturating_add(work.duration_ns);
                self.collector.recordings.reach(process, self.zero.saturating_add_unsigned(end));
            }
            Record::Loss { events, .. } => self.collector.recordings.note_loss(process, events),
            Record::End(end) => {
                let (ns, collector) = (self.ns(end.time), &mut *self.collector);
                collector.recordings.end(process, ns, end.report.map(|report| report.lost.clone()));
                if let Some(report) = end.report {
                    collector.note_stored_report(report, ns);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn ns(&self, ticks: u64) -> i64 {
        let timeline = &self.collector.replays[self.replay].dictionary().timeline;
        self.zero.saturating_add_unsigned(timeline.ns(ticks))
    }

    fn note_latest(&mut self) {
        if self.latest > 0 {
            let latest = self.ns(self.latest);
            self.collector.recordings.reach(self.collector.process, latest);
            self.latest = 0;
        }
    }
}
