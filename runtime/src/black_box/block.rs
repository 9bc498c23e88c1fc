//! A block: an array of atomic words that begins with a header, on the heap or in a black box.
#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use opscope_format::live::layout::{Kind, block, header};

use super::BlackBox;
use super::space::Place;
use crate::os;

#[derive(Default)]
#[repr(C, align(64))]
struct CacheLine([AtomicU64; LINE_WORDS]);

const LINE_WORDS: usize = 8;

/// The words begin on a cache line, and never move.
pub(crate) struct Block {
    words: NonNull<[AtomicU64]>,
    home: Location,
}

enum Location {
    Heap {
        _lines: Vec<CacheLine>,
    },
    Pages {
        _pages: os::ZeroedPages,
    },
    /// In the black box's file. A chunk's place is given back when it is dropped. Blocks of other kinds keep their
    /// places, so a reader always finds a thread's newest block last, and never finds another block in an old one's
    /// place.
    Mapped(Place, Option<Arc<BlackBox>>),
}

// SAFETY: `home` keeps the words alive, and they are atomics.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// Allocates at least `words` words, the header included. They are zero, except in a chunk, which may have been
    /// used before.
    pub(crate) fn new(black_box: Option<&Arc<BlackBox>>, kind: Kind, words: usize) -> Self {
        let words = words.next_multiple_of(LINE_WORDS);
        let Some(black_box) = black_box.filter(|it| it.is_usable()) else {
            return Self::in_memory(kind, words);
        };
        Self::in_file(black_box, kind, words).unwrap_or_else(|cause| {
            black_box.word(header::MISSING_KINDS).fetch_or(1 << kind as u64, Relaxed);
            black_box.failure.get_or_init(|| {
                format!("the black box {:?} cannot grow: {cause}; a sudden end may lose what came after the last report", black_box.path)
            });
            Self::in_memory(kind, words)
        })
    }

    /// As [`Self::new`], for one more chunk of a ring. It gives nothing if the black box has no room, because a chunk on
    /// the heap would take its turn at holding the newest events, which a crash would then lose.
    #[cfg_attr(all(test, opscope_loom), expect(dead_code))]
    pub(crate) fn for_ring(black_box: Option<&Arc<BlackBox>>, words: usize) -> Option<Self> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        if let Some(black_box) = black_box.filter(|it| it.is_usable()) {
            match Self::in_file(black_box, Kind::Chunk, words.next_multiple_of(LINE_WORDS)) {
                Ok(block) => return Some(block),
                Err(cause)
                    if matches!(cause.kind(), StorageFull | FileTooLarge | QuotaExceeded) =>
                {
                    black_box.is_ring_at_limit.store(true, Relaxed);
                    black_box.ring_failure.get_or_init(|| {
                        format!("the ring is smaller than `buffer_mb`, because the black box in {:?} cannot grow: {cause}", black_box.path.parent().unwrap_or(&black_box.path))
                    });
                    return None;
                }
                // The file has been removed, and so a crash would lose the whole ring anyway.
                Err(_) => {}
            }
        }
        Some(Self::new(black_box, Kind::Chunk, words))
    }

    fn in_memory(kind: Kind, words: usize) -> Self {
        /// A smaller block is not worth a system call.
        const LEAST_WORDS_IN_PAGES: usize = 4096;
        if kind == Kind::Statistics
            && words >= LEAST_WORDS_IN_PAGES
            && let Some(pages) = os::ZeroedPages::new(words)
        {
            return Self { words: pages.words(), home: Location::Pages { _pages: pages } };
        }
        let lines = Vec::from_iter((0..words / LINE_WORDS).map(|_| CacheLine::default()));
        let words = NonNull::slice_from_raw_parts(NonNull::from(&lines[..]).cast(), words);
        Self { words, home: Location::Heap { _lines: lines } }
    }

    fn in_file(black_box: &Arc<BlackBox>, kind: Kind, words: usize) -> io::Result<Self> {
        let place = os::lock(&black_box.space).take(kind, words, black_box.word(header::END))?;
        let lender = (kind == Kind::Chunk).then(|| Arc::clone(black_box));
        let words = NonNull::from(&place.words()[..words]);
        Ok(Self { words, home: Location::Mapped(place, lender) })
    }

    /// Lets a reader of the black box see the block. The store is a release, so it comes after the block's
    /// contents.
    pub(crate) fn publish(&self, kind: Kind) {
        self[block::KIND].store(kind as u64, Release);
    }

    /// The words after the header.
    #[inline(always)]
    pub(crate) fn body(&self) -> &[AtomicU64] {
        &self[block::HEAD_WORDS..]
    }
}

impl Deref for Block {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: `home` owns the words, and neither a vector's items nor a mapping move with it.
        unsafe { self.words.as_ref() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Location::Mapped(place, Some(black_box)) = &self.home
            && black_box.is_usable()
        {
            self.publish(Kind::Unused);
            os::lock(&black_box.space).give_back(place.clone());
        }
    }
}
