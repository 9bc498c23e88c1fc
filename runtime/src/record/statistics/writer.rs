//! The owning thread's side of the arena.
#![allow(unsafe_code)]

use std::sync::Arc;

use opscope_format::record::{Queued, Work};

use super::{
    Line, PAGE_LINES, SingleWriterU64, bucket_of, directory_entry, head, optional, path, row,
    short_bucket_of,
};
use crate::catalog::{IdMap, NameId, PathId};
use crate::record::stack::Timing;

/// A path, and where this thread keeps its figures and its row's.
///
/// The fast path does not check these lines against the arena's length. So a node must come from the
/// arena that it is used with, directly or through that recorder's frames and cache of children.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Node {
    pub(crate) path: PathId,
    /// Never zero.
    pub(crate) path_line: u32,
    pub(crate) row_line: u32,
}

/// A path's total and its row's when a call began, without the calls that were on no stack. The
/// call's end overwrites whatever was added since, and so recursion counts once.
#[derive(Clone, Copy)]
pub(crate) struct TotalsBefore {
    pub(crate) path: u64,
    pub(crate) row: u64,
}

type Share = Box<dyn Fn(&Arc<[Line]>)>;

pub(crate) struct Arena {
    /// A full arena is copied to a larger one. Readers keep the old one alive while they read it.
    lines: Arc<[Line]>,
    used: usize,
    /// Tells readers of a new array.
    share: Share,
    path_lines: IdMap<PathId, u32>,
    row_lines: IdMap<NameId, u32>,
}

#[inline(always)]
fn stacked_total(line: &Line, own: usize, inside: usize) -> u64 {
    line.0[own].get().wrapping_add(line.0[inside].get())
}

/// Adds self time, and makes the rest of `total` the time inside.
#[inline(always)]
fn set_total(line: &Line, (own, inside): (usize, usize), new_own: u64, total: u64) {
    line.0[own].set(new_own);
    line.0[inside].set(total.wrapping_sub(new_own));
}

/// Counts a call. `sum` includes it.
#[inline(always)]
fn count_in(path: &Line, row: &Line, bucket: &SingleWriterU64, duration: u64, sum: u64) {
    if duration < row.0[row::MIN].get() {
        std::hint::cold_path();
        row.0[row::MIN].set(duration);
    }
    if duration > row.0[row::MAX].get() {
        std::hint::cold_path();
        row.0[row::MAX].set(duration);
    }
    bucket.increment();
    row.0[row::SUM].set(sum);
    path.0[path::COUNT].increment();
}

/// The fast path uses `enter` and `try_close`, which neither allocate nor panic. The second gives
/// nothing, having changed nothing, where the other methods are needed.
impl Arena {
    pub(crate) fn new(share: impl Fn(&Arc<[Line]>) + 'static) -> Self {
        let lines = (0..32).map(|_| Line::default()).collect();
        share(&lines);
        let (path_lines, row_lines) = Default::default();
        Self { lines, used: 1, share: Box::new(share), path_lines, row_lines }
    }

    /// The word at `offset` from the start of a line, which may lie in one of the lines after it.
    ///
    /// # Safety
    /// This arena has allocated the line that the word is in.
    #[inline(always)]
    unsafe fn word(&self, line: u32, offset: usize) -> &SingleWriterU64 {
        debug_assert!(line as usize + offset / 8 < self.used);
        // SAFETY: lines are never taken away, and each is eight words with no padding.
        unsafe { &*self.lines.as_ptr().add(line as usize).cast::<SingleWriterU64>().add(offset) }
    }

    /// The first line of a path, or of a row.
    #[inline(always)]
    fn line_of_node(&self, index: u32) -> &Line {
        debug_assert!((index as usize) < self.used);
        // SAFETY: the index is a node's, and so one that `allocate` gave. See `Node`.
        unsafe { self.lines.get_unchecked(index as usize) }
    }

    /// The node of a path whose line is known, and its totals.
    #[inline(always)]
    pub(crate) fn enter(&self, path: PathId, path_line: u32) -> (Node, TotalsBefore) {
        let row_line = self.line_of_node(path_line).0[path::ROW].get() as u32;
        let node = Node { path, path_line, row_line };
        (node, self.totals(node))
    }

    /// Counts a call that has ended, and charges its time. `before` is read late, which spares the
    /// compiler two registers.
    #[inline(always)]
    pub(crate) fn try_close(
        &self,
        node: Node,
        before: impl FnOnce() -> TotalsBefore,
        Timing { duration, own }: Timing,
    ) -> Option<()> {
        let (page, bucket) = short_bucket_of(duration.try_into().ok()?);
        let (word, shift) = directory_entry(page);
        // SAFETY: a row's lines, which were allocated together, have an entry for every page.
        let page = (unsafe { self.word(node.row_line, word) }.get() >> shift) as u32;
        let row = self.line_of_node(node.row_line);
        // The totals and the self times are at most the sum, so only that can overflow.
        let sum = row.0[row::SUM].get().checked_add(duration).filter(|_| page != 0)?;
        let path = self.line_of_node(node.path_line);
        // SAFETY: an entry that is not zero is of a page that `count` allocated, with all its buckets.
        count_in(path, row, unsafe { self.word(page, bucket) }, duration, sum);
        let (grown, before) = (|line: &Line, word: usize| line.0[word].get().wrapping_add(own), before());
        let row_total = before.row.wrapping_add(duration);
        set_total(row, (row::SELF, row::INSIDE), grown(row, row::SELF), row_total);
        let path_total = before.path.wrapping_add(duration);
        set_total(path, (path::SELF, path::INSIDE), grown(path, path::SELF), path_total);
        Some(())
    }

    /// Finds or makes the lines of a path, whose row has the name `row`.
    pub(crate) fn node(&mut self, path: PathId, row: NameId) -> Node {
        let row_line = self.row_lines.get(&row).copied().unwrap_or_else(|| self.add_row(row));
        let known = self.path_lines.get(&path).copied();
        Node { path, path_line: known.unwrap_or_else(|| self.add_path(path, row_line)), row_line }
    }

    fn add_row(&mut self, name: NameId) -> u32 {
        let index = self.allocate(row::LINES);
        self.line(index).0[row::MIN].set(u64::MAX);
        self.link(head::ROWS, index, row::ID_AND_NEXT, name.0);
        self.row_lines.insert(name, index);
        index
    }

    fn add_path(&mut self, path: PathId, row_line: u32) -> u32 {
        let index = self.allocate(1);
        self.line(index).0[path::ROW].set(row_line.into());
        self.link(head::PATHS, index, path::ID_AND_NEXT, path.0);
        self.path_lines.insert(path, index);
        index
    }

    /// Makes a line, which is otherwise ready, the head of a list.
    fn link(&self, list: usize, index: u32, word: usize, id: u32) {
        let head = &self.lines[0].0[list];
        self.line(index).0[word].set(head.get() << 32 | u64::from(id));
        head.publish(index.into());
    }

    fn allocate(&mut self, count: usize) -> u32 {
        if self.used + count > self.lines.len() {
            let copy = |line: &Line| {
                let copy = Line::default();
                copy.0.iter().zip(&line.0).for_each(|(new, old)| new.set(old.get()));
                copy
            };
            let more = (0..self.lines.len() / 2).map(|_| Line::default());
            self.lines = self.lines.iter().map(copy).chain(more).collect();
            (self.share)(&self.lines);
        }
        self.used += count;
        (self.used - count) as u32
    }

    #[inline(always)]
    fn line(&self, index: u32) -> &Line {
        &self.lines[index as usize]
    }

    #[inline(always)]
    fn optional(&self, node: Node, word: usize) -> &SingleWriterU64 {
        &self.line(node.row_line + 1).0[word]
    }

    #[inline(always)]
    pub(crate) fn totals(&self, node: Node) -> TotalsBefore {
        TotalsBefore {
            path: stacked_total(self.line_of_node(node.path_line), path::SELF, path::INSIDE),
            row: stacked_total(self.line_of_node(node.row_line), row::SELF, row::INSIDE),
        }
    }

    /// Counts a call, without charging its time.
    #[inline]
    pub(crate) fn count(&mut self, node: Node, duration: u64) {
        let (page, bucket) =
            duration.try_into().map_or_else(|_| bucket_of(duration), short_bucket_of);
        let (word, shift) = directory_entry(page);
        let (line, word) = (node.row_line + word as u32 / 8, word % 8);
        let mut page = (self.line(line).0[word].get() >> shift) as u32;
        if page == 0 {
            page = self.allocate(PAGE_LINES);
            let entries = &self.line(line).0[word];
            entries.set(entries.get() | u64::from(page) << shift);
        }
        let (row, bucket) =
            (self.line(node.row_line), &self.line(page + bucket as u32 / 8).0[bucket % 8]);
        let sum = row.0[row::SUM].get().saturating_add(duration);
        count_in(self.line(node.path_line), row, bucket, duration, sum);
    }

    /// Charges `duration` on top of the totals that stood `before` a frame began.
    #[inline]
    pub(crate) fn add_time(&self, node: Node, before: TotalsBefore, duration: u64, own: u64) {
        let charge = |line: &Line, words: (usize, usize), before: u64| {
            let new_own = line.0[words.0].get().saturating_add(own);
            set_total(line, words, new_own, before.saturating_add(duration));
        };
        charge(self.line(node.row_line), (row::SELF, row::INSIDE), before.row);
        charge(self.line(node.path_line), (path::SELF, path::INSIDE), before.path);
    }

    /// Charges the time of a call that was on no stack. No frame's end overwrites it.
    #[inline]
    pub(crate) fn add_detached_time(&self, node: Node, duration: u64) {
        self.optional(node, optional::DETACHED).add_saturating(duration);
        self.line(node.path_line).0[path::DETACHED].add_saturating(duration);
    }

    #[inline(always)]
    pub(crate) fn add_work(&self, node: Node, work: &Work) {
        let row = self.line_of_node(node.row_line);
        for (which, &amount) in [&work.flops, &work.bytes].into_iter().enumerate() {
            let low = &row.0[row::WORK + which];
            if amount == 0 {
                continue;
            }
            let old = low.get();
            let new = old.wrapping_add(amount as u64);
            // While the top bit stays, the high word stays too.
            if amount >> 62 == 0 && (old ^ new) >> 63 == 0 {
                low.set(new);
            } else {
                self.add_carrying(node.row_line, which, amount);
            }
        }
    }

    /// Sums stop at 2^95, which is a thousand years at an exaflop a second.
    #[cold]
    fn add_carrying(&self, row_line: u32, which: usize, amount: u128) {
        let low = &self.line(row_line).0[row::WORK + which];
        let (high, shift) = (&self.line(row_line + 1).0[optional::HIGH_WORK], 32 * which);
        let old = super::reader::join_work((high.get() >> shift) as u32, low.get());
        let new = old.saturating_add(amount).min((1 << 95) - 1);
        low.set(new as u64);
        high.publish(high.get() & !(0xffff_ffff << shift) | ((new >> 63) as u64) << shift);
    }

    #[inline]
    pub(crate) fn add_queue_waits(&self, node: Node, queued: &Queued) {
        let line = &self.line(node.row_line + 1).0;
        line[optional::DEPENDENCY_WAIT].add_saturating(queued.dependency_wait());
        line[optional::WORKER_WAIT].add_saturating(queued.worker_wait());
        line[optional::QUEUED].increment();
    }

    /// Adds a future's time from its start to its end.
    pub(crate) fn add_elapsed(&self, node: Node, ticks: u64) {
        self.optional(node, optional::ELAPSED).add_saturating(ticks);
        self.optional(node, optional::FUTURES).increment();
    }

    pub(crate) fn add_waited(&self, node: Node, ticks: u64) {
        self.optional(node, optional::WAITED).add_saturating(ticks);
    }
}
