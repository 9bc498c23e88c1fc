//! The handle through which other threads ask things of the writer thread.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use opscope_format::record::Start;

use super::writer_thread::{Beginning, Ending, Reply, Request, Status, WriterThread};
use crate::output::{self, StallTimer};
use crate::record::Recording;
use crate::{Error, limits, os};

/// How many waits of `STALL_STEP` the thread gets to abandon a stalled pipe. On a hung disk it never returns.
const STEPS_TO_ABANDON: u32 = 40;

pub(crate) struct Writer {
    recording: Arc<Recording>,
    requests: Sender<(Request, Reply)>,
    status: Arc<Status>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Writer {
    pub(crate) fn spawn(
        recording: &Arc<Recording>,
        start: Start,
        period: Duration,
        first: Beginning,
    ) -> Result<Self, Error> {
        let worker = WriterThread::new(recording, start, first);
        let status = Arc::clone(&worker.status);
        let (requests, inbox) = mpsc::channel();
        let builder = std::thread::Builder::new().name("opscope-writer".to_owned());
        let thread = os::with_signals_blocked(|| builder.spawn(move || worker.run(&inbox, period)));
        let thread = Mutex::new(Some(thread.map_err(|cause| status.error(cause))?));
        Ok(Self { recording: Arc::clone(recording), requests, status, thread })
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.status.path()
    }

    /// Why events are being thrown away, if they are.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.status.failure()
    }

    pub(crate) fn restart_warning(&self) -> Option<String> {
        os::lock(&self.status.restart_warning).clone()
    }

    /// Writes all buffered events. A stalled output gives an error but is not abandoned, since it may yet recover.
    pub(crate) fn flush(&self) -> Result<(), Error> {
        // Requests must not pile up behind a stall.
        let reply = (!self.status.progress.is_stalled()).then(|| self.send(Request::Flush));
        reply.and_then(|reply| self.wait_for(&reply)).unwrap_or_else(|| Err(self.stalled()))
    }

    /// Begins a trace file. No trace may be running.
    pub(crate) fn begin(&self, beginning: Beginning) -> Result<(), Error> {
        self.change(None, Some(beginning))
    }

    pub(crate) fn switch(&self, ending: Ending, beginning: Beginning) -> Result<(), Error> {
        self.change(Some(ending), Some(beginning))
    }

    pub(crate) fn end(&self, ending: Ending) -> Result<(), Error> {
        self.change(Some(ending), None)
    }

    fn change(&self, ending: Option<Ending>, beginning: Option<Beginning>) -> Result<(), Error> {
        self.insist(Request::Change(Box::new((ending, beginning))))
            .unwrap_or_else(|| Err(self.stalled()))
    }

    /// Ends the thread, and the trace if one is being written.
    pub(crate) fn close(&self, ending: Option<Ending>) -> Result<(), Error> {
        let mut outcome = Ok(());
        if self.status.progress.is_stalled() {
            // What the thread has not read yet must be counted before the pool closes.
            outcome = self.insist(Request::Flush).unwrap_or_else(|| Err(self.stalled()));
        }
        let Some(closed) = self.insist(Request::Close(Box::new(ending))) else {
            let unread = self.recording.pool.close();
            self.recording.warning_counts.lost_events.fetch_add(unread, Relaxed);
            return Err(self.stalled());
        };
        if let Some(thread) = os::lock(&self.thread).take() {
            let _ = thread.join();
        }
        outcome.and(closed)
    }

    fn stalled(&self) -> Error {
        self.status.error(output::stalled())
    }

    fn send(&self, request: Request) -> Reply {
        let reply = Reply::default();
        // If the thread has ended, this drops the request.
        let _ = self.requests.send((request, Arc::clone(&reply)));
        self.recording.pool.wake();
        reply
    }

    /// Sends a request and waits for its reply. If the output stalls, the thread is told to abandon the output.
    /// Returns `None` if even then no reply comes.
    fn insist(&self, request: Request) -> Option<Result<(), Error>> {
        let (reply, progress) = (self.send(request), &self.status.progress);
        self.wait_for(&reply).or_else(|| {
            progress.set_abandoned(true);
            let served = |_| poll(&reply).or_else(|| self.wait_for(&reply));
            (0..STEPS_TO_ABANDON).find_map(served).inspect(|_| progress.set_abandoned(false))
        })
    }

    /// Waits for the reply as long as the output takes data. Returns `None` once it has stalled.
    fn wait_for(&self, reply: &Reply) -> Option<Result<(), Error>> {
        let progress = &self.status.progress;
        let (mut seen, mut stall) = (progress.writes(), StallTimer::default());
        while !progress.is_stalled() {
            if let Some(outcome) = poll(reply) {
                return Some(outcome);
            }
            if progress.writes() != seen {
                (seen, stall) = (progress.writes(), StallTimer::default());
            } else if stall.count_step().is_err() {
                progress.set_stalled(seen);
            }
        }
        None
    }
}

/// Waits one step for the reply. A request made after the close has nothing left to do.
fn poll(reply: &Reply) -> Option<Result<(), Error>> {
    let is_dropped = || Arc::strong_count(reply) == 1;
    let is_pending = |outcome: &mut Option<_>| outcome.is_none() && !is_dropped();
    let waited = reply.1.wait_timeout_while(
        reply.0.lock().unwrap_or_else(PoisonError::into_inner),
        limits::STALL_STEP,
        is_pending,
    );
    let mut outcome = waited.unwrap_or_else(PoisonError::into_inner).0;
    outcome.take().or(is_dropped().then_some(Ok(())))
}
