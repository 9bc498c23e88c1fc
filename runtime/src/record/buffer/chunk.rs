//! A run of records with one producer and one reader.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use opscope_format::record::Thread;

use super::sync::atomic::AtomicU64;
use crate::record::event::{self, Event, Scratch};

/// About thirty plain spans, which take longer than a cache line does to come from any other core.
const WORDS_AHEAD: usize = 64;

/// A reused chunk was last read on the writer's core. Where that shares no cache with this one,
/// waiting for each line in turn doubles the cost of a span.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", allow(unsafe_code))]
fn claim_for_writing(_word: *const AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, which accesses nothing and cannot fault at any address.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _word, options(nostack, readonly, preserves_flags));
    }
}

/// A place in a chunk: the events before it, and the words.
#[derive(Clone, Copy, Default)]
pub(super) struct Position(u64);

impl Position {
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

/// Aligned so that two threads never publish to one cache line.
#[repr(align(64))]
pub(super) struct Chunk {
    pub(super) words: Box<[AtomicU64]>,
    /// Stored with release after the words before it, which then stay as they are until reuse.
    published: AtomicU64,
    /// How far the reader has come. The pool's lock orders it with reuse.
    read: AtomicU64,
    thread: AtomicU64,
}

impl Chunk {
    pub(super) fn new(words: usize) -> Self {
        let zero = || AtomicU64::new(0);
        Self {
            words: (0..words).map(|_| zero()).collect(),
            published: zero(),
            read: zero(),
            thread: zero(),
        }
    }

    /// Empties a chunk that nobody else holds.
    pub(super) fn assign(&self, thread: Thread) {
        self.published.store(0, Relaxed);
        self.read.store(0, Relaxed);
        self.thread.store(thread.to_word(), Relaxed);
    }

    #[inline(always)]
    pub(super) fn publish(&self, position: Position) {
        self.published.store(position.0, Release);
        claim_for_writing(self.words.as_ptr().wrapping_add(position.words() + WORDS_AHEAD));
    }

    /// After an event that may be longer than a cache line.
    #[inline(always)]
    pub(super) fn publish_long(&self, position: Position) {
        self.publish(position);
        claim_for_writing(self.words.as_ptr().wrapping_add(position.words() + WORDS_AHEAD + 8));
    }

    pub(super) fn unread_events(&self) -> u64 {
        Position(self.published.load(Acquire)).events() - Position(self.read.load(Relaxed)).events()
    }

    /// Hands over each event that has been published since the last call.
    pub(super) fn read(&self, scratch: &mut Scratch, take: &mut impl FnMut(Thread, &Event<'_>)) {
        let (from, to) =
            (Position(self.read.load(Relaxed)), Position(self.published.load(Acquire)));
        let thread = Thread::from_word(self.thread.load(Relaxed));
        let mut words = self.words[from.words()..to.words()].iter().map(|word| word.load(Relaxed));
        while let Some(event) = event::decode(&mut words, scratch) {
            take(thread, &event);
        }
        self.read.store(to.0, Relaxed);
    }
}
