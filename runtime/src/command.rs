//! What the `opscope` command shares with the runtime. It is not public: the command pins this
//! crate's exact version.

use std::fmt;

use crate::catalog::{self, Name, names};
use crate::report::grid::{self, Grid};
use crate::report::{Column, Gpu, Kernel, Memory, Row, units};
use crate::{Error, Number, Report, limits, text};

pub use catalog::paths::fold;
pub use names::{CUSTOM_DOMAIN, DEFAULT_DOMAIN};

pub const OWN_DOMAIN: &str = names::OWN_DOMAIN;
pub const TRACE_VERSION: u32 = crate::trace::VERSION;
pub const PATHS: usize = limits::PATHS;
pub const PATH_DEPTH: u16 = limits::PATH_DEPTH;
pub const STACK_DEPTH: usize = limits::STACK_DEPTH;

/// Counts `calls` calls of `ns` each. Total and self time are the caller's to add.
#[inline]
pub fn add_calls(row: &mut Row, ns: u64, calls: u64) {
    row.min_ns = if row.count == 0 { ns } else { row.min_ns.min(ns) };
    row.max_ns = row.max_ns.max(ns);
    row.count += calls;
    row.sum_ns = row.sum_ns.saturating_add(ns.saturating_mul(calls));
    row.histogram.add(ns, calls);
}

/// Works out the mean, the percentiles and the rates.
pub fn derive(row: &mut Row) {
    row.derive();
}

pub fn add_kernel_run(kernel: &mut Kernel, ns: u64, bytes: u64) {
    kernel.add(&Kernel {
        count: 1,
        total_ns: ns,
        min_ns: ns,
        max_ns: ns,
        bytes,
        ..Kernel::default()
    });
}

/// Sorts the kernels, and works out the devices' shares.
pub fn derive_gpu(gpu: &mut Gpu) {
    gpu.derive();
}

pub fn merge_memory(memory: &mut Memory, other: &Memory) {
    memory.merge(other);
}

pub fn column_names() -> impl Iterator<Item = &'static str> {
    Column::names()
}

/// What shares of self time are shares of.
pub fn all_self_ns(report: &Report) -> f64 {
    report.all_self_ns()
}

/// Leaves rows out, without changing the others' shares of self time.
pub fn retain_rows(report: &mut Report, mut keep: impl FnMut(&Row) -> bool) {
    report.rows.retain(|row| {
        let hidden_ns = &mut report.hidden_self_ns;
        keep(row) || {
            *hidden_ns = hidden_ns.saturating_add(row.self_ns);
            false
        }
    });
}

/// The loss and the warnings, as sentences.
pub fn cautions(report: &Report) -> impl Iterator<Item = String> {
    report.cautions()
}

/// From a domain, a name, a module and a variant to what tables show.
pub fn labeller(
    report: &Report,
) -> impl Fn(&str, &str, &Option<String>, &Option<String>) -> String {
    report.labeller()
}

/// From `OPSCOPE_FILTER`'s globs to a test of a domain and a name.
pub fn filter(globs: &str) -> Result<impl Fn(&str, &str) -> bool + use<>, Error> {
    let filter = catalog::Filter::parse(globs)?;
    Ok(move |domain: &str, name: &str| filter.accepts(&Name::plain(domain, name)))
}

/// Writes a blank line and a table, of which the first `texts` columns are not figures.
pub fn write_table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    headings: [&str; N],
    texts: usize,
    lines: &[[String; N]],
) -> fmt::Result {
    let mut table = Grid::default();
    for (index, heading) in headings.into_iter().enumerate() {
        let cells = lines.iter().map(|line| line[index].clone());
        if index < texts {
            table.text(heading, index as u8, cells);
        } else {
            table.figures(heading, 0, cells);
        }
    }
    table.write(f, grid::width(f))
}

pub fn extremes(least: Number, greatest: Number, value: Number) -> (Number, Number) {
    (least.min(value), greatest.max(value))
}

pub fn time(ns: u64) -> String {
    units::time(ns)
}

pub fn bytes(count: u64) -> String {
    units::bytes(count.into())
}

pub fn printable(text: &str) -> String {
    text::printable(text)
}

pub fn with_variant(name: String, variant: &Option<String>) -> String {
    text::with_variant(name, variant.as_deref())
}

pub fn with_module(name: &str, module: &str) -> String {
    text::with_module(name, module)
}
