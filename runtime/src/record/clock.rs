//! Ticks, and the anchors that turn them into nanoseconds.
#![allow(unsafe_code)]

use std::time::Instant;

use once_cell::race::{OnceBool, OnceBox};
use opscope_format::clock::Anchor;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// The processor's time-stamp counter: the only clock of the fast path.
    Tsc,
    Monotonic,
    /// Nanoseconds from a test.
    Injected(fn() -> u64),
}

impl Clock {
    pub(crate) fn best() -> Self {
        static HAS_TSC: OnceBool = OnceBool::new();
        if HAS_TSC.get_or_init(has_steady_tsc) { Self::Tsc } else { Self::Monotonic }
    }

    #[inline]
    pub(crate) fn now(self) -> u64 {
        match self {
            Self::Tsc => tsc(),
            Self::Monotonic => monotonic_ns(),
            Self::Injected(now) => now(),
        }
    }

    /// Nanoseconds, on the scale of an anchor's.
    #[cfg(feature = "cuda")]
    pub(crate) fn ns(self) -> u64 {
        if let Self::Injected(now) = self { now() } else { monotonic_ns() }
    }

    /// Takes the tightest of a few readings, in case the thread is preempted during one.
    pub(crate) fn anchor(self) -> Anchor {
        if !matches!(self, Self::Tsc) {
            let now = self.now();
            return Anchor { ticks: now, ns: now };
        }
        let read = || {
            let (before, ns, after) = (tsc(), monotonic_ns(), tsc());
            (after.wrapping_sub(before), Anchor { ticks: before.midpoint(after), ns })
        };
        [read(), read()].into_iter().fold(read(), |a, b| if b.0 < a.0 { b } else { a }).1
    }
}

/// Nanoseconds since the first call. Steps of the wall clock do not move it.
pub(crate) fn monotonic_ns() -> u64 {
    static ORIGIN: OnceBox<Instant> = OnceBox::new();
    ORIGIN.get_or_init(|| Box::new(Instant::now())).elapsed().as_nanos() as u64
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn tsc() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn tsc() -> u64 {
    monotonic_ns()
}

fn has_steady_tsc() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        const POWER_LEAF: u32 = 0x8000_0007;
        let invariant =
            __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & 1 << 8 != 0;
        invariant && crate::os::kernel_uses_tsc()
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}
