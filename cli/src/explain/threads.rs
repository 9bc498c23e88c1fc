//! How busy each thread was, and on how many of them each operator ran at once.

use opscope_format::limits::PATH_DEPTH;
use opscope_format::names::IdMap;
use serde::Serialize;

use super::graph::Graph;
use super::union::Union;
use crate::read::NONE;

/// The times add up to the wall time of its process.
#[derive(Serialize)]
pub struct ThreadTimes {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    pub busy_ns: u64,
    /// In marked waits, and asleep in any other span.
    pub waiting_ns: u64,
    /// In spans that are no waits, if its switches were recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_ns: Option<u64>,
    pub idle_ns: u64,
}

#[derive(Serialize)]
pub struct Parallelism {
    pub name: String,
    pub domain: String,
    pub count: u64,
    /// The time in which any call of it was open.
    pub open_ns: u64,
    /// The time in which any call, or any work under one, had yet to end.
    pub end_to_end_ns: u64,
    /// The busy time in it and under it, on all threads.
    pub busy_ns: u64,
    /// `busy_ns` divided by `end_to_end_ns`: the mean number of threads that worked for it.
    pub parallelism: f64,
}

fn threads(graph: &Graph) -> impl Iterator<Item = usize> {
    (0..graph.tracks.len())
        .filter(|&it| graph.tracks[it].stream.is_none() && !graph.marks[it].is_empty())
}

/// The stretches in which a thread ran a span that is no wait.
fn busy_stretches(graph: &Graph, track: usize) -> impl Iterator<Item = (i64, i64, u32)> {
    let owned = graph.stretches(track).filter_map(|(from, to, owner)| Some((from, to, owner?)));
    owned.filter(|&(.., span)| !graph.role(span).is_wait())
}

/// The busiest first.
pub fn times(graph: &Graph, process: Option<&str>) -> Vec<ThreadTimes> {
    let describe = |track: usize| {
        let [mut busy_ns, mut waiting_ns, mut preempted_ns] = [0; 3];
        for (from, to, owner) in graph.stretches(track) {
            match owner.map(|span| graph.role(span).is_wait()) {
                Some(true) => waiting_ns += to.abs_diff(from),
                Some(false) => {
                    let (asleep, preempted) = graph.tracks[track].paused_ns((from, to));
                    busy_ns += to.abs_diff(from) - asleep - preempted;
                    waiting_ns += asleep;
                    preempted_ns += preempted;
                }
                None => {}
            }
        }
        let (name, process) = (graph.tracks[track].name.clone(), process.map(str::to_owned));
        ThreadTimes {
            name,
            process,
            busy_ns,
            waiting_ns,
            preempted_ns: graph.tracks[track].pauses.as_ref().map(|_| preempted_ns),
            idle_ns: graph.wall_ns() - busy_ns - waiting_ns - preempted_ns,
        }
    };
    let mut times = Vec::from_iter(threads(graph).map(describe));
    times.sort_by(|a, b| (b.busy_ns, &a.name).cmp(&(a.busy_ns, &b.name)));
    times
}

/// The distinct operators above a span, as a node in a tree. Recursion adds no node.
struct Callers {
    /// Each with its parent, its operator, and the busy time directly in it.
    nodes: Vec<(u32, u32, u64)>,
    children: IdMap<(u32, u32), u32>,
}

impl Callers {
    fn child(&mut self, parent: u32, operator: u32) -> u32 {
        if let Some(&known) = self.children.get(&(parent, operator)) {
            return known;
        }
        *self.children.entry((parent, operator)).or_insert_with(|| {
            let node = |index: u32| self.nodes.get(index as usize);
            let above = std::iter::successors(node(parent), |it| node(it.0));
            if above.enumerate().any(|(depth, it)| it.1 == operator || depth >= PATH_DEPTH.into()) {
                return parent;
            }
            self.nodes.push((parent, operator, 0));
            self.nodes.len() as u32 - 1
        })
    }
}

/// The busy time in and under each operator.
fn busy_by_operator(graph: &Graph) -> Vec<u64> {
    let mut callers = Callers { nodes: Vec::new(), children: IdMap::default() };
    let mut nodes = vec![NONE; graph.spans.len()];
    for &span in &graph.top_down {
        let above = graph.parent(span).map_or(NONE, |it| nodes[it as usize]);
        nodes[span as usize] = callers.child(above, graph.label(span).operator);
    }
    for (from, to, span) in threads(graph).flat_map(|track| busy_stretches(graph, track)) {
        let (asleep_ns, preempted_ns) =
            graph.tracks[graph.span(span).track as usize].paused_ns((from, to));
        let ns = &mut callers.nodes[nodes[span as usize] as usize].2;
        *ns = ns.saturating_add(to.abs_diff(from) - asleep_ns - preempted_ns);
    }
    let mut busy = vec![0u64; graph.operators.len()];
    while let Some((parent, operator, ns)) = callers.nodes.pop() {
        busy[operator as usize] = busy[operator as usize].saturating_add(ns);
        callers
            .nodes
            .get_mut(parent as usize)
            .into_iter()
            .for_each(|it| it.2 = it.2.saturating_add(ns));
    }
    busy
}

/// For each operator on the host, the busiest first.
pub fn parallelism(graph: &Graph) -> Vec<Parallelism> {
    let busy = busy_by_operator(graph);
    let mut ends = Vec::from_iter(graph.spans.iter().map(|span| span.end));
    for &span in graph.top_down.iter().rev().filter(|&&it| !graph.role(it).is_on_gpu()) {
        if let Some(parent) = graph.parent(span) {
            ends[parent as usize] = ends[parent as usize].max(ends[span as usize]);
        }
    }
    let mut sums = vec![(0, Union::default(), Union::default()); graph.operators.len()];
    for (span, end) in graph.spans.iter().zip(ends) {
        let label = graph.labels[span.label as usize];
        if label.role.is_call() && !label.role.is_on_gpu() {
            let (count, open, end_to_end) = &mut sums[label.operator as usize];
            *count += 1;
            open.add(span.start, span.end);
            end_to_end.add(span.start, end);
        }
    }
    let rows = graph.operators.iter().zip(busy).zip(sums).filter(|(_, it)| it.2.ns > 0);
    let mut rows =
        Vec::from_iter(rows.map(|((operator, busy_ns), (count, open, all))| Parallelism {
            name: operator.name.clone(),
            domain: operator.domain.clone(),
            count,
            open_ns: open.ns,
            end_to_end_ns: all.ns,
            busy_ns,
            parallelism: busy_ns as f64 / all.ns as f64,
        }));
    rows.sort_by(|a, b| (b.busy_ns, &a.name).cmp(&(a.busy_ns, &b.name)));
    rows
}
