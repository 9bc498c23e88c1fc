//! Latency, counters and memory over the whole run.

use std::cmp::Reverse;

use indexmap::IndexSet;
use serde::Serialize;

use super::steps::{Range, Steps};
use crate::explain::graph::Graph;
use crate::explain::slowest::SlowCall;
use crate::read::Role;
use crate::trace::{ChartKind, Trace};

const STEPS: usize = 240;
const MOST_LATENCIES: usize = 4;
const MOST_VALUES: usize = 10;

#[derive(Serialize)]
pub struct Chart {
    name: String,
    kind: &'static str,
    /// For a latency, the median and the longest of the calls that began in each step.
    ranges: Vec<Range>,
}

fn steps(graph: &Graph) -> Steps {
    Steps { from: graph.start, to: graph.end, count: STEPS }
}

/// The charts of the operators that have a slow call, and of the outermost futures that took longest in all.
pub fn latencies(graph: &Graph, slowest: &[SlowCall]) -> Vec<Chart> {
    let finished = || {
        let labels = graph.indices().map(|span| (span, graph.label(span)));
        labels.filter(|(_, label)| label.role.is_call() && !label.is_unfinished)
    };
    let mut request_ns = vec![0_u64; graph.operators.len()];
    for (span, label) in finished() {
        if label.role == Role::Future && graph.parent(span).is_none() {
            let sum = &mut request_ns[label.operator as usize];
            *sum = sum.saturating_add(graph.span(span).duration());
        }
    }
    let requests = request_ns.into_iter().zip(0_u32..).filter(|&(ns, _)| ns > 0).max();
    let listed = slowest.iter().map(|call| graph.label(call.span).operator);
    let mut operators = IndexSet::<u32>::from_iter(listed.chain(requests.map(|(_, it)| it)));
    operators.truncate(MOST_LATENCIES);

    let mut durations = vec![vec![Vec::new(); STEPS]; operators.len()];
    for (span, label) in finished() {
        if let Some(chart) = operators.get_index_of(&label.operator) {
            let span = graph.span(span);
            durations[chart][steps(graph).of(span.start)].push(span.duration());
        }
    }
    let range = |mut durations: Vec<u64>| {
        let longest = *durations.iter().max()?;
        let middle = (durations.len() - 1) / 2;
        Some((*durations.select_nth_unstable(middle).1 as f64, longest as f64))
    };
    let chart = |(operator, durations): (u32, Vec<Vec<u64>>)| Chart {
        name: graph.operators[operator as usize].name.clone(),
        kind: "latency",
        ranges: durations.into_iter().map(range).collect(),
    };
    operators.into_iter().zip(durations).map(chart).collect()
}

/// The charts of each device's memory and of the counters that changed most often, and the number of those left out.
pub fn counters_and_memory(graph: &Graph, trace: &mut Trace) -> (Vec<Chart>, usize) {
    let whole = graph.spans.first().map(|span| graph.tracks[span.track as usize].process);
    let Trace { points, charts, tables, .. } = trace;
    points.retain(|point| {
        let process = &tables.processes[charts[point.chart as usize].process as usize];
        Some(process.whole) == whole && point.time <= graph.end && point.value.as_f64().is_finite()
    });
    points.sort_by_key(|point| (point.chart, point.time));
    let mut all = Vec::from_iter(points.chunk_by(|a, b| a.chart == b.chart));
    let is_counter = |chart: u32| charts[chart as usize].kind == ChartKind::Counter;
    all.sort_by_key(|points| (is_counter(points[0].chart), Reverse(points.len())));
    let shown = all.iter().take(MOST_VALUES).map(|points| Chart {
        name: charts[points[0].chart as usize].name.clone(),
        kind: if is_counter(points[0].chart) { "counter" } else { "memory" },
        ranges: steps(graph).ranges(points.iter().map(|it| (it.time, it.value.as_f64()))),
    });
    (shown.collect(), all.len().saturating_sub(MOST_VALUES))
}
