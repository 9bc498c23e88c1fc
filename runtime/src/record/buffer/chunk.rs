//! A chunk: a buffer of events that one thread writes and the writer thread reads.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use opscope_format::live::layout::{Kind, block};
use opscope_format::record::Thread;

use super::Block;
use super::sync::atomic::AtomicU64;
use crate::black_box::BlackBox;
use crate::record::event::{self, Event, Scratch};

/// How far ahead to prefetch. Writing this many words, about thirty plain spans, takes longer than fetching a cache
/// line from any other core.
const WORDS_AHEAD: usize = 64;

/// Prefetches a cache line for writing. A reused chunk was last read on the writer thread's core. If that core
/// shares no cache with this one, waiting for each line in turn doubles the cost of a span.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", allow(unsafe_code))]
fn claim_for_writing(_word: *const AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, which accesses nothing and cannot fault at any address.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _word, options(nostack, readonly, preserves_flags));
    }
}

/// A place in a chunk: the number of events before it in the high half, and of words in the low half.
#[derive(Clone, Copy)]
pub(super) struct Position(u64);

impl Position {
    pub(super) const FIRST: Self = Self(block::HEAD_WORDS as u64);

    #[inline(always)]
    pub(super) fn words(self) -> usize {
        self.0 as u32 as usize
    }

    fn events(self) -> u64 {
        self.0 >> 32
    }

    #[inline(always)]
    pub(super) fn after_event(self, words: usize) -> Self {
        Self(self.0 + (1 << 32) + words as u64)
    }
}

/// A chunk begins with a header. The header's `PUBLISHED` position is stored with release after the events before
/// that position, which then do not change until the chunk is reused. The pool's lock orders the reader's stores of
/// its own position with reuse. The other stores to the header are releases only so that they reach a black box in
/// program order.
pub(super) struct Chunk {
    pub(super) words: Block,
    /// The capacity that was asked for, in words, not counting the header.
    pub(super) size: usize,
}

impl Chunk {
    /// With `is_optional`, it gives nothing rather than a chunk that the black box has no room for.
    pub(super) fn new(
        black_box: Option<&Arc<BlackBox>>,
        size: usize,
        is_optional: bool,
    ) -> Option<Self> {
        let words = if is_optional {
            Block::for_ring(black_box, block::HEAD_WORDS + size)?
        } else {
            Block::new(black_box, Kind::Chunk, block::HEAD_WORDS + size)
        };
        words[block::SERIAL].store(0, Release);
        words.publish(Kind::Chunk);
        Some(Self { words, size })
    }

    /// Empties a chunk that nobody else holds, and gives it to `thread`. `serial` is greater than any given before.
    pub(super) fn assign(&self, thread: Thread, serial: u64) {
        let first = Position::FIRST.0;
        let stores = [
            (block::SERIAL, 0),
            (block::READ_COMMIT, 0),
            (block::READ, first),
            (block::PUBLISHED, first),
            (block::THREAD, thread.to_word()),
            (block::SERIAL, serial),
        ];
        stores.into_iter().for_each(|(word, value)| self.words[word].store(value, Release));
    }

    #[inline(always)]
    pub(super) fn publish(&self, position: Position) {
        self.words[block::PUBLISHED].store(position.0, Release);
        claim_for_writing(self.words.as_ptr().wrapping_add(position.words() + WORDS_AHEAD));
    }

    /// As `publish`, for an event that may be longer than a cache line. It prefetches one more line.
    #[inline(always)]
    pub(super) fn publish_long(&self, position: Position) {
        self.publish(position);
        claim_for_writing(self.words.as_ptr().wrapping_add(position.words() + WORDS_AHEAD + 8));
    }

    fn unread(&self) -> (Position, Position) {
        (
            Position(self.words[block::READ].load(Relaxed)),
            Position(self.words[block::PUBLISHED].load(Acquire)),
        )
    }

    pub(super) fn unread_events(&self) -> u64 {
        let (from, to) = self.unread();
        to.events().saturating_sub(from.events())
    }

    /// Passes `take` each event that has been published since the last call. A reader of the black box sees these
    /// events as unread until the commit numbered `commit` has been made.
    pub(super) fn read(
        &self,
        commit: u64,
        scratch: &mut Scratch,
        mut take: impl FnMut(Thread, &Event<'_>),
    ) {
        let (from, to) = self.unread();
        // With nothing to read, store nothing: each store would dirty an idle thread's page in the black box, and
        // make the disk write it again.
        let Some(unread @ [_, ..]) = self.words.get(from.words()..to.words()) else { return };
        let thread = Thread::from_word(self.words[block::THREAD].load(Relaxed));
        let mut words = unread.iter().map(|word| word.load(Relaxed));
        while let Some(event) = event::decode(&mut words, scratch) {
            take(thread, &event);
        }
        let stores =
            [(block::READ_BEFORE, from.0), (block::READ_COMMIT, commit), (block::READ, to.0)];
        stores.into_iter().for_each(|(word, value)| self.words[word].store(value, Release));
    }
}
