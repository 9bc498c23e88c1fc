//! One word that says which recording runs, whether it is paused, and whether it has a trace.
//!
//! The word orders no other memory, so every access is relaxed: a thread that sees a new epoch fetches the
//! recording under a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Numbers the recordings of a process from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(pub(crate) u64);

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Mode(u64);

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    Paused = 1,
    /// The step schedule leaves this step out.
    Skipping = 2,
}

/// Set while there is a trace. This flag is cleared with the recording, while those in `Flag` outlast it.
const TRACING: u64 = 4;
const FLAG_BITS: u32 = 3;

/// The mode's word, on a cache line of its own because every span reads it.
#[repr(align(128))]
struct Word(AtomicU64);

static MODE: Word = Word(AtomicU64::new(0));

impl Mode {
    /// Equal to no real mode.
    pub(super) const NEVER: Self = Self(u64::MAX);

    #[inline(always)]
    pub(crate) fn now() -> Self {
        Self(MODE.0.load(Relaxed))
    }

    /// A recording's mode while it is not paused.
    pub(super) fn timing(epoch: Epoch, has_trace: bool) -> Self {
        Self(epoch.0 << FLAG_BITS | if has_trace { TRACING } else { 0 })
    }

    /// The same recording's mode while it is not paused.
    #[inline]
    pub(super) fn unpaused(self) -> Self {
        Self(self.0 & !(Flag::Paused as u64 | Flag::Skipping as u64))
    }

    #[inline]
    pub(super) fn has_trace(self) -> bool {
        self.0 & TRACING != 0
    }

    #[inline]
    pub(super) fn is_timing_in(self, epoch: Epoch) -> bool {
        self.0 & !TRACING == epoch.0 << FLAG_BITS
    }

    #[inline]
    pub(crate) fn is_paused(self) -> bool {
        self.0 & Flag::Paused as u64 != 0
    }

    #[inline]
    pub(super) fn is_skipping(self) -> bool {
        self.0 & Flag::Skipping as u64 != 0
    }

    /// This mode, with `Flag::Skipping` set to `is_skipped`.
    pub(super) fn in_step(self, is_skipped: bool) -> Self {
        let flag = Flag::Skipping as u64;
        Self(if is_skipped { self.0 | flag } else { self.0 & !flag })
    }

    #[inline]
    pub(crate) fn epoch(self) -> Option<Epoch> {
        Some(Epoch(self.0 >> FLAG_BITS)).filter(|epoch| epoch.0 != 0)
    }
}

#[inline]
pub(crate) fn set(flag: Flag, on: bool) {
    if on {
        MODE.0.fetch_or(flag as u64, Relaxed);
    } else {
        MODE.0.fetch_and(!(flag as u64), Relaxed);
    }
}

/// Sets the running recording, and keeps the pause and skip flags. `recording` is from [`Mode::timing`].
pub(super) fn set_recording(recording: Option<Mode>) {
    let pauses = |mode: u64| mode ^ Mode(mode).unpaused().0;
    crate::backports::update(&MODE.0, Relaxed, |mode| {
        recording.map_or(0, |it| it.0) | pauses(mode)
    });
}

/// Sets whether there is a trace. It does nothing unless the running recording is `epoch`.
pub(super) fn set_tracing(epoch: Epoch, on: bool) {
    let changed = |mode: u64| mode & !TRACING | if on { TRACING } else { 0 };
    let _ = MODE.0.fetch_update(Relaxed, Relaxed, |it| {
        (Mode(it).epoch() == Some(epoch)).then(|| changed(it))
    });
}

/// Makes every thread's sites record nothing, without taking a lock.
pub(crate) fn switch_off() {
    set_recording(None);
}
