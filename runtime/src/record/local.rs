//! Each thread's recorder, and the guard that keeps the profiler from entering itself.
//!
//! The slot has no destructor, so it works in thread-local destructors and inside an allocator.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;

use super::fast_path::Undone;
use super::mode::{Epoch, Mode};
use super::{Recorder, Token, clock, mirror, recording};
use crate::{os, vendor};

thread_local! {
    /// Null, [`BUSY`], or a leaked `Box` that this slot owns.
    static SLOT: Cell<*mut Recorder> = const { Cell::new(ptr::null_mut()) };
    static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
}

const BUSY: *mut Recorder = ptr::without_provenance_mut(1);

/// Lends the recorder to code that neither allocates nor calls out, and so cannot come back here.
#[inline(always)]
fn without_calling_out<R>(action: impl FnOnce(&mut Recorder) -> Option<R>) -> Option<R> {
    let recorder = SLOT.get();
    // SAFETY: any other value is a live box that only this thread reaches, and `action` cannot
    // take a second reference to it.
    if recorder.addr() > BUSY.addr() { action(unsafe { &mut *recorder }) } else { None }
}

/// Opens a plain scope on the processor's counter, if all is ready for it. `state` is the site's.
#[inline(always)]
pub(crate) fn try_open(state: u32) -> Option<Token> {
    without_calling_out(|recorder| {
        (Mode::now() == recorder.counter_mode)
            .then(|| recorder.try_open_plain(state, clock::counter))?
    })
}

/// Closes a scope.
#[inline(always)]
pub(crate) fn close(token: Token) {
    if token.has_flags() { close_flagged(token) } else { close_plain(token) }
}

// The functions that `close` leads to are `extern "C"`, and so cannot unwind. That spares each site a
// landing pad, and lets one of them reach another by a plain jump.
#[inline(never)]
extern "C" fn close_flagged(token: Token) {
    if token.has_work() { close_with_work(token) } else { close_described(token) }
}

#[inline(never)]
extern "C" fn close_described(token: Token) {
    close_any(token);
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
    match without_calling_out(|recorder| Some(recorder.try_close_plain(token, end))) {
        Some(Ok(())) | None => {}
        Some(Err(Undone::Everything)) => close_at(token, end),
        Some(Err(Undone::Event)) => emit_and_pop(end),
    }
}

/// Closes any frame, and gives the ticks that it adds to its call.
#[inline(never)]
pub(crate) fn close_stretch(token: Token) -> u64 {
    close_any(token)
}

#[inline(always)]
fn close_any(token: Token) -> u64 {
    if vendor::BUILT && token.is_shown() {
        return mirror::close(token);
    }
    let Some(mut busy) = Busy::enter() else { return 0 };
    match busy.last_recorder() {
        Some(recorder) => recorder.close(token),
        None => 0,
    }
}

/// Lends the recorder that this thread has, whichever recording it belongs to.
#[inline(always)]
fn with_recorder<R>(action: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    Busy::enter()?.last_recorder().map(action)
}

/// Marks this thread as inside the profiler. Sites reached meanwhile, in an allocator or in the
/// evaluation of an argument, record nothing.
pub(crate) struct Busy {
    recorder: Option<Box<Recorder>>,
    on_this_thread: PhantomData<*const ()>,
}

impl Busy {
    /// Gives nothing if the thread is inside the profiler already.
    #[inline]
    pub(crate) fn enter() -> Option<Self> {
        let recorder = SLOT.replace(BUSY);
        (recorder != BUSY).then(|| Self {
            // SAFETY: the slot owned this box, and has just given it up.
            recorder: (!recorder.is_null()).then(|| unsafe { Box::from_raw(recorder) }),
            on_this_thread: PhantomData,
        })
    }

    /// For the profiler's own threads, which never record.
    pub(crate) fn for_good() {
        retire();
        SLOT.set(BUSY);
        IS_OWN_THREAD.set(true);
    }

    pub(crate) fn is_for_good() -> bool {
        IS_OWN_THREAD.get()
    }

    /// This thread's recorder for the running recording, if there is one.
    #[inline]
    pub(crate) fn recorder(&mut self) -> Option<&mut Recorder> {
        let mode = Mode::now().unpaused();
        if self.recorder.as_ref().map_or(mode.epoch().is_some(), |it| it.timing_mode() != mode) {
            self.catch_up(mode);
        }
        self.recorder.as_deref_mut()
    }

    /// The recorder that this thread has, whichever recording it belongs to.
    #[inline(always)]
    pub(crate) fn last_recorder(&mut self) -> Option<&mut Recorder> {
        self.recorder.as_deref_mut()
    }

    /// As [`Self::recorder`], for something that must not leak into a later recording.
    #[inline]
    pub(crate) fn recorder_of(&mut self, epoch: Epoch) -> Option<&mut Recorder> {
        self.recorder().filter(|recorder| recorder.epoch() == epoch)
    }

    #[cold]
    fn catch_up(&mut self, mode: Mode) {
        if let Some(recorder) = self.recorder.as_mut().filter(|it| Some(it.epoch()) == mode.epoch())
        {
            return recorder.set_has_trace(mode.has_trace());
        }
        let recording = recording::current().clone();
        self.recorder = recording.map(|recording| Box::new(Recorder::new(recording)));
        os::at_thread_exit(retire);
    }

    /// In a forked child, where the recorder's locks may be held by threads that are gone.
    pub(crate) fn abandon_recorder(&mut self) {
        std::mem::forget(self.recorder.take());
    }
}

impl Drop for Busy {
    #[inline]
    fn drop(&mut self) {
        SLOT.set(self.recorder.take().map_or(ptr::null_mut(), Box::into_raw));
    }
}

fn retire() {
    if let Some(mut busy) = Busy::enter()
        && let Some(recorder) = busy.recorder.take()
    {
        recorder.retire();
    }
}
