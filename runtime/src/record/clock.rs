//! The clocks that a recording can count in.
#![allow(unsafe_code)]

use std::time::Instant;

use once_cell::race::OnceBox;
use opscope_format::clock::{Anchor, Rate};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// The processor's own: the time-stamp counter on x86-64, and the virtual counter on Arm.
    Counter,
    /// Nanoseconds from a function: the system's monotonic clock, or a test's.
    Called(fn() -> u64),
}

impl Clock {
    pub(crate) fn best() -> Self {
        static IS_STEADY: OnceBox<bool> = OnceBox::new();
        if *IS_STEADY.get_or_init(|| Box::new(has_steady_counter())) {
            Self::Counter
        } else {
            Self::Called(monotonic_ns)
        }
    }

    #[inline(always)]
    pub(crate) fn now(self) -> u64 {
        match self {
            Self::Counter => counter(),
            Self::Called(now) => now(),
        }
    }

    /// Nanoseconds, on the scale of an anchor's.
    pub(crate) fn ns(self) -> u64 {
        if let Self::Called(now) = self { now() } else { monotonic_ns() }
    }

    /// The clock's rate, as well as it can be known without waiting for a recording's anchors.
    pub(crate) fn rough_rate(self) -> Rate {
        if matches!(self, Self::Counter) { super::gaps::rough_rate() } else { Rate::ONE }
    }

    /// Reads the present moment as an anchor: a pair of ticks and nanoseconds. A recording takes its later anchors
    /// from [`Recording::anchor`](super::Recording::anchor), which allows for suspends.
    pub(crate) fn anchor(self) -> Anchor {
        if matches!(self, Self::Counter) {
            return read_both().0;
        }
        let now = self.now();
        Anchor { ticks: now, ns: now }
    }
}

/// The counter and the monotonic clock at one moment, and the ticks that reading them took. It is the
/// tightest of a few readings, in case the thread is preempted during one.
pub(super) fn read_both() -> (Anchor, u64) {
    let read = || {
        let (before, ns, after) = (counter(), monotonic_ns(), counter());
        (Anchor { ticks: before.midpoint(after), ns }, after.wrapping_sub(before))
    };
    [read(), read()].into_iter().fold(read(), |a, b| if b.1 < a.1 { b } else { a })
}

/// Nanoseconds since the first call. Steps of the wall clock do not move it.
pub(crate) fn monotonic_ns() -> u64 {
    static ORIGIN: OnceBox<Instant> = OnceBox::new();
    ORIGIN.get_or_init(|| Box::new(Instant::now())).elapsed().as_nanos() as u64
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Reads the virtual counter. As with the time-stamp counter, no barrier comes first. The reading may then be a few
/// instructions early, which costs less than waiting for them to finish.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub(super) fn counter() -> u64 {
    let ticks;
    // SAFETY: this is used only on systems that let programs read the register, and reading it
    // touches no memory.
    unsafe {
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags))
    };
    ticks
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) fn counter() -> u64 {
    monotonic_ns()
}

#[cfg(target_arch = "x86_64")]
fn has_steady_counter() -> bool {
    use std::arch::x86_64::__cpuid;
    const POWER_LEAF: u32 = 0x8000_0007;
    #[allow(unused_unsafe, reason = "Rust 1.88 needs it")]
    // SAFETY: every x86-64 processor has the instruction.
    let leaf = |number| unsafe { __cpuid(number) };
    let invariant = leaf(0x8000_0000).eax >= POWER_LEAF && leaf(POWER_LEAF).edx & 1 << 8 != 0;
    invariant && crate::os::kernel_uses_tsc()
}

/// Arm's architecture requires one steady counter for all cores. Linux and macOS let programs read
/// it, and Linux steps in on the chips where a plain reading would be wrong.
#[cfg(not(target_arch = "x86_64"))]
fn has_steady_counter() -> bool {
    let is_readable = cfg!(any(target_os = "linux", target_os = "macos"));
    cfg!(target_arch = "aarch64") && is_readable && !cfg!(opscope_portable)
}
