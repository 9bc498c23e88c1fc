//! What the threads of one recording share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use slab::Slab;

use super::args::{Args, Fact, Value};
use super::buffer::Pool;
use super::cells::{Cells, Single};
use super::chosen::Choices;
use super::clock::{Anchor, Clock, Rate};
use super::event::{Event, Kind, Thread};
use super::mode::{self, Epoch};
use super::stack::{self, Frame};
use super::totals::Totals;
use crate::catalog::{Filter, IdMap, NameId, PathId};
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
    pub(crate) choices: Option<Arc<Choices>>,
    /// Present when there is a trace.
    pub(crate) pool: Option<Pool>,
    /// Shorter spans stay out of the trace.
    pub(crate) min_duration_ns: u64,
    pub(super) has_schedule: bool,
    pub(crate) incidents: Incidents,
    threads: Mutex<Threads>,
    /// The path and start of what is open but on no stack. Sharded by thread.
    pub(super) detached: [Shard; 16],
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard(pub(super) Mutex<Slab<(PathId, u64)>>);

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
    pub(super) dropped_events: Single,
}

/// A scope that has begun and not ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Open {
    pub(crate) start: u64,
    /// None for what is on no stack: a future, or a custom operator.
    pub(crate) thread: Option<Thread>,
    pub(crate) depth: usize,
    pub(crate) path: PathId,
    pub(crate) name: NameId,
}

impl Open {
    /// How a trace draws it when it will never end: cut off at `end`, and marked.
    pub(crate) fn unfinished(&self, end: u64) -> (Event<'static>, Args) {
        let nests = self.thread.is_some() && self.depth < limits::DRAWN_DEPTH;
        let kind = if nests { Kind::Span } else { Kind::Async };
        let mut args = Args::default();
        args.state(Fact::Unfinished, Value::Bool(true));
        (Event::new(kind, self.name, self.start, end), args)
    }
}

impl ThreadState {
    pub(super) fn open_scopes(&self) -> Vec<Open> {
        let frames = Arc::clone(&os::lock(&self.frames));
        let open = stack::read(&frames).map(|stack::Seen { depth, path, is_waiting, start }| {
            let name = if is_waiting { NameId::WAIT } else { path.get().row };
            Open { start, thread: Some(self.thread), depth, path, name }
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
        choices: Option<Arc<Choices>>,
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
            choices,
            pool,
            min_duration_ns,
            has_schedule,
            incidents: Incidents::default(),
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

    /// Oldest first.
    pub(crate) fn open_scopes(&self) -> Vec<Open> {
        let mut open: Vec<_> = os::lock(&self.threads)
            .live
            .values()
            .flat_map(|(state, _)| state.open_scopes())
            .collect();
        for shard in &self.detached {
            let describe = |(_, &(path, start)): (usize, &(PathId, u64))| Open {
                start,
                thread: None,
                depth: 0,
                path,
                name: path.get().row,
            };
            open.extend(os::lock(&shard.0).iter().map(describe));
        }
        open.sort_unstable();
        open
    }

    /// Frees what parked threads would otherwise keep alive after the finish.
    pub(crate) fn release(&self) {
        *os::lock(&self.threads) = Threads::default();
    }
}
