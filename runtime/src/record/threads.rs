//! The threads of a recording, as a report sees them.
//!
//! A report may take long, so it holds the list of threads only to copy it. A thread that records
//! never waits for it, and one that ends waits only while its own statistics, or those of the ended
//! threads, are read.

use std::sync::{Arc, Mutex};

use opscope_format::record::{Kind, NO_CALL, Thread};
use opscope_format::totals::{CounterTotals, Totals};

use super::recording::Open;
use super::single_writer::SingleWriterU64;
use super::stack::{self, Frame};
use super::statistics::{self, Baseline, Line};
use crate::catalog::{IdMap, NameId};
use crate::metric::RowMetric;
use crate::os;

/// The part of a recorder that other threads read.
#[derive(Default)]
pub(super) struct ThreadState {
    pub(super) thread: Thread,
    pub(super) statistics: Mutex<Arc<[Line]>>,
    pub(super) frames: Mutex<Arc<[Frame]>>,
    pub(super) counters: Mutex<IdMap<NameId, Arc<Mutex<CounterTotals>>>>,
    /// What attached collectors have counted, by row.
    pub(super) metrics: Mutex<IdMap<NameId, Vec<RowMetric>>>,
    pub(super) dropped_events: SingleWriterU64,
    reading: Mutex<Reading>,
}

#[derive(Default)]
struct Reading {
    baseline: Baseline,
    /// Whether the thread has ended, and has given all since its baseline to the ended threads' totals.
    has_left: bool,
}

impl ThreadState {
    pub(super) fn new(thread: Thread, frames: &Arc<[Frame]>) -> Self {
        Self { thread, frames: Mutex::new(Arc::clone(frames)), ..Self::default() }
    }

    pub(super) fn open_scopes(&self) -> Vec<Open> {
        let frames = Arc::clone(&os::lock(&self.frames));
        let open = stack::read(&frames).map(|stack::Seen { depth, path, is_waiting, start }| {
            let kind = if is_waiting { Kind::Wait } else { Kind::Scope };
            let (thread, depth) = (Some(self.thread), depth as u32 + 1);
            Open { start, thread, depth, path, kind, call: NO_CALL, parent: NO_CALL }
        });
        open.collect()
    }

    fn read(&self, baseline: &mut Baseline, reset: bool, into: &mut Totals) {
        let lines = Arc::clone(&os::lock(&self.statistics));
        statistics::read(&lines, baseline, reset, into);
        let metrics = copy_or_take(&self.metrics, reset);
        for (name, metrics) in metrics {
            let row = into.rows.entry(name.0).or_default();
            if reset && !row.is_used() {
                // Its call is about to be counted, and they belong to the report that has that.
                RowMetric::add_all(os::lock(&self.metrics).entry(name).or_default(), &metrics);
            } else {
                RowMetric::add_all(&mut row.optional.metrics, &metrics);
            }
        }
        for (name, totals) in copy_or_take(&self.counters, false) {
            into.counters.entry(name.0).or_default().add(&copy_or_take(&totals, reset));
        }
    }
}

fn copy_or_take<T: Clone + Default>(shared: &Mutex<T>, take: bool) -> T {
    let mut value = os::lock(shared);
    if take { std::mem::take(&mut value) } else { value.clone() }
}

#[derive(Default)]
pub(super) struct Threads {
    /// The statistics of the threads that have ended. It is locked after a thread's `reading`, and
    /// before `live`.
    ended: Mutex<Totals>,
    live: Mutex<Live>,
}

#[derive(Default)]
struct Live {
    /// By their addresses.
    states: IdMap<usize, Arc<ThreadState>>,
    /// The events that threads which have ended had dropped.
    dropped_by_ended: u64,
}

impl Threads {
    pub(super) fn join(&self, state: &Arc<ThreadState>) {
        os::lock(&self.live).states.insert(Arc::as_ptr(state).addr(), Arc::clone(state));
    }

    /// Folds an ending thread's statistics in with those of the others that have ended.
    pub(super) fn leave(&self, state: &Arc<ThreadState>) {
        let (mut reading, mut totals) = (os::lock(&state.reading), Totals::default());
        state.read(&mut reading.baseline, false, &mut totals);
        reading.has_left = true;
        // `reading` stays locked, so whoever finds that the thread has left finds its calls in `ended`.
        let (mut ended, mut live) = (os::lock(&self.ended), os::lock(&self.live));
        if live.states.remove(&Arc::as_ptr(state).addr()).is_some() {
            live.dropped_by_ended += state.dropped_events.get();
            drop(live);
            ended.add(&totals);
        }
    }

    pub(super) fn live(&self) -> Vec<Arc<ThreadState>> {
        os::lock(&self.live).states.values().cloned().collect()
    }

    /// The statistics since the last reset. Callers take turns.
    pub(super) fn totals(&self, reset: bool) -> Totals {
        let mut ended = os::lock(&self.ended);
        let live = self.live();
        let mut totals = if reset { std::mem::take(&mut *ended) } else { ended.clone() };
        drop(ended);
        for state in live {
            let mut reading = os::lock(&state.reading);
            // The calls of a thread that has left since the list was copied are in `ended`. A reset
            // takes them from there, below.
            if !(reset && reading.has_left) {
                state.read(&mut reading.baseline, reset, &mut totals);
            }
        }
        if reset {
            let ended_meanwhile = std::mem::take(&mut *os::lock(&self.ended));
            totals.add(&ended_meanwhile);
        }
        totals
    }

    pub(super) fn dropped_events(&self) -> u64 {
        let live = os::lock(&self.live);
        live.dropped_by_ended + live.states.values().map(|it| it.dropped_events.get()).sum::<u64>()
    }

    /// Frees what parked threads would otherwise keep alive after the finish.
    pub(super) fn release(&self) {
        *os::lock(&self.ended) = Totals::default();
        os::lock(&self.live).states = IdMap::default();
    }
}
