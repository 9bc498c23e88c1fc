//! The report as one rectangular CSV.

use super::{CounterRow, Holder, Kernel, Number, Report, Row};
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
    ("variant", |row| row.variant.as_deref().map(spreadsheet_safe)),
    ("count", |row| given(row.count)),
    ("total_ns", |row| given(row.total_ns)),
    ("self_ns", |row| given(row.self_ns)),
    ("min_ns", |row| given(row.min_ns)),
    ("mean_ns", |row| given(row.mean_ns)),
    ("p50_ns", |row| given(row.p50_ns)),
    ("p90_ns", |row| given(row.p90_ns)),
    ("p99_ns", |row| given(row.p99_ns)),
    ("max_ns", |row| given(row.max_ns)),
    ("gpu_ns", |row| given(row.gpu_ns?)),
    ("gpu_self_ns", |row| given(row.gpu_self_ns?)),
    ("elapsed_ns", |row| given(row.elapsed_ns?)),
    ("waited_ns", |row| given(row.waited_ns)),
    ("dependency_wait_ns", |row| given(row.queue?.dependency_wait_ns)),
    ("worker_wait_ns", |row| given(row.queue?.worker_wait_ns)),
    ("flops", |row| given(row.flops?)),
    ("bytes", |row| given(row.bytes?)),
    ("flops_per_s", |row| given(row.flops_per_s?)),
    ("bytes_per_s", |row| given(row.bytes_per_s?)),
];

/// These columns come last, so that a script which counts columns finds the others where they have always been.
const OPERATOR_LAST: &[Field<Row>] = &[
    ("all_threads_ns", |row| given(row.all_threads_ns?)),
    ("p999_ns", |row| given(row.p999_ns)),
    ("latency_p50_ns", |row| given(row.latency.as_ref()?.p50_ns)),
    ("latency_p90_ns", |row| given(row.latency.as_ref()?.p90_ns)),
    ("latency_p99_ns", |row| given(row.latency.as_ref()?.p99_ns)),
    ("latency_p999_ns", |row| given(row.latency.as_ref()?.p999_ns)),
    ("latency_max_ns", |row| given(row.latency.as_ref()?.max_ns)),
    ("untimed", |row| given(row.estimate?.untimed)),
    ("total_error_ns", |row| given(row.estimate?.total_error_ns)),
    ("self_error_ns", |row| given(row.estimate?.self_error_ns)),
];

/// Only a report with samples has these, after all the others.
#[cfg(feature = "samples")]
const SAMPLED: &[Field<Row>] = &[
    ("on_cpu_ns", |row| given(row.sampled.as_ref()?.on_cpu_ns)),
    ("asleep_ns", |row| given(row.sampled.as_ref()?.asleep_ns)),
    ("preempted_ns", |row| given(row.sampled.as_ref()?.preempted_ns)),
    ("samples", |row| given(row.sampled.as_ref()?.samples)),
    ("on_cpu_flops_per_s", |row| given(row.sampled.as_ref()?.on_cpu_flops_per_s?)),
    ("on_cpu_bytes_per_s", |row| given(row.sampled.as_ref()?.on_cpu_bytes_per_s?)),
];
#[cfg(not(feature = "samples"))]
const SAMPLED: &[Field<Row>] = &[];

/// The columns of `OPERATOR` that a kernel's line has.
const KERNEL_COLUMNS: [&str; 5] = ["count", "total_ns", "min_ns", "max_ns", "bytes"];

const COUNTER: &[Field<CounterRow>] = &[
    ("updates", |counter| given(counter.updates)),
    ("last", |counter| finite(counter.last)),
    ("min", |counter| finite(counter.min)),
    ("max", |counter| finite(counter.max)),
    ("mean", |counter| finite(counter.mean)),
];

const HOLDER: &[Field<Holder>] = &[
    ("path", |holder| given(spreadsheet_safe(&holder.path))),
    ("live_bytes", |holder| given(holder.live_bytes)),
    ("at_peak_bytes", |holder| given(holder.at_peak_bytes)),
    ("allocations", |holder| given(holder.allocations)),
];

/// What one line is about.
#[derive(Default)]
struct Line<'a> {
    row: Option<&'a Row>,
    self_percent: Option<f64>,
    counter: Option<&'a CounterRow>,
    holder: Option<&'a Holder>,
    /// The age of an open scope. It is written in the column `elapsed_ns`.
    age_ns: Option<u64>,
}

fn headings<T>(fields: &'static [Field<T>]) -> impl Iterator<Item = &'static str> {
    fields.iter().map(|field| field.0)
}

fn cells<T>(fields: &'static [Field<T>], item: Option<&T>) -> impl Iterator<Item = String> {
    fields.iter().map(move |(_, cell)| item.and_then(cell).unwrap_or_default())
}

impl Report {
    /// A line for each operator, counter, kernel, holder of memory and warning; the column `kind`
    /// says which. An unfinished report also has one for each open scope. Text that a spreadsheet would run as a formula gets an apostrophe before it.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let first = ["name", "domain", "kind"]
            .into_iter()
            .chain(headings(OPERATOR))
            .chain(["self_percent"]);
        let fixed = first.chain(headings(COUNTER)).chain(headings(HOLDER)).map(str::to_owned);
        let metrics = self.metric_columns();
        // Writing lines of one length to a vector cannot fail.
        let all = fixed.chain(metrics.iter().map(|metric| metric.csv_heading()));
        let sampled = if self.has_samples() { SAMPLED } else { &[] };
        let last = headings(OPERATOR_LAST).chain(headings(sampled));
        let _ = writer.write_record(all.chain(last.map(str::to_owned)));
        let mut write = |name: &str, domain: &str, kind: &str, line: Line<'_>| {
            let is_blank = |column: &str| kind == "kernel" && !KERNEL_COLUMNS.contains(&column);
            let figures = headings(OPERATOR).zip(cells(OPERATOR, line.row));
            let figures = figures.map(|(column, cell)| match line.age_ns {
                Some(age_ns) if column == "elapsed_ns" => age_ns.to_string(),
                _ if is_blank(column) => String::new(),
                _ => cell,
            });
            let share = line.self_percent.map(|share| format!("{share:.3}")).unwrap_or_default();
            let first = [name, domain, kind]
                .map(spreadsheet_safe)
                .into_iter()
                .chain(figures)
                .chain([share]);
            let fixed = first.chain(cells(COUNTER, line.counter)).chain(cells(HOLDER, line.holder));
            let collected = metrics.iter().map(|metric| line.row?.exact_metric(metric));
            let operator = line.row.filter(|_| kind == "operator");
            let last = cells(OPERATOR_LAST, operator).chain(cells(sampled, operator));
            let _ = writer
                .write_record(fixed.chain(collected.map(Option::unwrap_or_default)).chain(last));
        };
        let all_self_ns = super::all_self_ns(self);
        for row in &self.rows {
            let self_percent = Some(100.0 * row.self_ns as f64 / all_self_ns);
            write(
                &row.name,
                &row.domain,
                "operator",
                Line { row: Some(row), self_percent, ..Line::default() },
            );
        }
        for counter in &self.counters {
            write(
                &counter.name,
                &counter.domain,
                "counter",
                Line { counter: Some(counter), ..Line::default() },
            );
        }
        for kernel in self.gpu.iter().flat_map(|gpu| &gpu.kernels) {
            let &Kernel { count, total_ns, min_ns, max_ns, bytes, .. } = kernel;
            let row = Row {
                count,
                total_ns,
                min_ns,
                max_ns,
                bytes: Some(bytes.into()),
                ..Row::default()
            };
            write(
                &kernel.name,
                &kernel.domain,
                "kernel",
                Line { row: Some(&row), ..Line::default() },
            );
        }
        for device in self.memory.iter().flat_map(|memory| &memory.devices) {
            for holder in &device.holders {
                write(
                    &holder.label(),
                    &device.device,
                    "memory",
                    Line { holder: Some(holder), ..Line::default() },
                );
            }
        }
        // Only an unfinished report lists open scopes, so that a finished report's CSV gains no new kind of line.
        for (_, scope) in
            super::open::depth_first(&self.open).into_iter().filter(|_| self.unfinished)
        {
            write(
                &scope.name,
                &scope.domain,
                "open",
                Line { age_ns: Some(scope.age_ns), ..Line::default() },
            );
        }
        let failures =
            self.memory.iter().flat_map(|memory| &memory.failures).map(ToString::to_string);
        failures
            .chain(super::cautions(self))
            .for_each(|caution| write(&caution, "", "warning", Line::default()));
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }
}
