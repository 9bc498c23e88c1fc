//! Measurements as tables for a terminal.

use std::fmt;

use super::{Comparison, Measurement, Metric, Statistics, Value};
use crate::report::grid::{self, Grid};
use crate::report::values::{self, Remarks};

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, metrics) = (grid::width(f), self.metrics.iter());
        let heading = format!("{}: per call, over {}", self.name, self.extent());
        grid::write_wrapped(f, &heading, width)?;
        let figure = |pick: fn(Statistics) -> f64| {
            metrics.clone().map(move |metric| {
                let value = metric.samples.first().zip(metric.statistics);
                let value = value.map(|(sample, statistics)| sample.with(pick(statistics)));
                value.map(|it| values::cell(Some(&it), metric.counted_share)).unwrap_or_default()
            })
        };
        Grid::default()
            .text("Metric", 0, metrics.clone().map(label))
            .figures("Median", 0, metrics.clone().map(typical))
            .figures("Mean", 2, figure(|statistics| statistics.mean))
            .figures("Min", 3, figure(|statistics| statistics.min))
            .figures("Max", 4, figure(|statistics| statistics.max))
            .figures("Std dev", 1, figure(|statistics| statistics.std_dev))
            .text("Covers", 5, metrics.clone().map(|metric| metric.covers.to_string()))
            .write(f, width)?;
        write_remarks(f, std::slice::from_ref(self), width)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = grid::width(f);
        let heading = "Per call: median ± standard deviation, and the multiple of the first";
        grid::write_wrapped(f, heading, width)?;
        let mut rows: Vec<&Metric> = Vec::new();
        for metric in self.measurements.iter().flat_map(|measurement| &measurement.metrics) {
            if !rows.iter().any(|row| row.is_like(metric)) {
                rows.push(metric);
            }
        }
        let mut table = Grid::default();
        let names = rows.iter().copied().map(label);
        table.text("Metric", 0, names.chain(["repeats × calls".to_owned()]));
        for (index, measurement) in self.measurements.iter().enumerate() {
            let cells = rows.iter().map(|row| measurement.like(row).map(with_spread));
            let extent =
                format!("{} × {}", measurement.calls.len(), measurement.calls_per_repeat());
            table.figures(
                &measurement.name,
                0,
                cells.map(Option::unwrap_or_default).chain([extent]),
            );
            let multiple = |row: &&Metric| {
                let median = |of: &Measurement| Some(of.like(row)?.statistics?.median);
                let multiple = median(measurement)? / median(&self.measurements[0])?;
                (index > 0 && multiple.is_finite()).then(|| format!("{}×", Value::Ratio(multiple)))
            };
            table.figures("Ratio", 1, rows.iter().map(multiple).map(Option::unwrap_or_default));
        }
        table.text("Covers", 2, rows.iter().map(|row| row.covers.to_string())).write(f, width)?;
        write_remarks(f, &self.measurements, width)
    }
}

impl Metric {
    /// Whether the two metrics can share a line of the comparison table.
    fn is_like(&self, other: &Self) -> bool {
        let units = self.samples.first().zip(other.samples.first());
        (&self.name, &self.device, self.covers) == (&other.name, &other.device, other.covers)
            && units.is_none_or(|(own, others)| own.unit() == others.unit())
    }
}

impl Measurement {
    fn like(&self, other: &Metric) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.is_like(other))
    }

    fn calls_per_repeat(&self) -> String {
        match self.calls[..] {
            [first, .., last] if first != last => format!("{first}–{last}"),
            _ => self.calls.first().unwrap_or(&0).to_string(),
        }
    }

    fn extent(&self) -> String {
        let (repeats, calls) = (self.calls.len().to_string(), self.calls_per_repeat());
        let plural = |count: &str| if count == "1" { "" } else { "s" };
        format!("{repeats} repeat{} of {calls} call{}", plural(&repeats), plural(&calls))
    }
}

fn label(metric: &Metric) -> String {
    values::label(&metric.name, &metric.device)
}

fn typical(metric: &Metric) -> String {
    values::cell(metric.typical().as_ref(), metric.counted_share)
}

fn with_spread(metric: &Metric) -> String {
    match metric.samples.first().zip(metric.statistics.filter(|it| it.std_dev > 0.0)) {
        Some((sample, it)) => format!("{} ± {}", typical(metric), sample.with(it.std_dev)),
        None => typical(metric),
    }
}

fn write_remarks(f: &mut fmt::Formatter<'_>, all: &[Measurement], width: usize) -> fmt::Result {
    let mut remarks = Remarks::default();
    for it in all.iter().flat_map(|measurement| &measurement.metrics) {
        remarks.add(&label(it), it.unavailable.as_ref(), it.counted_share, it.note.as_ref());
    }
    let warnings = all.iter().flat_map(|measurement| {
        let name = if all.len() > 1 { format!("{}: ", measurement.name) } else { String::new() };
        measurement.warnings.iter().map(move |warning| format!("warning: {name}{warning}"))
    });
    for (index, sentence) in remarks.sentences().chain(warnings).enumerate() {
        f.write_str(if index == 0 { "\n" } else { "" })?;
        grid::write_wrapped(f, &sentence, width)?;
    }
    Ok(())
}
