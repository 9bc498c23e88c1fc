//! The metrics that collectors read. The recorder, the report and `measure` all use these types.

mod row;

pub use row::RowMetric;
use serde::{Deserialize, Serialize};

/// A typed value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Value {
    /// A duration in nanoseconds.
    #[serde(rename = "ns")]
    Duration(f64),
    /// A number of events.
    Count(f64),
    /// A size.
    Bytes(f64),
    /// One quantity over another.
    Ratio(f64),
    /// A share, out of 100.
    Percent(f64),
    /// Anything else, such as the algorithm that a library chose.
    Text(String),
}

impl Value {
    /// Its number, unless it is text.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Duration(number)
            | Self::Count(number)
            | Self::Bytes(number)
            | Self::Ratio(number)
            | Self::Percent(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    /// Its key in JSON: `ns`, `count`, `bytes`, `ratio`, `percent` or `text`.
    pub fn unit(&self) -> &'static str {
        match self {
            Self::Duration(_) => "ns",
            Self::Count(_) => "count",
            Self::Bytes(_) => "bytes",
            Self::Ratio(_) => "ratio",
            Self::Percent(_) => "percent",
            Self::Text(_) => "text",
        }
    }

    /// Another number of the same type.
    pub(crate) fn with(&self, number: f64) -> Self {
        match self {
            Self::Duration(_) => Self::Duration(number),
            Self::Count(_) => Self::Count(number),
            Self::Bytes(_) => Self::Bytes(number),
            Self::Ratio(_) => Self::Ratio(number),
            Self::Percent(_) => Self::Percent(number),
            Self::Text(_) => self.clone(),
        }
    }

    /// Whether the values of several calls can be summed, as durations can and ratios cannot.
    pub(crate) fn adds_up(&self) -> bool {
        matches!(self, Self::Duration(_) | Self::Count(_) | Self::Bytes(_))
    }
}

impl From<std::time::Duration> for Value {
    fn from(duration: std::time::Duration) -> Self {
        Self::Duration(duration.as_nanos() as f64)
    }
}

/// Whose work a metric includes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Covers {
    /// All that the function waits for, on any thread.
    Elapsed,
    /// The thread that calls the function, and none that it hands work to.
    CallingThread,
    /// Every thread of the process, whether it works for the function or not.
    AllThreads,
    /// One GPU stream, whichever thread gives it work.
    Stream,
    /// The collector does not say, or says it in a later version's words.
    #[default]
    #[serde(other)]
    Unstated,
}

/// Why a metric has no value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unavailable {
    /// What stands in the way.
    pub reason: String,
    /// What the user can do about it.
    pub remedy: String,
}

impl Unavailable {
    /// `reason` and `remedy` are each a clause, without a capital or a full stop.
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }

    pub(crate) fn mixed_types() -> Self {
        Self::new("its readings are of different types", "give each type a name of its own")
    }
}

/// The value of one metric between a collector's start and its stop.
///
/// ```
/// use opscope::measure::{Reading, Unavailable, Value};
///
/// let spills = Reading::new("spills", Value::Count(12.0));
/// let queue = Reading::new("longest_queue", Value::Count(3.0)).peak();
/// let energy = Reading::unavailable("energy", Unavailable::new("no sensor", "load its driver"));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Reading {
    #[doc(hidden)]
    pub name: String,
    pub(crate) value: Result<Value, Unavailable>,
    pub(crate) is_peak: bool,
    pub(crate) counted_share: Option<f64>,
    pub(crate) note: Option<String>,
}

impl Reading {
    /// A duration, a count or a size is the sum over all the calls since the start. A number that
    /// is not finite is shown as unavailable.
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self::of(name, Ok(value))
    }

    /// A metric that has no value here. It is shown with the reason, never as zero.
    pub fn unavailable(name: impl Into<String>, why: Unavailable) -> Self {
        Self::of(name, Err(why))
    }

    #[doc(hidden)]
    pub fn of(name: impl Into<String>, value: Result<Value, Unavailable>) -> Self {
        let value = value.and_then(|value| match value.number() {
            Some(number) if !number.is_finite() => {
                Err(Unavailable::new(format!("it was read as {number}"), "check its collector"))
            }
            _ => Ok(value),
        });
        Self { name: name.into(), value, is_peak: false, counted_share: None, note: None }
    }

    /// Marks a highest level, which is not divided among calls or summed over them.
    pub fn peak(self) -> Self {
        Self { is_peak: true, ..self }
    }

    /// Marks the reading as an estimate, scaled up from the `share` of the time in which it was counted. With a share
    /// of 1 the reading is exact, and is not marked.
    pub fn scaled_from(self, share: f64) -> Self {
        Self { counted_share: (share < 1.0).then(|| share.max(0.0)), ..self }
    }

    /// Adds what the reader must know, such as what it leaves out.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }
}

/// The smaller of two counted shares. `None` means that the metric was counted all of the time.
pub(crate) fn least_share(left: Option<f64>, right: Option<f64>) -> Option<f64> {
    left.into_iter().chain(right).reduce(f64::min)
}
