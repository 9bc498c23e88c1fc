//! Which rank the others wait for.
//!
//! All ranks leave a collective together. So the rank whose call was shortest arrived last, and the extra time in the
//! others' calls was spent waiting for that rank. An operator in which this happens is a *meeting*. This needs no
//! common clock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::graph::Graph;
use super::slowest::calls_by_operator;
use crate::read::json::Json;
use crate::read::tools::{is_named_as_collective, process_group};
use crate::read::{ArgumentReader, Arguments, Role};

/// A domain and a name.
type Key = (String, String);

/// What is kept of one process, so that only one graph is in memory at a time.
pub struct Summary {
    title: String,
    /// Two offsets for comparing its times with another process's: one aligns the wall clocks, and the other the
    /// starts.
    offsets: [i64; 2],
    operators: BTreeMap<Key, Calls>,
    /// The calls of collectives that name their process group, by that group. They are not among the `operators`' times.
    in_groups: BTreeMap<(String, Key), Calls>,
}

#[derive(Default)]
struct Calls {
    /// The start and the end of each call. It is empty for an operator that has over `MOST_UNNAMED_CALLS` calls and is
    /// not a known collective.
    times: Vec<(i64, i64)>,
    /// Its self time on the host, or its time on a GPU.
    busy_ns: u64,
    /// Whether it is a collective, by its name.
    is_meeting: bool,
}

/// An operator that is not known to be a meeting is looked at only if it has at most this many calls.
const MOST_UNNAMED_CALLS: usize = 100_000;

/// Stands for an operator, as the cause of a rank's lateness.
const NO_SCOPE: &str = "[no scope]";

/// An operator in which ranks waited for each other.
#[derive(Serialize)]
pub struct Meeting {
    pub name: String,
    pub domain: String,
    pub count: u64,
    /// Whether some rank has more than `count` calls, as when another was killed. Only the first `count` were paired.
    pub has_unpaired_calls: bool,
    /// The rank that the others waited for most, and the calls in which it came last.
    pub last: String,
    pub last_in: u64,
    /// The other ranks' mean wait in each call in which `last` came last, summed over those calls.
    pub wait_ns: u64,
    /// The operator in which `last` spent the most time beyond the median of the other ranks. `slow_by_ns` is that
    /// excess.
    pub slow_in: Option<String>,
    pub slow_by_ns: u64,
    #[serde(skip)]
    pub last_index: usize,
}

impl Summary {
    /// `zero_unix_ns` is the wall clock at the timeline's zero, or the best guess at it.
    pub fn of(
        graph: &Graph,
        title: &str,
        zero_unix_ns: i64,
        arguments: &mut ArgumentReader,
    ) -> Result<Self> {
        let mut all = Vec::from_iter(graph.operators.iter().map(|_| Calls::default()));
        for track in 0..graph.tracks.len() {
            for (from, to, owner) in graph.stretches(track) {
                let Some(label) = owner.map(|span| graph.label(span)) else { continue };
                let calls = &mut all[label.operator as usize];
                calls.is_meeting |= label.role == Role::Collective;
                calls.busy_ns = calls.busy_ns.saturating_add(if label.role == Role::Sync {
                    0
                } else {
                    to.abs_diff(from)
                });
            }
        }
        let described = graph.operators.iter().zip(all).zip(calls_by_operator(graph));
        let (mut operators, mut in_groups) = (BTreeMap::new(), BTreeMap::<_, Calls>::new());
        for ((operator, mut calls), spans) in described {
            let key = (operator.domain.clone(), operator.name.clone());
            calls.is_meeting |= is_named_as_collective(&operator.name);
            for span in spans
                .iter()
                .filter(|_| calls.is_meeting || spans.len() <= MOST_UNNAMED_CALLS)
                .map(|&it| graph.span(it))
            {
                let group = match calls
                    .is_meeting
                    .then(|| arguments.get(span.event))
                    .transpose()?
                    .flatten()
                {
                    Some(Arguments::Json(args)) => process_group(Json(args)),
                    _ => None,
                };
                let times = group.map_or(&mut calls.times, |group| {
                    &mut in_groups.entry((group, key.clone())).or_default().times
                });
                times.push((span.start, span.end));
            }
            operators.insert(key, calls);
        }
        let unscoped = Calls { busy_ns: unscoped_ns(graph), ..Calls::default() };
        operators.insert((String::new(), NO_SCOPE.to_owned()), unscoped);
        Ok(Self {
            title: title.to_owned(),
            offsets: [zero_unix_ns, graph.start.saturating_neg()],
            operators,
            in_groups,
        })
    }
}

/// The time between the spans of the thread that is longest in spans.
fn unscoped_ns(graph: &Graph) -> u64 {
    let inside_and_between = |track: usize| {
        let (mut inside_ns, mut extent) = (0_u64, None);
        for (from, to, _) in graph.stretches(track).filter(|(.., owner)| owner.is_some()) {
            inside_ns = inside_ns.saturating_add(to.abs_diff(from));
            extent = Some((extent.map_or(from, |(first, _)| first), to));
        }
        (inside_ns, extent.map_or(0, |(from, to)| to.abs_diff(from)).saturating_sub(inside_ns))
    };
    let threads = (0..graph.tracks.len()).filter(|&track| graph.tracks[track].stream.is_none());
    threads.map(inside_and_between).max().map_or(0, |(_, between_ns)| between_ns)
}

/// The number of calls that every rank has.
fn paired(calls: &[&Calls]) -> usize {
    calls.iter().map(|it| it.times.len()).min().unwrap_or(0)
}

/// Whether the calls began at different times and ended together, with these offsets of the ranks' clocks.
fn end_together(calls: &[&Calls], offsets: &[i64]) -> bool {
    let spread = |time: fn(&(i64, i64)) -> i64| -> i128 {
        let of_call = |index: usize| {
            let times = calls
                .iter()
                .zip(offsets)
                .map(|(it, &offset)| i128::from(time(&it.times[index])) + i128::from(offset));
            times.clone().max().unwrap_or(0) - times.min().unwrap_or(0)
        };
        (0..paired(calls)).map(of_call).sum()
    };
    5 * spread(|it| it.1) < spread(|it| it.0)
}

/// The operators in which ranks waited for each other, the longest wait first.
pub fn meetings(ranks: &[Summary]) -> Vec<Meeting> {
    let [first, _, ..] = ranks else { return Vec::new() };
    let offsets = [0, 1].map(|way| Vec::from_iter(ranks.iter().map(|rank| rank.offsets[way])));
    let mut found = Vec::new();
    // Ranks meet only within their process group.
    let mut has_subgroups = false;
    for grouped in BTreeSet::from_iter(ranks.iter().flat_map(|it| it.in_groups.keys())) {
        let (members, calls): (Vec<_>, Vec<_>) = ranks
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((index, it.in_groups.get(grouped)?)))
            .unzip();
        has_subgroups |= members.len() < ranks.len();
        found.extend(meeting(&grouped.1, &calls, &members, ranks));
    }
    // With several groups, a call that names none may be in any.
    let everyone = Vec::from_iter(0..ranks.len());
    for key in first.operators.keys().filter(|_| !has_subgroups) {
        let Some(calls) = Option::<Vec<_>>::from_iter(ranks.iter().map(|it| it.operators.get(key)))
        else {
            continue;
        };
        // A wait alone is no sign of a meeting: it may be for a disk.
        if calls.iter().any(|it| it.is_meeting) || offsets.iter().any(|it| end_together(&calls, it))
        {
            found.extend(meeting(key, &calls, &everyone, ranks));
        }
    }
    found.sort_by_key(|meeting| Reverse(meeting.wait_ns));
    let mut causes = BTreeMap::new();
    for meeting in &mut found {
        let last = meeting.last_index;
        let cause = causes.entry(last).or_insert_with(|| slowest_operator(ranks, last));
        // An excess that is far smaller than the wait is not its cause.
        (meeting.slow_in, meeting.slow_by_ns) = cause
            .clone()
            .filter(|&(_, ns)| ns >= meeting.wait_ns / 10)
            .map_or((None, 0), |it| (Some(it.0), it.1));
    }
    found
}

/// `calls` are those of the ranks that have the indices `members`.
fn meeting(
    (domain, name): &Key,
    calls: &[&Calls],
    members: &[usize],
    ranks: &[Summary],
) -> Option<Meeting> {
    // For each rank: the others' wait for it, and how often it came last.
    let mut caused = vec![(0u128, 0u64); calls.len()];
    for index in 0..paired(calls) {
        let durations = calls.iter().map(|it| it.times[index].1.abs_diff(it.times[index].0));
        let (last, shortest) = durations.clone().enumerate().min_by_key(|&(_, ns)| ns)?;
        let waits: u128 = durations.map(|ns| u128::from(ns - shortest)).sum();
        caused[last] = (caused[last].0 + waits, caused[last].1 + u64::from(waits > 0));
    }
    let (&last_index, &(waits, last_in)) =
        members.iter().zip(&caused).max_by_key(|(_, it)| **it)?;
    (waits > 0).then(|| Meeting {
        name: name.clone(),
        domain: domain.clone(),
        count: paired(calls) as u64,
        has_unpaired_calls: calls.iter().any(|it| it.times.len() > paired(calls)),
        last: ranks[last_index].title.clone(),
        last_in,
        wait_ns: (waits / (calls.len() as u128 - 1)).try_into().unwrap_or(u64::MAX),
        slow_in: None,
        slow_by_ns: 0,
        last_index,
    })
}

/// The operator in which the rank `last` exceeds the others' median by most, and the excess. Collectives are left out,
/// because that rank may have waited in them itself.
fn slowest_operator(ranks: &[Summary], last: usize) -> Option<(String, u64)> {
    let lead = |(key, calls): (&Key, &Calls)| {
        let others = ranks.iter().enumerate().filter(|&(index, _)| index != last);
        let mut others =
            Vec::from_iter(others.map(|(_, it)| it.operators.get(key).map_or(0, |it| it.busy_ns)));
        others.sort_unstable();
        (key.1.clone(), calls.busy_ns.saturating_sub(others[others.len() / 2]))
    };
    let operators = ranks[last].operators.iter().filter(|(_, it)| !it.is_meeting);
    operators.map(lead).filter(|&(_, ns)| ns > 0).max_by_key(|&(_, ns)| ns)
}
