//! The critical path of a whole execution, or of each call of one scope, as shares by operator.

use std::cmp::Reverse;

use opscope_format::names::{IdMap, OWN_DOMAIN};
use serde::Serialize;

use super::calls::{Calls, WholeCall, can_end_path};
use super::causes::Causes;
use super::execution::Axis;
use super::graph::Graph;
use super::union::Union;
use super::walk::{ChargedTo, Gap, Steps, Subtree, Walk};
use crate::read::{NONE, Role};

/// The calls that `--within` lists one by one. All of them count in the sums.
const CALLS_LISTED: usize = 10_000;

#[derive(Default, Serialize)]
pub struct CriticalPath {
    pub length_ns: u64,
    /// The shares of the path, greatest first. They add up to its length.
    pub rows: Vec<Share>,
    /// How often the walk had to guess a link from times alone, because the trace has none.
    pub guessed_links: u64,
    /// The scope that the path ends in, if that had not ended with the trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends_in_open: Option<String>,
    /// The scope that blocked longest for work under it without marking a wait, and how long it blocked.
    #[serde(skip)]
    pub unmarked_wait: Option<(String, u64)>,
}

#[derive(Serialize)]
pub struct Share {
    pub name: String,
    pub domain: String,
    pub ns: u64,
    /// The part of `ns` in which it was blocked or suspended, with no cause that the trace shows.
    pub waiting_ns: u64,
    /// The part in which its thread was ready to run and had no core.
    #[serde(skip_serializing_if = "is_zero")]
    pub preempted_ns: u64,
    /// The caller under which most of `ns` was spent, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mostly_under: Option<String>,
    #[serde(skip)]
    pub gap: Option<Gap>,
    #[serde(skip)]
    pub operator: Option<u32>,
}

/// The calls of one scope, each with the work under it.
#[derive(Serialize)]
pub struct Within {
    pub name: String,
    pub count: u64,
    /// The sums of the calls' own times, and of their times until the last work under them had ended.
    pub elapsed_ns: u64,
    pub end_to_end_ns: u64,
    /// The time in which any of the calls was under way. It is less than `end_to_end_ns` where they overlap.
    pub covered_ns: u64,
    pub median_end_to_end_ns: u64,
    pub max_end_to_end_ns: u64,
    pub calls: Vec<WithinCall>,
}

#[derive(Serialize)]
pub struct WithinCall {
    pub start_ns: u64,
    pub elapsed_ns: u64,
    pub end_to_end_ns: u64,
    pub rows: Vec<Share>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Row {
    Operator(u32),
    Gap(Gap),
}

/// Sums a path's stretches.
struct Shares<'a> {
    graph: &'a Graph,
    /// Keyed by the row and the caller's operator: the total time, and the parts of it spent waiting and preempted.
    sums: IdMap<(Row, u32), [u64; 3]>,
    guesses: u64,
    unmarked_waits: IdMap<u32, u64>,
}

impl Steps for Shares<'_> {
    #[inline]
    fn charge(&mut self, holder: ChargedTo, from: i64, to: i64) {
        let (graph, ns) = (self.graph, to.abs_diff(from));
        let key = match holder {
            ChargedTo::Gap(gap) => (Row::Gap(gap), NONE),
            ChargedTo::Running(span) | ChargedTo::Waiting(span) => {
                let operator = graph.label(span).operator;
                let callers = std::iter::successors(graph.caller(span), |&it| graph.caller(it));
                let is_other = |&it: &u32| {
                    graph.label(it).operator != operator && graph.role(it) != Role::Launch
                };
                let caller = callers.take(4).find(is_other);
                (Row::Operator(operator), caller.map_or(NONE, |it| graph.label(it).operator))
            }
        };
        let (waiting_ns, preempted_ns) = match holder {
            ChargedTo::Waiting(_) => (ns, 0),
            ChargedTo::Running(span) => {
                graph.tracks[graph.span(span).track as usize].paused_ns((from, to))
            }
            ChargedTo::Gap(_) => (0, 0),
        };
        add(self.sums.entry(key).or_default(), [ns, waiting_ns, preempted_ns]);
    }

    fn note_guess(&mut self) {
        self.guesses += 1;
    }

    fn note_unmarked_wait(&mut self, scope: u32, ns: u64) {
        let sum = self.unmarked_waits.entry(self.graph.label(scope).operator).or_default();
        *sum = sum.saturating_add(ns);
    }
}

fn add(sums: &mut [u64; 3], more: [u64; 3]) {
    *sums = std::array::from_fn(|index| sums[index].saturating_add(more[index]));
}

pub fn is_zero(ns: &u64) -> bool {
    *ns == 0
}

impl<'a> Shares<'a> {
    fn new(graph: &'a Graph) -> Self {
        Self { graph, sums: IdMap::default(), guesses: 0, unmarked_waits: IdMap::default() }
    }

    fn add(&mut self, other: Self) {
        other.sums.into_iter().for_each(|(key, sums)| add(self.sums.entry(key).or_default(), sums));
        for (operator, ns) in other.unmarked_waits {
            let sum = self.unmarked_waits.entry(operator).or_default();
            *sum = sum.saturating_add(ns);
        }
        self.guesses += other.guesses;
    }

    fn rows(&self) -> Vec<Share> {
        let (mut sums, operators) = (Vec::from_iter(&self.sums), &self.graph.operators);
        sums.sort_unstable_by_key(|&(&(row, caller), sums)| (row, Reverse(sums[0]), caller));
        let share = |callers: &[(&(Row, u32), &[u64; 3])]| {
            let ((row, caller), mut total) = (*callers[0].0, [0; 3]);
            callers.iter().for_each(|(_, sums)| add(&mut total, **sums));
            let (name, domain, gap) = match row {
                Row::Operator(id) => {
                    (&*operators[id as usize].name, &*operators[id as usize].domain, None)
                }
                Row::Gap(gap) => (gap.name(), OWN_DOMAIN, Some(gap)),
            };
            let caller = operators.get(caller as usize).filter(|_| callers[0].1[0] > total[0] / 2);
            let ([ns, waiting_ns, preempted_ns], mostly_under) =
                (total, caller.map(|it| it.name.clone()));
            Share {
                name: name.to_owned(),
                domain: domain.to_owned(),
                ns,
                waiting_ns,
                preempted_ns,
                mostly_under,
                gap,
                operator: if let Row::Operator(id) = row { Some(id) } else { None },
            }
        };
        let mut rows = Vec::from_iter(sums.chunk_by(|a, b| a.0.0 == b.0.0).map(share));
        rows.sort_by(|a, b| (b.ns, &a.name).cmp(&(a.ns, &b.name)));
        rows
    }

    fn into_path(self) -> CriticalPath {
        let rows = self.rows();
        let longest = self.unmarked_waits.into_iter().max_by_key(|&(operator, ns)| (ns, operator));
        CriticalPath {
            length_ns: rows.iter().map(|row| row.ns).fold(0, u64::saturating_add),
            rows,
            guessed_links: self.guesses,
            ends_in_open: None,
            unmarked_wait: longest
                .map(|(it, ns)| (self.graph.operators[it as usize].name.clone(), ns)),
        }
    }
}

/// The span at which the critical path ends, which is the last to finish. If the recording went on for long after that,
/// as in a hang, it is instead the unfinished span that began last.
fn last_span(graph: &Graph) -> Option<u32> {
    let rank = |&span: &u32| (can_end_path(graph, span), graph.span(span).end, Reverse(span));
    let last = graph.indices().max_by_key(rank)?;
    let is_stuck = |&span: &u32| {
        let later_ns = graph.span(span).end.saturating_sub(graph.span(last).end).max(0) as u64;
        graph.label(span).is_unfinished
            && graph.role(span).is_on_track()
            && later_ns > graph.wall_ns() / 5
    };
    graph.indices().rfind(is_stuck).or(Some(last))
}

/// Passes the critical path of the whole execution to `steps`, and returns the span that it ends in.
pub fn walk_whole(causes: &Causes<'_>, steps: &mut impl Steps) -> Option<u32> {
    last_span(causes.graph).inspect(|&last| _ = Walk::whole(causes, steps, last))
}

pub fn whole(causes: &Causes<'_>) -> CriticalPath {
    let graph = causes.graph;
    let mut shares = Shares::new(graph);
    let open = walk_whole(causes, &mut shares).filter(|&it| graph.label(it).is_unfinished);
    CriticalPath {
        ends_in_open: open.map(|it| graph.operator(it).name.clone()),
        ..shares.into_path()
    }
}

/// The sum of the calls' critical paths.
pub fn within(causes: &Causes<'_>, calls: &Calls, axis: Axis) -> (CriticalPath, Within) {
    let graph = causes.graph;
    let (mut all, mut listed, mut lengths) = (Shares::new(graph), Vec::new(), Vec::new());
    let (mut elapsed_ns, mut covered) = (0u64, Union::default());
    for &WholeCall { call, last, end } in &calls.all {
        let (span, mut shares) = (graph.span(call), Shares::new(graph));
        Walk::within(causes, &mut shares, Subtree { calls: &calls.of_span, call }, (last, end));
        let end_to_end_ns = end.abs_diff(span.start);
        if listed.len() < CALLS_LISTED {
            let (start_ns, rows) = (axis.since_origin(span.start), shares.rows());
            listed.push(WithinCall { start_ns, elapsed_ns: span.duration(), end_to_end_ns, rows });
        }
        all.add(shares);
        lengths.push(end_to_end_ns);
        elapsed_ns = elapsed_ns.saturating_add(span.duration());
        covered.add(span.start, end);
    }
    lengths.sort_unstable();
    let within = Within {
        name: calls.name.clone(),
        count: lengths.len() as u64,
        elapsed_ns,
        end_to_end_ns: lengths.iter().copied().fold(0, u64::saturating_add),
        covered_ns: covered.ns,
        median_end_to_end_ns: lengths
            .get(lengths.len().saturating_sub(1) / 2)
            .copied()
            .unwrap_or(0),
        max_end_to_end_ns: lengths.last().copied().unwrap_or(0),
        calls: listed,
    };
    (all.into_path(), within)
}
