//! A thread's statistics, as the thread itself writes them. They lie in an *arena* of 64-byte *lines*, which refer
//! to each other by offset. `opscope_format::live::arena` has the layout.
#![allow(unsafe_code)]

mod estimates;

use std::sync::Arc;

use opscope_format::live::arena::{
    self, LINE_WORDS, PAGE_LINES, bucket_of, directory_entry, head, optional, path, row,
    short_bucket_of,
};
use opscope_format::record::{Queued, Work};

use super::children::Vacant;
use super::shared_rows::PageAllowance;
use super::single_writer::SingleWriterU64;
use super::stack::Timing;
use super::threads::GrowingBlock;
use crate::black_box::Block;
use crate::catalog::{IdMap, NameId, PathId};
use crate::os;

const SPARE_LINES: usize = 8 * PAGE_LINES + row::LINES;

#[repr(C, align(64))]
struct Line([SingleWriterU64; LINE_WORDS]);

/// A path, with the offsets in one arena of the path's statistics and of its row's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Node {
    pub(crate) path: PathId,
    /// Offsets in words. Neither is zero.
    pub(crate) path_at: u32,
    pub(crate) row_at: u32,
}

/// A node's two offsets in one word, without its path. The default value, zero, stands for no node.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct NodeLines(u64);

impl Vacant for NodeLines {
    #[inline(always)]
    fn is_vacant(&self) -> bool {
        self.0 == 0
    }
}

impl NodeLines {
    /// The offsets as a word. For a real node, the high half is never zero.
    #[inline(always)]
    pub(crate) fn to_word(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn from_word(word: u64) -> Self {
        Self(word)
    }

    #[inline(always)]
    fn path_at(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    fn row_at(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub(crate) fn node(self, path: PathId) -> Node {
        Node { path, path_at: self.path_at(), row_at: self.row_at() }
    }
}

impl Node {
    #[inline(always)]
    pub(crate) fn lines(self) -> NodeLines {
        NodeLines(u64::from(self.path_at) << 32 | u64::from(self.row_at))
    }
}

/// The total times of a path and of its row when a call began, without the calls that were on no stack. When the
/// call ends, the totals are set to these plus its duration. That overwrites what recursive calls added, so
/// recursion counts once.
#[derive(Clone, Copy)]
pub(crate) struct TotalsBefore {
    pub(crate) path: u64,
    pub(crate) row: u64,
}

/// Work whose amounts are each under 2^62, as nearly all are.
#[derive(Clone, Copy)]
pub(crate) struct ShortWork {
    pub(crate) flops: u64,
    pub(crate) bytes: u64,
}

impl ShortWork {
    #[inline(always)]
    pub(crate) fn of(work: &Work) -> Option<Self> {
        let short = Self { flops: work.flops as u64, bytes: work.bytes as u64 };
        ((work.flops | work.bytes) >> 62 == 0).then_some(short)
    }

    #[inline(always)]
    pub(crate) fn widen(self) -> Work {
        Work { flops: self.flops.into(), bytes: self.bytes.into() }
    }
}

pub(crate) struct Arena {
    shared: Arc<GrowingBlock>,
    /// The current block of `shared`.
    block: Arc<Block>,
    /// The start of the body of `block`.
    words: *const SingleWriterU64,
    /// The lines that have been allocated.
    used: usize,
    path_places: IdMap<PathId, u32>,
    row_places: IdMap<NameId, u32>,
    pub(super) pages: PageAllowance,
    /// Whether each path gets a second line, for its estimates. It must be set before the first path is added.
    pub(super) has_estimates: bool,
}

// SAFETY: the pointer is into a block that the arena keeps alive, and that any thread may use.
unsafe impl Send for Arena {}

#[inline(always)]
fn prefetch(_word: *const SingleWriterU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, which accesses nothing and cannot fault at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_word.cast());
    }
}

/// What a row has a histogram of, in ticks.
#[derive(Clone, Copy)]
pub(super) enum Figure {
    Time(u64),
    /// A future's time from its start to its end.
    Latency(u64),
}

impl Figure {
    #[inline]
    pub(super) fn page(self) -> usize {
        let (Self::Time(ticks) | Self::Latency(ticks)) = self;
        page_and_bucket(ticks).0
    }
}

#[inline]
fn page_and_bucket(ticks: u64) -> (usize, usize) {
    ticks.try_into().map_or_else(|_| bucket_of(ticks), short_bucket_of)
}

/// Sets a self time, and then publishes the total time that includes it.
#[inline(always)]
fn set_times(line: &Line, (own, total): (usize, usize), new_own: u64, new_total: u64) {
    line.0[own].set(new_own);
    line.0[total].publish(new_total);
}

/// Counts a call on its path, and charges its time to the path and the row. The caller has checked the row's sum, which is
/// at least any of these times.
#[inline(always)]
fn count_and_charge(
    path: &Line,
    row: &Line,
    before: TotalsBefore,
    Timing { duration, own }: Timing,
) {
    path.0[path::COUNT].increment();
    let grown = |line: &Line, word: usize| line.0[word].get().wrapping_add(own);
    let row_total = before.row.wrapping_add(duration);
    set_times(row, (row::SELF, row::TOTAL), grown(row, row::SELF), row_total);
    let path_total = before.path.wrapping_add(duration);
    set_times(path, (path::SELF, path::TOTAL), grown(path, path::SELF), path_total);
}

/// Counts a call in a row's minimum, maximum and histogram, and stores `sum`, which already includes the call.
#[inline(always)]
fn count_in(row: &Line, bucket: &SingleWriterU64, duration: u64, sum: u64) {
    if duration < row.0[row::MIN].get() {
        crate::backports::cold_path();
        row.0[row::MIN].set(duration);
    }
    if duration > row.0[row::MAX].get() {
        crate::backports::cold_path();
        row.0[row::MAX].set(duration);
    }
    bucket.increment();
    row.0[row::SUM].set(sum);
}

/// The fast path uses the unsafe methods, which neither allocate nor panic, and check no offset. The offsets in
/// their `lines` must be **this arena's**: those of a node that [`Self::node`] gave, or else zero or one.
impl Arena {
    pub(super) const FIRST_WORDS: usize = 64 * LINE_WORDS;

    pub(super) fn new(shared: &Arc<GrowingBlock>) -> Self {
        let (block, (path_places, row_places)) = (shared.current(), Default::default());
        let words = block.body().as_ptr().cast();
        Self {
            shared: Arc::clone(shared),
            block,
            words,
            used: row::LINES,
            path_places,
            row_places,
            pages: PageAllowance::default(),
            has_estimates: false,
        }
    }

    #[inline(always)]
    fn lines(&self) -> &[Line] {
        // SAFETY: a block's body begins on a cache line, and a line is eight atomic words with no padding.
        unsafe {
            std::slice::from_raw_parts(self.words.cast(), self.block.body().len() / LINE_WORDS)
        }
    }

    /// Spans shorter than this stay out of the trace. It is `u64::MAX` when there is no trace. It lies in the
    /// arena, and not in the recorder, so that another thread can lower it when a trace begins.
    #[inline(always)]
    pub(crate) fn min_ticks(&self) -> &SingleWriterU64 {
        // SAFETY: every arena has line 0.
        unsafe { &self.line_unchecked(0).0[head::MIN_TICKS] }
    }

    pub(crate) fn count_dropped_event(&self) {
        self.word(head::DROPPED_EVENTS).increment();
    }

    /// # Safety
    /// `at` is an offset in lines that are this arena's.
    #[inline(always)]
    unsafe fn line_unchecked(&self, at: u32) -> &Line {
        debug_assert!((at as usize) < self.used * LINE_WORDS);
        // SAFETY: the offset is one that `allocate` gave, or zero. Lines are never taken away.
        unsafe { &*self.words.add(at as usize).cast() }
    }

    /// The offset of a page of a row's histogram, or zero.
    ///
    /// # Safety
    /// `row_at` is the row of lines that are this arena's, and `page` is less than `PAGES`.
    #[inline(always)]
    unsafe fn page_unchecked(&self, row_at: u32, page: usize) -> u32 {
        debug_assert!(page < arena::PAGES);
        let half = page ^ usize::from(cfg!(target_endian = "big"));
        // SAFETY: a row's lines have half a word for every page, and so have the arena's first lines.
        // Only this thread writes those, so reading a half races with nothing.
        unsafe { *self.words.add(row_at as usize + row::DIRECTORY).cast::<u32>().add(half) }
    }

    /// The node whose lines these are.
    #[inline]
    pub(crate) fn node_of(&self, lines: NodeLines) -> Node {
        lines.node(PathId(self.line(lines.path_at()).0[path::ID_AND_NEXT].get() as u32))
    }

    /// As `node_of`, and also returns the path's and the row's totals, for a call that begins.
    ///
    /// # Safety
    /// The lines are a node's of this arena.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self, lines: NodeLines) -> (Node, TotalsBefore) {
        // SAFETY: as the caller promises.
        let line = unsafe { self.line_unchecked(lines.path_at()) };
        // The end of the call needs these two lines, which are out of the cache if there are many rows.
        prefetch(self.words.wrapping_add(lines.row_at() as usize + row::DIRECTORY));
        prefetch(self.words.wrapping_add(line.0[path::LAST_BUCKET].get() as usize));
        // SAFETY: as the caller promises.
        unsafe { self.enter_cached(lines) }
    }

    /// As [`Self::enter`], for a call that is too short to gain from a prefetch.
    ///
    /// # Safety
    /// The lines are a node's of this arena.
    #[inline(always)]
    pub(crate) unsafe fn enter_cached(&self, lines: NodeLines) -> (Node, TotalsBefore) {
        // SAFETY: as the caller promises.
        let (line, row) =
            unsafe { (self.line_unchecked(lines.path_at()), self.line_unchecked(lines.row_at())) };
        let node = lines.node(PathId(line.0[path::ID_AND_NEXT].get() as u32));
        (node, TotalsBefore { path: line.0[path::TOTAL].get(), row: row.0[row::TOTAL].get() })
    }

    /// Counts a call that has ended, and charges its time. `before` is read late, which spares the compiler two
    /// registers. It changes nothing and returns `None` if the duration needs a new histogram page, is over 32
    /// bits, or overflows the sum.
    ///
    /// # Safety
    /// The lines are this arena's.
    #[inline(always)]
    pub(crate) unsafe fn try_close(
        &self,
        lines: NodeLines,
        before: impl FnOnce() -> TotalsBefore,
        Timing { duration, own }: Timing,
    ) -> Option<()> {
        let (page, bucket) = short_bucket_of(duration.try_into().ok()?);
        // SAFETY: as the caller promises. A duration of 32 bits is on one of the first 33 pages.
        let page_at =
            Some(unsafe { self.page_unchecked(lines.row_at(), page) }).filter(|&at| at != 0)?;
        // SAFETY: only a node's row has a page.
        let (path, row) =
            unsafe { (self.line_unchecked(lines.path_at()), self.line_unchecked(lines.row_at())) };
        // The totals and the self times are at most the sum, so only the sum can overflow.
        let sum = row.0[row::SUM].get().checked_add(duration)?;
        let bucket_at = page_at as usize + bucket;
        path.0[path::LAST_BUCKET].set(bucket_at as u64);
        // SAFETY: `count` allocated the page, with all its buckets.
        count_in(row, unsafe { &*self.words.add(bucket_at) }, duration, sum);
        count_and_charge(path, row, before(), Timing { duration, own });
        Some(())
    }

    /// Finds or makes the lines of a path, whose row has the name `row`.
    pub(crate) fn node(&mut self, path: PathId, row: NameId) -> Node {
        let row_at = self.row(row);
        let known = self.path_places.get(&path).copied();
        Node { path, path_at: known.unwrap_or_else(|| self.add_path(path)), row_at }
    }

    /// Finds or makes the lines of a row.
    pub(super) fn row(&mut self, name: NameId) -> u32 {
        self.known_row(name).unwrap_or_else(|| self.add_row(name))
    }

    /// The offset of a row's lines, if it has any.
    pub(super) fn known_row(&self, name: NameId) -> Option<u32> {
        self.row_places.get(&name).copied()
    }

    pub(super) fn name_of_row(&self, row_at: u32) -> NameId {
        NameId(self.line(row_at).0[row::ID_AND_NEXT].get() as u32)
    }

    /// Whether a row has the page that this figure falls on.
    #[inline]
    pub(super) fn has_page(&self, row_at: u32, figure: Figure) -> bool {
        let row_at = match figure {
            Figure::Time(_) => row_at as usize,
            Figure::Latency(_) => self.word(row_at as usize + row::LATENCY).get() as usize,
        };
        // The lines after the first are zeros, so a row that is not there has no page.
        self.page_at(row_at, figure.page()) != 0
    }

    /// The offset of a page of a row's histogram, or zero.
    #[inline(always)]
    fn page_at(&self, row_at: usize, page: usize) -> u32 {
        let (word, shift) = directory_entry(page);
        (self.word(row_at + word).get() >> shift) as u32
    }

    /// Counts a figure in a row's histogram, which gets a page for it if need be.
    #[inline]
    pub(super) fn add_figure(&mut self, row_at: u32, figure: Figure) {
        match figure {
            Figure::Time(ticks) => self.count_in_row(row_at, ticks),
            Figure::Latency(ticks) => self.add_latency(row_at, ticks),
        }
    }

    pub(super) fn count_shared_figure(&self, row_at: u32) {
        self.word(row_at as usize + row::SHARED_FIGURES).increment();
    }

    fn allocate_row(&mut self) -> u32 {
        let at = self.allocate(row::LINES);
        self.line(at).0[row::MIN].set(u64::MAX);
        self.word(at as usize + row::EARLIER_MIN).set(u64::MAX);
        at
    }

    fn add_row(&mut self, name: NameId) -> u32 {
        let at = self.allocate_row();
        self.link(head::ROWS, at, row::ID_AND_NEXT, name.0);
        self.row_places.insert(name, at);
        at
    }

    fn add_path(&mut self, path: PathId) -> u32 {
        let at = self.allocate(1 + usize::from(self.has_estimates));
        self.line(at).0[path::HAS_ESTIMATES].set(self.has_estimates.into());
        self.link(head::PATHS, at, path::ID_AND_NEXT, path.0);
        self.path_places.insert(path, at);
        at
    }

    /// Puts a line that is fully initialised at the head of one of the arena's linked lists.
    fn link(&self, list: usize, at: u32, word: usize, id: u32) {
        let head = &self.lines()[0].0[list];
        self.line(at).0[word].set(head.get() << 32 | u64::from(id));
        head.publish(at.into());
    }

    fn allocate(&mut self, count: usize) -> u32 {
        // The arena grows before it is full, so that there is room for a call that ends in a signal handler that
        // may not allocate.
        let room = self.lines().len() - self.used;
        if room < count || room < count + SPARE_LINES && !os::interrupts_allocator() {
            self.block = self.shared.grow_to(self.lines().len() * 3 / 2 * LINE_WORDS);
            self.words = self.block.body().as_ptr().cast();
        }
        self.used += count;
        ((self.used - count) * LINE_WORDS) as u32
    }

    #[inline(always)]
    fn line(&self, at: u32) -> &Line {
        &self.lines()[at as usize / LINE_WORDS]
    }

    #[inline(always)]
    fn word(&self, at: usize) -> &SingleWriterU64 {
        &self.lines()[at / LINE_WORDS].0[at % LINE_WORDS]
    }

    #[inline(always)]
    fn optional(&self, node: Node, word: usize) -> &SingleWriterU64 {
        &self.line(node.row_at + LINE_WORDS as u32).0[word]
    }

    #[inline(always)]
    pub(crate) fn totals(&self, node: Node) -> TotalsBefore {
        TotalsBefore {
            path: self.line(node.path_at).0[path::TOTAL].get(),
            row: self.line(node.row_at).0[row::TOTAL].get(),
        }
    }

    #[inline]
    pub(super) fn count_on_path(&self, node: Node) {
        self.line(node.path_at).0[path::COUNT].increment();
    }

    #[inline]
    fn count_in_row(&mut self, row_at: u32, duration: u64) {
        let (page, bucket) = page_and_bucket(duration);
        let mut page_at = self.page_at(row_at as usize, page);
        if page_at == 0 {
            let (word, shift) = directory_entry(page);
            page_at = self.allocate(PAGE_LINES);
            let entries = self.word(row_at as usize + word);
            entries.set(entries.get() | u64::from(page_at) << shift);
        }
        let (row, bucket) = (self.line(row_at), self.word(page_at as usize + bucket));
        let sum = row.0[row::SUM].get().saturating_add(duration);
        count_in(row, bucket, duration, sum);
    }

    /// Charges `duration` on top of the totals that stood `before` a frame began.
    #[inline]
    pub(crate) fn add_time(&self, node: Node, before: TotalsBefore, duration: u64, own: u64) {
        let charge = |line: &Line, words: (usize, usize), before: u64| {
            let new_own = line.0[words.0].get().saturating_add(own);
            set_times(line, words, new_own, before.saturating_add(duration));
        };
        charge(self.line(node.row_at), (row::SELF, row::TOTAL), before.row);
        charge(self.line(node.path_at), (path::SELF, path::TOTAL), before.path);
    }

    /// Charges the time of a call that was on no stack. No frame's end overwrites it.
    #[inline]
    pub(crate) fn add_detached_time(&self, node: Node, duration: u64) {
        self.optional(node, optional::DETACHED).add_saturating(duration);
        self.line(node.path_at).0[path::DETACHED].add_saturating(duration);
    }

    #[inline]
    pub(crate) fn add_work(&self, lines: NodeLines, work: &Work) {
        match ShortWork::of(work) {
            Some(work) => self.add_short_work(lines, work),
            None => {
                self.add_carrying(lines.row_at(), 0, work.flops);
                self.add_carrying(lines.row_at(), 1, work.bytes);
            }
        }
    }

    #[inline]
    pub(crate) fn add_short_work(&self, lines: NodeLines, work: ShortWork) {
        self.add_work_to(self.line(lines.row_at()), lines, work);
    }

    /// # Safety
    /// The lines are this arena's.
    #[inline(always)]
    pub(super) unsafe fn add_work_unchecked(&self, lines: NodeLines, work: ShortWork) {
        // SAFETY: as the caller promises.
        self.add_work_to(unsafe { self.line_unchecked(lines.row_at()) }, lines, work);
    }

    #[inline(always)]
    fn add_work_to(&self, row: &Line, lines: NodeLines, work: ShortWork) {
        let (flops, bytes) = (&row.0[row::WORK], &row.0[row::WORK + 1]);
        let old = [flops.get(), bytes.get()];
        let new = [old[0].wrapping_add(work.flops), old[1].wrapping_add(work.bytes)];
        // The high word of a sum changes only when the top bit of its low word does.
        if ((old[0] ^ new[0]) | (old[1] ^ new[1])) >> 63 == 0 {
            flops.set(new[0]);
            bytes.set(new[1]);
        } else {
            self.add_carrying(lines.row_at(), 0, work.flops.into());
            self.add_carrying(lines.row_at(), 1, work.bytes.into());
        }
    }

    /// Adds to a row's sum of flops (`which` is 0) or bytes (1), carrying into its high word. Sums stop at 2^95,
    /// which is a thousand years at an exaflop a second.
    #[cold]
    fn add_carrying(&self, row_at: u32, which: usize, amount: u128) {
        let low = &self.line(row_at).0[row::WORK + which];
        let (high, shift) =
            (&self.line(row_at + LINE_WORDS as u32).0[optional::HIGH_WORK], 32 * which);
        let old = arena::join_work((high.get() >> shift) as u32, low.get());
        let new = old.saturating_add(amount).min((1 << 95) - 1);
        low.set(new as u64);
        high.publish(high.get() & !(0xffff_ffff << shift) | ((new >> 63) as u64) << shift);
    }

    #[inline]
    pub(crate) fn add_queue_waits(&self, node: Node, queued: &Queued) {
        let line = &self.line(node.row_at + LINE_WORDS as u32).0;
        line[optional::DEPENDENCY_WAIT].add_saturating(queued.dependency_wait());
        line[optional::WORKER_WAIT].add_saturating(queued.worker_wait());
        line[optional::QUEUED].increment();
    }

    fn add_latency(&mut self, row_at: u32, ticks: u64) {
        let link = row_at as usize + row::LATENCY;
        if self.word(link).get() == 0 {
            let at = self.allocate_row();
            self.word(link).publish(at.into());
        }
        self.count_in_row(self.word(link).get() as u32, ticks);
        let line = &self.line(row_at + LINE_WORDS as u32).0;
        line[optional::ELAPSED].add_saturating(ticks);
        line[optional::FUTURES].increment();
    }

    pub(crate) fn has_path(&self, path: PathId) -> bool {
        self.path_places.contains_key(&path)
    }

    pub(crate) fn add_bound_time(&self, path: PathId, ticks: u64) {
        if let Some(&at) = self.path_places.get(&path) {
            self.line(at).0[path::BOUND].add_saturating(ticks);
        }
    }

    pub(crate) fn add_waited(&self, node: Node, ticks: u64) {
        self.optional(node, optional::WAITED).add_saturating(ticks);
    }
}
