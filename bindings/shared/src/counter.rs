//! Counters for C and Python, where it is easy to update an integer counter with a float, or the reverse.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opscope::report::Number::{self, Float, Int};

use crate::{Error, Result};

/// A counter that refuses an update which it would have to round.
#[derive(Debug)]
pub struct Counter {
    counter: opscope::Counter,
    /// Tells an integer that is zero from a counter with no type yet, which also reads as zero.
    has_type: AtomicBool,
}

impl From<opscope::Counter> for Counter {
    fn from(counter: opscope::Counter) -> Self {
        Self { counter, has_type: false.into() }
    }
}

impl Counter {
    /// Its value now.
    pub fn value(&self) -> Number {
        self.counter.value()
    }

    /// Sets the counter's initial value. An integer zero on a counter that already reads as one changes nothing, so
    /// that a later update can still choose the type.
    pub fn initialize(&self, value: Number) -> Result {
        if matches!((value, self.value()), (Int(0), Int(0))) { Ok(()) } else { self.set(value) }
    }

    /// Sets it.
    #[inline]
    pub fn set(&self, value: Number) -> Result {
        self.update(value, |value| self.counter.set(value))
    }

    /// Raises it.
    #[inline]
    pub fn add(&self, amount: Number) -> Result {
        self.update(amount, |amount| self.counter.add(amount))
    }

    /// Lowers it.
    #[inline]
    pub fn subtract(&self, amount: Number) -> Result {
        self.update(amount, |amount| self.counter.subtract(amount))
    }

    #[inline]
    fn update(&self, operand: Number, apply: impl FnOnce(Number)) -> Result {
        let has_type = self.has_type.load(Relaxed);
        match (self.value(), operand) {
            (Float(_), Int(operand)) => apply(Float(operand as f64)),
            (Int(0), Float(first)) if !has_type => {
                apply(operand);
                // Another object with this name may have made the counter an integer at zero, and the float has then
                // been rounded.
                if let (Int(rounded), Err(error)) = (self.value(), whole(first)) {
                    if rounded != 0 {
                        self.counter.set(0);
                    }
                    return Err(error);
                }
            }
            (Int(_), Float(operand)) => apply(Int(whole(operand)?)),
            _ => apply(operand),
        }
        if !has_type {
            self.has_type.store(true, Relaxed);
        }
        Ok(())
    }
}

fn whole(value: f64) -> Result<i64> {
    let fits = value.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&value);
    // With profiling compiled out, every counter reads as an integer, so no update is refused.
    if fits || !opscope::ENABLED {
        return Ok(value as i64);
    }
    let expected = "a whole number, as this counter's first update was an integer: make that one \
        a float";
    Err(Error::invalid("counter update", value, expected))
}
