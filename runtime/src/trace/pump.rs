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

use super::TraceFile;
use super::encoder::{Encoder, Part};
use super::progress::Progress;
use crate::output::Identity;
use crate::record::buffer::{OnFull, Pool};
use crate::record::event::{Event, Kind, Thread};
use crate::record::recording::Open;
use crate::record::{Busy, Recording, counters};
use crate::{Error, ledger, os};

/// Text gathered before a write: small enough to stay in the cache.
const BATCH_BYTES: usize = 256 << 10;

pub(super) enum Request {
    Flush,
    Switch(Box<TraceFile>),
    /// Ends the file with the scopes that are still open.
    Close(Vec<Open>),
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
pub(super) struct Pump {
    encoder: Encoder,
    recording: Arc<Recording>,
    pub(super) status: Arc<Status>,
    identity: Identity,
    start_unix_ns: u64,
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

impl Pump {
    pub(super) fn new(
        recording: &Arc<Recording>,
        file: TraceFile,
        (identity, start_unix_ns): (Identity, u64),
    ) -> Self {
        let mut pump = Self {
            encoder: Encoder::new(recording, identity.pid),
            recording: Arc::clone(recording),
            status: Arc::default(),
            identity,
            start_unix_ns,
            offsets_ns: BTreeMap::new(),
            file: None,
            lost_before: 0,
            lost_shown: 0,
            unflushed: 0,
        };
        let is_stream = file.is_stream();
        pump.begin(file, recording.start.ticks);
        // The file is valid before `start` returns, however soon the process is killed.
        if !is_stream {
            os::without_write_signals(|| pump.flush());
        }
        pump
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
                let is_last = matches!(request, Request::Close(_));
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
            Request::Switch(file) => {
                self.drain(pool);
                let now = self.recording.clock.now();
                let outcome = self.end(now);
                self.begin(*file, now);
                self.flush();
                outcome
            }
            Request::Close(open) => {
                pool.close();
                let now = self.recording.clock.now();
                self.unfinished(&open, now);
                self.end(now)
            }
        }
    }

    fn begin(&mut self, mut file: TraceFile, now: u64) {
        self.status.progress.set_abandoned(false);
        file.begin(&self.status.progress);
        *os::lock(&self.status.path) = file.path();
        *os::lock(&self.status.failure) = None;
        self.lost_before = self.lost_shown;
        let from_ns = self.encoder.since_start_ns(now);
        let offset_ns = file.earlier.map_or(0, |earlier| {
            let offset_ns = self.offsets_ns.entry(earlier.origin_unix_ns).or_default();
            *offset_ns = earlier.offset_ns(self.start_unix_ns, from_ns).max(*offset_ns);
            *offset_ns
        });
        let part = Part { start_unix_ns: self.start_unix_ns, from_ns, offset_ns };
        // Every id so far took more than a byte of the file.
        self.encoder.begin(&self.identity, part, file.length() + 1);
        self.file = Some(file);
        for (name, counter) in counters::all() {
            let value = counter.value();
            if value.is_finite()
                && value.as_f64() != 0.0
                && self.recording.filter.accepts(name.get())
            {
                self.encoder.event(Thread::default(), &Event::counter(name, now, value));
            }
        }
        for (name, args) in ledger::standing_gauges() {
            let gauge = Event { args: args.bytes(), ..Event::new(Kind::Gauge, name, now, now) };
            self.encoder.event(Thread::default(), &gauge);
        }
        // The program did not emit these, so they cannot be lost.
        self.encoder.events = 0;
    }

    fn unfinished(&mut self, open: &[Open], now: u64) {
        for scope in open {
            let (event, args) = scope.unfinished(now);
            self.take(scope.thread.unwrap_or_default(), &Event { args: args.bytes(), ..event });
        }
    }

    fn end(&mut self, now: u64) -> Result<(), Error> {
        self.flush();
        self.encoder.end(&self.recording, now, self.lost_shown - self.lost_before);
        self.write();
        if let Some(Err(cause)) = self.file.take().map(TraceFile::close) {
            self.fail(cause);
        }
        self.status.failure().map_or(Ok(()), Err)
    }

    fn drain(&mut self, pool: &Pool) {
        pool.drain(|thread, event| self.take(thread, event));
    }

    #[inline]
    fn take(&mut self, thread: Thread, event: &Event<'_>) {
        self.encoder.event(thread, event);
        if self.encoder.out.len() >= BATCH_BYTES {
            self.write();
        }
    }

    fn flush(&mut self) {
        let lost = self.recording.lost_events();
        if lost > self.lost_shown {
            self.lost_shown = lost;
            self.encoder.loss(self.recording.clock.now(), lost - self.lost_before);
        }
        self.write();
        if let Some(Err(cause)) = self.file.as_mut().map(TraceFile::flush) {
            self.fail(cause);
        }
        self.unflushed = 0;
    }

    fn write(&mut self) {
        if !self.encoder.out.is_empty()
            && let Some(Err(cause)) =
                self.file.as_mut().map(|file| file.write(&mut self.encoder.out))
        {
            self.fail(cause);
        }
        let events = std::mem::take(&mut self.encoder.events);
        match &self.file {
            Some(file) if file.is_buffered() => self.unflushed += events,
            Some(_) => {}
            None => self.lose(events),
        }
        self.encoder.out.clear();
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
