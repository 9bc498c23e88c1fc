//! One thread's totals for one counter, which a report reads and resets while the thread updates them.
//!
//! There are two buffers of totals. The thread adds to one. A reader switches the thread to the other buffer, and
//! then empties the first. So the thread never waits, and its only locked instruction is the one that changes the
//! counter's value.
//!
//! The same instruction synchronises the thread with the reader. The thread marks its update as begun, changes the
//! counter's value, and then reads which buffer is in use. The reader switches buffers, adds zero to the counter's
//! value, and then reads the thread's mark. Whichever side reaches the value second sees what the other side stored
//! before.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use opscope_format::totals::CounterTotals;

use super::counters::{Counter, Update};
use crate::{Number, os};

/// How many milliseconds a reader waits for an update to end. If a signal handler interrupts an update and exits,
/// the update never ends, and the final report must still be made.
const MOST_WAITS: u32 = 200;

pub(super) struct SharedCounterTotals {
    counter: &'static Counter,
    /// Odd during an update. It is stored with release, so a reader that sees a new value also sees the buffers'
    /// contents.
    progress: AtomicU64,
    /// The index of the buffer in use. It is stored with release, after that buffer was emptied.
    in_use: AtomicUsize,
    buffers: [TotalsBuffer; 2],
    /// What readers have taken from the buffers since the last reset. Its lock admits one reader at a time.
    taken: Mutex<CounterTotals>,
}

/// A `CounterTotals` as atomic words: the counts of updates and of non-finite values, the minimum and the maximum
/// (each a type tag and its bits), and the sum.
#[derive(Default)]
struct TotalsBuffer {
    words: [AtomicU64; 7],
}

/// The type tag of an integer minimum or maximum. A counter's values are all of one type.
const INT: u64 = 1;

#[inline(always)]
fn number(tag: u64, bits: u64) -> Number {
    match tag {
        0 => Number::default(),
        INT => Number::Int(bits as i64),
        _ => Number::Float(f64::from_bits(bits)),
    }
}

#[inline(always)]
fn tag_and_bits(number: Number) -> (u64, u64) {
    match number {
        Number::Int(value) => (INT, value as u64),
        Number::Float(value) => (2, value.to_bits()),
    }
}

impl TotalsBuffer {
    /// As [`CounterTotals::add_value`]. An integer after integers touches only the words that change.
    #[inline(always)]
    fn add(&self, value: Number) {
        let [updates, _, min_tag, min, _, max, sum] = &self.words;
        let (Number::Int(value), INT) = (value, min_tag.load(Relaxed)) else {
            return self.add_any(value);
        };
        updates.store(updates.load(Relaxed) + 1, Relaxed);
        min.store(value.min(min.load(Relaxed) as i64) as u64, Relaxed);
        max.store(value.max(max.load(Relaxed) as i64) as u64, Relaxed);
        sum.store((f64::from_bits(sum.load(Relaxed)) + value as f64).to_bits(), Relaxed);
    }

    #[inline(never)]
    fn add_any(&self, value: Number) {
        let mut totals = self.get();
        totals.add_value(value);
        self.set(totals);
    }

    #[inline(always)]
    fn get(&self) -> CounterTotals {
        let word = |index: usize| self.words[index].load(Relaxed);
        let (min, max) = (number(word(2), word(3)), number(word(4), word(5)));
        CounterTotals {
            updates: word(0),
            non_finite: word(1).min(word(0)),
            min,
            max,
            sum: f64::from_bits(word(6)),
        }
    }

    #[inline(always)]
    fn set(&self, CounterTotals { updates, non_finite, min, max, sum }: CounterTotals) {
        let ((min_tag, min), (max_tag, max)) = (tag_and_bits(min), tag_and_bits(max));
        let words = [updates, non_finite, min_tag, min, max_tag, max, sum.to_bits()];
        for (index, word) in self.words.iter().enumerate() {
            word.store(words[index], Relaxed);
        }
    }
}

impl SharedCounterTotals {
    pub(super) fn new(counter: &'static Counter) -> Self {
        let (progress, in_use, buffers, taken) = Default::default();
        Self { counter, progress, in_use, buffers, taken }
    }

    /// Updates the counter as [`Counter::apply`] does, and counts the new value.
    #[inline(always)]
    pub(super) fn apply(
        &self,
        update: Update,
        operand: Number,
        now: impl Fn() -> u64,
    ) -> (Number, u64) {
        let before = self.progress.load(Relaxed);
        self.progress.store(before + 1, Release);
        let (value, time) = self.counter.apply(update, operand, now);
        let buffer = &self.buffers[self.in_use.load(Acquire) % 2];
        buffer.add(value);
        self.progress.store(before + 2, Release);
        (value, time)
    }

    /// Waits for an update that is under way. Gives false if it gave up.
    fn wait_for_update(&self) -> bool {
        let seen = self.progress.load(Acquire);
        let is_over = || seen.is_multiple_of(2) || self.progress.load(Acquire) != seen;
        (0..MOST_WAITS).any(|_| {
            (0..1000).any(|_| is_over()) || {
                std::thread::sleep(Duration::from_millis(1));
                false
            }
        })
    }

    pub(super) fn read(&self, reset: bool) -> CounterTotals {
        let mut taken = os::lock(&self.taken);
        // Both buffers are emptied, because an earlier reader may have given up on one.
        let is_emptied = (0..2).all(|_| {
            let old = self.in_use.load(Relaxed);
            self.in_use.store(1 - old, Release);
            self.counter.synchronise();
            let is_free = self.wait_for_update();
            if is_free {
                taken.add(&self.buffers[old].get());
                self.buffers[old].set(CounterTotals::default());
            }
            is_free
        });
        if reset {
            // Totals that are still in a buffer stay there, so that a later report counts them exactly once.
            return std::mem::take(&mut taken);
        }
        let mut totals = *taken;
        self.buffers.iter().filter(|_| !is_emptied).for_each(|buffer| totals.add(&buffer.get()));
        totals
    }
}
