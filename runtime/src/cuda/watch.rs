//! `Watch`: all the GPU state of one recording, from start to finish. CUPTI's callbacks arrive here.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::captures::Captures;
use super::context_allocations::ContextAllocations;
use super::current::{current, outdate_copies, set_current};
use super::decode::Record;
use super::foreign::{self, Context, Subscription};
use super::health::Health;
use super::join::{self, KernelNames};
use super::launches::Launches;
use super::placement::Placements;
use crate::record::{Busy, Recording};
use crate::{limits, os};

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) kernels: bool,
    pub(crate) memory: bool,
    /// None leaves it to the version of CUPTI.
    pub(crate) record_limit: Option<u64>,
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
    pub(super) launches: Launches,
    /// The count of the process's records at which the tracing is to stop. It is the greatest number if it never is, or has.
    record_limit: AtomicU64,
    pub(super) contexts: Mutex<Vec<(Context, u16)>>,
    pub(super) names: Mutex<KernelNames>,
    pub(super) meter: Mutex<super::meter::Meter>,
    #[cfg(feature = "cudarc")]
    pub(super) timers: Mutex<super::timers::Timers>,
    pub(super) captures: Captures,
    pub(super) owned: ContextAllocations,
    pub(super) placements: Placements,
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
            launches: Launches::default(),
            record_limit: AtomicU64::new(u64::MAX),
            contexts: Mutex::default(),
            names: Mutex::default(),
            meter: Mutex::default(),
            #[cfg(feature = "cudarc")]
            timers: Mutex::default(),
            captures: Captures::default(),
            owned: ContextAllocations::default(),
            placements: Placements::default(),
            health: Health::default(),
            confuses_graphs: AtomicBool::new(false),
            is_ending: AtomicBool::new(false),
            has_seen_context: AtomicBool::new(false),
            to_tear_down: Mutex::new(None),
            is_finished: Mutex::new(false),
        });
        set_current(Some(Arc::clone(&watch)));
        let cupti = Subscription::open(options.kernels, options.memory, recording.clock);
        watch.has_cupti.store(cupti.is_ok(), Relaxed);
        watch.confuses_graphs.store(cupti.as_ref().is_ok_and(|it| it.confuses_graphs), Relaxed);
        if cupti.as_ref().is_ok_and(Subscription::may_spoil_times) {
            watch.health.warn("the first kernels may have wrong times, or none: another tool had replaced CUPTI's clock, and CUPTI from 12.6 Update 2 to 13.0 mishandles that");
        }
        let fetches = cupti.is_ok() && options.kernels && recording.has_trace();
        let limit = cupti.as_ref().map_or(u64::MAX, |it| it.record_limit(options.record_limit));
        *os::lock(&watch.cupti) =
            cupti.map_err(|why| watch.why_cupti_is_missing.set(Box::new(why))).ok();
        if foreign::count_records(0) >= limit {
            watch.stop_at_limit();
        } else {
            watch.record_limit.store(limit, Relaxed);
        }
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
            set_current(None);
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
            self.launches.clear();
            if tears_down && is_idle && delivery.is_ours {
                // The watch stays current, and so hears of any context that ends meanwhile.
                *os::lock(&self.to_tear_down) = Some(cupti);
                return;
            }
            cupti.close(None);
        }
        set_current(None);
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

    /// Adds what makes the GPU figures incomplete or doubtful.
    pub(crate) fn warn(&self, warnings: &mut Vec<String>) {
        // On a machine with no driver there is nothing to miss.
        let is_missed = self.options.is_asked_for || foreign::has_loaded_driver();
        if let Some(reason) = self.why_cupti_is_missing.get().filter(|_| is_missed) {
            warnings.push(format!("GPU data is missing: {reason}"));
        }
        warnings.extend(self.health.warnings());
    }

    /// The count of records that were dropped.
    pub(super) fn dropped(&self) -> &AtomicU64 {
        &self.recording.warning_counts.dropped_gpu_records
    }

    pub(super) fn launched(&self, correlation: u32) {
        // Once the finish has begun, other threads' launches may come too late to get a record, so they are not
        // counted as expecting one.
        let expects_record = self.has_cupti.load(Relaxed) && !self.captures.is_any_open();
        let is_past_limit = self.health.is_past_limit();
        if expects_record && !is_past_limit {
            self.health.note_launch();
        }
        // If the thread is inside the profiler, the launch comes from evaluating an argument. It then shows as
        // unattributed.
        if let Some(mut busy) = Busy::enter() {
            let launch =
                busy.recorder_of(self.recording.epoch).and_then(|recorder| recorder.launch_now());
            if !is_past_limit {
                self.launches.insert(correlation, launch);
            } else if expects_record && launch.is_some() {
                self.dropped().fetch_add(1, Relaxed);
            }
        }
    }

    pub(super) fn launched_graph(&self) {
        if self.confuses_graphs.load(Relaxed) && self.confuses_graphs.swap(false, Relaxed) {
            let _busy = Busy::enter();
            self.health.warn("a graph's kernels may be charged to the wrong operator: CUPTI before 13.1 Update 1 numbers graph launches wrongly after a process's first recording");
        }
    }

    /// The device of a context, which is remembered for the finish.
    pub(super) fn device_of(&self, context: Context, ask: fn(Context) -> u16) -> u16 {
        let _busy = Busy::enter();
        let known =
            os::lock(&self.contexts).iter().find(|known| known.0 == context).map(|known| known.1);
        known.unwrap_or_else(|| {
            end_before_the_driver();
            self.has_seen_context.store(true, Relaxed);
            let device = ask(context);
            os::lock(&self.contexts).push((context, device));
            device
        })
    }

    /// The device of a stream that is not of the thread's context.
    pub(super) fn device_of_stream(&self, stream: u64, threads_context: Context) -> Option<u16> {
        // The three lowest handles are the default streams of the thread's context.
        if stream <= 2
            || threads_context != Context::NONE && foreign::has_stream(threads_context, stream)
        {
            return None;
        }
        // The lock is not held while CUPTI is asked, since CUPTI may hold its own while it tells us that a context ends.
        let _busy = Busy::enter();
        let contexts = os::lock(&self.contexts).clone();
        let is_owner = |&(context, _): &(Context, u16)| foreign::has_stream(context, stream);
        contexts.into_iter().find(is_owner).map(|(_, device)| device)
    }

    /// Handles CUPTI's fatal error. No more callbacks will come, so any context may be destroyed unseen, and none
    /// may be used again.
    pub(super) fn cupti_failed(&self, cause: &str) {
        self.has_cupti.store(false, Relaxed);
        os::lock(&self.contexts).clear();
        outdate_copies();
        self.dropped().fetch_add(self.health.note_fatal_error(cause), Relaxed);
    }

    pub(super) fn context_ended(&self, context: Context) {
        os::lock(&self.contexts).retain(|known| known.0 != context);
        outdate_copies();
        self.owned.free_all_of(context);
    }

    /// Takes the records of a completed buffer. The calling thread must be [`Busy`].
    pub(super) fn completed(&self, records: &[Record<'_>]) {
        if !records.is_empty() {
            self.health.note_records();
        }
        os::lock(&self.meter).add(records);
        join::add_to_recording(self, records);
        if foreign::count_records(records.len()) >= self.record_limit.load(Relaxed)
            && self.record_limit.swap(u64::MAX, Relaxed) != u64::MAX
            && let Some(watch) = current().clone()
        {
            // CUPTI must not be called from its own callback.
            spawn(move || watch.stop_at_limit());
        }
    }

    /// Ends the tracing of kernels for good. Memory and waits are still recorded, and launches are counted.
    fn stop_at_limit(&self) {
        if let Some(cupti) = &*os::lock(&self.cupti) {
            cupti.disable_tracing();
            self.health.note_limit(cupti.record_limit(self.options.record_limit));
        }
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

fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
    let builder = std::thread::Builder::new().name("opscope-gpu".to_owned());
    let work = move || {
        Busy::for_good();
        work();
    };
    os::with_signals_blocked(|| builder.spawn(work)).ok()
}
