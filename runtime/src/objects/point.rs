//! Counters and markers.

use std::ops::{AddAssign, SubAssign};

use super::handle::{Handle, if_timed};
use crate::annotate::details::{Details, no_details};
use crate::annotate::values::Quantity;
use crate::{MarkerScope, Number};
#[cfg(recording)]
use crate::{
    annotate::point::{count, mark},
    record::counters::{self, Update},
};

/// A 64-bit value that changes over time. It is the one that [`counter!`](crate::counter) changes
/// under the same domain and name.
///
/// ```
/// let mut depth = opscope::Domain::new("engine").counter("queue_depth");
/// depth.set(3);
/// depth.add(2);
/// depth -= 1;
/// ```
///
/// It starts at zero, and is an `i64` or an `f64` by its first update. Every update applies: from
/// any thread, paused or not, recording or not. An `i64` stops at its limits.
#[derive(Clone, Copy, Debug)]
pub struct Counter(pub(super) Handle);

impl Counter {
    /// Sets it to an integer or a float.
    #[inline]
    pub fn set(&self, value: impl Quantity) {
        if_recording!(self.update(Update::Set, value));
    }

    /// Raises it by an integer or a float.
    #[inline]
    pub fn add(&self, amount: impl Quantity) {
        if_recording!(self.update(Update::Add, amount));
    }

    /// Lowers it by an integer or a float.
    #[inline]
    pub fn subtract(&self, amount: impl Quantity) {
        if_recording!(self.update(Update::Subtract, amount));
    }

    /// Its value now. Compiled out, that is always zero.
    #[inline]
    pub fn value(&self) -> Number {
        #[cfg(recording)]
        if let Some(counter) = self.0.site().and_then(|site| counters::get(site.id()?)) {
            return counter.value();
        }
        Number::Int(0)
    }

    #[cfg(recording)]
    #[inline]
    fn update(&self, update: Update, operand: impl Quantity) {
        if let Some(site) = self.0.site() {
            count(site, update, operand);
        }
    }
}

impl<T: Quantity> AddAssign<T> for Counter {
    #[inline]
    fn add_assign(&mut self, amount: T) {
        self.add(amount);
    }
}

impl<T: Quantity> SubAssign<T> for Counter {
    #[inline]
    fn sub_assign(&mut self, amount: T) {
        self.subtract(amount);
    }
}

/// A name for moments in the trace, as in [`marker!`](crate::marker).
///
/// ```
/// use opscope::MarkerScope;
///
/// let saved = opscope::Domain::new("io").marker("checkpoint");
/// saved.mark(MarkerScope::Process);
/// saved.mark_with(MarkerScope::Global, |moment| moment.value("path", "epoch3.bin"));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Marker(pub(super) Handle);

impl Marker {
    /// Marks this moment.
    #[inline]
    pub fn mark(&self, scope: MarkerScope) {
        self.mark_with(scope, no_details);
    }

    /// As [`Marker::mark`], with arguments. `describe` runs only if the moment is recorded.
    #[inline]
    pub fn mark_with(&self, scope: MarkerScope, describe: impl FnOnce(&mut Details<'_>)) {
        #[cfg(recording)]
        if let Some(site) = self.0.site() {
            mark(site, scope, if_timed(describe));
        }
    }
}
