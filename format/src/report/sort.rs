//! The order of rows.

use std::cmp::Ordering;
use std::str::FromStr;

use super::{Report, Row};
use crate::Error;
use crate::sorting::Arrange;

/// A column to sort by. It parses from its name in lower case, with `self` for self time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Column {
    Name,
    Domain,
    Count,
    Total,
    /// Also the order of the shares of self time.
    SelfTime,
    Min,
    Mean,
    P50,
    P90,
    P99,
    Max,
    GpuTotal,
    GpuSelfTime,
    Elapsed,
    Waited,
    DependencyWait,
    WorkerWait,
    FlopsPerSecond,
    BytesPerSecond,
    P999,
    /// The time in and under a row, on all threads.
    AllThreads,
    /// A future's 99th percentile from start to end.
    Latency,
}

/// The direction of a sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Least first.
    Ascending,
    /// Greatest first.
    Descending,
}

type Compare = fn(&Row, &Row) -> Ordering;

fn rates(left: Option<f64>, right: Option<f64>) -> Ordering {
    left.unwrap_or(0.0).total_cmp(&right.unwrap_or(0.0))
}

const COLUMNS: &[(&str, Column, Compare)] = &[
    ("name", Column::Name, |a, b| a.name.cmp(&b.name)),
    ("domain", Column::Domain, |a, b| a.domain.cmp(&b.domain)),
    ("count", Column::Count, |a, b| a.count.cmp(&b.count)),
    ("total", Column::Total, |a, b| a.total_ns.cmp(&b.total_ns)),
    ("self", Column::SelfTime, |a, b| a.self_ns.cmp(&b.self_ns)),
    ("all_threads", Column::AllThreads, |a, b| a.all_threads_ns.cmp(&b.all_threads_ns)),
    ("min", Column::Min, |a, b| a.min_ns.cmp(&b.min_ns)),
    ("mean", Column::Mean, |a, b| a.mean_ns.cmp(&b.mean_ns)),
    ("p50", Column::P50, |a, b| a.p50_ns.cmp(&b.p50_ns)),
    ("p90", Column::P90, |a, b| a.p90_ns.cmp(&b.p90_ns)),
    ("p99", Column::P99, |a, b| a.p99_ns.cmp(&b.p99_ns)),
    ("p999", Column::P999, |a, b| a.p999_ns.cmp(&b.p999_ns)),
    ("max", Column::Max, |a, b| a.max_ns.cmp(&b.max_ns)),
    ("gpu", Column::GpuTotal, |a, b| a.gpu_ns.cmp(&b.gpu_ns)),
    ("gpu_self", Column::GpuSelfTime, |a, b| a.gpu_self_ns.cmp(&b.gpu_self_ns)),
    ("elapsed", Column::Elapsed, |a, b| a.elapsed_ns.cmp(&b.elapsed_ns)),
    ("latency", Column::Latency, |a, b| {
        a.latency.as_ref().map(|it| it.p99_ns).cmp(&b.latency.as_ref().map(|it| it.p99_ns))
    }),
    ("waited", Column::Waited, |a, b| a.waited_ns.cmp(&b.waited_ns)),
    ("dependency_wait", Column::DependencyWait, |a, b| {
        a.queue.map(|q| q.dependency_wait_ns).cmp(&b.queue.map(|q| q.dependency_wait_ns))
    }),
    ("worker_wait", Column::WorkerWait, |a, b| {
        a.queue.map(|q| q.worker_wait_ns).cmp(&b.queue.map(|q| q.worker_wait_ns))
    }),
    ("flops_per_s", Column::FlopsPerSecond, |a, b| rates(a.flops_per_s, b.flops_per_s)),
    ("bytes_per_s", Column::BytesPerSecond, |a, b| rates(a.bytes_per_s, b.bytes_per_s)),
];

/// The names that a [`Column`] parses from.
pub fn column_names() -> impl Iterator<Item = &'static str> {
    COLUMNS.iter().map(|&(name, ..)| name)
}

/// Which of two rows comes first. Ties go by name.
pub(super) fn compare((column, order): (Column, Order), a: &Row, b: &Row) -> Ordering {
    let (first, second) = if order == Order::Ascending { (a, b) } else { (b, a) };
    let by_column = COLUMNS.iter().find(|entry| entry.1 == column);
    by_column
        .map_or(Ordering::Equal, |(.., compare)| compare(first, second))
        .then_with(|| (&a.name, &a.domain, &a.module).cmp(&(&b.name, &b.domain, &b.module)))
        .then_with(|| a.variant.cmp(&b.variant))
}

impl FromStr for Column {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = COLUMNS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, column, _)| column).ok_or_else(|| {
            let names: Vec<_> = column_names().collect();
            Error::setting("column", text, format!("one of {}", names.join(", ")))
        })
    }
}

impl Report {
    /// Sorts the rows, for every form of output. Ties go by name.
    ///
    /// ```
    /// use opscope::report::{Column, Order};
    ///
    /// let mut report = opscope::report();
    /// report.sort(Column::SelfTime, Order::Descending);
    /// report.sort("p99".parse()?, Order::Ascending);
    /// # Ok::<(), opscope::Error>(())
    /// ```
    pub fn sort(&mut self, column: Column, order: Order) {
        self.view.order = (column, order);
        self.rows.arrange_by(|a, b| compare((column, order), a, b));
    }
}
