//! What the threads of one recording share.

use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, Release},
};
use std::sync::{Arc, Mutex};

use opscope_format::clock::{Anchor, Rate};
use opscope_format::live::frames::Open;
use opscope_format::record::NO_CALL;
use opscope_format::totals::Totals;

use super::budget::Budget;
use super::buffer::Pool;
use super::clock::Clock;
use super::gaps::Gaps;
use super::gpu_work::GpuLog;
use super::mode::{self, Epoch, Mode};
use super::open_calls::OpenCalls;
use super::shared_rows::SharedRows;
use super::slow_calls::SlowCalls;
use super::threads::Threads;
use crate::black_box::BlackBox;
use crate::catalog::{Catalog, Filter};
use crate::os::{self, MayLock};
use crate::report::Lost;
use crate::settings::rules::OperatorRules;

static CURRENT: Mutex<Option<Arc<Recording>>> = Mutex::new(None);

pub(crate) fn current(_: MayLock) -> os::Guard<'static, Option<Arc<Recording>>> {
    os::lock(&CURRENT)
}

/// Makes `recording` the one that threads join, and gives back the one before.
pub(crate) fn switch(
    may_lock: MayLock,
    recording: Option<Arc<Recording>>,
) -> Option<Arc<Recording>> {
    let mut current = current(may_lock);
    mode::set_recording(recording.as_ref().map(|it| Mode::timing(it.epoch, it.has_trace())));
    std::mem::replace(&mut current, recording)
}

pub(crate) struct Recording {
    pub(crate) epoch: Epoch,
    pub(crate) clock: Clock,
    pub(crate) start: Anchor,
    gaps: Mutex<Gaps>,
    pub(crate) catalog: Catalog,
    pub(crate) filter: Arc<Filter>,
    pub(crate) rules: Option<Arc<OperatorRules>>,
    pub(crate) budget: Option<Budget>,
    pub(crate) black_box: Option<Arc<BlackBox>>,
    /// The buffer of trace events. It holds no memory until there is a trace.
    pub(crate) pool: Pool,
    has_trace: AtomicBool,
    /// Whether a call has passed its time limit since the ring was last written for that reason.
    pub(crate) has_slow_call: AtomicBool,
    pub(crate) slow_calls: SlowCalls,
    /// Shorter spans stay out of the trace.
    pub(crate) min_duration_ns: u64,
    /// `min_duration_ns` in ticks, once the clock's rate is known well enough. Until then it is zero.
    settled_min_ticks: AtomicU64,
    pub(super) has_schedule: bool,
    pub(crate) warning_counts: WarningCounts,
    /// The greatest call id that a thread has been given.
    pub(super) last_call_id: AtomicU64,
    pub(super) threads: Threads,
    pub(super) shared_rows: SharedRows,
    pub(crate) detached: OpenCalls,
    pub(crate) gpu: GpuLog,
}

/// Rare things that the report warns of.
#[derive(Default)]
pub(crate) struct WarningCounts {
    /// Events that could not be written.
    pub(crate) lost_events: AtomicU64,
    /// Records of GPU work that were dropped. The next field counts records that had no usable times.
    pub(crate) dropped_gpu_records: AtomicU64,
    pub(crate) invalid_gpu_records: AtomicU64,
    pub(crate) cut_arguments: AtomicU64,
    /// Whether any run-time name was past the limits.
    pub(crate) names_overflowed: AtomicBool,
    /// Updates of counters that were made past those limits.
    pub(crate) ignored_updates: AtomicU64,
    /// Scopes still open when their thread ended.
    pub(crate) abandoned_scopes: AtomicU64,
    /// Names that `amend` was given, and that no open scope had.
    pub(crate) unmatched_amendments: FirstNames,
    /// Functions that return a future of a type that cannot be wrapped.
    pub(crate) unwrapped_futures: FirstNames,
}

/// The first few names that a warning applies to.
#[derive(Default)]
pub(crate) struct FirstNames(Mutex<Vec<String>>);

impl FirstNames {
    const MOST: usize = 8;

    /// It never waits. A name that finds the list in use is noted the next time.
    pub(crate) fn note(&self, name: &str) {
        let name = crate::backports::start_of(name, 200);
        if let Some(mut names) = os::try_lock(&self.0)
            && names.len() < Self::MOST
            && !names.iter().any(|known| known == name)
            && may_allocate()
        {
            names.push(name.to_owned());
        }
    }

    pub(crate) fn all(&self) -> Vec<String> {
        os::lock(&self.0).clone()
    }
}

/// Calls in signal handlers that were left out, because they needed memory. It belongs to the process,
/// since such a call may have no way to reach the recording.
pub(crate) static SKIPPED_IN_HANDLERS: AtomicU64 = AtomicU64::new(0);

/// Whether the caller may allocate. It may not in a signal handler that has interrupted the allocator, and the call
/// is then counted as left out.
#[cold]
pub(crate) fn may_allocate() -> bool {
    let may = !os::interrupts_allocator();
    if !may {
        SKIPPED_IN_HANDLERS.fetch_add(1, Relaxed);
    }
    may
}

/// What a recording is made from.
pub(crate) struct Settings {
    pub(crate) clock: Clock,
    pub(crate) start: Anchor,
    pub(crate) filter: Filter,
    pub(crate) rules: Option<Arc<OperatorRules>>,
    pub(crate) budget: Option<Budget>,
    pub(crate) black_box: Option<Arc<BlackBox>>,
    pub(crate) pool: Pool,
    pub(crate) min_duration_ns: u64,
    pub(crate) has_schedule: bool,
}

impl Recording {
    pub(crate) fn new(settings: Settings) -> Self {
        static EPOCHS: AtomicU64 = AtomicU64::new(1);
        SKIPPED_IN_HANDLERS.store(0, Relaxed);
        crate::limits::Excess::reset_all();
        let Settings {
            clock,
            start,
            filter,
            rules,
            budget,
            black_box,
            pool,
            min_duration_ns,
            has_schedule,
        } = settings;
        Self {
            epoch: Epoch(EPOCHS.fetch_add(1, Relaxed)),
            clock,
            start,
            gaps: Mutex::new(Gaps::new(start)),
            catalog: Catalog::new(black_box.clone()),
            filter: Arc::new(filter),
            rules,
            budget,
            black_box,
            pool,
            has_trace: AtomicBool::new(false),
            has_slow_call: AtomicBool::new(false),
            slow_calls: SlowCalls::default(),
            min_duration_ns,
            settled_min_ticks: AtomicU64::new(0),
            has_schedule,
            warning_counts: WarningCounts::default(),
            last_call_id: AtomicU64::new(NO_CALL),
            threads: Threads::default(),
            shared_rows: SharedRows::default(),
            detached: OpenCalls::default(),
            gpu: GpuLog::default(),
        }
    }

    pub(crate) fn has_trace(&self) -> bool {
        self.has_trace.load(Relaxed)
    }

    pub(crate) fn set_has_trace(&self, has_trace: bool) {
        self.has_trace.store(has_trace, Relaxed);
        mode::set_tracing(self.epoch, has_trace);
        if has_trace {
            // A thread that sees its `min_ticks` lowered must also see the new mode. This pairs with the fence in
            // `follow_beginning_of_trace`.
            std::sync::atomic::fence(Release);
            self.threads.announce_trace();
        }
    }

    /// Asks the writer thread to write the ring out. The store comes after the call's events.
    pub(super) fn note_slow_call(&self) {
        if !self.has_slow_call.swap(true, Release) {
            self.pool.wake();
        }
    }

    /// The present moment. Its nanoseconds include any time for which the system's clock stood while
    /// the ticks went on, so the rate between two anchors is always the ticks' true one.
    pub(crate) fn anchor(&self) -> Anchor {
        match self.clock {
            Clock::Counter => os::lock(&self.gaps).anchor(),
            other => other.anchor(),
        }
    }

    /// The nanoseconds of suspends that the anchors so far have added to the system's clock.
    pub(crate) fn gap_ns(&self) -> i64 {
        os::lock(&self.gaps).ns
    }

    /// Spans under this many ticks need not be buffered. The value errs low, since the writer thread applies the
    /// exact limit.
    pub(super) fn min_ticks(&self) -> u64 {
        if self.min_duration_ns == 0 {
            return 0;
        }
        // Taking an anchor may have to wait for a check of the clock, so none is taken once the value is settled.
        if let settled @ 1.. = self.settled_min_ticks.load(Relaxed) {
            return settled;
        }
        let now = self.anchor();
        let is_rough = now.ns.saturating_sub(self.start.ns) < 100_000;
        let ticks = Rate::between(self.start, now).ticks(self.min_duration_ns);
        if is_rough {
            return ticks - ticks / 2;
        }
        self.settled_min_ticks.store(ticks - ticks / 64, Relaxed);
        ticks - ticks / 64
    }

    /// The threads' statistics since the last reset. Only one thread may call this at a time.
    pub(crate) fn totals(&self, reset: bool) -> Totals {
        self.threads.totals(reset)
    }

    pub(crate) fn lost_events(&self) -> u64 {
        self.lost_in_buffer() + self.warning_counts.lost_events.load(Relaxed)
    }

    /// The lost events that found no room in the buffer, or were overwritten there.
    pub(crate) fn lost_in_buffer(&self) -> u64 {
        self.pool.overwritten() + self.threads.dropped_events()
    }

    /// All that the recording has lost so far.
    pub(crate) fn lost(&self) -> Lost {
        let mut lost = Lost::default();
        lost.events = self.lost_events();
        lost.gpu_records = self.warning_counts.dropped_gpu_records.load(Relaxed);
        lost.invalid_gpu_records = self.warning_counts.invalid_gpu_records.load(Relaxed);
        lost
    }

    /// The scopes and calls that are open now, oldest first.
    pub(crate) fn open_scopes(&self) -> Vec<Open> {
        let mut open = Vec::from_iter(
            self.threads.all_storage().iter().flat_map(|it| it.open_scopes(&self.catalog)),
        );
        self.detached.copy_into(&mut open);
        Open::sort(&mut open);
        open
    }

    /// Frees the threads' storage at the finish. Idle threads keep the recording alive, and would otherwise keep
    /// all of it too.
    pub(crate) fn release(&self) {
        self.threads.release();
        self.shared_rows.release();
        if let Some(budget) = &self.budget {
            budget.pulse.end();
        }
    }
}
