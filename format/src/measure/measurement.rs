//! The results. These fields are the stored JSON format, to which keys may only be added.

use serde::{Deserialize, Serialize};

use super::{Covers, Unavailable, Value};
use crate::metric::{Reading, least_share};
use crate::sorting::Arrange;

/// The results of measuring one function. It prints as a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The name from the options.
    pub name: String,
    /// The number of calls in each repeat.
    pub calls: Vec<u64>,
    /// `wall_time`, and then the collectors' metrics in their order.
    pub metrics: Vec<Metric>,
    /// Anything that makes the figures doubtful or incomplete.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// One metric on one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metric {
    /// Its name.
    pub name: String,
    /// `host`, `pinned` or such as `cuda:0`.
    pub device: String,
    /// Whose work it includes.
    #[serde(default)]
    pub covers: Covers,
    /// One for each repeat in which the metric was read. Durations, counts and sizes are per call, unless they are
    /// peaks.
    pub samples: Vec<Value>,
    /// Over the samples, if they are numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statistics: Option<Statistics>,
    /// Why there are no samples.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<Unavailable>,
    /// For an estimate: the least share of a repeat in which it was counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_share: Option<f64>,
    /// What its collector says of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// A summary of samples, in their unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The arithmetic mean.
    pub mean: f64,
    /// The middle one, or the mean of the middle two.
    pub median: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// The standard deviation, with the number of samples as the divisor.
    pub std_dev: f64,
}

/// Several measurements. It prints as one table, with a column for each.
///
/// ```
/// use opscope::measure::{Comparison, Options};
///
/// let zeros = |n: usize| {
///     opscope::profile_function(|| vec![0_u8; n], &mut [], &Options::new().name(n.to_string()))
/// };
/// let table: Comparison = [64, 4096].into_iter().map(zeros).collect::<Result<_, _>>()?;
/// println!("{table}");
/// assert_eq!(Comparison::from_json(&table.to_json())?, table);
/// # Ok::<(), opscope::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The others are shown as multiples of the first.
    pub measurements: Vec<Measurement>,
}

impl Comparison {
    /// Adds a column.
    pub fn push(&mut self, measurement: Measurement) {
        self.measurements.push(measurement);
    }
}

impl FromIterator<Measurement> for Comparison {
    fn from_iter<I: IntoIterator<Item = Measurement>>(measurements: I) -> Self {
        Self { measurements: measurements.into_iter().collect() }
    }
}

impl Measurement {
    /// The first metric with this name, on any device.
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    /// The mean of the first metric with this name, if it has one. Durations are in nanoseconds.
    pub fn mean(&self, name: &str) -> Option<f64> {
        Some(self.metric(name)?.statistics?.mean)
    }

    // The hidden functions are for the runtime, which takes the measurements.
    #[doc(hidden)]
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), calls: Vec::new(), metrics: Vec::new(), warnings: Vec::new() }
    }

    /// Each reading comes with the name of its device.
    #[doc(hidden)]
    pub fn add_repeat(
        &mut self,
        calls: u64,
        readings: impl Iterator<Item = (Reading, String, Covers)>,
    ) {
        self.calls.push(calls);
        for (reading, device, covers) in readings {
            let name = reading.name;
            let known = self.metrics.iter().position(|it| it.name == name && it.device == device);
            let index = known.unwrap_or_else(|| {
                self.metrics.push(Metric { name, device, covers, ..Metric::default() });
                self.metrics.len() - 1
            });
            let metric = &mut self.metrics[index];
            metric.counted_share = least_share(metric.counted_share, reading.counted_share);
            metric.note = metric.note.take().or(reading.note);
            match reading.value {
                Ok(value) if metric.samples.first().is_some_and(|it| it.unit() != value.unit()) => {
                    metric.unavailable = Some(Unavailable::mixed_types());
                }
                Ok(value) => metric.samples.push(match value.number() {
                    Some(sum) if value.adds_up() && !reading.is_peak => {
                        value.with(sum / calls as f64)
                    }
                    _ => value,
                }),
                Err(why) => _ = metric.unavailable.get_or_insert(why),
            }
        }
    }

    /// Computes each metric's statistics. A metric that failed in any repeat gets none, because the remaining repeats
    /// would be a biased sample.
    #[doc(hidden)]
    pub fn derive(&mut self) {
        for metric in &mut self.metrics {
            let (samples, repeats) = (metric.samples.len(), self.calls.len());
            if metric.unavailable.is_some() {
                (metric.samples, metric.counted_share) = (Vec::new(), None);
            } else if samples < repeats {
                let name = &metric.name;
                self.warnings.push(format!("`{name}` was read in {samples} of {repeats} repeats"));
            }
            metric.statistics = Statistics::of(metric.samples.iter().filter_map(Value::number));
        }
    }
}

impl Metric {
    /// The median, or the different texts.
    pub(super) fn typical(&self) -> Option<Value> {
        let first = self.samples.first()?;
        Some(self.statistics.map_or_else(
            || {
                let mut texts: Vec<_> = self.samples.iter().map(Value::to_string).collect();
                texts.arrange();
                texts.dedup();
                Value::Text(texts.join(" | "))
            },
            |statistics| first.with(statistics.median),
        ))
    }
}

impl Statistics {
    fn of(samples: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = samples.collect();
        sorted.arrange_by(f64::total_cmp);
        let (&min, &max, count) = (sorted.first()?, sorted.last()?, sorted.len());
        let median = sorted[(count - 1) / 2].midpoint(sorted[count / 2]);
        // Dividing by a power of two is exact, and keeps huge samples' sums and squares finite.
        let scale = if max.max(-min) > 1e100 { 2_f64.powi(600) } else { 1.0 };
        let scaled = || sorted.iter().map(|sample| sample / scale);
        let mean = (scaled().sum::<f64>() / count as f64).clamp(min / scale, max / scale);
        let variance = scaled().map(|sample| (sample - mean).powi(2)).sum::<f64>() / count as f64;
        let std_dev = (variance.sqrt() * scale).min(f64::MAX);
        Some(Self { mean: mean * scale, median, min, max, std_dev })
    }
}
