//! The thread that keeps a recording's reports recent, serves and folds its live folder, and finishes it after a signal
//! or for a thread that exits from inside the profiler.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::running::Session;
use super::{end_signals, endings};
use crate::os::{self, MayLock, Usage};
use crate::record::Busy;

/// The least time between two reports.
pub(super) const PERIOD: Duration = Duration::from_secs(1);
/// The wait after a report is at least this many times the CPU time that the report took. Reports then use at most
/// 0.75% of a core. The rest of the thread's 1% is for the heartbeat and the checks for requests.
const WAIT_FACTOR: u32 = 133;
/// The wait after a fold follows the same rule, up to this. Starting processes fold what piles up meanwhile.
const LONGEST_FOLD_WAIT: Duration = Duration::from_secs(30);
/// How often the thread checks whether an exiting thread wants the recording finished. A live folder gets its
/// heartbeat and a check for requests just as often.
const BEAT: Duration = opscope_format::live::layout::HEARTBEAT_PERIOD;

/// The id of the process in which the periodic thread runs, or zero.
static RUNS_IN: AtomicU32 = AtomicU32::new(0);

pub(super) struct PeriodicThread {
    /// Dropping it ends the thread.
    stop: Sender<()>,
    started: Receiver<()>,
    thread: JoinHandle<()>,
}

impl PeriodicThread {
    pub(super) fn spawn(session: &Arc<Session>) -> std::io::Result<Self> {
        let ((stop, stopped), (has_started, started)) = (mpsc::channel(), mpsc::channel());
        let session = Arc::downgrade(session);
        let work = move || {
            let may_lock = Busy::for_good();
            let _ = has_started.send(());
            run(&session, may_lock, &stopped);
        };
        let builder = std::thread::Builder::new().name("opscope-reports".to_owned());
        let thread = os::with_signals_blocked(|| builder.spawn(work))?;
        RUNS_IN.store(std::process::id(), Relaxed);
        Ok(Self { stop, started, thread })
    }

    pub(super) fn is_running() -> bool {
        RUNS_IN.load(Relaxed) == std::process::id()
    }

    pub(super) fn stop(self) {
        RUNS_IN.store(0, Relaxed);
        drop(self.stop);
        // In a forked child, a new thread can wait for ever on a lock of the standard library's.
        let has_started = self.started.recv_timeout(PERIOD).is_ok();
        if has_started && !Busy::is_for_good() {
            let _ = self.thread.join();
        }
    }
}

fn run(session: &Weak<Session>, may_lock: MayLock, stopped: &Receiver<()>) {
    let (mut period, mut due) = (PERIOD, Instant::now() + PERIOD);
    let mut fold_due = due;
    let wait = |due: Instant| {
        stopped.recv_timeout(due.saturating_duration_since(Instant::now()).min(BEAT))
    };
    while wait(due) == Err(RecvTimeoutError::Timeout) {
        // This must not wait for the `LifecycleTurn`: the thread that holds it may be waiting for this one to end.
        endings::finish_if_wanted(may_lock, Duration::ZERO);
        end_signals::end_if_caught();
        let Some(session) = session.upgrade().filter(|it| !it.is_finished()) else { return };
        session.serve_folder();
        if Instant::now() >= due {
            period =
                PERIOD.max(cpu_time_of(|| session.write_periodic_reports(period)) * WAIT_FACTOR);
            due = Instant::now() + period;
        }
        if let Some(folder) = session.folder.as_ref().filter(|_| Instant::now() >= fold_due) {
            let wait = cpu_time_of(|| folder.fold()) * WAIT_FACTOR;
            fold_due = Instant::now() + wait.clamp(PERIOD, LONGEST_FOLD_WAIT);
            session.recording.black_box.iter().for_each(|it| it.retry());
        }
    }
}

/// The CPU time that `work` takes. Elapsed time would include any time for which the process was stopped.
fn cpu_time_of(work: impl FnOnce()) -> Duration {
    let (began, before) = (Instant::now(), Usage::at_start(true));
    work();
    let cpu_ns =
        before.zip(Usage::at_end(true)).map(|(before, after)| after.cpu_ns - before.cpu_ns);
    cpu_ns.map_or_else(|| began.elapsed().min(PERIOD), Duration::from_nanos)
}
