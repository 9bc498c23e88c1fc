//! The value of a counter.

use std::fmt;

/// An integer or a float. In JSON a float that is not finite is `null`, and reads back as NaN.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "report", derive(serde::Serialize), serde(untagged))]
pub enum Number {
    /// Exact over all 64 bits.
    Int(i64),
    /// May be infinite or NaN.
    Float(f64),
}

impl Number {
    /// The nearest float.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub(crate) fn is_finite(self) -> bool {
        self.as_f64().is_finite()
    }

    fn is_below(self, other: Self) -> bool {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left < right,
            _ => self.as_f64() < other.as_f64(),
        }
    }

    /// The smaller finite value.
    pub(crate) fn min(self, other: Self) -> Self {
        if !self.is_finite() || (other.is_finite() && other.is_below(self)) { other } else { self }
    }

    /// The larger finite value.
    pub(crate) fn max(self, other: Self) -> Self {
        if !self.is_finite() || (other.is_finite() && self.is_below(other)) { other } else { self }
    }
}

impl Default for Number {
    fn default() -> Self {
        Self::Float(f64::NAN)
    }
}

/// Values that are not finite are all equal, as they are in a stored report.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self.is_finite(), other.is_finite()) {
            (true, true) => !self.is_below(*other) && !other.is_below(*self),
            (left, right) => left == right,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
        }
    }
}

#[cfg(feature = "report")]
impl<'de> serde::Deserialize<'de> for Number {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = Option::<serde_json::Number>::deserialize(deserializer)?;
        let number = number.and_then(|n| n.as_i64().map(Self::Int).or(n.as_f64().map(Self::Float)));
        Ok(number.unwrap_or_default())
    }
}
