//! One seat's totals for one counter, which a report reads and resets while the thread updates them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use opscope_format::totals::CounterTotals;

use crate::Number;

/// A reader that has waited so many milliseconds takes the totals as they are.
const MOST_WAITS: u32 = 200;

/// A flag keeps the two apart, and the totals are atomics. A mutex would not do: if a signal handler
/// interrupts an update and exits, the update never ends, and the final report must still be made.
#[derive(Default)]
pub(super) struct SharedCounterTotals {
    is_in_use: AtomicBool,
    /// Both totals' counts, the extremes as tags and bits, and the sum.
    words: [AtomicU64; 7],
}

#[inline(always)]
fn number(tag: u64, bits: u64) -> Number {
    match tag {
        0 => Number::default(),
        1 => Number::Int(bits as i64),
        _ => Number::Float(f64::from_bits(bits)),
    }
}

#[inline(always)]
fn tag_and_bits(number: Number) -> (u64, u64) {
    match number {
        Number::Int(value) => (1, value as u64),
        Number::Float(value) => (2, value.to_bits()),
    }
}

impl SharedCounterTotals {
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
        self.words.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Gives false if it gave up waiting.
    #[cold]
    fn wait_for_turn(&self, most_waits: u32) -> bool {
        let is_ours = || !self.is_in_use.swap(true, Acquire);
        let spin = || (0..1000).any(|_| !self.is_in_use.load(Relaxed) && is_ours());
        (0..most_waits).any(|_| {
            spin() || {
                std::thread::sleep(Duration::from_millis(1));
                false
            }
        })
    }

    #[inline(always)]
    pub(super) fn add_value(&self, value: Number) {
        if self.is_in_use.swap(true, Acquire) && !self.wait_for_turn(u32::MAX) {
            return;
        }
        let mut totals = self.get();
        totals.add_value(value);
        self.set(totals);
        self.is_in_use.store(false, Release);
    }

    pub(super) fn read(&self, reset: bool) -> CounterTotals {
        if !self.wait_for_turn(MOST_WAITS) {
            // They cannot be reset, so they are left for a later report to have once.
            return if reset { CounterTotals::default() } else { self.get() };
        }
        let totals = self.get();
        if reset {
            self.set(CounterTotals::default());
        }
        self.is_in_use.store(false, Release);
        totals
    }
}
