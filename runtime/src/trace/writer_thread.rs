//! The writer thread: it moves events from the pool to the file, and serves requests.
//!
//! It runs with signals blocked, so a closed pipe or a stalled disk reaches the host only as an
//! error.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use opscope_format::clock::Rate;
use opscope_format::live::frames::Open;
use opscope_format::live::layout::{Commit, Entry, TraceEntry};
use opscope_format::record::form::FormedSpan;
use opscope_format::record::{ArgsWriter, Encoder, End, Record, Span, Start, Thread};

use super::TraceFile;
use super::definitions::Definitions;
use super::progress::Progress;
use crate::catalog::NameId;
use crate::record::buffer::{Pool, Reader};
use crate::record::event::Event;
use crate::record::{Busy, Recording};
use crate::settings::OnFull;
use crate::{Error, Number, Report, os};

/// Bytes gathered before a write: few enough to stay in the cache.
const BATCH_BYTES: usize = 256 << 10;

/// The least time between two writes of the ring for slow calls.
const SLOW_CALL_PAUSE: Duration = Duration::from_secs(10);

/// What a trace file ends with.
pub(crate) struct Ending {
    pub(crate) time: u64,
    /// The rate at which the report turned ticks into nanoseconds.
    pub(crate) rate: Rate,
    /// For the time that the file covers.
    pub(crate) report: Report,
    /// The scopes to draw as unfinished.
    pub(crate) open: Vec<Open>,
}

/// A new trace file, and the values that stand when it begins.
pub(crate) struct Beginning {
    pub(crate) file: TraceFile,
    pub(crate) time: u64,
    pub(crate) counters: Vec<(NameId, Number)>,
    /// Each device's name, its live bytes, and those of its tags.
    pub(crate) memory: Vec<(NameId, u64, ArgsWriter)>,
}

pub(super) enum Request {
    Flush,
    /// Ends the file, begins one, or both. With both, events that are still buffered go to the new one.
    Change(Box<(Option<Ending>, Option<Beginning>)>),
    /// The last request.
    Close(Box<Option<Ending>>),
}

pub(super) type Reply = Arc<(Mutex<Option<Result<(), Error>>>, Condvar)>;

/// What other threads can see of the output.
#[derive(Default)]
pub(super) struct Status {
    path: Mutex<PathBuf>,
    failure: Mutex<Option<io::Error>>,
    /// Set if a file has had to be begun again.
    pub(super) restart_warning: Mutex<Option<String>>,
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
    /// For each appended file, by its origin time: the offset added to this recording's times. A file that is
    /// appended to again gets at least the same offset.
    offsets_ns: BTreeMap<u64, u64>,
    /// `None` after a failure, from which point events are counted as lost.
    file: Option<TraceFile>,
    /// How much of the file has been written. Between two traces its length is `COMPLETE`, and events are thrown
    /// away.
    commit: Commit,
    /// The recording's count of lost events when this file began. `lost_shown` is the count as last stated in the
    /// file.
    lost_before: u64,
    lost_shown: u64,
    /// Events that the compressor has taken since its last flush.
    unflushed: u64,
    /// The id and the text of the form that was used last, and a buffer for its arguments.
    last_form: (u32, &'static str),
    args: ArgsWriter,
}

impl WriterThread {
    pub(super) fn new(recording: &Arc<Recording>, start: Start, first: Beginning) -> Self {
        let mut worker = Self {
            sink: first.file.encoder(0),
            definitions: Definitions::new(recording),
            recording: Arc::clone(recording),
            status: Arc::default(),
            start,
            offsets_ns: BTreeMap::new(),
            file: None,
            commit: Commit::default(),
            lost_before: 0,
            lost_shown: 0,
            unflushed: 0,
            last_form: (NameId::NONE.0, ""),
            args: ArgsWriter::default(),
        };
        let is_stream = first.file.is_stream();
        worker.begin(first);
        // The file is valid before `start` returns, however soon the process is killed.
        if !is_stream {
            os::without_write_signals(|| worker.flush());
        }
        worker.note_commit();
        worker
    }

    pub(super) fn run(mut self, inbox: &Receiver<(Request, Reply)>, period: Duration) {
        let _ = Busy::for_good();
        let recording = Arc::clone(&self.recording);
        let (pool, is_ring) = (&recording.pool, recording.pool.on_full() == OnFull::Ring);
        self.flush();
        // In a ring nothing is due until a call has been slow.
        let (period, mut flushed) =
            if is_ring { (SLOW_CALL_PAUSE, None) } else { (period, Some(Instant::now())) };
        let has_work = |writer: &Self| {
            !writer.is_between_traces() && (!is_ring || recording.has_slow_call.load(Relaxed))
        };
        let time_left = |flushed: Option<Instant>| {
            flushed.map_or(Duration::ZERO, |it| period.saturating_sub(it.elapsed()))
        };
        loop {
            let timeout = if has_work(&self) { time_left(flushed) } else { Duration::MAX };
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
            if self.is_between_traces() {
                // A thread that has not yet seen that the trace has ended may be waiting for a chunk.
                pool.drain(&mut self);
            }
            let is_due = time_left(flushed).is_zero();
            if !was_asked && has_work(&self) && (is_due || !is_ring) {
                if is_due {
                    flushed = Some(Instant::now());
                    recording.has_slow_call.swap(false, Acquire);
                }
                let was_working = self.file.is_some();
                pool.drain(&mut self);
                if is_due {
                    self.flush();
                }
                // The failure is printed now, since the next request may be days away. A caller that abandoned the
                // output already has its error.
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
                pool.drain(self);
                self.flush();
                self.status.failure().map_or(Ok(()), Err)
            }
            Request::Change(change) => {
                let (ending, beginning) = *change;
                let outcome = match ending {
                    Some(mut ending) => {
                        if beginning.is_none() {
                            self.drain_until_settled(pool, &mut ending.open);
                            // The scopes that are still open must enclose the calls that have ended inside them
                            // meanwhile.
                            if !ending.open.is_empty() {
                                ending.time = ending.time.max(self.recording.clock.now());
                            }
                        }
                        self.end(ending)
                    }
                    None => {
                        // Threads may have closed a few scopes before they saw that the last trace had ended.
                        pool.drain(self);
                        self.lost_shown = self.recording.lost_events();
                        Ok(())
                    }
                };
                match beginning {
                    Some(beginning) => self.begin(beginning),
                    None => pool.shrink(),
                }
                self.commit();
                outcome
            }
            Request::Close(ending) => {
                pool.close();
                let outcome = ending.map_or(Ok(()), |ending| self.end(ending));
                self.note_commit();
                outcome
            }
        }
    }

    /// Writes the last events, and takes from `open` each scope that ends meanwhile, which would else be written twice.
    fn drain_until_settled(&mut self, pool: &Pool, open: &mut Vec<Open>) {
        loop {
            pool.drain(self);
            let (before, still_open) = (open.len(), self.recording.open_scopes());
            open.retain(|it| still_open.binary_search_by_key(&it.order(), Open::order).is_ok());
            if open.len() == before {
                return;
            }
        }
    }

    /// Whether a lost event is news. A ring is meant to lose its oldest.
    fn drops_events(&self) -> bool {
        self.recording.pool.on_full() == OnFull::Drop
    }

    fn is_between_traces(&self) -> bool {
        self.commit.length == Commit::COMPLETE
    }

    fn begin(&mut self, Beginning { mut file, time: now, counters, memory }: Beginning) {
        // The old sink takes any new segments, and `begin_file` gives them to the new one.
        self.definitions.time(now, &mut *self.sink);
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
        self.commit =
            Commit { trace: self.commit.trace + 1, length: file.length, ..Commit::default() };
        let is_ring = self.recording.pool.on_full() == OnFull::Ring;
        let entry = Entry::Trace(TraceEntry { from_ns, offset_ns, is_ring, ..file.to_entry() });
        self.recording.black_box.iter().for_each(|it| it.note(&entry));
        self.file = Some(file);
        self.sink.record(&Record::Start(&self.start));
        self.definitions.begin_file(&mut *self.sink);
        for (name, value) in counters {
            self.take(Thread::NONE, &Event::counter(name.0, now, value));
        }
        for (device, total, tags) in memory {
            self.take(Thread::NONE, &Event::memory(device.0, now, total).with_args(tags.args()));
        }
    }

    fn end(&mut self, Ending { time, rate, mut report, open }: Ending) -> Result<(), Error> {
        open.iter().for_each(|it| it.as_unfinished(time, |span| self.give(&Record::Span(span))));
        self.flush();
        report.lost.events = self.lost_shown - self.lost_before;
        if report.lost.events > 0 && self.drops_events() && self.file.is_some() {
            os::say(format_args!(
                "the trace {:?} lacks {} events; the statistics include them",
                self.status.path(),
                report.lost.events
            ));
        }
        self.file.iter_mut().for_each(TraceFile::prepare_to_end);
        self.give(&Record::End(End { time, rate, report: Some(&report) }));
        self.write();
        if let Some(Err(cause)) = self.file.take().map(TraceFile::close) {
            self.fail(cause);
        }
        self.commit.length = Commit::COMPLETE;
        self.status.failure().map_or(Ok(()), Err)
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
    fn give_formed(&mut self, formed: &FormedSpan<'_>) {
        self.definitions.before_span(&formed.span, &mut *self.sink);
        if self.last_form.0 != formed.form {
            self.last_form = (formed.form, NameId(formed.form).lasting().name);
        }
        if !self.is_too_short(&formed.span) {
            self.sink.formed_span(formed, self.last_form.1, &mut self.args);
        }
    }

    #[inline(never)]
    fn give_other(&mut self, thread: Thread, event: &Event<'_>) {
        let recording = Arc::clone(&self.recording);
        event.with_record(thread, &recording.catalog.stored(), |record| self.give(record));
    }

    #[inline(always)]
    fn is_too_short(&self, span: &Span<'_>) -> bool {
        let (least_ns, clock) = (self.recording.min_duration_ns, &self.definitions.calibration);
        least_ns > 0 && clock.ns(span.end).saturating_sub(clock.ns(span.start)) < least_ns
    }

    /// Tells the black box how much of the file is written. Everything that the sink has taken must be in the file
    /// by now.
    fn note_commit(&mut self) {
        if let Some(black_box) = &self.recording.black_box {
            let loss_offset = self
                .recording
                .warning_counts
                .lost_events
                .load(Relaxed)
                .wrapping_sub(self.lost_before);
            black_box.commit(Commit {
                settled: self.definitions.calibration.settled,
                loss_offset,
                ..self.commit
            });
        }
    }

    fn flush(&mut self) {
        if self.is_between_traces() {
            return;
        }
        let lost = self.recording.lost_events();
        if lost > self.lost_shown {
            // The first loss is told at once, since the process may be killed before it ends the trace.
            if self.lost_shown == self.lost_before && self.drops_events() && self.file.is_some() {
                os::say(format_args!(
                    "events come faster than the trace {:?} takes them, so some are dropped; a .opscope trace, a larger `buffer_mb` or `on_full=wait` keeps more",
                    self.status.path()
                ));
            }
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

    /// Begins the file again if something else has cut it short, or if a ring's earlier events take the room that its
    /// newest ones need.
    fn check_file(&mut self) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let pending_bytes = self.sink.output().bytes.len();
        let is_ring = self.recording.pool.on_full() == OnFull::Ring;
        let (cause, mut events) = if file.is_truncated()? {
            ("was cut short by something else", 0)
        } else if is_ring && pending_bytes > 0 && file.must_give_way(pending_bytes) {
            ("had no more room", self.commit.events)
        } else {
            return Ok(());
        };
        let Some(mut file) = self.file.take() else { return Ok(()) };
        file.empty()?;
        // The sink's pending output refers to definitions that were cut from the file, so it is counted as lost.
        self.sink.flush();
        events += self.sink.output().events + std::mem::take(&mut self.unflushed);
        let warning = format!(
            "the trace {:?} {cause}, and has been begun again: it lacks what came before",
            file.path()
        );
        if os::lock(&self.status.restart_warning)
            .replace(warning.clone())
            .is_none_or(|it| it != warning)
        {
            os::say(&warning);
        }
        let lost_before = self.lost_before;
        self.begin(Beginning {
            file,
            time: self.recording.clock.now(),
            counters: Vec::new(),
            memory: Vec::new(),
        });
        self.lost_before = lost_before;
        self.recording.warning_counts.lost_events.fetch_add(events, Relaxed);
        Ok(())
    }

    fn write(&mut self) {
        self.check_file().unwrap_or_else(|cause| self.fail(cause));
        let output = self.sink.output();
        let file = self.file.as_mut().filter(|_| !output.bytes.is_empty());
        let written = file.map_or(Ok(()), |file| file.write(&mut output.bytes));
        output.bytes.clear();
        // The buffer shrinks again after a long report.
        output.bytes.shrink_to(2 * BATCH_BYTES);
        let events = std::mem::take(&mut output.events);
        written.unwrap_or_else(|cause| self.fail(cause));
        match &self.file {
            Some(file) => {
                (self.commit.length, self.commit.events) =
                    (file.length, self.commit.events + events);
                self.unflushed += if file.is_buffered() { events } else { 0 };
            }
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

    /// Counts events as lost. They are also counted as shown, so that the next file does not state this file's
    /// loss.
    fn lose(&mut self, events: u64) {
        self.recording.warning_counts.lost_events.fetch_add(events, Relaxed);
        self.lost_shown += events;
    }
}

impl Reader for WriterThread {
    #[inline(always)]
    fn take(&mut self, thread: Thread, event: &Event<'_>) {
        if self.is_between_traces() {
            return;
        }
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
        if taken.is_none() {
            match event.as_formed(thread) {
                Some(formed) => self.give_formed(&formed),
                None => self.give_other(thread, event),
            }
        }
    }

    fn end_chunk(&mut self) {
        if self.sink.output().bytes.len() >= BATCH_BYTES {
            self.write();
        }
    }

    fn commit(&mut self) {
        self.flush();
        self.note_commit();
    }
}
