//! What a page's timeline draws: some values over the whole run, and all that ran around each slow call.
//!
//! Its size is bounded however long the trace is, because time is cut into a fixed number of steps.

mod around;
mod steps;
mod whole_run;

use anyhow::Result;
use serde::Serialize;

use super::execution::Axis;
use super::graph::Graph;
use super::slowest::SlowCall;
use crate::trace::Trace;

#[derive(Serialize)]
pub struct Timeline {
    /// As `--from` counts.
    from_ns: u64,
    to_ns: u64,
    charts: Vec<whole_run::Chart>,
    /// The counters for which there is no room.
    more_charts: usize,
    /// In the order of the slow calls.
    calls: Vec<around::Surroundings>,
}

pub fn of(graph: &Graph, trace: &mut Trace, slowest: &[SlowCall], axis: Axis) -> Result<Timeline> {
    let mut charts = whole_run::latencies(graph, slowest);
    let (values, more_charts) = whole_run::counters_and_memory(graph, trace);
    charts.extend(values);
    let calls = slowest.iter().map(|call| around::of(graph, call.span, axis, &mut trace.arguments));
    Ok(Timeline {
        from_ns: axis.since_origin(graph.start),
        to_ns: axis.since_origin(graph.end),
        charts,
        more_charts,
        calls: calls.collect::<Result<_>>()?,
    })
}
