//! Asks `explain` for the page's findings. An error here only tells the page why it has none.

use anyhow::{Result, bail, ensure};
use opscope_format::Report;
use opscope_format::report::all_calls;
use serde_json::Value;

use crate::explain::{self, Questions};
use crate::read::Source;
use crate::trace::{Inputs, Needs};
use crate::write::html::MOST_LINES;

pub const NO_TRACE: &str = "they need a trace: record one with OPSCOPE_TRACE=run.opscope, and run `opscope report run.opscope -o report.html`";

/// The most spans for which a page runs `explain`. It holds every span, so this many take it a few seconds and up to
/// 1.3 GB.
const MOST_SPANS: u128 = 5_000_000;
/// A pipe is kept in memory, because a temporary file could fail half-way and lose what was read.
const MOST_PIPED_BYTES: u64 = 64 << 20;

/// Lets `explain` read a pipe after the report has.
pub fn keep_pipes(sources: Vec<Source>) -> Result<Vec<Source>> {
    sources.into_iter().map(|source| source.rereadable_if_under(MOST_PIPED_BYTES)).collect()
}

/// `report` is that of the traces, and tells their size before they are read.
pub fn of(traces: &[Source], report: &Report, questions: &Questions) -> Result<Value> {
    ensure!(!traces.is_empty(), NO_TRACE);
    if let Some(pipe) = traces.iter().find(|trace| !trace.is_rereadable()) {
        bail!("{} cannot be read a second time: save it to a file, and give that", pipe.name);
    }
    let kernels = report.gpu.iter().flat_map(|gpu| &gpu.kernels);
    let runs: u128 = kernels.map(|kernel| u128::from(kernel.count)).sum();
    let spans = (all_calls(report) + runs).saturating_sub(report.lost.events.into());
    ensure!(
        spans <= MOST_SPANS,
        "{spans} calls are too many for a page to explain: run `opscope explain` on the trace"
    );
    explain::for_page(
        &Inputs::new(traces, &questions.window, Needs::Events)?,
        questions,
        MOST_LINES,
    )
}
