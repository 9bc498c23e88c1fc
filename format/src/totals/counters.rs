//! The statistics of a counter's values.

use crate::Number;
use crate::names::Name;
use crate::report::CounterRow;

/// What a counter's updates come to. The extremes and the sum cover its finite values.
#[derive(Clone, Copy, Default)]
pub struct CounterTotals {
    /// How many there were.
    pub updates: u64,
    /// Those that left it infinite or NaN.
    pub non_finite: u64,
    /// The least value.
    pub min: Number,
    /// The greatest.
    pub max: Number,
    /// The sum of the values.
    pub sum: f64,
}

impl CounterTotals {
    /// Counts one update, which left this value.
    #[inline]
    pub fn add_value(&mut self, value: Number) {
        self.updates += 1;
        match (value, &mut self.min, &mut self.max) {
            (Number::Int(value), Number::Int(min), Number::Int(max)) => {
                (*min, *max, self.sum) = (value.min(*min), value.max(*max), self.sum + value as f64)
            }
            _ => {
                (self.min, self.max) = (self.min.min(value), self.max.max(value));
                self.sum += if value.is_finite() { value.as_f64() } else { 0.0 };
                self.non_finite += u64::from(!value.is_finite());
            }
        }
    }

    /// Adds other updates.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.updates += other.updates;
        self.non_finite += other.non_finite;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.sum += other.sum;
    }

    /// The report's row for a counter whose value is now `last`.
    pub fn row(&self, name: Name<'_>, last: Number) -> CounterRow {
        let Self { updates, non_finite, .. } = *self;
        let (min, max, mean) = match updates - non_finite {
            0 => (last, last, Number::Float(last.as_f64())),
            finite => (self.min, self.max, Number::Float(self.sum / finite as f64)),
        };
        let (name, domain) = (name.name.to_owned(), name.domain.to_owned());
        CounterRow { name, domain, updates, last, min, max, mean, non_finite }
    }
}
