//! The threads, the streams and the queues around one call.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;

use super::steps::Steps;
use crate::explain::arguments::{arguments, spelled};
use crate::explain::execution::Axis;
use crate::explain::graph::Graph;
use crate::explain::phrases::cut;
use crate::read::{ArgumentReader, Role, Window};

/// Spans are placed in so many steps, and one that is shorter than a step is not drawn by itself.
const STEPS: usize = 1000;
const QUEUE_STEPS: usize = 200;
const MOST_LANES: usize = 16;
/// The spans that are drawn, and how many of those have their arguments.
const MOST_BARS: usize = 500;
const MOST_WITH_ARGUMENTS: usize = 100;
/// The most lines in one lane.
const MOST_LEVELS: usize = 16;
/// The spans round the chosen call that keep their lines in a deep stack.
const CALLERS_KEPT: usize = 2;
const MOST_CHARS: usize = 160;

#[derive(Serialize)]
pub struct Surroundings {
    /// As `--from` counts.
    from_ns: u64,
    to_ns: u64,
    names: Vec<String>,
    lanes: Vec<Lane>,
    queues: Vec<Queue>,
    /// The spans and the lanes that are in this time, and not drawn.
    more_spans: usize,
    more_lanes: usize,
}

/// A thread or a stream, or all the calls that hold no thread.
#[derive(Serialize)]
struct Lane {
    name: String,
    bars: Vec<Bar>,
    /// The stretches of steps in which any span was open, drawn or not.
    busy: Vec<(usize, usize)>,
}

/// A span. It is stored as an array, which is far shorter than an object.
#[derive(Serialize)]
struct Bar(
    /// The index of its name, and its level in its lane.
    usize,
    usize,
    /// Its start, from that of the surroundings, and its duration.
    i64,
    u64,
    /// `call`, `under` or `other`.
    &'static str,
    /// What it is, if it is no plain call.
    &'static str,
    /// How long it was queued before its start.
    u64,
    /// Its arguments.
    String,
);

#[derive(Serialize)]
struct Queue {
    name: &'static str,
    /// The most that waited at once in each step.
    lengths: Vec<u32>,
}

/// A span's relation to the chosen call. An earlier one is drawn first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Call,
    Under,
    Other,
}

/// The index of a track, or `None` for the lane of the calls that hold no thread.
type LaneId = Option<u32>;

pub fn of(
    graph: &Graph,
    call: u32,
    axis: Axis,
    saved: &mut ArgumentReader,
) -> Result<Surroundings> {
    let relations = relations(graph, call);
    let window = window(graph, call, &relations);
    let steps = Steps { from: window.from, to: window.to, count: STEPS };
    let mut by_lane = BTreeMap::<LaneId, Vec<u32>>::new();
    for index in graph.indices() {
        let span = graph.span(index);
        if index == call || window.overlaps(span.start, span.end) {
            let lane = graph.role(index).is_on_track().then_some(span.track);
            by_lane.entry(lane).or_default().push(index);
        }
    }
    let all_spans: usize = by_lane.values().map(Vec::len).sum();
    let length = |index: u32| window.length_inside(graph.span(index).start, graph.span(index).end);
    let mut lanes = Vec::from_iter(by_lane);
    lanes.sort_by_cached_key(|(_, spans)| {
        let nearest = spans.iter().map(|&it| relations[it as usize]).min();
        (nearest, Reverse(spans.iter().map(|&it| length(it)).fold(0, u64::saturating_add)))
    });
    let more_lanes = lanes.len().saturating_sub(MOST_LANES);
    lanes.truncate(MOST_LANES);
    lanes.sort_by_key(|&(lane, _)| lane);

    let step_ns = window.to.abs_diff(window.from) / STEPS as u64;
    let mut chosen = Vec::new();
    for (lane, spans) in &lanes {
        let mut wide = spans.clone();
        wide.retain(|&it| it == call || length(it) >= step_ns);
        let levels = match lane {
            Some(_) => nest(graph, &wide, call),
            None => pack(graph, wide, |it| (relations[it as usize], Reverse(length(it)))),
        };
        chosen.extend(levels.into_iter().map(|(span, level)| (span, level, *lane)));
    }
    chosen.sort_by_key(|&(span, ..)| (span != call, Reverse(length(span))));
    chosen.truncate(MOST_BARS);

    let mut names = IndexSet::new();
    let mut bars = BTreeMap::<LaneId, Vec<Bar>>::new();
    for (place, &(index, level, lane)) in chosen.iter().enumerate() {
        let span = graph.span(index);
        let args = if place < MOST_WITH_ARGUMENTS {
            cut(&spelled(&arguments(saved, span.event, graph.is_own)?), MOST_CHARS)
        } else {
            String::new()
        };
        bars.entry(lane).or_default().push(Bar(
            names.insert_full(cut(&graph.operator(index).name, MOST_CHARS)).0,
            level,
            span.start.saturating_sub(window.from),
            span.duration(),
            ["call", "under", "other"][relations[index as usize] as usize],
            what_it_is(graph, index),
            waits(graph, index).map(|(_, from, to)| to.abs_diff(from)).sum(),
            args,
        ));
    }
    let lane = |(id, spans): (LaneId, Vec<u32>)| Lane {
        name: id.map_or("In flight".to_owned(), |it| graph.tracks[it as usize].name.clone()),
        bars: bars.remove(&id).unwrap_or_default(),
        busy: if id.is_some() { busy_steps(graph, &spans, steps) } else { Vec::new() },
    };
    Ok(Surroundings {
        from_ns: axis.since_origin(window.from),
        to_ns: axis.since_origin(window.to),
        lanes: lanes.into_iter().map(lane).collect(),
        names: names.into_iter().collect(),
        queues: queues(graph, Steps { count: QUEUE_STEPS, ..steps }),
        more_spans: all_spans - chosen.len(),
        more_lanes,
    })
}

/// By span.
fn relations(graph: &Graph, call: u32) -> Vec<Relation> {
    let mut relations = vec![Relation::Other; graph.spans.len()];
    relations[call as usize] = Relation::Call;
    for &span in &graph.top_down {
        if graph.parent(span).is_some_and(|it| relations[it as usize] != Relation::Other) {
            relations[span as usize] = Relation::Under;
        }
    }
    relations
}

/// The call and the work under it, and a quarter as much again on each side.
fn window(graph: &Graph, call: u32, relations: &[Relation]) -> Window {
    let is_own = |&span: &u32| {
        relations[span as usize] == Relation::Under && !graph.label(span).is_unfinished
    };
    let ends = graph.indices().filter(is_own).map(|span| graph.span(span).end);
    let (start, end) = (graph.span(call).start, ends.fold(graph.span(call).end, i64::max));
    let margin = (end.abs_diff(start) / 4).max(1);
    Window {
        from: start.saturating_sub_unsigned(margin).max(graph.start),
        to: end.saturating_add_unsigned(margin).min(graph.end),
    }
}

/// Gives each of a track's spans, which are in the order of their starts, its depth. In a deep stack the spans that
/// enclose the chosen call give way to those inside it.
fn nest(graph: &Graph, spans: &[u32], call: u32) -> Vec<(u32, usize)> {
    let mut open_ends = Vec::<i64>::new();
    let mut depths = Vec::new();
    for &index in spans {
        let span = graph.span(index);
        while open_ends.pop_if(|end| *end <= span.start).is_some() {}
        depths.push((index, open_ends.len()));
        open_ends.push(span.end);
    }
    let call_depth = depths.iter().find(|&&(span, _)| span == call).map_or(0, |it| it.1);
    let all_levels = depths.iter().map(|it| it.1 + 1).max().unwrap_or(0);
    let skipped =
        call_depth.saturating_sub(CALLERS_KEPT).min(all_levels.saturating_sub(MOST_LEVELS));
    let levels = depths.into_iter().filter_map(|(span, it)| Some((span, it.checked_sub(skipped)?)));
    levels.filter(|&(_, level)| level < MOST_LEVELS).collect()
}

/// Puts each span, those with the least key first, on the first line that has room for it.
fn pack<K: Ord>(graph: &Graph, mut spans: Vec<u32>, key: impl Fn(u32) -> K) -> Vec<(u32, usize)> {
    spans.sort_by_key(|&span| key(span));
    // For each line, the end of each span by its start.
    let mut lines = vec![BTreeMap::<i64, i64>::new(); MOST_LEVELS];
    let mut levels = Vec::new();
    for index in spans {
        let span = graph.span(index);
        let has_room = |line: &BTreeMap<i64, i64>| {
            line.range(..span.end).next_back().is_none_or(|(_, &end)| end <= span.start)
        };
        if let Some(level) = lines.iter().position(has_room) {
            lines[level].insert(span.start, span.end);
            levels.push((index, level));
        }
    }
    levels
}

fn busy_steps(graph: &Graph, spans: &[u32], steps: Steps) -> Vec<(usize, usize)> {
    let mut stretches = Vec::<(usize, usize)>::new();
    for span in spans.iter().map(|&it| graph.span(it)) {
        let (first, end) = (steps.of(span.start), steps.of(span.end) + 1);
        match stretches.last_mut() {
            Some((_, last_end)) if first <= *last_end => *last_end = end.max(*last_end),
            _ => stretches.push((first, end)),
        }
    }
    stretches
}

fn what_it_is(graph: &Graph, span: u32) -> &'static str {
    match graph.role(span) {
        _ if graph.label(span).is_unfinished => "open",
        Role::Wait | Role::Sync => "wait",
        Role::Poll => "poll",
        Role::Bound => "bound",
        _ => "",
    }
}

/// The queues that a span stood in before it began, each with the times between which it did.
fn waits(graph: &Graph, index: u32) -> impl Iterator<Item = (&'static str, i64, i64)> {
    let (start, role) = (graph.span(index).start, graph.role(index));
    let stays = match (graph.origin(index), graph.wake(index)) {
        (Some(launch), _) if role.is_on_gpu() => [Some(("the GPU", launch.pushed, start)), None],
        // A closure from `bind_each` is bound once, and then called many times.
        (Some(_), _) if role == Role::Bound => [None, None],
        (Some(job), _) => {
            [Some(("inputs", job.pushed, job.ready)), Some(("a worker", job.ready, start))]
        }
        (None, Some(wake)) => [Some(("the executor", wake.ready, start)), None],
        (None, None) => [None, None],
    };
    stays.into_iter().flatten().filter(|&(_, from, to)| from < to)
}

fn queues(graph: &Graph, steps: Steps) -> Vec<Queue> {
    let mut changes = BTreeMap::<_, Vec<(i64, i32)>>::new();
    for (name, from, to) in graph.indices().flat_map(|span| waits(graph, span)) {
        if from < steps.to && to > steps.from {
            changes.entry(name).or_default().extend([(from, 1), (to, -1)]);
        }
    }
    let queue = |(name, mut changes): (_, Vec<(i64, i32)>)| {
        changes.sort_unstable();
        let mut length = 0;
        let lengths = changes.into_iter().map(|(time, change)| {
            length += change;
            (time, f64::from(length))
        });
        let ranges = steps.ranges(lengths).into_iter();
        Queue { name, lengths: ranges.map(|it| it.map_or(0, |(_, most)| most as u32)).collect() }
    };
    changes.into_iter().map(queue).collect()
}
