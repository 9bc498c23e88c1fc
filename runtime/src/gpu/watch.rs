//! `Watch`: all the GPU state of one recording, from start to finish. CUPTI's callbacks arrive here.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::captures::Captures;
use super::context_allocations::ContextAllocations;
use super::decode::Record;
use super::foreign::{self, Context, Subscription};
use super::health::Health;
use super::join::Joiner;
use super::launches::{Launch, Launches};
use crate::record::{Busy, Recorder, Recording};
use crate::{limits, os};
use opscope_format::report::units;
use opscope_format::totals::GpuTotals;

/// Less than this between a device's clock and the host's is not worth a warning.
const NOTABLE_SKEW_NS: u64 = 100_000;
/// A device's clock that is ahead of the host's by more than this gets a warning. Records arrive late, so only a
/// large lead can be seen, as when another tool has set CUPTI's clock.
const NOTABLE_LEAD_NS: u64 = 100_000_000;

static CURRENT: Mutex<Option<Arc<Watch>>> = Mutex::new(None);

/// The watch that callbacks reach.
pub(crate) fn current() -> os::Guard<'static, Option<Arc<Watch>>> {
    os::lock(&CURRENT)
}

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) kernels: bool,
    pub(crate) memory: bool,
    pub(crate) teardown: bool,
    /// Whether the program has asked for GPU data, and has not only left it on.
    pub(crate) is_asked_for: bool,
    /// How often records are fetched for the trace.
    pub(crate) period: Duration,
    /// Brings the recording's files up to date with the host's data.
    pub(crate) save_outputs: fn(),
}

pub(crate) struct Watch {
    pub(super) recording: Arc<Recording>,
    pub(super) options: Options,
    /// This lock is held during a flush, which may hang. So neither the callbacks nor `warn` take it.
    cupti: Mutex<Option<Subscription>>,
    pub(super) why_cupti_is_missing: OnceBox<String>,
    pub(super) has_cupti: AtomicBool,
    flusher: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
    launches: Mutex<Launches>,
    pub(super) contexts: Mutex<Vec<(Context, u16)>>,
    pub(super) joiner: Mutex<Joiner>,
    pub(super) meter: Mutex<super::meter::Meter>,
    #[cfg(feature = "cudarc")]
    pub(super) timers: Mutex<super::timers::Timers>,
    pub(super) captures: Captures,
    pub(super) owned: ContextAllocations,
    pub(super) health: Health,
    /// Whether the next graph launch must add the warning about wrong correlation ids.
    confuses_graphs: AtomicBool,
    /// Set while the host's outputs are saved, so that those reports do not call CUPTI.
    is_ending: AtomicBool,
    has_seen_context: AtomicBool,
    /// If CUPTI is to be torn down, this holds the subscription from `finish` until `tear_down`.
    to_tear_down: Mutex<Option<Subscription>>,
    is_finished: Mutex<bool>,
}

impl Watch {
    /// Never fails: without CUPTI, the report says why.
    pub(crate) fn start(recording: &Arc<Recording>, options: Options) -> Arc<Self> {
        let watch = Arc::new(Self {
            recording: Arc::clone(recording),
            options,
            cupti: Mutex::new(None),
            why_cupti_is_missing: OnceBox::new(),
            has_cupti: AtomicBool::new(false),
            flusher: Mutex::new(None),
            launches: Mutex::default(),
            contexts: Mutex::default(),
            joiner: Mutex::new(Joiner::new()),
            meter: Mutex::default(),
            #[cfg(feature = "cudarc")]
            timers: Mutex::default(),
            captures: Captures::default(),
            owned: ContextAllocations::default(),
            health: Health::default(),
            confuses_graphs: AtomicBool::new(false),
            is_ending: AtomicBool::new(false),
            has_seen_context: AtomicBool::new(false),
            to_tear_down: Mutex::new(None),
            is_finished: Mutex::new(false),
        });
        *current() = Some(Arc::clone(&watch));
        let cupti = Subscription::open(options.kernels, options.memory, recording.clock);
        watch.has_cupti.store(cupti.is_ok(), Relaxed);
        watch.confuses_graphs.store(cupti.as_ref().is_ok_and(|it| it.confuses_graphs), Relaxed);
        if cupti.as_ref().is_ok_and(Subscription::may_spoil_times) {
            watch.health.warn("the first kernels may have wrong times, or none: another tool had replaced CUPTI's clock, and CUPTI from 12.6 Update 2 to 13.0 mishandles that");
        }
        let fetches = cupti.is_ok() && options.kernels && recording.has_trace();
        *os::lock(&watch.cupti) =
            cupti.map_err(|why| watch.why_cupti_is_missing.set(Box::new(why))).ok();
        if fetches {
            let ((stop, stopped), shared) = (mpsc::channel(), Arc::clone(&watch));
            let thread = spawn(move || {
                while stopped.recv_timeout(options.period) == Err(mpsc::RecvTimeoutError::Timeout) {
                    shared.flush();
                }
            });
            *os::lock(&watch.flusher) = thread.map(|thread| (stop, thread));
        }
        watch
    }

    /// Fetches the work that has ended. It waits for no GPU.
    pub(crate) fn flush(&self) {
        if self.is_ending.load(Relaxed) {
            return;
        }
        if let Some(cupti) = &*os::lock(&self.cupti) {
            cupti.flush(false);
        }
        #[cfg(feature = "cudarc")]
        super::timers::collect(self);
    }

    /// Marks the start of the finish, and returns whether it will call into a CUPTI that has seen GPU work. That
    /// could crash or hang, so the caller then saves the host's data first.
    pub(crate) fn begin_finish(&self) -> bool {
        !self.is_ending.swap(true, Relaxed) && self.has_seen_context.load(Relaxed)
    }

    /// Waits for the work in flight, fetches it, and ends the tracing unless another tool may be using it.
    /// [`Self::tear_down`] must follow.
    pub(crate) fn finish(&self) {
        self.end(self.options.teardown);
    }

    /// Detaches CUPTI from the driver, if that was asked for and is safe.
    pub(crate) fn tear_down(&self) {
        if let Some(cupti) = os::lock(&self.to_tear_down).take() {
            let context = os::lock(&self.contexts).last().map(|&(context, _)| context);
            cupti.close(context);
            *current() = None;
        }
    }

    fn end(&self, tears_down: bool) {
        let mut is_finished = os::lock(&self.is_finished);
        if std::mem::replace(&mut *is_finished, true) {
            return;
        }
        if let Some((stop, thread)) = os::lock(&self.flusher).take() {
            drop(stop);
            let _ = thread.join();
        }
        #[cfg(feature = "cudarc")]
        super::timers::finish(self);
        if self.has_cupti.swap(false, Relaxed)
            && let Some(cupti) = os::lock(&self.cupti).take()
        {
            let is_idle = self.options.kernels && self.wait_for_work();
            cupti.flush(true);
            let delivery = self.health.judge_delivery();
            self.dropped().fetch_add(delivery.lost, Relaxed);
            if delivery.is_ours {
                cupti.stop_tracing();
            }
            if tears_down && is_idle && delivery.is_ours {
                // The watch stays current, and so hears of any context that ends meanwhile.
                *os::lock(&self.to_tear_down) = Some(cupti);
                return;
            }
            cupti.close(None);
        }
        *current() = None;
    }

    /// Waits for every context's work, and returns whether there are contexts and all are idle. A kernel may never
    /// end, so another thread does the waiting, and this one gives up after `STALL`.
    fn wait_for_work(&self) -> bool {
        let warn = |why: &str| {
            self.health.warn(&format!("GPU work in flight at the finish is missing: {why}"))
        };
        let Some(_no_capture) = self.captures.exclude() else {
            warn("a stream was being captured, which waiting would have ruined");
            return false;
        };
        let contexts: Vec<_> =
            os::lock(&self.contexts).iter().map(|&(context, _)| context).collect();
        if contexts.is_empty() {
            return false;
        }
        let (done, is_done) = mpsc::channel();
        let thread = spawn(move || {
            _ = done.send(
                contexts.into_iter().filter(|&context| !foreign::synchronize(context)).count(),
            )
        });
        let Ok(failures) = is_done.recv_timeout(limits::STALL) else {
            warn(&format!("it had not ended after {} s", limits::STALL.as_secs()));
            return false;
        };
        let _ = thread.map(JoinHandle::join);
        if failures > 0 {
            warn("the driver could not wait for it, after a failed kernel or its own shutdown");
        }
        failures == 0
    }

    /// The work since the last reset.
    pub(crate) fn totals(&self, reset: bool) -> GpuTotals {
        os::lock(&self.joiner).read(reset)
    }

    /// Adds what makes the GPU figures incomplete or doubtful.
    pub(crate) fn warn(&self, warnings: &mut Vec<String>) {
        // On a machine with no driver there is nothing to miss.
        let is_missed = self.options.is_asked_for || foreign::has_loaded_driver();
        if let Some(reason) = self.why_cupti_is_missing.get().filter(|_| is_missed) {
            warnings.push(format!("GPU data is missing: {reason}"));
        }
        warnings.extend(self.health.warnings());
        let joiner = os::lock(&self.joiner);
        if joiner.greatest_skew_ns > NOTABLE_SKEW_NS {
            let skew = units::time(joiner.greatest_skew_ns);
            warnings.push(format!("the GPU's clock was up to {skew} behind the host's; the trace draws its work that much later"));
        }
        if joiner.greatest_lead_ns > NOTABLE_LEAD_NS {
            let lead = units::time(joiner.greatest_lead_ns);
            warnings.push(format!("the GPU's clock was at least {lead} ahead of the host's; the trace draws its work too late"));
        }
    }

    /// The count of records that were dropped.
    pub(super) fn dropped(&self) -> &AtomicU64 {
        &self.recording.warning_counts.dropped_gpu_records
    }

    pub(super) fn launched(&self, correlation: u32) {
        // Once the finish has begun, other threads' launches may come too late to get a record, so they are not
        // counted as expecting one.
        if self.has_cupti.load(Relaxed) && !self.captures.is_any_open() {
            self.health.note_launch();
        }
        // If the thread is inside the profiler, the launch comes from evaluating an argument. It then shows as
        // unattributed.
        if let Some(mut busy) = Busy::enter() {
            let launch =
                busy.recorder_of(self.recording.epoch).and_then(|recorder| launch_now(recorder));
            os::lock(&self.launches).insert(correlation, launch);
        }
    }

    pub(super) fn launched_graph(&self) {
        if self.confuses_graphs.load(Relaxed) && self.confuses_graphs.swap(false, Relaxed) {
            let _busy = Busy::enter();
            self.health.warn("a graph's kernels may be charged to the wrong operator: CUPTI before 13.1 Update 1 numbers graph launches wrongly after a process's first recording");
        }
    }

    /// The device of a context, which is remembered for the finish.
    pub(super) fn device_of(&self, context: Context, ask: impl FnOnce() -> u16) -> u16 {
        let _busy = Busy::enter();
        let known =
            os::lock(&self.contexts).iter().find(|known| known.0 == context).map(|known| known.1);
        known.unwrap_or_else(|| {
            end_before_the_driver();
            self.has_seen_context.store(true, Relaxed);
            let device = ask();
            os::lock(&self.contexts).push((context, device));
            device
        })
    }

    /// Handles CUPTI's fatal error. No more callbacks will come, so any context may be destroyed unseen, and none
    /// may be used again.
    pub(super) fn cupti_failed(&self, cause: &str) {
        self.has_cupti.store(false, Relaxed);
        os::lock(&self.contexts).clear();
        self.dropped().fetch_add(self.health.note_fatal_error(cause), Relaxed);
    }

    pub(super) fn context_ended(&self, context: Context) {
        os::lock(&self.contexts).retain(|known| known.0 != context);
        self.owned.free_all_of(context);
    }

    /// Takes the records of a completed buffer. The calling thread must be [`Busy`].
    pub(super) fn completed(&self, records: &[Record<'_>]) {
        if !records.is_empty() {
            self.health.note_records();
        }
        os::lock(&self.meter).add(records);
        let mut batch = Vec::with_capacity(records.len());
        // The lock is released after every 64 records, since launching threads need it.
        for turn in records.chunks(64) {
            let launches = os::lock(&self.launches);
            batch.extend(turn.iter().filter_map(
                |&record| match launches.get(record.correlation) {
                    Some(None) => None,
                    launch => Some((record, launch.flatten())),
                },
            ));
        }
        os::lock(&self.joiner).add(&self.recording, &mut batch);
    }
}

/// Registers an exit handler that ends the watch. Call it once the driver is in use. Exit handlers run newest
/// first, so this one runs before the driver's. The recording's own handler may run after the driver's, when the
/// work in flight and the memory figures are gone.
pub(super) fn end_before_the_driver() {
    extern "C" fn at_exit() {
        // A thread that exits from inside the profiler may hold the watch's locks.
        let (Some(busy), Some(watch)) = (Busy::enter(), current().clone()) else {
            return;
        };
        drop(busy);
        if watch.begin_finish() {
            (watch.options.save_outputs)();
        }
        let _busy = Busy::enter();
        watch.end(false);
        let contexts = os::lock(&watch.contexts).clone();
        super::usage::keep_last(contexts.into_iter().map(|(_, device)| device));
    }
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        os::at_exit(at_exit);
    }
}

/// Describes a launch by this thread at this moment. Returns `None` while paused.
pub(super) fn launch_now(recorder: &Recorder) -> Option<Launch> {
    recorder.is_timing().then(|| {
        let (clock, path, thread) = (recorder.clock(), recorder.path(), recorder.thread());
        Launch { path, call: recorder.running_call(), thread, ticks: clock.now(), ns: clock.ns() }
    })
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
    let builder = std::thread::Builder::new().name("opscope-gpu".to_owned());
    let work = move || {
        Busy::for_good();
        work();
    };
    os::with_signals_blocked(|| builder.spawn(work)).ok()
}
