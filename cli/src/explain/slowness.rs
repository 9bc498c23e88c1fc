//! Why one call took longer than the median call: what grew under it, and what it waited behind.

use opscope_format::names::IdMap;
use serde::Serialize;
use serde_json::{Map, Value};

use super::causes::Causes;
use super::graph::{Graph, MOST_TIES};
use crate::read::{NONE, Role};

/// Work from outside a call that the call had to wait for.
#[derive(Serialize)]
pub struct Behind {
    pub name: String,
    pub ns: u64,
    /// Whether the call seems to have been in a batch that this work served. Otherwise the work held its thread.
    pub is_shared: bool,
    /// Its arguments, or else those of the call `under` which it ran.
    pub args: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
    /// The work and the calls above it, each with the number of its event.
    #[serde(skip)]
    pub callers: Vec<(String, u32)>,
}

/// A call and the spans under it that began while it lasted.
pub struct Subtree {
    /// For each span, the operators from the call down to it, as a node.
    nodes: IdMap<u32, u32>,
    /// By a node and an operator under it: that node, and the time of its calls.
    children: IdMap<(u32, u32), (u32, u64)>,
}

impl Subtree {
    pub fn of(graph: &Graph, call: u32) -> Self {
        let mut tree = Self { nodes: IdMap::from_iter([(call, 0)]), children: IdMap::default() };
        let own = graph.span(call);
        let first = graph.spans.partition_point(|it| it.start < own.start) as u32;
        let during =
            (first..graph.spans.len() as u32).take_while(|&it| graph.span(it).start <= own.end);
        // A poll may be listed just before its future, so a span's parents are looked for.
        for span in during {
            let unknown = std::iter::successors(Some(span), |&it| graph.parent(it))
                .take(3)
                .take_while(|it| !tree.nodes.contains_key(it));
            for &span in smallvec::SmallVec::<[u32; 3]>::from_iter(unknown).iter().rev() {
                let Some(&above) = graph.parent(span).and_then(|it| tree.nodes.get(&it)) else {
                    continue;
                };
                let mut node = above;
                if graph.role(span).is_call() {
                    let new = tree.children.len() as u32 + 1;
                    let (known, ns) = tree
                        .children
                        .entry((above, graph.label(span).operator))
                        .or_insert((new, 0));
                    (node, *ns) = (*known, ns.saturating_add(graph.span(span).duration()));
                }
                tree.nodes.insert(span, node);
            }
        }
        tree
    }

    /// Goes down from the child `first` for as long as one operator has most of the growth. Returns the operators, and
    /// how much the last has grown over the median call.
    pub fn deepest_growth(&self, median: &Self, first: u32, mut growth_ns: u64) -> (Vec<u32>, u64) {
        let mut operators = vec![first];
        let mut nodes =
            [self, median].map(|tree| tree.children.get(&(0, first)).map_or(NONE, |it| it.0));
        while operators.len() < MOST_TIES {
            let under = self.children.iter().filter(|((above, _), _)| *above == nodes[0]);
            let grown = under.map(|(&(_, operator), &(node, ns))| {
                let (usual, usual_ns) =
                    median.children.get(&(nodes[1], operator)).copied().unwrap_or((NONE, 0));
                (ns.saturating_sub(usual_ns), operator, [node, usual])
            });
            let Some((ns, operator, inner)) = grown.max().filter(|it| it.0 > growth_ns / 2) else {
                break;
            };
            operators.push(operator);
            (growth_ns, nodes) = (ns, inner);
        }
        (operators, growth_ns)
    }

    /// The operator from outside the call that it waited behind for longest, and the longest such call.
    pub fn behind(&self, causes: &Causes<'_>) -> Option<Behind> {
        let graph = causes.graph;
        // By an operator and whether it was shared: the time, and the longest piece with its span.
        let mut sums = IdMap::<(u32, bool), (u64, (u64, u32))>::default();
        let mut charge = |span: u32, ns: u64, is_shared| {
            if !self.nodes.contains_key(&span) && !graph.role(span).is_wait() {
                let sum = sums.entry((graph.label(span).operator, is_shared)).or_default();
                *sum = (sum.0.saturating_add(ns), sum.1.max((ns, span)));
            }
        };
        // Many of the call's spans may have queued through the same time, which counts once.
        let mut queued = Vec::new();
        for &span in self.nodes.keys() {
            let &crate::trace::Call { track, start, .. } = graph.span(span);
            let since =
                graph.origin(span).map(|it| it.ready).or(causes.held(span).map(|it| it.since));
            // Work that is not the call's own runs inside its bound work only in a batch.
            if graph.role(span) == Role::Bound {
                queued.push((track, start, graph.span(span).end, true));
            }
            queued.extend(since.map(|since| (track, since, start, false)));
            if let Some(previous) = (graph.role(span) == Role::Poll)
                .then(|| graph.poll(span).filter(|it| it.outer.is_none())?.previous)
                .flatten()
                && let Some(future) = graph.whole(span)
                && let (_, Some(cause)) =
                    causes.of_suspension(future, Some(span), (graph.span(previous).end, start))
            {
                // Another task's poll has released something, such as a lock, and has served no batch.
                let is_shared = graph.role(cause.span) != Role::Poll;
                let since = graph.span(cause.span).start.max(graph.span(previous).end);
                charge(cause.span, cause.at.max(since).abs_diff(since), is_shared);
            }
        }
        queued.sort_unstable();
        let mut counted = (NONE, 0);
        for (track, since, until, is_shared) in queued {
            let since = if counted.0 == track { since.max(counted.1) } else { since };
            counted = (track, since.max(until));
            let marks = &graph.marks[track as usize];
            let marks = &marks[marks.partition_point(|it| it.time() <= since).saturating_sub(1)..];
            for [mark, next] in
                marks.array_windows().take_while(|[mark, _]| mark.time().max(since) < until)
            {
                if let Some(owner) = mark.owner() {
                    charge(
                        owner,
                        next.time().min(until).abs_diff(mark.time().max(since)),
                        is_shared,
                    );
                }
            }
        }
        let ((_, is_shared), (ns, (_, span))) =
            sums.into_iter().max_by_key(|&(key, (ns, _))| (ns, key))?;
        let call = if graph.role(span).is_call() { Some(span) } else { graph.caller(span) };
        let callers = std::iter::successors(call, |&it| graph.caller(it)).take(MOST_TIES);
        let callers =
            callers.map(|it| (graph.operator(it).name.clone(), graph.span(it).event)).collect();
        Some(Behind {
            name: graph.operator(span).name.clone(),
            ns,
            is_shared,
            args: Map::new(),
            under: None,
            callers,
        })
    }
}
