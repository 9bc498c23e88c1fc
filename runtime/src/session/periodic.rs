//! The thread that keeps a recording's reports recent, and serves its live folder.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::running::Session;
use crate::os::{self, Usage};
use crate::record::Busy;

/// The least time between two reports.
pub(super) const PERIOD: Duration = Duration::from_secs(1);
/// The wait after a report is at least this many times the CPU time that it took. That leaves a
/// quarter of the thread's 1% of a core for the folder's chores.
const WAIT_FACTOR: u32 = 133;
/// How often a live folder gets a heartbeat, and is checked for a request.
const BEAT: Duration = Duration::from_millis(100);

pub(super) struct PeriodicThread {
    /// Dropping it ends the thread.
    stop: Sender<()>,
    started: Receiver<()>,
    thread: JoinHandle<()>,
}

impl PeriodicThread {
    pub(super) fn spawn(session: &Arc<Session>) -> std::io::Result<Self> {
        let ((stop, stopped), (has_started, started)) = (mpsc::channel(), mpsc::channel());
        let (beat, session) =
            (session.folder.as_ref().map_or(Duration::MAX, |_| BEAT), Arc::downgrade(session));
        let work = move || {
            Busy::for_good();
            let _ = has_started.send(());
            run(&session, beat, &stopped);
        };
        let builder = std::thread::Builder::new().name("opscope-reports".to_owned());
        Ok(Self { stop, started, thread: os::with_signals_blocked(|| builder.spawn(work))? })
    }

    pub(super) fn stop(self) {
        drop(self.stop);
        // In a forked child, a new thread can wait for ever on a lock of the standard library's.
        let has_started = self.started.recv_timeout(PERIOD).is_ok();
        if has_started && !Busy::is_for_good() {
            let _ = self.thread.join();
        }
    }
}

fn run(session: &Weak<Session>, beat: Duration, stopped: &Receiver<()>) {
    let (mut period, mut due) = (PERIOD, Instant::now() + PERIOD);
    let wait = |due: Instant| {
        stopped.recv_timeout(due.saturating_duration_since(Instant::now()).min(beat))
    };
    while wait(due) == Err(RecvTimeoutError::Timeout) {
        let Some(session) = session.upgrade() else { return };
        session.serve_folder();
        if Instant::now() >= due {
            period =
                PERIOD.max(cpu_time_of(|| session.write_periodic_reports(period)) * WAIT_FACTOR);
            due = Instant::now() + period;
        }
    }
}

/// The clock on the wall would count a time for which the process was stopped.
fn cpu_time_of(work: impl FnOnce()) -> Duration {
    let (began, before) = (Instant::now(), Usage::at_start(true));
    work();
    let cpu_ns =
        before.zip(Usage::at_end(true)).map(|(before, after)| after.cpu_ns - before.cpu_ns);
    cpu_ns.map_or_else(|| began.elapsed().min(PERIOD), Duration::from_nanos)
}
