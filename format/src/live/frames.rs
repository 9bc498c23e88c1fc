//! A thread's stack of open scopes. The first frame is the root, which stands for no scope.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::limits::PLAIN_DEPTH;
use crate::names::{Catalog, Name, OWN_DOMAIN};
use crate::record::{Args, Details, Kind, NO_CALL, Span, Thread};
use crate::report::OpenScope;

/// The words of one frame. Only the first four mean anything to a reader.
pub const FRAME_WORDS: usize = 16;
/// Differs from that of every other call, and is zero in a frame that is not open. It is stored last,
/// with release, and zeroed first: a reader that sees it twice has a whole frame.
pub const TOKEN: usize = 0;
/// The path, in the high half.
pub const PATH: usize = 1;
/// [`UNTIMED`], [`WAITING`], or else the offsets of a timed scope's statistics.
pub const LINES: usize = 2;
/// The tick at which it was opened.
pub const START: usize = 3;

/// The frame only sets the path.
pub const UNTIMED: u64 = 0;
/// The frame is a wait.
pub const WAITING: u64 = 1;

/// A scope that has begun and not ended.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub struct Open {
    pub start: u64,
    /// None for what is on no stack: a future, a task or a custom operator.
    pub thread: Option<Thread>,
    /// Its place on the stack, from 1.
    pub depth: u32,
    pub path: u32,
    pub kind: Kind,
    pub call: u64,
    pub parent: u64,
}

/// An atomic word. The model of the tokens' protocol has a kind of its own.
#[allow(missing_docs)]
pub trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn fence(order: Ordering);
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        fence(order);
    }
}

/// Makes a frame open, once its other words are stored.
#[inline(always)]
pub fn occupy(token: &impl Word, value: u64) {
    token.store(value, Release);
}

/// The store comes after the call's statistics, and the fence keeps it before the next call's words.
#[inline(always)]
pub fn vacate<W: Word>(token: &W) {
    token.store(0, Release);
    W::fence(Release);
}

/// The timed frames that are open, outermost first. Their thread may be running.
pub fn read<W: Word>(words: &[W], thread: Thread) -> impl Iterator<Item = Open> {
    let frames = words.as_chunks::<FRAME_WORDS>().0.iter().zip(0..).skip(1);
    let open = frames.map_while(move |(frame, depth)| {
        let token = frame[TOKEN].load(Acquire);
        let [path, lines, start] = [PATH, LINES, START].map(|word| frame[word].load(Relaxed));
        W::fence(Acquire);
        let (path, kind) =
            ((path >> 32) as u32, if lines == WAITING { Kind::Wait } else { Kind::Scope });
        let open =
            Open { start, thread: Some(thread), depth, path, kind, call: NO_CALL, parent: NO_CALL };
        (token != 0 && frame[TOKEN].load(Relaxed) == token)
            .then_some((lines != UNTIMED).then_some(open))
    });
    open.flatten()
}

impl Open {
    /// Puts the oldest first, and a scope before those inside it.
    pub fn sort(scopes: &mut [Self]) {
        scopes.sort_unstable_by_key(Self::order);
    }

    /// What that sorts by.
    pub fn order(&self) -> impl Ord + use<> {
        (self.start, self.thread, self.depth, self.path, self.call)
    }

    /// Gives `take` its span, for when it will never end: cut off at `end`, and marked.
    pub fn as_unfinished<R>(&self, end: u64, take: impl FnOnce(Span<'_>) -> R) -> R {
        let &Self { kind, call, parent, path, start, .. } = self;
        let depth = if self.depth as usize > PLAIN_DEPTH { self.depth } else { 0 };
        let details = &Details { is_unfinished: true, depth, call, parent, ..Details::of(kind) };
        let (thread, end) = (self.thread.unwrap_or(Thread::NONE), end.max(start));
        take(Span { thread, path, start, end, details: Some(details), args: Args::default() })
    }

    /// As a report lists it, but for its depth, which [`nest`] works out.
    pub fn describe(&self, catalog: &impl Catalog, age_ns: u64) -> OpenScope {
        let name = match self.kind {
            Kind::Wait => Name::plain(OWN_DOMAIN, "wait"),
            _ => catalog.name(catalog.path(self.path).name),
        };
        OpenScope {
            name: name.name.to_owned(),
            domain: name.domain.to_owned(),
            thread: self.thread.map(|thread| thread.label(catalog)),
            thread_id: self.thread.map(|thread| thread.id),
            depth: 0,
            age_ns,
        }
    }
}

/// Sets the depths of one process's scopes, which are in the order of [`Open::sort`].
pub fn nest(scopes: &mut [OpenScope]) {
    let mut depths = crate::names::IdMap::<u32, u64>::default();
    for scope in scopes {
        if let Some(id) = scope.thread_id {
            let depth = depths.entry(id).or_default();
            (scope.depth, *depth) = (*depth, *depth + 1);
        }
    }
}
