//! A thread's stack of open scopes. The first frame is the root, which stands for no scope.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::limits::PLAIN_DEPTH;
use crate::names::{Catalog, Name, OWN_DOMAIN};
use crate::record::unfinished::{Unfinished, spelled};
use crate::record::{Args, Details, Kind, NO_CALL, Span, Thread};
use crate::report::OpenScope;

/// The words of one frame. Only those that are named here mean anything to a reader.
pub const FRAME_WORDS: usize = 32;
/// Differs from that of every other call, and is zero in a frame that is not open. It is stored last,
/// with release, and zeroed first: a reader that sees it twice has a whole frame.
pub const TOKEN: usize = 0;
/// The path, in the high half.
pub const PATH: usize = 1;
/// [`UNTIMED`], [`WAITING`], or else the offsets of a timed scope's statistics.
pub const LINES: usize = 2;
/// The tick at which it was opened.
pub const START: usize = 3;
/// Holds the frame's token if the three fields below are its own, and not an earlier frame's.
pub const DESCRIBES: usize = 7;
/// The id of the call that it is a poll or the body of, times two, plus one for a poll.
pub const CALL: usize = 10;
/// The length of its packed arguments, and then as many of their bytes as there is room for.
pub const ARG_BYTES: usize = 11;
/// Where those bytes begin.
pub const ARGS: usize = 12;
/// That room.
pub const MOST_ARG_BYTES: usize = 8 * (FRAME_WORDS - ARGS);

/// The frame only sets the path.
pub const UNTIMED: u64 = 0;
/// The frame is a wait.
pub const WAITING: u64 = 1;

/// A scope that has begun and not ended.
#[derive(Clone, PartialEq)]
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
    /// Packed, and [shortened](Args::shortened).
    pub args: Box<[u8]>,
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

/// The timed frames that are open, outermost first. Their thread may be running. `width` is the
/// block's word of that name.
pub fn read<W: Word>(words: &[W], width: u64, thread: Thread) -> impl Iterator<Item = Open> {
    let frames = words.chunks_exact(width.clamp(16, 1 << 10) as usize).zip(0..).skip(1);
    let open = frames.map_while(move |(frame, depth)| {
        let (token, word) = (frame[TOKEN].load(Acquire), |word: usize| frame[word].load(Relaxed));
        let [path, lines, start] = [PATH, LINES, START].map(word);
        let is_described = frame.len() >= FRAME_WORDS && word(DESCRIBES) == token;
        let [call, length] = [CALL, ARG_BYTES].map(|at| if is_described { word(at) } else { 0 });
        let bytes = (ARGS..FRAME_WORDS).flat_map(|at| word(at).to_le_bytes());
        let bytes = Vec::from_iter(bytes.take(length as usize));
        W::fence(Acquire);
        let kind = match (lines, call & 1) {
            (WAITING, _) => Kind::Wait,
            (_, 1) => Kind::Poll,
            _ => Kind::Scope,
        };
        let (path, args) = ((path >> 32) as u32, Args::shortened(&bytes, length as usize));
        let (thread, call) = (Some(thread), call >> 1);
        let open = Open { start, thread, depth, path, kind, call, parent: NO_CALL, args };
        (token != 0 && word(TOKEN) == token).then_some((lines != UNTIMED).then_some(open))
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
        let (&Self { path, start, .. }, details) = (self, &self.details());
        let (thread, end) = (self.thread.unwrap_or(Thread::NONE), end.max(start));
        take(Span { thread, path, start, end, details: Some(details), args: Args(&self.args) })
    }

    fn details(&self) -> Details {
        let &Self { kind, call, parent, .. } = self;
        let depth = if self.depth as usize > PLAIN_DEPTH { self.depth } else { 0 };
        Details { is_unfinished: true, depth, call, parent, ..Details::of(kind) }
    }

    /// As a report lists it.
    pub fn describe(&self, catalog: &impl Catalog, age_ns: u64) -> Unfinished {
        self.as_unfinished(self.start, |span| describe(&span, catalog, age_ns))
    }
}

/// An unfinished span, as a report lists it.
pub fn describe(span: &Span<'_>, catalog: &impl Catalog, age_ns: u64) -> Unfinished {
    let details = span.details.copied().unwrap_or_default();
    let name = match details.kind {
        Kind::Wait => Name::plain(OWN_DOMAIN, "wait"),
        _ => catalog.name(catalog.path(span.path).name),
    };
    let thread = Some(span.thread).filter(|_| details.kind.is_on_stack());
    let scope = OpenScope {
        name: name.name.to_owned(),
        domain: name.domain.to_owned(),
        thread: thread.map(|thread| thread.label(catalog)),
        thread_id: thread.map(|thread| thread.id),
        parent: None,
        args: spelled(span.args),
        age_ns,
    };
    Unfinished { scope, details }
}
