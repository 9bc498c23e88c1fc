//! The threads of a recording, as a report sees them.
//!
//! Each thread has a `ThreadStorage`, which holds its statistics and its stack. When the thread ends, its storage
//! goes to the next new thread, with all that it has counted. So nothing has to be moved, and there are only as
//! many storages as threads have run at once.
//!
//! A report may take long, so it locks the list of storages only to copy it. No thread waits for a report.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use opscope_format::live::arena::head;
use opscope_format::live::frames::{self, Open};
use opscope_format::live::layout::{Kind, block};
use opscope_format::live::statistics::{self, Baseline};
use opscope_format::record::Thread;
use opscope_format::totals::Totals;

use super::counter_totals::SharedCounterTotals;
use super::stack::Stack;
use super::statistics::Arena;
use crate::black_box::{BlackBox, Block};
use crate::catalog::{Catalog, IdMap, NameId};
use crate::metric::RowMetric;
use crate::os;

/// A block that its one writer replaces with a larger copy when it is full. Readers keep the old
/// one alive while they read it.
pub(super) struct GrowingBlock {
    current: Mutex<Arc<Block>>,
    kind: Kind,
    black_box: Option<Arc<BlackBox>>,
}

impl GrowingBlock {
    fn new(
        black_box: Option<&Arc<BlackBox>>,
        kind: Kind,
        storage: usize,
        body_words: usize,
    ) -> Arc<Self> {
        let first = Block::new(black_box, kind, block::HEAD_WORDS + body_words);
        first[block::STORAGE].store(storage as u64, Relaxed);
        if kind == Kind::Frames {
            first[block::FRAME_WORDS].store(frames::FRAME_WORDS as u64, Relaxed);
        }
        first.publish(kind);
        Arc::new(Self { current: Mutex::new(Arc::new(first)), kind, black_box: black_box.cloned() })
    }

    pub(super) fn current(&self) -> Arc<Block> {
        Arc::clone(&os::lock(&self.current))
    }

    pub(super) fn grow_to(&self, body_words: usize) -> Arc<Block> {
        let old = self.current();
        let new = Arc::new(Block::new(
            self.black_box.as_ref(),
            self.kind,
            block::HEAD_WORDS + body_words,
        ));
        let pairs = new.iter().zip(old.iter()).skip(block::STORAGE);
        pairs.for_each(|(new, old)| new.store(old.load(Relaxed), Relaxed));
        new.publish(self.kind);
        // `old` still refers to the replaced block, so that block is not freed under the lock.
        *os::lock(&self.current) = Arc::clone(&new);
        new
    }
}

/// The part of a [`ThreadStorage`] that other threads read.
pub(super) struct SharedSeat {
    statistics: Arc<GrowingBlock>,
    frames: Arc<GrowingBlock>,
    pub(super) counters: Mutex<IdMap<NameId, Arc<SharedCounterTotals>>>,
    /// What attached collectors have counted, by row.
    pub(super) metrics: Mutex<IdMap<NameId, Vec<RowMetric>>>,
    baseline: Mutex<Baseline>,
}

pub(super) struct ThreadStorage {
    pub(super) shared: Arc<SharedSeat>,
    pub(super) statistics: Arena,
    pub(super) stack: Stack,
}

impl SharedSeat {
    pub(super) fn open_scopes(&self, catalog: &Catalog) -> Vec<Open> {
        let stack = self.frames.current();
        let thread = Thread::from_word(stack[block::THREAD].load(Relaxed));
        let mut open =
            Vec::from_iter(frames::read(stack.body(), frames::FRAME_WORDS as u64, thread));
        Open::add_keys(&mut open, &catalog.stored());
        open
    }

    fn read(&self, reset: bool, into: &mut Totals) {
        statistics::read(
            self.statistics.current().body(),
            &mut os::lock(&self.baseline),
            reset,
            into,
        );
        for (name, metrics) in copy_or_take(&self.metrics, reset) {
            let row = into.rows.entry(name.0).or_default();
            if reset && !row.is_used() {
                // The call that gave these metrics has not been counted yet. They are put back for the report that
                // counts it.
                RowMetric::add_all(os::lock(&self.metrics).entry(name).or_default(), &metrics);
            } else {
                RowMetric::add_all(&mut row.optional.metrics, &metrics);
            }
        }
        for (name, totals) in copy_or_take(&self.counters, false) {
            into.counters.entry(name.0).or_default().add(&totals.read(reset));
        }
    }
}

fn copy_or_take<T: Clone + Default>(shared: &Mutex<T>, take: bool) -> T {
    let mut value = os::lock(shared);
    if take { std::mem::take(&mut value) } else { value.clone() }
}

#[derive(Default)]
pub(super) struct Threads {
    all_storage: Mutex<AllThreadStorage>,
}

#[derive(Default)]
struct AllThreadStorage {
    all: Vec<Arc<SharedSeat>>,
    vacant: Vec<ThreadStorage>,
    /// How many storages have been made, or are being made.
    count: usize,
}

impl Threads {
    pub(super) fn join(&self, thread: Thread, black_box: Option<&Arc<BlackBox>>) -> ThreadStorage {
        let mut all_storage = os::lock(&self.all_storage);
        let (vacant, number) = (all_storage.vacant.pop(), all_storage.count);
        all_storage.count += usize::from(vacant.is_none());
        drop(all_storage);
        let storage = vacant.unwrap_or_else(|| self.add_seat(number, black_box));
        storage.shared.frames.current()[block::THREAD].store(thread.to_word(), Relaxed);
        storage
    }

    fn add_seat(&self, number: usize, black_box: Option<&Arc<BlackBox>>) -> ThreadStorage {
        let statistics = GrowingBlock::new(black_box, Kind::Statistics, number, Arena::FIRST_WORDS);
        let frames = GrowingBlock::new(black_box, Kind::Frames, number, Stack::FIRST_WORDS);
        let (arena, stack) = (Arena::new(&statistics), Stack::new(&frames));
        let (counters, metrics, baseline) = Default::default();
        let shared = Arc::new(SharedSeat { statistics, frames, counters, metrics, baseline });
        os::lock(&self.all_storage).all.push(Arc::clone(&shared));
        ThreadStorage { shared, statistics: arena, stack }
    }

    pub(super) fn leave(&self, mut storage: ThreadStorage) {
        storage.stack.clear();
        os::lock(&self.all_storage).vacant.push(storage);
    }

    pub(super) fn all_storage(&self) -> Vec<Arc<SharedSeat>> {
        os::lock(&self.all_storage).all.clone()
    }

    /// The statistics since the last reset.
    pub(super) fn totals(&self, reset: bool) -> Totals {
        let mut totals = Totals::default();
        self.all_storage().iter().for_each(|storage| storage.read(reset, &mut totals));
        // Collecting a map fills its nodes, and the report reuses the memory that this frees.
        for row in totals.rows.values_mut() {
            row.histogram = std::mem::take(&mut row.histogram).into_iter().collect();
        }
        totals
    }

    /// Lowers every thread's `min_ticks` to zero, so that each checks for a trace when it next closes a scope.
    pub(super) fn announce_trace(&self) {
        self.all_storage()
            .iter()
            .for_each(|it| it.statistics.current().body()[head::MIN_TICKS].store(0, Relaxed));
    }

    pub(super) fn dropped_events(&self) -> u64 {
        let dropped = |storage: &Arc<SharedSeat>| {
            storage.statistics.current().body()[head::DROPPED_EVENTS].load(Relaxed)
        };
        self.all_storage().iter().map(dropped).sum()
    }

    /// Frees the storage at the finish. Idle threads keep the recording alive, and would otherwise keep all of it
    /// too.
    pub(super) fn release(&self) {
        let _freed_after_the_lock = std::mem::take(&mut *os::lock(&self.all_storage));
    }
}
