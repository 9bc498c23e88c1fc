//! One metric over all the calls of an operator.

use serde::{Deserialize, Serialize};

use super::{Covers, Reading, Unavailable, Value, least_share};
use crate::limits;

const VARIES: &str = "(varies)";
/// The name used when collectors failed before giving the names of their metrics.
const UNNAMED: &str = "collectors";

/// What an attached collector counted in an operator's calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RowMetric {
    /// Its name.
    pub name: String,
    /// `host`, `pinned` or such as `cuda:0`.
    pub device: String,
    /// Whose work it includes.
    #[serde(default)]
    pub covers: Covers,
    /// The sum of durations, counts and sizes; the greatest of peaks; the mean of ratios and
    /// percentages; and the text that all readings share, or `(varies)`.
    pub value: Option<Value>,
    /// Whether it is a highest level.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_peak: bool,
    /// The readings in `value`: one for each call, or for each poll of a future.
    pub readings: u64,
    /// The readings that gave no value.
    #[serde(default)]
    pub missed: u64,
    /// Why the first missed reading gave no value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<Unavailable>,
    /// For an estimate: the least share of a call in which it was counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_share: Option<f64>,
    /// What its collector says of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

// The hidden functions are for the runtime, which runs the collectors.
impl RowMetric {
    #[doc(hidden)]
    pub fn of(reading: Reading, device: String, covers: Covers) -> Self {
        let Reading { name, value, is_peak, counted_share, note } = reading;
        let (value, unavailable) =
            value.map_or_else(|why| (None, Some(why)), |it| (Some(it), None));
        let (readings, missed) = (value.is_some().into(), value.is_none().into());
        Self {
            name,
            device,
            covers,
            value,
            is_peak,
            readings,
            missed,
            unavailable,
            counted_share,
            note,
        }
    }

    /// Stands for a call whose collectors gave nothing.
    #[doc(hidden)]
    pub fn failed(why: Unavailable) -> Self {
        Self::of(Reading::unavailable(UNNAMED, why), "host".to_owned(), Covers::Unstated)
    }

    #[doc(hidden)]
    pub fn is_like(&self, other: &Self) -> bool {
        self.name == other.name && self.device == other.device
    }

    #[doc(hidden)]
    pub fn add_all(all: &mut Vec<Self>, others: &[Self]) {
        for mut other in others {
            let overflow;
            if all.len() >= limits::ROW_METRICS && !all.iter().any(|known| known.is_like(other)) {
                let reason = format!("an operator has over {} metrics", limits::ROW_METRICS);
                let missed = other.readings.saturating_add(other.missed);
                let why = Unavailable::new(reason, "give them fixed names");
                overflow = Self { missed, ..Self::failed(why) };
                other = &overflow;
            }
            match all.iter_mut().find(|known| known.is_like(other)) {
                Some(known) => known.add(other),
                None => all.push(other.clone()),
            }
        }
    }

    fn add(&mut self, other: &Self) {
        let (mut taken, mut unavailable) = (other.readings, other.unavailable.clone());
        match (&mut self.value, &other.value) {
            (_, None) => {}
            (None, value) => (self.value, self.is_peak) = (value.clone(), other.is_peak),
            (Some(own), Some(value)) if own.unit() != value.unit() => {
                (taken, unavailable) =
                    (0, unavailable.or_else(|| Some(Unavailable::mixed_types())));
            }
            (Some(own), Some(value)) => match own.number().zip(value.number()) {
                Some((left, right)) => {
                    let share = taken as f64 / (self.readings as f64 + taken as f64).max(1.0);
                    let number = match own.adds_up() {
                        _ if self.is_peak => left.max(right),
                        true => left + right,
                        false => left + (right - left) * share,
                    };
                    *own = own.with(number.clamp(f64::MIN, f64::MAX));
                }
                None if own != value => *own = Value::Text(VARIES.to_owned()),
                None => {}
            },
        }
        self.readings = self.readings.saturating_add(taken);
        self.missed =
            self.missed.saturating_add(other.missed).saturating_add(other.readings - taken);
        self.unavailable = self.unavailable.take().or(unavailable);
        self.counted_share = least_share(self.counted_share, other.counted_share);
        self.note = self.note.take().or_else(|| other.note.clone());
    }
}
