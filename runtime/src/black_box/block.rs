//! A block: an array of atomic words that begins with a header, on the heap or in a black box.
#![allow(unsafe_code)]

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
        let Some((black_box, place)) =
            black_box.and_then(|it| Some((it, it.place_for(kind, words)?)))
        else {
            let lines = Vec::from_iter((0..words / LINE_WORDS).map(|_| CacheLine::default()));
            let words = NonNull::slice_from_raw_parts(NonNull::from(&lines[..]).cast(), words);
            return Self { words, home: Location::Heap { _lines: lines } };
        };
        let lender = (kind == Kind::Chunk).then(|| Arc::clone(black_box));
        Self {
            words: NonNull::from(&place.words()[..words]),
            home: Location::Mapped(place, lender),
        }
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

impl BlackBox {
    fn place_for(&self, kind: Kind, words: usize) -> Option<Place> {
        let taken = self
            .is_usable()
            .then(|| os::lock(&self.space).take(kind, words, self.word(header::END)))?;
        let note = |cause| {
            self.word(header::MISSING_KINDS).fetch_or(1 << kind as u64, Relaxed);
            self.failure.get_or_init(|| {
                format!("the black box {:?} cannot grow: {cause}; a sudden end may lose what came after the last report", self.path)
            });
        };
        taken.map_err(note).ok()
    }
}
