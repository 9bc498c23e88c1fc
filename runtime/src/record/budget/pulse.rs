//! A coarse clock, which costs one load to read. It lets a call that is not timed find out that it was long.
//!
//! A thread stores the time about once a millisecond, which is a *pulse*. It sleeps while no call is left untimed. The
//! words order no other memory, and only `current` has an order of its own: it is stored after `recent` and `overdue`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use opscope_format::limits::PULSE_NS;

use crate::os;
use crate::record::Busy;
use crate::record::clock::Clock;

/// The value of the clock while its thread sleeps. Every call is then timed, and any that was open sees a pulse.
pub(super) const STOPPED: u64 = u64::MAX;

/// The thread goes to sleep after this many pulses that no one has asked for.
const PULSES_FOR_REQUEST: usize = 100;

/// It is aligned so that no word that is often written shares its cache lines.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Pulse {
    current: AtomicU64,
    is_wanted: AtomicBool,
    is_ended: AtomicBool,
    /// The last few pulses, and the place for the next one.
    recent: [AtomicU64; 8],
    next_place: AtomicUsize,
    /// A pulse is overdue after this many ticks.
    longest_period: u64,
    /// The start and the end of the last time for which one was.
    overdue: [AtomicU64; 2],
    thread: OnceLock<Thread>,
}

impl Pulse {
    pub(super) fn new(period: u64) -> Arc<Self> {
        Arc::new(Self {
            current: STOPPED.into(),
            longest_period: period + period / 4,
            ..Self::default()
        })
    }

    /// The tick of the last pulse, or [`STOPPED`].
    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        self.current.load(Relaxed)
    }

    /// The last pulse up to `time`, and the next. If they are too long ago to be known, they are taken to be at `time`, and
    /// a `period` later.
    pub(super) fn around(&self, time: u64, period: u64) -> (u64, u64) {
        self.current.load(Acquire);
        let recent = self.recent.each_ref().map(|pulse| pulse.load(Relaxed));
        let before = recent.into_iter().filter(|pulse| (1..=time).contains(pulse)).max();
        let after = recent.into_iter().filter(|&pulse| pulse > time).min();
        before.zip(after).unwrap_or((time, time.saturating_add(period)))
    }

    /// For how long between `from` and the present, `now`, a pulse has been overdue.
    pub(super) fn time_overdue(&self, from: u64, now: u64) -> u64 {
        let due = self.current.load(Acquire).saturating_add(self.longest_period);
        let [began, ended] = self.overdue.each_ref().map(|time| time.load(Relaxed));
        now.saturating_sub(due.max(from)) + ended.min(now).saturating_sub(began.max(from))
    }

    /// Keeps the pulses coming for a while, or starts them. It takes no lock.
    #[inline]
    pub(super) fn ask_for_more(&self) {
        if !self.is_wanted.load(Relaxed) {
            self.is_wanted.store(true, Relaxed);
        }
        if self.now() == STOPPED {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    /// Makes a pulse. Only one thread may call this.
    pub(crate) fn beat(&self, now: u64) {
        let due = self.now().saturating_add(self.longest_period);
        if now > due {
            self.overdue[0].store(due, Relaxed);
            self.overdue[1].store(now, Relaxed);
        }
        let place = self.next_place.load(Relaxed);
        self.recent[place].store(now, Relaxed);
        self.next_place.store((place + 1) % self.recent.len(), Relaxed);
        self.current.store(now, Release);
    }

    /// Starts the thread that makes the pulses.
    pub(crate) fn spawn(self: &Arc<Self>, clock: Clock) -> std::io::Result<()> {
        let pulse = Arc::clone(self);
        let work = move || {
            let _ = Busy::for_good();
            os::ask_for_short_time_slices();
            pulse.run(clock);
        };
        let builder = thread::Builder::new().name("opscope-pulse".to_owned());
        let thread = os::with_signals_blocked(|| builder.spawn(work))?;
        self.thread.get_or_init(|| thread.thread().clone());
        Ok(())
    }

    fn run(&self, clock: Clock) {
        while !self.is_ended.load(Relaxed) {
            if !self.is_wanted.swap(false, Relaxed) {
                // Open calls see the stop as a pulse, so it needs a time too.
                self.beat(clock.now());
                self.current.store(STOPPED, Release);
                thread::park();
                continue;
            }
            for _ in (0..PULSES_FOR_REQUEST).take_while(|_| !self.is_ended.load(Relaxed)) {
                self.beat(clock.now());
                thread::sleep(Duration::from_nanos(PULSE_NS));
            }
        }
        self.current.store(STOPPED, Release);
    }

    /// Makes the thread end soon.
    pub(crate) fn end(&self) {
        self.is_ended.store(true, Relaxed);
        self.wake();
    }
}
