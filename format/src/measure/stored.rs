//! Measurements as JSON and CSV.

use serde::Serialize;

use super::{Comparison, Measurement, Metric, Value};
use crate::Error;
use crate::report::{read_versioned, values};
use crate::text::spreadsheet_safe;

const VERSION: u32 = 1;

const HEADINGS: [&str; 17] = [
    "function",
    "metric",
    "device",
    "unit",
    "covers",
    "repeats",
    "calls",
    "mean",
    "median",
    "min",
    "max",
    "std_dev",
    "text",
    "counted_share",
    "unavailable",
    "remedy",
    "note",
];

impl Measurement {
    /// Every sample and statistic, in the form of a [`Comparison`] of one.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn to_json(&self) -> String {
        json(std::slice::from_ref(self))
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    ///
    /// # Errors
    /// If the text is not one measurement, or is of a newer format than this version knows.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let only = <[Self; 1]>::try_from(Comparison::from_json(text)?.measurements);
        only.map(|[measurement]| measurement).map_err(|all| {
            let count = all.len();
            Error::report(format!("it holds {count} measurements: read it as a Comparison"))
        })
    }

    /// A line for each metric and each warning. An unavailable metric has blanks for figures.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn to_csv(&self) -> String {
        csv(std::slice::from_ref(self))
    }
}

impl Comparison {
    /// Every sample and statistic.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn to_json(&self) -> String {
        json(&self.measurements)
    }

    /// Reads what [`to_json`](Self::to_json) or [`Measurement::to_json`] wrote.
    ///
    /// # Errors
    /// If the text holds no measurements, or is of a newer format than this version knows.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn from_json(text: &str) -> Result<Self, Error> {
        read_versioned(text, VERSION)
    }

    /// As [`Measurement::to_csv`], for one function after another.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn to_csv(&self) -> String {
        csv(&self.measurements)
    }
}

#[cfg_attr(not(feature = "recording"), inline)]
fn json(measurements: &[Measurement]) -> String {
    #[derive(Serialize)]
    struct Stored<'a> {
        version: u32,
        measurements: &'a [Measurement],
    }
    // Plain data with string keys always serialises.
    serde_json::to_string(&Stored { version: VERSION, measurements }).unwrap_or_default()
}

#[cfg_attr(not(feature = "recording"), inline)]
fn csv(measurements: &[Measurement]) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing lines of one length to a vector cannot fail.
    let _ = writer.write_record(HEADINGS);
    for measurement in measurements {
        let warning = |text: &String| Metric {
            name: "warning".to_owned(),
            note: Some(text.clone()),
            ..Metric::default()
        };
        let warnings: Vec<_> = measurement.warnings.iter().map(warning).collect();
        for metric in measurement.metrics.iter().chain(&warnings) {
            let _ = writer.write_record(line(measurement, metric));
        }
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

#[cfg_attr(not(feature = "recording"), inline)]
fn line(measurement: &Measurement, metric: &Metric) -> [String; HEADINGS.len()] {
    let safe = |text: Option<&String>| text.map(|text| spreadsheet_safe(text)).unwrap_or_default();
    let figures = metric.statistics.map(|it| [it.mean, it.median, it.min, it.max, it.std_dev]);
    let [mean, median, min, max, std_dev] =
        figures.map(|figures| figures.map(|figure| figure.to_string())).unwrap_or_default();
    let text = metric.typical().filter(|value| value.number().is_none());
    [
        spreadsheet_safe(&measurement.name),
        spreadsheet_safe(&metric.name),
        spreadsheet_safe(&metric.device),
        metric.samples.first().map_or("", Value::unit).to_owned(),
        metric.covers.to_string(),
        measurement.calls.len().to_string(),
        measurement.calls.iter().map(|&calls| u128::from(calls)).sum::<u128>().to_string(),
        mean,
        median,
        min,
        max,
        std_dev,
        text.as_ref().map(values::exact).unwrap_or_default(),
        metric.counted_share.map(|share| share.to_string()).unwrap_or_default(),
        safe(metric.unavailable.as_ref().map(|why| &why.reason)),
        safe(metric.unavailable.as_ref().map(|why| &why.remedy)),
        safe(metric.note.as_ref()),
    ]
}
