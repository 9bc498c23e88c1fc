//! Attached collectors' metrics, as columns.

use super::grid::Grid;
use super::values::{self, Remarks};
use super::{Report, Row, RowMetric};
use crate::metric::Value;
use crate::text::spreadsheet_safe;

impl Row {
    /// The first collected metric with this name, on any device.
    pub fn metric(&self, name: &str) -> Option<&RowMetric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    fn metric_like(&self, other: &RowMetric) -> Option<&RowMetric> {
        self.metrics.iter().find(|metric| metric.is_like(other))
    }

    /// The row's cell in the CSV column of the metric `column`.
    pub(super) fn exact_metric(&self, column: &RowMetric) -> Option<String> {
        self.metric_like(column)?.value.as_ref().map(values::exact)
    }
}

impl RowMetric {
    fn label(&self) -> String {
        values::label(&self.name, &self.device)
    }

    /// The heading of the metric's CSV column. The prefix keeps it apart from the report's own columns.
    pub(super) fn csv_heading(&self) -> String {
        spreadsheet_safe(&format!("metric:{}", self.label()))
    }

    fn cell(&self) -> String {
        let is_partial = self.missed > 0 && self.value.is_some();
        values::cell(self.value.as_ref(), self.counted_share) + if is_partial { "*" } else { "" }
    }
}

impl Report {
    /// One metric of each name and device, in the order of their first rows.
    pub(super) fn metric_columns(&self) -> Vec<&RowMetric> {
        let mut columns: Vec<&RowMetric> = Vec::new();
        for metric in self.rows.iter().flat_map(|row| &row.metrics) {
            if !columns.iter().any(|column| column.is_like(metric)) {
                columns.push(metric);
            }
        }
        columns
    }

    pub(super) fn collected(&self) -> Grid {
        let (rows, mut grid) = self.section("Collected", |row| !row.metrics.is_empty());
        grid.figures("Count", 2, rows.iter().map(|row| row.count.to_string()));
        for column in self.metric_columns() {
            let cells = rows.iter().map(|row| row.metric_like(column).map(RowMetric::cell));
            let is_mean = matches!(column.value, Some(Value::Ratio(_) | Value::Percent(_)));
            let heading = column.label() + if is_mean && !column.is_peak { ", mean" } else { "" };
            grid.figures(&heading, 1, cells.map(Option::unwrap_or_default));
        }
        grid
    }

    pub(super) fn metric_remarks(&self) -> impl Iterator<Item = String> {
        let mut remarks = Remarks::default();
        for metric in self.rows.iter().flat_map(|row| &row.metrics) {
            let (label, why) = (metric.label(), metric.unavailable.as_ref());
            let (wholly, partly) = if metric.value.is_none() { (why, None) } else { (None, why) };
            remarks.add(&label, wholly, metric.counted_share, metric.note.as_ref());
            let partly = partly.map(|why| format!("* marks a figure that lacks some calls: {why}"));
            remarks.add(&label, None, None, partly.as_ref());
        }
        remarks.sentences()
    }
}
