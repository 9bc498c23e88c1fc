//! The writer thread: it moves events from the pool to the file, and serves requests.
//!
//! It runs with signals blocked, so a closed pipe or a stalled disk reaches the host only as an
//! error.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use opscope_format::clock::Rate;
use opscope_format::record::{Args, ArgsWriter, Encoder, End, Record, Span, Start, Thread};

use super::TraceFile;
use super::definitions::Definitions;
use super::progress::Progress;
use crate::catalog::NameId;
use crate::record::buffer::{OnFull, Pool};
use crate::record::event::{Event, Times};
use crate::record::recording::Open;
use crate::record::{Busy, Recording};
use crate::{Error, Number, Report, os};

/// Bytes gathered before a write: few enough to stay in the cache.
const BATCH_BYTES: usize = 256 << 10;

/// What a trace file ends with.
pub(crate) struct Ending {
    pub(crate) time: u64,
    /// The rate at which the report turned ticks into nanoseconds.
    pub(crate) rate: Rate,
    /// For the time that the file covers.
    pub(crate) report: Report,
}

/// The values that stand when a trace file begins.
pub(crate) struct Standing {
    pub(crate) counters: Vec<(NameId, Number)>,
    /// Each device's name, its live bytes, and those of its tags.
    pub(crate) memory: Vec<(NameId, u64, ArgsWriter)>,
}

pub(super) enum Request {
    Flush,
    /// Ends the file, and goes on in another. Events that are still buffered go to the new one.
    Switch(Box<(Ending, TraceFile, Standing)>),
    /// Ends the file with the scopes that are still open.
    Close(Vec<Open>, Box<Ending>),
}

pub(super) type Reply = Arc<(Mutex<Option<Result<(), Error>>>, Condvar)>;

/// What other threads can see of the output.
#[derive(Default)]
pub(super) struct Status {
    path: Mutex<PathBuf>,
    failure: Mutex<Option<io::Error>>,
    pub(super) progress: Arc<Progress>,
}

impl Status {
    pub(super) fn failure(&self) -> Option<Error> {
        let copy = |cause: &io::Error| self.error(io::Error::new(cause.kind(), cause.to_string()));
        os::lock(&self.failure).as_ref().map(copy)
    }

    pub(super) fn error(&self, cause: io::Error) -> Error {
        Error::output(&self.path(), cause)
    }

    pub(super) fn path(&self) -> PathBuf {
        os::lock(&self.path).clone()
    }
}

/// The writer thread's own state.
pub(super) struct WriterThread {
    sink: Box<dyn Encoder + Send>,
    definitions: Definitions,
    recording: Arc<Recording>,
    pub(super) status: Arc<Status>,
    start: Start,
    /// By the origins of the files that it has extended, so that it goes on alike in each.
    offsets_ns: BTreeMap<u64, u64>,
    /// None after a failure, from when events are counted as lost.
    file: Option<TraceFile>,
    /// The loss when this file began, and when it was last written there.
    lost_before: u64,
    lost_shown: u64,
    /// Events that the compressor has taken since its last flush.
    unflushed: u64,
}

impl WriterThread {
    pub(super) fn new(
        recording: &Arc<Recording>,
        file: TraceFile,
        start: Start,
        standing: &Standing,
    ) -> Self {
        let mut worker = Self {
            sink: file.encoder(0),
            definitions: Definitions::new(recording),
            recording: Arc::clone(recording),
            status: Arc::default(),
            start,
            offsets_ns: BTreeMap::new(),
            file: None,
            lost_before: 0,
            lost_shown: 0,
            unflushed: 0,
        };
        let is_stream = file.is_stream();
        worker.begin(file, recording.start.ticks, standing);
        // The file is valid before `start` returns, however soon the process is killed.
        if !is_stream {
            os::without_write_signals(|| worker.flush());
        }
        worker
    }

    pub(super) fn run(mut self, inbox: &Receiver<(Request, Reply)>, period: Duration) {
        Busy::for_good();
        let recording = Arc::clone(&self.recording);
        let Some(pool) = &recording.pool else {
            return;
        };
        self.flush();
        let mut flushed = Instant::now();
        loop {
            let is_ring = pool.on_full() == OnFull::Ring;
            let timeout =
                if is_ring { Duration::MAX } else { period.saturating_sub(flushed.elapsed()) };
            pool.wait_for_work(timeout.min(Duration::from_secs(3600)));
            let mut was_asked = false;
            loop {
                let (request, reply) = match inbox.try_recv() {
                    Ok(asked) => asked,
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                };
                let is_last = matches!(request, Request::Close(..));
                let outcome = self.serve(request, pool);
                *os::lock(&reply.0) = Some(outcome);
                reply.1.notify_one();
                if is_last {
                    return;
                }
                was_asked = true;
            }
            if !is_ring && !was_asked {
                let is_due = flushed.elapsed() >= period;
                if is_due {
                    flushed = Instant::now();
                }
                let was_working = self.file.is_some();
                self.drain(pool);
                if is_due {
                    self.flush();
                }
                // The next caller may be days away. One that gave the output up has its error.
                let is_news = was_working && !self.status.progress.is_abandoned();
                if let Some(error) = self.status.failure().filter(|_| is_news) {
                    os::say(format_args!("{error}; the trace ends here, the statistics go on"));
                }
            }
        }
    }

    fn serve(&mut self, request: Request, pool: &Pool) -> Result<(), Error> {
        match request {
            Request::Flush => {
                self.drain(pool);
                self.flush();
                self.status.failure().map_or(Ok(()), Err)
            }
            Request::Switch(switch) => {
                let (ending, file, standing) = *switch;
                let (now, outcome) = (ending.time, self.end(ending));
                self.begin(file, now, &standing);
                self.flush();
                outcome
            }
            Request::Close(open, ending) => {
                pool.close();
                for scope in open {
                    let thread = scope.thread.unwrap_or(Thread::NONE);
                    let (Times { path, start, end }, details) = scope.unfinished(ending.time);
                    let (path, details, args) = (path.0, Some(&details), Args::default());
                    self.give(&Record::Span(Span { thread, path, start, end, details, args }));
                }
                self.end(*ending)
            }
        }
    }

    fn begin(&mut self, mut file: TraceFile, now: u64, standing: &Standing) {
        self.status.progress.set_abandoned(false);
        file.begin(&self.status.progress);
        *os::lock(&self.status.path) = file.path();
        *os::lock(&self.status.failure) = None;
        self.lost_before = self.lost_shown;
        let (from_ns, start_unix_ns) =
            (self.definitions.calibration.ns(now), self.start.process.start_unix_ns);
        let offset_ns = file.earlier.map_or(0, |earlier| {
            let offset_ns = self.offsets_ns.entry(earlier.origin_unix_ns).or_default();
            *offset_ns = earlier.offset_ns(start_unix_ns, from_ns).max(*offset_ns);
            *offset_ns
        });
        (self.sink, self.start.from_ns) = (file.encoder(offset_ns), from_ns);
        self.file = Some(file);
        self.sink.record(&Record::Start(&self.start));
        self.definitions.begin_file(&mut *self.sink);
        for &(name, value) in &standing.counters {
            self.take(Thread::NONE, &Event::counter(name, now, value));
        }
        for (device, total, tags) in &standing.memory {
            self.take(Thread::NONE, &Event::memory(*device, now, *total).with_args(tags.args()));
        }
    }

    fn end(&mut self, Ending { time, rate, mut report }: Ending) -> Result<(), Error> {
        self.flush();
        report.lost.events = self.lost_shown - self.lost_before;
        self.give(&Record::End(End { time, rate, report: Some(&report) }));
        self.write();
        if let Some(Err(cause)) = self.file.take().map(TraceFile::close) {
            self.fail(cause);
        }
        self.status.failure().map_or(Ok(()), Err)
    }

    fn drain(&mut self, pool: &Pool) {
        pool.drain(|thread, event| self.take(thread, event));
    }

    #[inline(always)]
    fn take(&mut self, thread: Thread, event: &Event<'_>) {
        let taken = event.with_span(
            thread,
            #[inline(always)]
            |span| {
                self.definitions.before_span(span, &mut *self.sink);
                if !self.is_too_short(span) {
                    self.sink.record(&Record::Span(*span));
                }
            },
        );
        taken.unwrap_or_else(|| event.with_record(thread, |record| self.give(record)));
        if self.sink.output().bytes.len() >= BATCH_BYTES {
            self.write();
        }
    }

    /// Gives a record to the sink, after the definitions that it needs.
    fn give(&mut self, record: &Record<'_>) {
        self.definitions.before(record, &mut *self.sink);
        match record {
            Record::Span(span) if self.is_too_short(span) => {}
            Record::Gpu(work) if work.duration_ns < self.recording.min_duration_ns => {}
            record => self.sink.record(record),
        }
    }

    #[inline(always)]
    fn is_too_short(&self, span: &Span<'_>) -> bool {
        let (least_ns, clock) = (self.recording.min_duration_ns, &self.definitions.calibration);
        least_ns > 0 && clock.ns(span.end).saturating_sub(clock.ns(span.start)) < least_ns
    }

    fn flush(&mut self) {
        let lost = self.recording.lost_events();
        if lost > self.lost_shown {
            self.lost_shown = lost;
            let (time, events) = (self.recording.clock.now(), lost - self.lost_before);
            self.give(&Record::Loss { time, events });
        }
        self.sink.flush();
        self.write();
        if let Some(Err(cause)) = self.file.as_mut().map(TraceFile::flush) {
            self.fail(cause);
        }
        self.unflushed = 0;
    }

    fn write(&mut self) {
        let output = self.sink.output();
        let file = self.file.as_mut().filter(|_| !output.bytes.is_empty());
        let written = file.map_or(Ok(()), |file| file.write(&mut output.bytes));
        output.bytes.clear();
        // A long report must not keep its memory.
        output.bytes.shrink_to(2 * BATCH_BYTES);
        let events = std::mem::take(&mut output.events);
        written.unwrap_or_else(|cause| self.fail(cause));
        match &self.file {
            Some(file) if file.is_buffered() => self.unflushed += events,
            Some(_) => {}
            None => self.lose(events),
        }
        self.status.progress.advance();
    }

    fn fail(&mut self, cause: io::Error) {
        self.file = None;
        *os::lock(&self.status.failure) = Some(cause);
        let unflushed = std::mem::take(&mut self.unflushed);
        self.lose(unflushed);
    }

    /// The loss is this file's, and the next one must not state it.
    fn lose(&mut self, events: u64) {
        self.recording.incidents.lost_events.fetch_add(events, Relaxed);
        self.lost_shown += events;
    }
}
