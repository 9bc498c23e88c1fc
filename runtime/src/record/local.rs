//! Each thread's recorder, and the guard that keeps the profiler from entering itself.
//!
//! The thread-local slot that holds them has no destructor, so it works in other thread-locals' destructors and
//! inside an allocator.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, compiler_fence};

use super::fast_path::LeftToGeneralPath;
use super::mode::{Epoch, Mode};
use super::{AfterStretch, Recorder, SuspendableCall, Token, clock, recording, vendor_scopes};
use crate::catalog::sites::Site;
use crate::os::{self, MayLock};
use crate::vendor;

/// A thread's recorder and its busy flag. The fields are atomics because a signal handler on this thread may use
/// them at any moment. A handler that arrives between the test of `is_busy` and its setting runs to its end, and
/// leaves `is_busy` as it was, but may have replaced the recorder. So `recorder` is read only after `is_busy` has
/// been set.
struct Slot {
    is_busy: AtomicBool,
    /// Null, or a leaked `Box` that this slot owns.
    recorder: AtomicPtr<Recorder>,
}

thread_local! {
    static SLOT: Slot = const { Slot { is_busy: AtomicBool::new(false), recorder: AtomicPtr::new(ptr::null_mut()) } };
    static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Opens a plain scope on the fast path, if it is timed on the processor's counter or has a budget. Else it
/// calls `otherwise`.
#[inline(always)]
pub(crate) fn open(
    site: &'static Site,
    state: u32,
    otherwise: impl FnOnce(&'static Site) -> Option<Token>,
) -> Option<Token> {
    let mut busy = Busy::enter()?;
    if let Some(recorder) = busy.last_recorder() {
        if Mode::now() != recorder.counter_mode {
            return open_budgeted(site, state, otherwise, busy);
        } else if let Some(token) = recorder.try_open_plain(state, clock::counter) {
            return Some(token);
        }
    }
    drop(busy);
    otherwise(site)
}

/// It is a function of its own so that a scope with no budget does not save the registers that this needs.
#[inline(never)]
fn open_budgeted(
    site: &'static Site,
    state: u32,
    otherwise: impl FnOnce(&'static Site) -> Option<Token>,
    mut busy: Busy,
) -> Option<Token> {
    let recorder = busy.last_recorder().filter(|it| Mode::now() == it.budget_mode);
    let token = recorder.and_then(
        #[inline(always)]
        |it| it.try_open_budgeted(state, |_, _, _, _| {}),
    );
    drop(busy);
    token.or_else(|| otherwise(site))
}

/// Closes a scope.
#[inline(always)]
pub(crate) fn close(token: Token) {
    if token.has_flags() { close_flagged(token) } else { close_plain(token) }
}

// The functions that `close` calls are `extern "C"`, and so cannot unwind. That spares each site a landing pad, and
// lets one of these functions reach another by a plain jump.
#[inline(never)]
extern "C" fn close_flagged(token: Token) {
    if !token.is_budgeted() {
        if token.has_work() { close_with_work(token) } else { close_described(token) }
    } else if token.is_timed() {
        close_on_clock(token);
    } else if token.has_work() {
        close_untimed::<true>(token);
    } else {
        close_untimed::<false>(token);
    }
}

#[inline(never)]
extern "C" fn close_untimed<const HAS_WORK: bool>(token: Token) {
    let outcome = with_recorder(
        #[inline(always)]
        |recorder| recorder.try_close_untimed(token, HAS_WORK),
    );
    if outcome == Some(None) {
        close_on_clock(token);
    }
}

#[inline(never)]
extern "C" fn close_on_clock(token: Token) {
    with_recorder(|recorder| recorder.close_budgeted(token));
}

#[inline(never)]
extern "C" fn close_described(token: Token) {
    if vendor::BUILT && token.is_shown() {
        vendor_scopes::close(token, close);
    } else {
        with_recorder(
            #[inline(always)]
            |recorder| recorder.close(token),
        );
    }
}

#[inline(never)]
extern "C" fn close_with_work(token: Token) {
    with_recorder(
        #[inline(always)]
        |recorder| recorder.close_with_work(token),
    );
}

#[inline(never)]
extern "C" fn close_plain(token: Token) {
    #[cold]
    #[inline(never)]
    extern "C" fn close_at(token: Token, end: u64) {
        with_recorder(|recorder| recorder.close_in_general(token, Some(end)));
    }
    #[cold]
    #[inline(never)]
    extern "C" fn emit_and_pop(end: u64) {
        with_recorder(|recorder| recorder.emit_and_pop(end));
    }
    let end = clock::counter();
    match with_recorder(
        #[inline(always)]
        |recorder| recorder.try_close_plain(token, end),
    ) {
        Some(Ok(())) | None => {}
        Some(Err(LeftToGeneralPath::Everything)) => close_at(token, end),
        Some(Err(LeftToGeneralPath::Event)) => emit_and_pop(end),
    }
}

/// Closes the frame of one of a call's stretches.
#[inline(never)]
pub(crate) fn close_stretch(token: Token, call: Option<&mut SuspendableCall>, next: AfterStretch) {
    let suspend = |token| match call {
        Some(call) => _ = with_recorder(|recorder| recorder.suspend(token, call, next)),
        None => close(token),
    };
    if vendor::BUILT && token.is_shown() {
        vendor_scopes::close(token, suspend);
    } else {
        suspend(token);
    }
}

/// Lends the recorder that this thread has, whichever recording it belongs to.
#[inline(always)]
fn with_recorder<R>(action: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let mut busy = Busy::enter()?;
    Some(action(busy.last_recorder()?))
}

/// Marks this thread as inside the profiler. Sites reached meanwhile, in an allocator, a signal handler
/// or the evaluation of an argument, record nothing.
pub(crate) struct Busy {
    on_this_thread: PhantomData<*const ()>,
}

/// Held for the length of a public function that must work even while the thread is [`Busy`]: in the evaluation of
/// an argument, or in a collector.
pub(crate) struct Call {
    /// None if the thread was inside the profiler already.
    pub(crate) busy: Option<Busy>,
}

impl Call {
    /// Returns `None` if the thread holds one of the profiler's locks, as it may when the caller is an allocator.
    pub(crate) fn enter() -> Option<Self> {
        Some(Self { busy: Busy::enter() }).filter(|it| it.busy.is_some() || !os::holds_any_lock())
    }

    pub(crate) fn may_lock(&self) -> MayLock {
        MayLock::of_busy_thread()
    }
}

impl Busy {
    /// Gives nothing if the thread is inside the profiler already.
    #[inline(always)]
    pub(crate) fn enter() -> Option<Self> {
        SLOT.with(|slot| {
            (!slot.is_busy.load(Relaxed)).then(|| {
                slot.is_busy.store(true, Relaxed);
                compiler_fence(SeqCst);
                Self { on_this_thread: PhantomData }
            })
        })
    }

    #[inline]
    pub(crate) fn may_lock(&self) -> MayLock {
        MayLock::of_busy_thread()
    }

    /// Marks this thread as busy for the rest of its life. It is for the profiler's own threads, which never
    /// record.
    pub(crate) fn for_good() -> MayLock {
        retire();
        std::mem::forget(Self::enter());
        IS_OWN_THREAD.set(true);
        MayLock::of_busy_thread()
    }

    pub(crate) fn is_for_good() -> bool {
        IS_OWN_THREAD.get()
    }

    /// Takes the recorder out of the slot.
    fn take_recorder(&mut self) -> Option<Box<Recorder>> {
        let recorder = SLOT.with(|slot| slot.recorder.swap(ptr::null_mut(), Relaxed));
        // SAFETY: the slot owned this box, and has just given it up. No borrow of it outlives `&mut self`.
        (!recorder.is_null()).then(|| unsafe { Box::from_raw(recorder) })
    }

    /// This thread's recorder for the running recording, if there is one.
    #[inline]
    pub(crate) fn recorder(&mut self) -> Option<&mut Recorder> {
        let mode = Mode::now().unpaused();
        if self.last_recorder().map_or(mode.epoch().is_some(), |it| it.timing_mode() != mode) {
            self.catch_up(mode)?;
        }
        self.last_recorder()
    }

    /// The recorder that this thread has, whichever recording it belongs to.
    #[inline(always)]
    pub(crate) fn last_recorder(&mut self) -> Option<&mut Recorder> {
        // SAFETY: the slot owns the box. Only the thread's one `Busy` reaches it, and the result borrows that
        // `Busy`.
        unsafe { SLOT.with(|slot| slot.recorder.load(Relaxed)).as_mut() }
    }

    /// As [`Self::recorder`], but only if the running recording is `epoch`. So a call or a ticket never leaks into
    /// a later recording.
    #[inline]
    pub(crate) fn recorder_of(&mut self, epoch: Epoch) -> Option<&mut Recorder> {
        self.recorder().filter(|recorder| recorder.epoch() == epoch)
    }

    #[cold]
    fn catch_up(&mut self, mode: Mode) -> Option<()> {
        recording::may_allocate().then_some(())?;
        if let Some(recorder) = self.last_recorder().filter(|it| Some(it.epoch()) == mode.epoch()) {
            recorder.set_has_trace(mode.has_trace());
            return Some(());
        }
        // With no recording, no lock is taken: a forked child may have found them all held.
        mode.epoch().or_else(|| self.take_recorder().and(None))?;
        let (may_lock, _old) = (self.may_lock(), self.take_recorder());
        let recording = recording::current(may_lock).clone()?;
        let recorder = Box::into_raw(Box::new(Recorder::new(may_lock, recording)));
        SLOT.with(|slot| slot.recorder.store(recorder, Relaxed));
        os::at_thread_exit(retire);
        Some(())
    }

    /// Leaks the recorder. This is for a forked child, where the recorder's locks may be held by threads that are
    /// gone.
    pub(crate) fn abandon_recorder(&mut self) {
        std::mem::forget(self.take_recorder());
    }
}

impl Drop for Busy {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        SLOT.with(|slot| slot.is_busy.store(false, Relaxed));
    }
}

fn retire() {
    if let Some(mut busy) = Busy::enter()
        && let Some(recorder) = busy.take_recorder()
    {
        recorder.retire();
    }
}
