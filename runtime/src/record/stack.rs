//! The scopes open on one thread. Other threads read them to list what is still running.
#![allow(unsafe_code)]

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use opscope_format::live::frames::{self, FRAME_WORDS};
use opscope_format::record::ArgsWriter;
use opscope_format::record::form::{MOST_VALUES, NO_FORM};

use super::clock::Clock;
use super::place::{Place, PlaceCell};
use super::single_writer::SingleWriterU64;
use super::statistics::{ShortWork, TotalsBefore};
use super::threads::GrowingBlock;
use crate::black_box::Block;
use crate::catalog::{NameId, PathId};
use crate::limits;

/// Identifies an open frame, and is what a scope's guard holds. Frame numbers are multiples of 32, which leaves the
/// low five bits for flags, and each stack has its own range of 2^36 numbers. A plain scope on the processor's
/// counter has no flag, so one test sends it to the fastest way of closing. Every other scope has a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd)]
#[repr(transparent)]
pub(crate) struct Token(NonZeroU64);

/// The frame is not plain: it has details, or is untimed.
const DESCRIBED: u64 = 1;
/// The token is not a frame's. It numbers an entry in `vendor_scopes`, for a scope that a vendor's tool sees.
const SHOWN: u64 = 2;
/// The frame is plain, but the clock is not the processor's counter, or a budget must hear of its readings.
const OTHER_CLOCK: u64 = 4;
/// The frame is plain, except that it holds its own work and arguments.
const WITH_WORK: u64 = 8;
/// The frame was opened under a budget for overhead. It is timed if the token has `OTHER_CLOCK` too, and it may have
/// `WITH_WORK`.
const BUDGETED: u64 = 16;
const STEP: u64 = 32;

impl Token {
    #[inline(always)]
    pub(super) fn described(self) -> Self {
        Self(self.0 | DESCRIBED)
    }

    #[inline(always)]
    pub(super) fn with_work(self) -> Self {
        Self(self.0 | WITH_WORK)
    }

    #[inline(always)]
    pub(super) fn budgeted(self, is_timed: bool) -> Self {
        Self(self.0 | BUDGETED | if is_timed { OTHER_CLOCK } else { 0 })
    }

    #[inline(always)]
    pub(super) fn is_budgeted(self) -> bool {
        self.0.get() & BUDGETED != 0
    }

    /// For a token that is budgeted.
    #[inline(always)]
    pub(super) fn is_timed(self) -> bool {
        self.0.get() & OTHER_CLOCK != 0
    }

    /// The guard's token for a plain frame whose reading of the clock a budget must hear of.
    #[inline(always)]
    pub(super) fn with_other_clock(self) -> Self {
        Self(self.0 | OTHER_CLOCK)
    }

    /// The guard's token for a plain frame on this clock.
    #[inline(always)]
    pub(super) fn on(self, clock: Clock) -> Self {
        Self(self.0 | if matches!(clock, Clock::Counter) { 0 } else { OTHER_CLOCK })
    }

    /// Without its flags.
    #[inline(always)]
    pub(super) fn of_frame(self) -> Self {
        NonZeroU64::new(self.0.get() & !(DESCRIBED | OTHER_CLOCK | WITH_WORK | BUDGETED))
            .map_or(self, Self)
    }

    /// A new token for a scope that a vendor's tool sees. `last` is the token of the newest such scope that is open
    /// on this thread.
    pub(super) fn shown_after(last: Option<Self>) -> Self {
        Self(
            last.map_or(NonZeroU64::MIN.saturating_add(SHOWN - 1), |last| {
                last.0.saturating_add(STEP)
            }),
        )
    }

    #[inline(always)]
    pub(super) fn has_flags(self) -> bool {
        !self.0.get().is_multiple_of(STEP)
    }

    #[inline(always)]
    pub(super) fn has_work(self) -> bool {
        self.0.get() & WITH_WORK != 0
    }

    #[inline]
    pub(super) fn is_shown(self) -> bool {
        self.0.get() & SHOWN != 0
    }

    #[inline(always)]
    pub(super) fn is_described(self) -> bool {
        self.0.get() & DESCRIBED != 0
    }
}

/// The id of a form and the number of its values, as a frame stores them. The default is the form with no arguments.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Form(u64);

impl Form {
    #[inline(always)]
    pub(crate) fn new(id: u32, values: usize) -> Self {
        Self(u64::from(id) << 32 | (8 * values as u64))
    }

    #[inline(always)]
    pub(super) fn id(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub(super) fn count(self) -> usize {
        self.0 as u32 as usize / 8
    }

    /// Packs values of this form with their keys.
    pub(super) fn pack(self, values: impl Iterator<Item = u64>, args: &mut ArgsWriter) {
        args.push_values(NameId(self.id()).lasting().name, values);
    }
}

/// One open scope. Other threads and the command read some of its words, as `opscope_format::live::frames`
/// describes.
#[repr(C, align(64))]
pub(super) struct Frame {
    token: AtomicU64,
    pub(super) place: PlaceCell,
    pub(super) start: SingleWriterU64,
    /// The stack's `covered` at entry.
    covered: SingleWriterU64,
    /// See [`TotalsBefore`].
    pub(super) path_total: SingleWriterU64,
    pub(super) row_total: SingleWriterU64,
    /// The token for which `call` and `args` were stored. If it differs from `token`, they are an earlier frame's.
    describes: AtomicU64,
    /// `flops` and `bytes` are a [`ShortWork`], if the token has the `WITH_WORK` flag.
    flops: SingleWriterU64,
    bytes: SingleWriterU64,
    /// A budgeted frame keeps its `budget::plan::Charge` here.
    pub(super) call: SingleWriterU64,
    /// The length of the packed arguments, or a [`Form`]. If the token has the `WITH_WORK` flag, this is never left over from an
    /// earlier frame, and `args` holds all of them.
    arg_bytes: SingleWriterU64,
    args: [SingleWriterU64; frames::MOST_ARG_BYTES / 8],
}

const _: () = assert!(
    size_of::<Frame>() == 8 * FRAME_WORDS
        && std::mem::offset_of!(Frame, token) == 8 * frames::TOKEN
        && std::mem::offset_of!(Frame, place) == 8 * frames::PATH
        && std::mem::offset_of!(Frame, start) == 8 * frames::START
        && std::mem::offset_of!(Frame, describes) == 8 * frames::DESCRIBES
        && std::mem::offset_of!(Frame, call) == 8 * frames::CALL
        && std::mem::offset_of!(Frame, arg_bytes) == 8 * frames::ARG_BYTES
        && std::mem::offset_of!(Frame, args) == 8 * frames::ARGS
);

impl Frame {
    #[inline(always)]
    pub(super) fn work(&self) -> ShortWork {
        ShortWork { flops: self.flops.get(), bytes: self.bytes.get() }
    }

    #[inline(always)]
    pub(super) fn set_work(&self, work: ShortWork) {
        self.flops.set(work.flops);
        self.bytes.set(work.bytes);
    }

    /// Stores what a list of open scopes shows, in a frame that is about to get `token`. `call` is from
    /// `Opening::call_word`, or zero.
    #[inline(always)]
    pub(super) fn describe(&self, token: Token, call: u64, args: &[u8]) {
        self.arg_bytes.set(args.len() as u64);
        self.describes.store(token.0.get(), Relaxed);
        self.call.set(call);
        let first = &args[..args.len().min(frames::MOST_ARG_BYTES)];
        super::event::for_each_word(first, |index, word| self.args[index].set(word));
    }

    /// As [`Self::describe`], for arguments that are the first of `values`.
    #[inline(always)]
    pub(super) fn describe_values(&self, token: Token, form: Form, values: &[u64; MOST_VALUES]) {
        self.arg_bytes.set(form.0);
        self.describes.store(token.0.get(), Relaxed);
        self.call.set(0);
        for (word, &value) in self.args.iter().zip(values).take(form.count()) {
            word.set(value);
        }
    }

    /// The form of a frame whose token has work, unless its arguments are packed with their keys.
    #[inline(always)]
    pub(super) fn form(&self) -> Option<Form> {
        Some(Form(self.arg_bytes.get())).filter(|form| form.0 == 0 || form.id() != NO_FORM)
    }

    /// Whether [`Self::describe`] was called for this frame, and not just for an earlier one in its place.
    #[inline]
    pub(super) fn has_description(&self) -> bool {
        self.describes.load(Relaxed) == self.token.load(Relaxed)
    }

    #[cfg(feature = "tracing")]
    pub(super) fn is_poll(&self) -> bool {
        self.token().is_some() && self.has_description() && self.call.get() & (1 << 63 | 1) == 1
    }

    /// The frame's token, with no flags. The root has none.
    #[inline]
    pub(super) fn token(&self) -> Option<Token> {
        NonZeroU64::new(self.token.load(Relaxed) & !DESCRIBED).map(Token)
    }

    /// Makes the stored token differ from the guard's, so that only the general path can close the frame.
    pub(super) fn leave_fast_path(&self) {
        let token = self.token.load(Relaxed) | DESCRIBED;
        if self.has_description() {
            self.describes.store(token, Relaxed);
        }
        frames::occupy(&self.token, token);
    }

    /// The packed arguments, or the values, of a frame whose token has work.
    #[inline(always)]
    pub(super) fn arg_words(&self) -> &[SingleWriterU64] {
        self.args.get(..(self.arg_bytes.get() as u32 as usize).div_ceil(8)).unwrap_or_default()
    }

    /// The values of a frame that has this form.
    #[inline(always)]
    pub(super) fn values(&self, form: Form) -> &[SingleWriterU64] {
        &self.args[..form.count().min(MOST_VALUES)]
    }

    /// As [`Self::is`], for a token with any flags.
    #[inline(always)]
    pub(super) fn is_flagged(&self, token: Token) -> bool {
        self.token.load(Relaxed) == token.0.get() & !(STEP - 1)
    }

    #[inline(always)]
    pub(super) fn place(&self) -> Place {
        self.place.get()
    }

    #[inline(always)]
    pub(super) fn before(&self) -> TotalsBefore {
        TotalsBefore { path: self.path_total.get(), row: self.row_total.get() }
    }

    #[inline(always)]
    pub(super) fn is(&self, token: Token) -> bool {
        self.token.load(Relaxed) == token.0.get()
    }

    #[inline(always)]
    fn vacate(&self) {
        frames::vacate(&self.token);
    }

    fn copy_from(&self, other: &Self) {
        self.vacate();
        self.place.copy_from(&other.place);
        self.start.set(other.start.get());
        self.covered.set(other.covered.get());
        self.path_total.set(other.path_total.get());
        self.row_total.set(other.row_total.get());
        self.set_work(other.work());
        self.describes.store(other.describes.load(Relaxed), Relaxed);
        self.call.set(other.call.get());
        self.arg_bytes.set(other.arg_bytes.get());
        self.args.iter().zip(&other.args).for_each(|(word, other)| word.set(other.get()));
        frames::occupy(&self.token, other.token.load(Relaxed));
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(super) duration: u64,
    /// The self time: the duration without the spans that ran inside.
    pub(super) own: u64,
}

pub(super) struct Stack {
    shared: Arc<GrowingBlock>,
    /// The current block of `shared`.
    block: Arc<Block>,
    /// The body of `block`. The first frame is the root, which is never closed.
    frames: *const [Frame],
    /// Always one of `frames`.
    top: *const Frame,
    /// The last of `frames` that the fast path may use.
    last_fast: *const Frame,
    /// The running sum of the self times of finished spans, in ticks. What it gains while a frame is open is the
    /// time of that frame's children.
    covered: u64,
    last_token: u64,
}

// SAFETY: the pointers are into a block that the stack keeps alive, and that any thread may use.
unsafe impl Send for Stack {}

impl Stack {
    pub(super) const FIRST_WORDS: usize = 16 * FRAME_WORDS;

    pub(super) fn new(shared: &Arc<GrowingBlock>) -> Self {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        let (block, last_token) = (shared.current(), TOKENS.fetch_add(1 << 41, Relaxed));
        let (frames, top, last_fast) = pointers(&block, 0);
        Self { shared: Arc::clone(shared), block, frames, top, last_fast, covered: 0, last_token }
    }

    #[inline(always)]
    pub(super) fn frames(&self) -> &[Frame] {
        // SAFETY: this stack keeps the block alive. Its body begins on a cache line, and any words are
        // the fields of a frame, which are all atomics.
        unsafe { &*self.frames }
    }

    /// Pops every frame, so that the next thread can use the stack.
    pub(super) fn clear(&mut self) {
        (0..self.depth()).for_each(|_| self.pop(0));
        self.top().place.set_hides_children(false);
    }

    #[inline(always)]
    pub(super) fn top(&self) -> &Frame {
        // SAFETY: `top` points into `frames`, which this stack keeps alive.
        unsafe { &*self.top }
    }

    #[inline]
    pub(super) fn depth(&self) -> usize {
        (self.top.addr() - self.frames.addr()) / size_of::<Frame>()
    }

    #[inline(always)]
    pub(super) fn path(&self) -> PathId {
        self.top().place.path()
    }

    /// The running sum of the self times of finished spans, in ticks.
    pub(super) fn covered(&self) -> u64 {
        self.covered
    }

    /// Adds the self time of work that had no timed frame, so that enclosing frames leave it out of theirs.
    pub(super) fn cover(&mut self, own: u64) {
        self.covered = self.covered.wrapping_add(own);
    }

    /// Changes whenever a frame is pushed.
    #[inline]
    pub(super) fn last_token(&self) -> u64 {
        self.last_token
    }

    /// Rises by one for each frame that is pushed.
    #[inline]
    pub(super) fn frames_opened(&self) -> u64 {
        self.last_token / STEP
    }

    /// The time of the spans that have ended inside an open frame.
    #[inline(always)]
    pub(super) fn inner_time(&self, frame: &Frame) -> u64 {
        self.covered.wrapping_sub(frame.covered.get())
    }

    #[inline(always)]
    pub(super) fn has_shallow_room(&self) -> bool {
        self.top < self.last_fast
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.depth() + 1 == self.frames.len()
    }

    /// Gives false at the limit.
    pub(super) fn grow(&mut self) -> bool {
        let depth = self.depth();
        if depth >= limits::STACK_DEPTH {
            return false;
        }
        let count = (self.frames.len() * 2).min(limits::STACK_DEPTH + 1);
        self.block = self.shared.grow_to(count * FRAME_WORDS);
        (self.frames, self.top, self.last_fast) = pointers(&self.block, depth);
        true
    }

    /// Pushes a frame if there is room, and the depth is within `PLAIN_DEPTH`, where a span need not state its
    /// depth. `now` returns the start time, and may first store more in the frame.
    #[inline(always)]
    pub(super) fn push_shallow(
        &mut self,
        place: Place,
        before: TotalsBefore,
        now: impl FnOnce(&Frame, Token) -> u64,
    ) -> Option<Token> {
        self.push_below(self.last_fast, place, before, now)
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        place: Place,
        before: TotalsBefore,
        now: impl FnOnce(&Frame, Token) -> u64,
    ) -> Option<Token> {
        self.push_below(self.frames().as_ptr_range().end.wrapping_sub(1), place, before, now)
    }

    /// Pushes a frame unless `top` has reached `last`, which is one of `frames`. The clock is read last, so that
    /// the span includes little of this work.
    #[inline(always)]
    fn push_below(
        &mut self,
        last: *const Frame,
        place: Place,
        before: TotalsBefore,
        now: impl FnOnce(&Frame, Token) -> u64,
    ) -> Option<Token> {
        if self.top >= last {
            return None;
        }
        self.last_token = self.last_token.wrapping_add(STEP);
        let token = NonZeroU64::new(self.last_token)?;
        self.top = self.top.wrapping_add(1);
        let (frame, covered) = (self.top(), self.covered);
        frame.path_total.set(before.path);
        frame.row_total.set(before.row);
        frame.place.set(place);
        frame.covered.set(covered);
        frame.start.set(now(frame, Token(token)));
        frames::occupy(&frame.token, token.get());
        Some(Token(token))
    }

    /// The times of the top frame, had it ended at `end`.
    #[inline(always)]
    pub(super) fn timing(&self, frame: &Frame, end: u64) -> Timing {
        let duration = end.saturating_sub(frame.start.get());
        Timing { duration, own: duration.saturating_sub(self.inner_time(frame)) }
    }

    /// As [`Self::timing`], but gives nothing where the clock has run backwards. A branch is
    /// quicker here than saturation.
    #[inline(always)]
    pub(super) fn plain_timing(&self, frame: &Frame, end: u64) -> Option<Timing> {
        let inner = self.inner_time(frame);
        let duration = end.checked_sub(frame.start.get())?;
        Some(Timing { duration, own: duration.checked_sub(inner)? })
    }

    /// Pops the top frame, and adds its self time `own` to `covered`, which already has its children's.
    #[inline(always)]
    pub(super) fn pop(&mut self, own: u64) {
        // The root must not be popped. It is the only frame up to `top` with no token.
        if self.top().token.load(Relaxed) != 0 {
            self.top().vacate();
            self.covered = self.covered.wrapping_add(own);
            self.top = self.top.wrapping_sub(1);
        }
    }

    /// The depth of a guard's frame.
    #[inline]
    pub(super) fn find(&self, token: Token) -> Option<usize> {
        let token = token.of_frame();
        self.frames()[..=self.depth()].iter().rposition(|frame| frame.token() == Some(token))
    }

    /// The frames opened after the one at `depth`.
    #[inline]
    pub(super) fn above(&self, depth: usize) -> &[Frame] {
        &self.frames()[depth + 1..=self.depth()]
    }

    /// As [`Self::timing`], for any frame. If a span that began inside the frame is still open, the frame's self
    /// time stops at that span's start.
    #[inline]
    pub(super) fn timing_at(&self, depth: usize, end: u64) -> Timing {
        let frame = &self.frames()[depth];
        let mut timing = self.timing(frame, end);
        if let Some(next) = self.above(depth).iter().find(|next| !next.place().is_untimed()) {
            let inner = next.covered.get().wrapping_sub(frame.covered.get());
            timing.own = next.start.get().saturating_sub(frame.start.get()).saturating_sub(inner);
        }
        timing
    }

    /// As [`Self::pop`], for any frame.
    #[inline]
    pub(super) fn remove(&mut self, depth: usize, own: u64) {
        for pair in self.frames()[depth..=self.depth()].windows(2) {
            pair[0].copy_from(&pair[1]);
            pair[0].covered.set(pair[1].covered.get().wrapping_add(own));
        }
        self.pop(own);
    }
}

/// A stack's `frames`, `top` and `last_fast`.
fn pointers(block: &Block, depth: usize) -> (*const [Frame], *const Frame, *const Frame) {
    let (first, count) = (block.body().as_ptr().cast::<Frame>(), block.body().len() / FRAME_WORDS);
    let at = |depth: usize| first.wrapping_add(depth.min(count - 1));
    (std::ptr::slice_from_raw_parts(first, count), at(depth), at(limits::PLAIN_DEPTH))
}
