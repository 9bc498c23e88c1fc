//! The report as one rectangular CSV.

use super::{CounterRow, Number, Report, Row};
use crate::text::spreadsheet_safe;

type Field<T> = (&'static str, fn(&T) -> Option<String>);

fn given(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

fn finite(value: Number) -> Option<String> {
    value.is_finite().then(|| value.to_string())
}

const OPERATOR: &[Field<Row>] = &[
    ("module", |row| row.module.as_deref().map(spreadsheet_safe)),
    ("count", |row| given(row.count)),
    ("total_ns", |row| given(row.total_ns)),
    ("self_ns", |row| given(row.self_ns)),
    ("min_ns", |row| given(row.min_ns)),
    ("mean_ns", |row| given(row.mean_ns)),
    ("p50_ns", |row| given(row.p50_ns)),
    ("p90_ns", |row| given(row.p90_ns)),
    ("p99_ns", |row| given(row.p99_ns)),
    ("max_ns", |row| given(row.max_ns)),
    ("elapsed_ns", |row| given(row.elapsed_ns?)),
    ("waited_ns", |row| given(row.waited_ns)),
    ("dependency_wait_ns", |row| given(row.queue?.dependency_wait_ns)),
    ("worker_wait_ns", |row| given(row.queue?.worker_wait_ns)),
    ("flops", |row| given(row.flops?)),
    ("bytes", |row| given(row.bytes?)),
    ("flops_per_s", |row| given(row.flops_per_s?)),
    ("bytes_per_s", |row| given(row.bytes_per_s?)),
];

const COUNTER: &[Field<CounterRow>] = &[
    ("updates", |counter| given(counter.updates)),
    ("last", |counter| finite(counter.last)),
    ("min", |counter| finite(counter.min)),
    ("max", |counter| finite(counter.max)),
    ("mean", |counter| finite(counter.mean)),
];

fn cells<T>(fields: &'static [Field<T>], item: Option<&T>) -> impl Iterator<Item = String> {
    fields.iter().map(move |(_, cell)| item.and_then(cell).unwrap_or_default())
}

impl Report {
    /// A line for each operator, counter and warning; the column `kind` says which. Text that a
    /// spreadsheet would run as a formula gets an apostrophe before it.
    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let headings =
            ["name", "domain", "kind"].into_iter().chain(OPERATOR.iter().map(|field| field.0));
        let headings = headings.chain(["self_percent"]).chain(COUNTER.iter().map(|field| field.0));
        // Writing lines of one length to a vector cannot fail.
        let _ = writer.write_record(headings);
        let all_self_ns = self.all_self_ns();
        let mut line = |name: &str, domain: &str, kind: &str, row: Option<&Row>, counter| {
            let share = row.map(|row| format!("{:.3}", 100.0 * row.self_ns as f64 / all_self_ns));
            let start =
                [name, domain, kind].map(spreadsheet_safe).into_iter().chain(cells(OPERATOR, row));
            let _ = writer.write_record(
                start.chain([share.unwrap_or_default()]).chain(cells(COUNTER, counter)),
            );
        };
        self.rows.iter().for_each(|row| line(&row.name, &row.domain, "operator", Some(row), None));
        self.counters
            .iter()
            .for_each(|row| line(&row.name, &row.domain, "counter", None, Some(row)));
        self.cautions().for_each(|caution| line(&caution, "", "warning", None, None));
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }
}
