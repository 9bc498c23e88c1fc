//! The slowest calls of an operator, beside its median call.

use std::cmp::Reverse;

use opscope_format::names::{IdMap, OWN_DOMAIN};
use serde::Serialize;
use serde_json::{Map, Value};

use super::causes::Causes;
use super::execution::Axis;
use super::graph::Graph;
use super::path::is_zero;
use super::slowness::{Behind, Subtree};
use super::union::Union;
use crate::read::Role;

/// Where the user names no operator: how many are chosen, and the calls shown of each.
const OPERATORS_CHOSEN: usize = 3;
const CALLS_OF_CHOSEN: usize = 3;
const CALLS_OF_NAMED: usize = 5;
/// The names of two rows among a call's children: its marked waits, and its closures from `bind_each`.
const WAITS: &str = "[waiting]";
const BOUND_WORK: &str = "[bound work]";

#[derive(Serialize)]
pub struct SlowCall {
    pub name: String,
    pub domain: String,
    /// As `--from` counts, and by the wall clock.
    pub start_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_unix_ns: Option<i64>,
    pub elapsed_ns: u64,
    /// The part of `elapsed_ns` in which none of its children ran. For a future it includes its own awaits.
    pub self_ns: u64,
    /// How much longer than in the median call its own thread was asleep, and was preempted, if switches were recorded.
    #[serde(skip_serializing_if = "is_zero")]
    pub more_asleep_ns: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub more_preempted_ns: u64,
    pub args: Map<String, Value>,
    /// Greatest first.
    pub children: Vec<Child>,
    /// The operators from one of its children down to the deepest that explains most of its growth over the median call,
    /// and how much that one grew. There are none if the call's own time grew most.
    pub grew_in: Vec<String>,
    pub grew_by_ns: u64,
    /// What it waited for, if that explains over half of its growth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<Behind>,
    /// The operator's calls, and the figures of the median one.
    pub count: u64,
    pub median_elapsed_ns: u64,
    pub median_self_ns: u64,
    #[serde(skip)]
    pub span: u32,
    #[serde(skip)]
    pub event: u32,
    /// Whether it ran under a call that is listed before it.
    #[serde(skip)]
    pub is_in_listed: bool,
}

/// The calls of one operator directly under a slow call, on any thread.
#[derive(Serialize)]
pub struct Child {
    pub name: String,
    pub domain: String,
    pub ns: u64,
    pub count: u64,
    /// This operator's time under the median call.
    pub median_ns: u64,
    #[serde(skip)]
    operator: Option<u32>,
}

/// The calls of each operator that have finished, in the order of their starts.
pub fn calls_by_operator(graph: &Graph) -> Vec<Vec<u32>> {
    let mut calls = vec![Vec::new(); graph.operators.len()];
    for span in graph.indices() {
        let label = graph.label(span);
        if label.role.is_call() && !label.is_unfinished {
            calls[label.operator as usize].push(span);
        }
    }
    calls
}

/// One operator's slowest calls, the slowest first.
struct Tail {
    slowest: Vec<u32>,
    median: u32,
    count: u64,
}

impl Tail {
    fn of(graph: &Graph, calls: &[u32], most: usize) -> Option<Self> {
        let mut timed =
            Vec::from_iter(calls.iter().map(|&it| (Reverse(graph.span(it).duration()), it)));
        let middle = timed.len() / 2;
        (!timed.is_empty()).then_some(())?;
        let (_, &mut (_, median), _) = timed.select_nth_unstable(middle);
        let most = most.min(timed.len());
        timed.select_nth_unstable(most - 1);
        timed[..most].sort_unstable();
        Some(Self {
            slowest: timed[..most].iter().map(|it| it.1).collect(),
            median,
            count: calls.len() as u64,
        })
    }

    /// What its slowest calls took beyond the median.
    fn excess_ns(&self, graph: &Graph) -> u64 {
        let excess = |&it: &u32| {
            graph.span(it).duration().saturating_sub(graph.span(self.median).duration())
        };
        self.slowest.iter().map(excess).fold(0, u64::saturating_add)
    }
}

/// The time directly under one call.
#[derive(Default)]
struct TimeUnderCall {
    /// The time and the number of calls of each child. The key is an operator, or else `WAITS` or `BOUND_WORK`.
    children: IdMap<Result<u32, &'static str>, (u64, u64)>,
    covered: Union,
}

/// The slowest calls of the operators that `named` marks, by index. Without `named`, the operators are those whose
/// slowest calls are furthest from their median.
pub fn find(causes: &Causes<'_>, named: Option<&[bool]>, axis: Axis) -> Vec<SlowCall> {
    let graph = causes.graph;
    let most = if named.is_some() { CALLS_OF_NAMED } else { CALLS_OF_CHOSEN };
    let mut calls = calls_by_operator(graph);
    // A call is not compared with the calls of its own operator that ran inside it.
    let mut open_until = vec![(0, i64::MIN); graph.tracks.len()];
    for (calls, operator) in calls.iter_mut().zip(0_u32..) {
        calls.retain(|&call| {
            let span = graph.span(call);
            let Some(outer) =
                open_until.get_mut(span.track as usize).filter(|_| graph.role(call).is_on_track())
            else {
                return true;
            };
            let is_inside = outer.0 == operator && span.start < outer.1 && span.end <= outer.1;
            *outer = if is_inside { *outer } else { (operator, span.end) };
            !is_inside
        });
    }
    if let Some(named) = named {
        // All variants of the named operator are compared with one median.
        calls = vec![calls.into_iter().zip(named).filter(|it| *it.1).flat_map(|it| it.0).collect()];
    }
    let mut tails =
        Vec::from_iter(calls.into_iter().filter_map(|calls| Tail::of(graph, &calls, most)));
    let longest = |tail: &Tail| (Reverse(graph.span(tail.slowest[0]).duration()), tail.slowest[0]);
    if named.is_none() {
        tails.sort_by_cached_key(|tail| (Reverse(tail.excess_ns(graph)), longest(tail)));
        let uneven = tails.iter().take_while(|tail| tail.excess_ns(graph) > 0).count();
        tails.truncate(uneven.clamp(1, OPERATORS_CHOSEN));
        for Tail { slowest, median, .. } in &mut tails {
            let is_slower =
                |&&it: &&u32| graph.span(it).duration() > graph.span(*median).duration();
            slowest.truncate(slowest.iter().take_while(is_slower).count().max(1));
        }
    }
    tails.sort_by_key(longest);

    let shown = tails.iter().flat_map(|tail| tail.slowest.iter().chain([&tail.median]));
    let mut insides = IdMap::from_iter(shown.map(|&call| (call, TimeUnderCall::default())));
    for span in graph.indices() {
        let (label, &child) = (graph.label(span), graph.span(span));
        let is_child = label.role.is_call() || matches!(label.role, Role::Wait | Role::Bound);
        let Some(call) = is_child.then(|| graph.caller(span)).flatten() else { continue };
        let Some(inside) = insides.get_mut(&call) else { continue };
        let (key, more_ns) = match label.role {
            Role::Wait => (Err(WAITS), graph.own_ns(span)),
            Role::Bound => (Err(BOUND_WORK), graph.own_ns(span)),
            _ => (Ok(label.operator), child.duration()),
        };
        let (ns, count) = inside.children.entry(key).or_default();
        (*ns, *count) = (ns.saturating_add(more_ns), *count + 1);
        inside
            .covered
            .add(child.start.max(graph.span(call).start), child.end.min(graph.span(call).end));
    }

    let mut listed = Vec::new();
    let mut describe = |call: u32, tail: &Tail| {
        let mut above = std::iter::successors(graph.parent(call), |&it| graph.parent(it));
        let is_in_listed = above.any(|it| listed.contains(&it));
        listed.push(call);
        let [slow, median] = [call, tail.median].map(|it| (graph.span(it), &insides[&it]));
        let [paused, usual] = [call, tail.median].map(|it| {
            let span = graph.span(it);
            let track =
                graph.tracks.get(span.track as usize).filter(|_| graph.role(it).is_on_track());
            track.map_or((0, 0), |track| track.paused_ns((span.start, span.end)))
        });
        let mut found = SlowCall {
            more_asleep_ns: paused.0.saturating_sub(usual.0),
            more_preempted_ns: paused.1.saturating_sub(usual.1),
            name: graph.operator(call).name.clone(),
            domain: graph.operator(call).domain.clone(),
            start_ns: axis.since_origin(slow.0.start),
            start_unix_ns: axis.zero_unix_ns.map(|zero| zero.saturating_add(slow.0.start)),
            elapsed_ns: slow.0.duration(),
            self_ns: slow.0.duration() - slow.1.covered.ns,
            args: Map::new(),
            children: children(graph, slow.1, median.1),
            grew_in: Vec::new(),
            grew_by_ns: 0,
            behind: None,
            count: tail.count,
            median_elapsed_ns: median.0.duration(),
            median_self_ns: median.0.duration() - median.1.covered.ns,
            span: call,
            event: slow.0.event,
            is_in_listed,
        };
        if found.elapsed_ns > found.median_elapsed_ns {
            found.find_cause(causes, [call, tail.median].map(|it| Subtree::of(graph, it)));
        }
        found
    };
    let calls = tails.iter().flat_map(|tail| tail.slowest.iter().map(move |&call| (call, tail)));
    calls.map(|(call, tail)| describe(call, tail)).collect()
}

fn children(graph: &Graph, slow: &TimeUnderCall, median: &TimeUnderCall) -> Vec<Child> {
    let describe = |(key, &(ns, count)): (&Result<u32, &'static str>, &(u64, u64))| {
        let operator = key.map(|it| &graph.operators[it as usize]);
        let (name, domain) =
            operator.map_or_else(|part| (part, OWN_DOMAIN), |it| (&it.name, &it.domain));
        let median_ns = median.children.get(key).map_or(0, |it| it.0);
        Child {
            name: name.to_owned(),
            domain: domain.to_owned(),
            ns,
            count,
            median_ns,
            operator: key.ok(),
        }
    };
    let mut children = Vec::from_iter(slow.children.iter().map(describe));
    // Waits are listed last. A wait lasts a little longer than the work that it waits for, but is less informative.
    children
        .sort_by(|a, b| (a.name == WAITS, b.ns, &a.name).cmp(&(b.name == WAITS, a.ns, &b.name)));
    children
}

impl SlowCall {
    fn find_cause(&mut self, causes: &Causes<'_>, [slow, median]: [Subtree; 2]) {
        let (child, growth_ns) = self.main_cause();
        (self.grew_in, self.grew_by_ns) = match child.map(|it| (it, it.operator)) {
            Some((_, Some(first))) => {
                let (operators, ns) = slow.deepest_growth(&median, first, growth_ns);
                (
                    operators
                        .iter()
                        .map(|&it| causes.graph.operators[it as usize].name.clone())
                        .collect(),
                    ns,
                )
            }
            other => (Vec::from_iter(other.map(|(it, _)| it.name.clone())), growth_ns),
        };
        let usual_ns = median.behind(causes).map_or(0, |it| it.ns);
        self.behind = slow.behind(causes).filter(|it| {
            it.ns.saturating_sub(usual_ns) > (self.elapsed_ns - self.median_elapsed_ns) / 2
        });
    }

    /// The child that grew most over the median call, or none for the call itself; and by how much.
    fn main_cause(&self) -> (Option<&Child>, u64) {
        let gain = |it: &Child| it.ns.saturating_sub(it.median_ns);
        let own = self.self_ns.saturating_sub(self.median_self_ns);
        let greatest = self.children.iter().map(gain).fold(own, u64::max);
        // If a call waited for a slow child, both its waits and that child have grown. Prefer the child.
        let named =
            self.children.iter().filter(|it| it.name != WAITS && gain(it) > own.max(greatest / 2));
        let child = named.max_by_key(|it| gain(it));
        let child = child
            .or_else(|| self.children.iter().find(|it| gain(it) == greatest && greatest > own));
        child.map_or((None, own), |it| (Some(it), gain(it)))
    }
}
