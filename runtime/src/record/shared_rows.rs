//! Keeps the memory of histograms from growing with threads times names times powers of two.
//!
//! A thread has only so many pages of its own. A call that needs a further page is counted in a row that all threads
//! share, under a lock. The shared rows are in arenas like any thread's, so every reader adds them in, and nothing
//! is lost. A thread's usual durations come first and so get its own pages, which leaves the lock to rare ones.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use opscope_format::record::Thread;

use super::Recorder;
use super::statistics::{Arena, Figure, Node};
use crate::{limits, os};

/// A thread samples one in this many of its shared counts, and a page that two samples in a row fall on is taken from its
/// reserve. So the reserve goes to durations that turn frequent, and rare ones seldom use it up. The number is a prime, so
/// that a loop over several operators is not always sampled at the same one.
const SHARED_COUNTS_FOR_SAMPLE: u32 = 251;

pub(super) struct SharedRows {
    pooled_pages: AtomicUsize,
    /// A row is in the arena that its name's id picks.
    arenas: [Mutex<Option<Arena>>; 16],
}

impl Default for SharedRows {
    fn default() -> Self {
        Self { pooled_pages: limits::POOLED_PAGES.into(), arenas: Default::default() }
    }
}

impl SharedRows {
    pub(super) fn release(&self) {
        for arena in &self.arenas {
            let _freed_after_the_lock = os::lock(arena).take();
        }
    }
}

/// How many pages one arena has had.
#[derive(Default)]
pub(super) struct PageAllowance {
    first: usize,
    reserved: usize,
    shared_counts: u32,
    last_sample: Option<RowAndPage>,
}

type RowAndPage = (u32, usize);

impl PageAllowance {
    fn take(&mut self, page: RowAndPage, pool: &AtomicUsize) -> bool {
        if self.first < limits::FIRST_PAGES {
            self.first += 1;
            return true;
        }
        if pool.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return true;
        }
        self.shared_counts = (self.shared_counts + 1) % SHARED_COUNTS_FOR_SAMPLE;
        let is_reserved = self.shared_counts == 0
            && self.last_sample.replace(page) == Some(page)
            && self.reserved < limits::RESERVED_PAGES;
        self.reserved += usize::from(is_reserved);
        is_reserved
    }
}

impl Recorder {
    /// Counts a call, without charging its time.
    #[inline]
    pub(super) fn count(&mut self, node: Node, ticks: u64) {
        self.add_figure(node, Figure::Time(ticks));
        self.statistics.count_on_path(node);
    }

    #[inline]
    pub(super) fn add_figure(&mut self, node: Node, figure: Figure) {
        if self.statistics.has_page(node.row_at, figure) || !self.try_share(node, figure) {
            self.statistics.add_figure(node.row_at, figure);
        }
    }

    /// Returns false if the figure should have a page of the thread's own.
    #[cold]
    fn try_share(&mut self, node: Node, figure: Figure) -> bool {
        let (recording, name) = (&self.recording, self.statistics.name_of_row(node.row_at));
        let shared = &recording.shared_rows;
        if self.statistics.pages.take((node.row_at, figure.page()), &shared.pooled_pages) {
            return false;
        }
        // Whoever holds the lock may be waiting for the allocator, so a handler that has interrupted that must not wait.
        let shard = &shared.arenas[name.0 as usize % shared.arenas.len()];
        let wait = || (!os::interrupts_allocator()).then(|| os::lock(shard));
        let Some(mut arena) = os::try_lock(shard).or_else(wait) else { return false };
        let has_page = |it: &Arena| it.known_row(name).is_some_and(|at| it.has_page(at, figure));
        // A signal handler may be unable to allocate, and the thread's own arena keeps spare lines for that.
        if !arena.as_ref().is_some_and(has_page) && os::interrupts_allocator() {
            return false;
        }
        let new = || recording.threads.join(Thread::NONE, recording.black_box.as_ref()).statistics;
        let arena = arena.get_or_insert_with(new);
        let row_at = arena.row(name);
        arena.add_figure(row_at, figure);
        self.statistics.count_shared_figure(node.row_at);
        true
    }
}
