//! Collectors' values, for people.

use std::fmt;

use super::{Number, units};
use crate::metric::{Covers, Unavailable, Value, least_share};

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.number().unwrap_or(0.0).abs();
        let plain = || {
            let rounded = format!("{size:.2e}").parse().unwrap_or(size);
            units::number(Number::Float(if size < 100.0 { rounded } else { size.round() }))
        };
        let text = match self {
            Self::Text(text) => return f.pad(text),
            Self::Duration(_) if size < 999.5 => plain() + " ns",
            Self::Duration(_) => units::time(size.round() as u64),
            Self::Count(_) if size < 1e6 => plain(),
            Self::Count(_) => units::metric(size, ""),
            Self::Bytes(_) if size < 999.5 => plain() + " B",
            Self::Bytes(_) => units::bytes(size.round() as u128),
            Self::Ratio(_) => plain(),
            Self::Percent(_) => plain() + "%",
        };
        f.pad(&if self.number() < Some(0.0) { format!("-{text}") } else { text })
    }
}

impl fmt::Display for Covers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unstated => "",
            Self::Elapsed => "elapsed",
            Self::CallingThread => "calling thread",
            Self::AllThreads => "all threads",
            Self::Stream => "stream",
        })
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.reason, self.remedy)
    }
}

/// A metric's name, with its device unless that is the host.
pub(crate) fn label(name: &str, device: &str) -> String {
    if device == "host" { name.to_owned() } else { format!("{name} ({device})") }
}

/// A table's cell. An estimate has a `~` before it.
pub(crate) fn cell(value: Option<&Value>, counted_share: Option<f64>) -> String {
    let mark = if counted_share.is_some() { "~" } else { "" };
    value.map_or_else(|| "unavailable".to_owned(), |value| format!("{mark}{value}"))
}

/// A CSV's cell: every digit, and no unit.
pub(crate) fn exact(value: &Value) -> String {
    match value {
        Value::Text(text) => crate::text::spreadsheet_safe(text),
        _ => value.number().unwrap_or(0.0).to_string(),
    }
}

/// The remarks that are printed below a table of metrics. Metrics that have the same remark share one sentence.
#[derive(Default)]
pub(crate) struct Remarks {
    /// Each remark, with the labels of the metrics that it applies to. `None` stands for the remark on estimates.
    remarks: Vec<(Option<String>, Vec<String>)>,
    least_share: Option<f64>,
}

impl Remarks {
    pub(crate) fn add(
        &mut self,
        label: &str,
        unavailable: Option<&Unavailable>,
        counted_share: Option<f64>,
        note: Option<&String>,
    ) {
        self.least_share = least_share(self.least_share, counted_share);
        let worded = [unavailable.map(|why| format!("unavailable: {why}")), note.cloned()];
        for remark in worded.into_iter().flatten().map(Some).chain(counted_share.map(|_| None)) {
            match self.remarks.iter_mut().find(|(known, _)| *known == remark) {
                Some((_, labels)) if labels.iter().any(|known| known == label) => {}
                Some((_, labels)) => labels.push(label.to_owned()),
                None => self.remarks.push((remark, vec![label.to_owned()])),
            }
        }
    }

    pub(crate) fn sentences(self) -> impl Iterator<Item = String> {
        let least = (self.least_share.unwrap_or(1.0) * 100.0).floor();
        let scaled = move || format!("~ marks an estimate, from as little as {least}% of the time");
        self.remarks.into_iter().map(move |(remark, labels)| {
            format!("{}: {}", labels.join(", "), remark.unwrap_or_else(scaled))
        })
    }
}
