//! The writer thread, and the handle through which others ask things of it.
//!
//! All trace output happens on this thread, with signals blocked, so a closed pipe or a stalled
//! disk reaches the host only as an error.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::TraceFile;
use super::encoder::Encoder;
use crate::output::Identity;
use crate::record::args::{Args, Value};
use crate::record::buffer::{OnFull, Pool};
use crate::record::event::{Event, Kind, Thread};
use crate::record::recording::Open;
use crate::record::{Busy, Recording, counters};
use crate::{Error, limits, os};

/// Text gathered before a write: small enough to stay in the cache.
const BATCH_BYTES: usize = 256 << 10;

enum Request {
    Flush,
    Switch(Box<TraceFile>),
    /// Ends the file with the scopes that are still open.
    Close(Vec<Open>),
}

type Reply = Arc<(Mutex<Option<Result<(), Error>>>, Condvar)>;

pub(crate) struct Writer {
    recording: Arc<Recording>,
    requests: Sender<(Request, Reply)>,
    status: Arc<Status>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Status {
    path: Mutex<PathBuf>,
    /// Grows with every batch, so that a slow output can be told from a stalled one.
    progress: AtomicU64,
    /// The progress at which a caller last gave up.
    stalled_at: AtomicU64,
    failure: Mutex<Option<io::Error>>,
}

impl Status {
    fn failure(&self) -> Option<Error> {
        let cause = os::lock(&self.failure)
            .as_ref()
            .map(|cause| io::Error::new(cause.kind(), cause.to_string()))?;
        Some(Error::output(&os::lock(&self.path), cause))
    }
}

impl Writer {
    pub(crate) fn spawn(
        recording: &Arc<Recording>,
        file: TraceFile,
        period: Duration,
        (identity, start_unix_ns): (Identity, u64),
    ) -> Result<Self, Error> {
        let path = file.path();
        let status = Arc::new(Status {
            path: Mutex::new(path.clone()),
            progress: AtomicU64::new(1),
            stalled_at: AtomicU64::new(0),
            failure: Mutex::new(None),
        });
        let mut output = Output {
            encoder: Encoder::new(recording, identity.pid),
            recording: Arc::clone(recording),
            status: Arc::clone(&status),
            identity,
            start_unix_ns,
            file: None,
            lost_before: 0,
            lost_shown: 0,
        };
        output.begin(file, recording.start.ticks);
        let (requests, inbox) = mpsc::channel();
        let builder = std::thread::Builder::new().name("opscope-writer".to_owned());
        let thread = os::with_signals_blocked(|| builder.spawn(move || output.run(&inbox, period)));
        let thread = thread.map_err(|cause| Error::output(&path, cause))?;
        Ok(Self {
            recording: Arc::clone(recording),
            requests,
            status,
            thread: Mutex::new(Some(thread)),
        })
    }

    pub(crate) fn path(&self) -> PathBuf {
        os::lock(&self.status.path).clone()
    }

    /// Why events are being thrown away, if they are.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.status.failure()
    }

    pub(crate) fn flush(&self) -> Result<(), Error> {
        self.ask(Request::Flush)
    }

    pub(crate) fn switch(&self, file: TraceFile) -> Result<(), Error> {
        self.ask(Request::Switch(Box::new(file)))
    }

    pub(crate) fn close(&self, open: Vec<Open>) -> Result<(), Error> {
        let outcome = self.ask(Request::Close(open));
        if self.is_stalled() {
            let unread = self.recording.pool.as_ref().map_or(0, Pool::close);
            self.recording.incidents.lost_events.fetch_add(unread, Relaxed);
        } else if let Some(thread) = os::lock(&self.thread).take() {
            let _ = thread.join();
        }
        outcome
    }

    fn is_stalled(&self) -> bool {
        self.status.stalled_at.load(Relaxed) == self.status.progress.load(Relaxed)
    }

    /// Waits as long as the output moves. A request made after the close has nothing left to do.
    fn ask(&self, request: Request) -> Result<(), Error> {
        let reply = Reply::default();
        if self.requests.send((request, Arc::clone(&reply))).is_err() {
            return Ok(());
        }
        self.recording.pool.iter().for_each(Pool::wake);
        let (mut seen, mut since) = (self.status.progress.load(Relaxed), Instant::now());
        let mut outcome = os::lock(&reply.0);
        loop {
            let is_dropped = Arc::strong_count(&reply) == 1;
            if let Some(outcome) = outcome.take().or(is_dropped.then_some(Ok(()))) {
                return outcome;
            }
            let progress = self.status.progress.load(Relaxed);
            if progress != seen {
                (seen, since) = (progress, Instant::now());
            } else if self.is_stalled() || since.elapsed() > limits::STALL {
                self.status.stalled_at.store(seen, Relaxed);
                let cause = format!("it has taken no data for {} s", limits::STALL.as_secs());
                return Err(Error::output(
                    &os::lock(&self.status.path),
                    io::Error::new(io::ErrorKind::TimedOut, cause),
                ));
            }
            let waited = reply.1.wait_timeout(outcome, Duration::from_millis(50));
            outcome = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// The writer thread's own state.
struct Output {
    encoder: Encoder,
    recording: Arc<Recording>,
    status: Arc<Status>,
    identity: Identity,
    start_unix_ns: u64,
    /// None after a failure, from when events are counted as lost.
    file: Option<TraceFile>,
    /// The loss when this file began, and when it was last written there.
    lost_before: u64,
    lost_shown: u64,
}

impl Output {
    fn run(mut self, inbox: &Receiver<(Request, Reply)>, period: Duration) {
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
                self.drain(pool);
                if is_due {
                    self.flush();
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
                let outcome = self.end();
                self.begin(*file, self.recording.clock.now());
                self.flush();
                outcome
            }
            Request::Close(open) => {
                pool.close();
                self.unfinished(&open);
                self.end()
            }
        }
    }

    fn begin(&mut self, file: TraceFile, now: u64) {
        *os::lock(&self.status.path) = file.path();
        *os::lock(&self.status.failure) = None;
        self.lost_before = self.lost_shown;
        let offset_ns = file.earlier.map_or(0, |earlier| earlier.offset_ns(self.start_unix_ns));
        // Every id so far took more than a byte of the file.
        self.encoder.begin(&self.identity, self.start_unix_ns, offset_ns, file.length() + 1);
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
    }

    fn unfinished(&mut self, open: &[Open]) {
        let (mut args, now) = (Args::default(), self.recording.clock.now());
        args.push("unfinished", Value::Bool(true));
        for scope in open {
            let nests = scope.thread.is_some() && scope.depth < limits::DRAWN_DEPTH;
            let event = Event::new(
                if nests { Kind::Span } else { Kind::Async },
                scope.name,
                scope.start,
                now,
            );
            self.take(scope.thread.unwrap_or_default(), &Event { args: args.bytes(), ..event });
        }
    }

    fn end(&mut self) -> Result<(), Error> {
        self.flush();
        self.encoder.end(self.recording.clock.now(), self.lost_shown - self.lost_before);
        self.write();
        if let Some(Err(cause)) = self.file.take().map(TraceFile::close) {
            *os::lock(&self.status.failure) = Some(cause);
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
    }

    fn write(&mut self) {
        if !self.encoder.out.is_empty()
            && let Some(Err(cause)) =
                self.file.as_mut().map(|file| file.write(&mut self.encoder.out))
        {
            self.fail(cause);
        }
        let events = std::mem::take(&mut self.encoder.events);
        if self.file.is_none() {
            self.recording.incidents.lost_events.fetch_add(events, Relaxed);
        }
        self.encoder.out.clear();
        self.status.progress.fetch_add(1, Relaxed);
    }

    fn fail(&mut self, cause: io::Error) {
        self.file = None;
        *os::lock(&self.status.failure) = Some(cause);
    }
}
