//! The scopes open on one thread. Other threads read them to list what is still running.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cells::Single;
use crate::catalog::PathId;
use crate::limits;

/// What a guard holds. Frames have even numbers, unique among threads and recordings; a guard
/// that needs the general path holds that number plus one, which the fast path never matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Token(NonZeroU64);

impl Token {
    pub(super) fn general(self) -> Self {
        Self(self.0 | 1)
    }

    pub(super) fn is_general(self) -> bool {
        self.0.get() & 1 == 1
    }
}

/// A path, and the index of its statistics on this thread.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Place(u64);

impl Place {
    /// In place of a node: the frame only sets the path.
    pub(super) const UNTIMED: u32 = u32::MAX;
    /// In place of a node: the frame is a wait.
    pub(super) const WAITING: u32 = u32::MAX - 1;

    pub(super) fn new(path: PathId, node: u32) -> Self {
        Self(u64::from(path.0) << 32 | u64::from(node))
    }

    #[inline(always)]
    pub(super) fn path(self) -> PathId {
        PathId((self.0 >> 32) as u32)
    }

    #[inline(always)]
    pub(super) fn node(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Default)]
pub(super) struct Frame {
    /// Stored last, with release, and zeroed last: a reader that sees it twice has a whole frame.
    token: AtomicU64,
    place: Single,
    pub(super) start: Single,
    /// The stack's `covered` at entry.
    covered: Single,
    /// The totals at entry. Exit overwrites what inner calls added, so recursion counts once.
    pub(super) path_total: Single,
    pub(super) row_total: Single,
}

impl Frame {
    #[inline(always)]
    pub(super) fn place(&self) -> Place {
        Place(self.place.get())
    }

    #[inline(always)]
    pub(super) fn is(&self, token: Token) -> bool {
        self.token.load(Relaxed) == token.0.get()
    }

    fn copy_from(&self, other: &Self) {
        self.token.store(0, Relaxed);
        self.place.set(other.place.get());
        self.start.set(other.start.get());
        self.covered.set(other.covered.get());
        self.path_total.set(other.path_total.get());
        self.row_total.set(other.row_total.get());
        self.token.store(other.token.load(Relaxed), Release);
    }
}

/// The place and start of each open frame, outermost first. Any thread may call it.
pub(super) fn read(frames: &[Frame]) -> impl Iterator<Item = (Place, u64)> {
    frames[1..].iter().map_while(|frame| {
        let token = frame.token.load(Acquire);
        let seen = (frame.place(), frame.start.get());
        std::sync::atomic::fence(Acquire);
        (token != 0 && frame.token.load(Relaxed) == token).then_some(seen)
    })
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub(super) duration: u64,
    /// Without the spans that ran inside.
    pub(super) own: u64,
}

pub(super) struct Stack {
    /// The first is the root, which is never closed.
    pub(super) frames: Arc<[Frame]>,
    pub(super) depth: usize,
    /// Ticks under finished spans. What it gains while a frame is open is not that frame's own.
    covered: u64,
    last_token: u64,
}

impl Stack {
    pub(super) fn new() -> Self {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        let last_token = TOKENS.fetch_add(1 << 40, Relaxed);
        Self { frames: empty_frames(16), depth: 0, covered: 0, last_token }
    }

    #[inline(always)]
    pub(super) fn top(&self) -> Option<&Frame> {
        self.frames.get(self.depth)
    }

    #[inline(always)]
    pub(super) fn path(&self) -> PathId {
        self.top().map_or(PathId::ROOT, |frame| frame.place().path())
    }

    pub(super) fn is_full(&self) -> bool {
        self.depth + 1 == self.frames.len()
    }

    /// Gives false at the limit.
    pub(super) fn grow(&mut self) -> bool {
        if self.depth >= limits::STACK_DEPTH {
            return false;
        }
        let frames = empty_frames((self.frames.len() * 2).min(limits::STACK_DEPTH + 1));
        frames.iter().zip(&*self.frames).for_each(|(new, old)| new.copy_from(old));
        self.frames = frames;
        true
    }

    /// Reads the clock last, so that the span holds little of this work.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        place: Place,
        totals: (u64, u64),
        now: impl FnOnce() -> u64,
    ) -> Option<Token> {
        let frame = self.frames.get(self.depth + 1)?;
        self.last_token = self.last_token.wrapping_add(2);
        let token = NonZeroU64::new(self.last_token)?;
        self.depth += 1;
        frame.place.set(place.0);
        frame.covered.set(self.covered);
        frame.path_total.set(totals.0);
        frame.row_total.set(totals.1);
        frame.start.set(now());
        frame.token.store(token.get(), Release);
        Some(Token(token))
    }

    /// The times of the top frame, had it ended at `end`.
    #[inline(always)]
    pub(super) fn timing(&self, frame: &Frame, end: u64) -> Timing {
        let duration = end.saturating_sub(frame.start.get());
        Timing {
            duration,
            own: duration.saturating_sub(self.covered.wrapping_sub(frame.covered.get())),
        }
    }

    /// Takes off the top frame. Its own time is now covered, as its children's already is.
    #[inline(always)]
    pub(super) fn pop(&mut self, own: u64) {
        if let Some(frame) = self.frames.get(self.depth) {
            frame.token.store(0, Release);
        }
        self.covered = self.covered.wrapping_add(own);
        self.depth -= 1;
    }

    pub(super) fn find(&self, token: Token) -> Option<usize> {
        let token = Token(NonZeroU64::new(token.0.get() & !1)?);
        self.frames[..=self.depth].iter().rposition(|frame| frame.is(token))
    }

    /// The frames opened after the one at `depth`.
    pub(super) fn above(&self, depth: usize) -> &[Frame] {
        &self.frames[depth + 1..=self.depth]
    }

    /// As [`Self::timing`], for any frame. One that ends before a span that began inside it owns
    /// only the time up to that span's start.
    pub(super) fn timing_at(&self, depth: usize, end: u64) -> Timing {
        let frame = &self.frames[depth];
        let mut timing = self.timing(frame, end);
        if let Some(next) =
            self.above(depth).iter().find(|next| next.place().node() != Place::UNTIMED)
        {
            let inner = next.covered.get().wrapping_sub(frame.covered.get());
            timing.own = next.start.get().saturating_sub(frame.start.get()).saturating_sub(inner);
        }
        timing
    }

    /// As [`Self::pop`], for any frame.
    pub(super) fn remove(&mut self, depth: usize, own: u64) {
        for pair in self.frames[depth..=self.depth].windows(2) {
            pair[0].copy_from(&pair[1]);
            pair[0].covered.set(pair[1].covered.get().wrapping_add(own));
        }
        self.pop(own);
    }
}

fn empty_frames(count: usize) -> Arc<[Frame]> {
    (0..count).map(|_| Frame::default()).collect()
}
