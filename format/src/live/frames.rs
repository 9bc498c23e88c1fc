//! A thread's stack of open scopes. The first frame is the root, which stands for no scope.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::limits::PLAIN_DEPTH;
use crate::names::{Catalog, Name, OWN_DOMAIN};
use crate::record::form::{self, NO_FORM};
use crate::record::unfinished::{Unfinished, spelled};
use crate::record::{Args, ArgsWriter, Details, Kind, NO_CALL, Span, Thread};
use crate::report::OpenScope;
use crate::sorting::Arrange;

/// The words of one frame. Only those that are named here mean anything to a reader.
pub const FRAME_WORDS: usize = 32;
/// A number that is unique to the call, or zero if the frame is not open. The owner stores it last, with release
/// ordering, when it opens the frame, and zeroes it first when it closes the frame. So a reader that loads the same
/// token before and after the other words has read a consistent frame.
pub const TOKEN: usize = 0;
/// The path, in the high half.
pub const PATH: usize = 1;
/// [`UNTIMED`], [`WAITING`], or else the offsets of a timed scope's statistics.
pub const LINES: usize = 2;
/// The tick at which it was opened.
pub const START: usize = 3;
/// Equals the frame's token if `CALL`, `ARG_BYTES` and `ARGS` were written for this call. Otherwise those words are
/// left over from an earlier call.
pub const DESCRIBES: usize = 7;
/// If the frame is a poll or a body: twice the id of the call that it belongs to, plus one for a poll. If its
/// top bit is set, it is the recorder's own.
pub const CALL: usize = 10;
/// The full length of the packed arguments. The frame holds only as many of their bytes as fit. If the high half is not
/// zero, it is the id of a [form], and the arguments are that form's values.
pub const ARG_BYTES: usize = 11;
/// The first word of the packed arguments.
pub const ARGS: usize = 12;
/// The most bytes of arguments that fit in a frame.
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
    /// Unless this is [`NO_FORM`], `args` has only the values of that form, until [`Open::add_keys`] is called.
    pub form: u32,
}

/// An atomic word. It is a trait so that the loom model of the frames' tokens can supply its own atomics.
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

/// Marks a frame as closed. The release store orders this after the call's statistics, and the fence orders it before
/// the words of the next call that uses the frame.
#[inline(always)]
pub fn vacate<W: Word>(token: &W) {
    token.store(0, Release);
    W::fence(Release);
}

/// The timed frames that are open, outermost first. Their thread may be running. `width` is the number of words in a
/// frame, from the head of the block.
pub fn read<W: Word>(words: &[W], width: u64, thread: Thread) -> impl Iterator<Item = Open> {
    let frames = words.chunks_exact(width.clamp(16, 1 << 10) as usize).zip(0..).skip(1);
    let open = frames.map_while(move |(frame, depth)| {
        let (token, word) = (frame[TOKEN].load(Acquire), |word: usize| frame[word].load(Relaxed));
        let [path, lines, start] = [PATH, LINES, START].map(word);
        let is_described = frame.len() >= FRAME_WORDS && word(DESCRIBES) == token;
        let [call, length] = [CALL, ARG_BYTES].map(|at| if is_described { word(at) } else { 0 });
        let (form, length) = ((length >> 32) as u32, length as u32);
        let call = if call >> 63 == 0 { call } else { 0 };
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
        let open = Open { start, thread, depth, path, kind, call, parent: NO_CALL, args, form };
        (token != 0 && word(TOKEN) == token).then_some((lines != UNTIMED).then_some(open))
    });
    open.flatten()
}

impl Open {
    /// Makes the arguments of scopes from [`read`] whole.
    pub fn add_keys(scopes: &mut [Self], catalog: &impl Catalog) {
        for scope in scopes.iter_mut().filter(|scope| scope.form != NO_FORM) {
            let (mut args, values) = (ArgsWriter::default(), scope.args.as_chunks().0);
            let text = form::text_in(catalog, scope.form);
            args.push_values(text, values.iter().copied().map(u64::from_le_bytes));
            (scope.args, scope.form) = (args.args().0.into(), NO_FORM);
        }
    }

    /// Puts the oldest first, and a scope before those inside it.
    pub fn sort(scopes: &mut [Self]) {
        scopes.arrange_by_key(Self::order);
    }

    /// The key by which `sort` orders scopes.
    pub fn order(&self) -> impl Ord + use<> {
        (self.start, self.thread, self.depth, self.path, self.call)
    }

    /// Calls `take` with a span for this scope, cut off at `end` and marked as unfinished. It is for a scope that will
    /// never end.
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

    /// Describes this scope for a report's list of open scopes.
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
