//! What the threads of one recording share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use opscope_format::clock::{Anchor, Rate};
use opscope_format::record::{Details, Kind, NO_CALL, Thread};
use opscope_format::totals::Totals;
use slab::Slab;

use super::buffer::Pool;
use super::cells::{Cells, SingleWriterU64};
use super::clock::Clock;
use super::event::{Event, Numbers};
use super::mode::{self, Epoch};
use super::rules::OperatorRules;
use super::stack::{self, Frame};
use crate::catalog::{Filter, IdMap, NameId, PathId};
use crate::report::Lost;
use crate::{limits, os};

static CURRENT: Mutex<Option<Arc<Recording>>> = Mutex::new(None);

pub(crate) fn current() -> MutexGuard<'static, Option<Arc<Recording>>> {
    os::lock(&CURRENT)
}

/// Makes `recording` the one that threads join, and gives back the one before.
pub(crate) fn switch(recording: Option<Arc<Recording>>) -> Option<Arc<Recording>> {
    let mut current = current();
    mode::set_epoch(recording.as_ref().map(|recording| recording.epoch));
    std::mem::replace(&mut current, recording)
}

pub(crate) struct Recording {
    pub(crate) epoch: Epoch,
    pub(crate) clock: Clock,
    pub(crate) start: Anchor,
    pub(crate) filter: Arc<Filter>,
    pub(crate) rules: Option<Arc<OperatorRules>>,
    /// Present when there is a trace.
    pub(crate) pool: Option<Pool>,
    /// Shorter spans stay out of the trace.
    pub(crate) min_duration_ns: u64,
    pub(super) has_schedule: bool,
    pub(crate) incidents: Incidents,
    /// The greatest call id that a thread has been given.
    pub(super) last_call_id: AtomicU64,
    threads: Mutex<Threads>,
    /// What is open but on no stack. Sharded by thread.
    pub(super) detached: [Shard; 16],
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard(pub(super) Mutex<Slab<Open>>);

/// Rare things that the report warns of.
#[derive(Default)]
pub(crate) struct Incidents {
    /// Events that could not be written, or that dead threads had dropped.
    pub(crate) lost_events: AtomicU64,
    /// Records of GPU work that were dropped, and that had no usable times.
    pub(crate) dropped_gpu_records: AtomicU64,
    pub(crate) invalid_gpu_records: AtomicU64,
    pub(crate) cut_arguments: AtomicU64,
    /// Run-time names that were past the limits.
    pub(crate) names_overflowed: AtomicBool,
    /// Scopes still open when their thread ended.
    pub(crate) abandoned_scopes: AtomicU64,
}

#[derive(Default)]
struct Threads {
    /// With each thread, its statistics at the last reset.
    live: IdMap<usize, (Arc<ThreadState>, Totals)>,
    dead: Totals,
}

/// The part of a recorder that other threads read.
pub(super) struct ThreadState {
    pub(super) thread: Thread,
    pub(super) cells: Mutex<Cells>,
    pub(super) frames: Mutex<Arc<[Frame]>>,
    pub(super) dropped_events: SingleWriterU64,
}

/// A scope that has begun and not ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Open {
    pub(crate) start: u64,
    /// None for what is on no stack: a future, a task or a custom operator.
    pub(crate) thread: Option<Thread>,
    /// Its place on the stack, from 1.
    pub(super) depth: u32,
    pub(super) path: PathId,
    pub(super) kind: Kind,
    pub(super) call: u64,
    pub(super) parent: u64,
}

impl Open {
    pub(crate) fn name(&self) -> NameId {
        if self.kind == Kind::Wait { NameId::WAIT } else { self.path.get().row }
    }

    /// Its event, for when it will never end: cut off at `end`, and marked.
    pub(crate) fn unfinished<'a>(&self, end: u64, numbers: &'a mut Numbers) -> Event<'a> {
        let &Self { kind, call, parent, .. } = self;
        let depth = if self.depth as usize > limits::PLAIN_DEPTH { self.depth } else { 0 };
        let details = Details { is_unfinished: true, depth, call, parent, ..Details::of(kind) };
        Event::span(self.path, self.start, end.max(self.start)).with_details(&details, numbers)
    }
}

impl ThreadState {
    pub(super) fn open_scopes(&self) -> Vec<Open> {
        let frames = Arc::clone(&os::lock(&self.frames));
        let open = stack::read(&frames).map(|stack::Seen { depth, path, is_waiting, start }| {
            let kind = if is_waiting { Kind::Wait } else { Kind::Scope };
            let (thread, depth) = (Some(self.thread), depth as u32 + 1);
            Open { start, thread, depth, path, kind, call: NO_CALL, parent: NO_CALL }
        });
        open.collect()
    }

    /// Reads a copy of the index, so that the owner never waits for the reading.
    fn read(&self, baseline: &mut Totals, reset: bool, into: &mut Totals) {
        let cells = os::lock(&self.cells).clone();
        cells.read(baseline, reset, into);
    }
}

impl Recording {
    pub(crate) fn new(
        clock: Clock,
        filter: Filter,
        rules: Option<Arc<OperatorRules>>,
        pool: Option<Pool>,
        min_duration_ns: u64,
        has_schedule: bool,
    ) -> Self {
        static EPOCHS: AtomicU64 = AtomicU64::new(1);
        Self {
            epoch: Epoch(EPOCHS.fetch_add(1, Relaxed)),
            clock,
            start: clock.anchor(),
            filter: Arc::new(filter),
            rules,
            pool,
            min_duration_ns,
            has_schedule,
            incidents: Incidents::default(),
            last_call_id: AtomicU64::new(NO_CALL),
            threads: Mutex::default(),
            detached: Default::default(),
        }
    }

    /// Spans under this many ticks need not be buffered. It errs low: the writer decides exactly.
    pub(super) fn min_ticks(&self) -> u64 {
        if self.pool.is_none() {
            return u64::MAX;
        } else if self.min_duration_ns == 0 {
            return 0;
        }
        let now = self.clock.anchor();
        let is_rough = now.ns.saturating_sub(self.start.ns) < 100_000;
        let ticks = Rate::between(self.start, now).ticks(self.min_duration_ns);
        ticks - ticks / if is_rough { 2 } else { 64 }
    }

    pub(super) fn join(&self, state: &Arc<ThreadState>) {
        let entry = (Arc::clone(state), Totals::default());
        os::lock(&self.threads).live.insert(Arc::as_ptr(state).addr(), entry);
    }

    /// Folds a dead thread's statistics in with the others'.
    pub(super) fn leave(&self, state: &Arc<ThreadState>) {
        let mut threads = os::lock(&self.threads);
        if let Some((_, mut baseline)) = threads.live.remove(&Arc::as_ptr(state).addr()) {
            state.read(&mut baseline, false, &mut threads.dead);
            self.incidents.lost_events.fetch_add(state.dropped_events.get(), Relaxed);
        }
    }

    pub(crate) fn totals(&self, reset: bool) -> Totals {
        let mut threads = os::lock(&self.threads);
        let mut totals =
            if reset { std::mem::take(&mut threads.dead) } else { threads.dead.clone() };
        for (state, baseline) in threads.live.values_mut() {
            state.read(baseline, reset, &mut totals);
        }
        totals
    }

    pub(crate) fn lost_events(&self) -> u64 {
        let overwritten = self.pool.as_ref().map_or(0, Pool::overwritten);
        let threads = os::lock(&self.threads);
        let dropped: u64 = threads.live.values().map(|(state, _)| state.dropped_events.get()).sum();
        overwritten + dropped + self.incidents.lost_events.load(Relaxed)
    }

    /// All that the recording has lost so far.
    pub(crate) fn lost(&self) -> Lost {
        let mut lost = Lost::default();
        lost.events = self.lost_events();
        lost.gpu_records = self.incidents.dropped_gpu_records.load(Relaxed);
        lost.invalid_gpu_records = self.incidents.invalid_gpu_records.load(Relaxed);
        lost
    }

    /// Oldest first.
    pub(crate) fn open_scopes(&self) -> Vec<Open> {
        let mut open: Vec<_> = os::lock(&self.threads)
            .live
            .values()
            .flat_map(|(state, _)| state.open_scopes())
            .collect();
        for shard in &self.detached {
            open.extend(os::lock(&shard.0).iter().map(|(_, &open)| open));
        }
        open.sort_unstable_by_key(|open| {
            (open.start, open.thread, open.depth, open.path, open.call)
        });
        open
    }

    /// Frees what parked threads would otherwise keep alive after the finish.
    pub(crate) fn release(&self) {
        *os::lock(&self.threads) = Threads::default();
    }
}
