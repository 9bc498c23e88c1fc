//! The changes that are worth a replay, and what each would save.

use std::cmp::Reverse;
use std::str::FromStr;

use anyhow::Result;
use opscope_format::report::groups;
use serde::Serialize;

use super::graph::Graph;
use super::path::CriticalPath;
use super::phrases::code;
use super::replay::Plan;
use crate::parallel::side_by_side;

/// How many operators or groups are tried: those with the most time on the critical path, and then the busiest others.
/// What is off the path may still hold it up, through a queue.
const TRIED_ON_PATH: usize = 5;
const TRIED_OFF_PATH: usize = 3;
const SHOWN: usize = 3;

/// One `--what-if`.
#[derive(Clone)]
pub struct Change {
    pub glob: String,
    speed: f64,
}

impl FromStr for Change {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let change = text.rsplit_once('=').and_then(|(glob, speed)| {
            let speed: f64 = speed.trim().strip_suffix(['x', 'X', '×'])?.parse().ok()?;
            (speed >= 1e-6 && !glob.trim().is_empty())
                .then(|| Self { glob: glob.trim().to_owned(), speed })
        });
        change.ok_or(
            "expected a name or a glob and its speed, such as 'matmul=2x' or 'layers.*=0.5x'",
        )
    }
}

#[derive(Serialize)]
pub struct WhatIf {
    pub before_ns: u64,
    pub after_ns: u64,
    /// It is negative if the changes cost time.
    pub saved_ns: i64,
    pub rests_on_guesses: bool,
    #[serde(skip)]
    pub changes: String,
}

/// What an operator or a group would save at twice the speed.
pub struct Prediction {
    pub name: String,
    pub operators: Vec<u32>,
    pub saved_ns: u64,
    pub rests_on_guesses: bool,
    /// Its time on the critical path, and the part of that in which it waited.
    pub on_path_ns: u64,
    pub waiting_ns: u64,
    pub mostly_under: Option<String>,
    /// Whether its calls have others under them, which the change leaves as they are.
    pub has_children: bool,
    busy_ns: u64,
}

/// Whether a saving changes by over a quarter without the links that were guessed.
fn rests_on_guesses(plan: &Plan<'_>, gain: impl Fn(u32) -> f64, saved_ns: i64) -> bool {
    plan.has_guesses && plan.saved_ns(gain, false).abs_diff(saved_ns) > saved_ns.unsigned_abs() / 4
}

/// A change covers the calls that it names and all that is under them. `named` marks the operators that a glob names.
pub fn what_if(
    plan: &Plan<'_>,
    changes: &[Change],
    named: impl Fn(&str) -> Result<Vec<bool>>,
) -> Result<WhatIf> {
    let graph = plan.graph;
    let mut own_gains = vec![None; graph.operators.len()];
    for change in changes {
        for (gain, _) in
            own_gains.iter_mut().zip(named(&change.glob)?).filter(|(_, is_named)| *is_named)
        {
            *gain = Some(1.0 - 1.0 / change.speed);
        }
    }
    let mut gains = vec![0.0; graph.spans.len()];
    for &span in &graph.top_down {
        let inherited = graph.parent(span).map_or(0.0, |it| gains[it as usize]);
        gains[span as usize] = own_gains[graph.label(span).operator as usize].unwrap_or(inherited);
    }
    let gain = |span: u32| gains[span as usize];
    let saved_ns = plan.saved_ns(gain, true);
    let changes = Vec::from_iter(
        changes.iter().map(|it| format!("{} at {} times the speed", code(&it.glob), it.speed)),
    );
    Ok(WhatIf {
        before_ns: plan.before_ns,
        after_ns: plan.before_ns.saturating_add_signed(saved_ns.saturating_neg()),
        saved_ns,
        rests_on_guesses: rests_on_guesses(plan, gain, saved_ns),
        changes: changes.join(" and "),
    })
}

/// Each operator, and each group of operators whose names differ only in numbers.
fn candidates(graph: &Graph, path: &CriticalPath) -> Vec<Prediction> {
    let single = |(operator, index): (&super::execution::Operator, u32)| Prediction {
        name: operator.name.clone(),
        operators: vec![index],
        saved_ns: 0,
        rests_on_guesses: false,
        on_path_ns: 0,
        waiting_ns: 0,
        mostly_under: None,
        has_children: false,
        busy_ns: 0,
    };
    let mut all = Vec::from_iter(graph.operators.iter().zip(0..).map(single));
    for row in &path.rows {
        if let Some(it) = row.operator.map(|it| &mut all[it as usize]) {
            (it.on_path_ns, it.waiting_ns) = (row.ns, row.waiting_ns);
            it.mostly_under.clone_from(&row.mostly_under);
        }
    }
    for (from, to, owner) in (0..graph.tracks.len()).flat_map(|track| graph.stretches(track)) {
        if let Some(span) =
            owner.filter(|&it| !graph.role(it).is_wait() && !graph.is_on_dormant_thread(it))
        {
            let busy_ns = &mut all[graph.label(span).operator as usize].busy_ns;
            *busy_ns = busy_ns.saturating_add(to.abs_diff(from));
        }
    }
    for parent in
        graph.indices().filter(|&it| graph.role(it).is_call()).filter_map(|it| graph.parent(it))
    {
        all[graph.label(parent).operator as usize].has_children = true;
    }
    let names = Vec::from_iter(graph.operators.iter().map(|it| (&*it.domain, &*it.name)));
    for (name, members) in groups::by_numbers(&names) {
        let of_members = || members.iter().map(|&it| &all[it]);
        let sum = |of: fn(&Prediction) -> u64| of_members().map(of).fold(0, u64::saturating_add);
        let under = &all[members[0]].mostly_under;
        let group = Prediction {
            name,
            operators: members.iter().map(|&it| it as u32).collect(),
            on_path_ns: sum(|it| it.on_path_ns),
            waiting_ns: sum(|it| it.waiting_ns),
            busy_ns: sum(|it| it.busy_ns),
            mostly_under: under
                .clone()
                .filter(|_| of_members().all(|it| it.mostly_under == *under)),
            has_children: of_members().any(|it| it.has_children),
            saved_ns: 0,
            rests_on_guesses: false,
        };
        // One member stands for its group if it has most of the time, and otherwise the group stands for all.
        let is_lopsided = of_members().any(|it| {
            it.on_path_ns.saturating_add(it.busy_ns) as f64
                > 0.8 * (group.on_path_ns as f64 + group.busy_ns as f64)
        });
        if !is_lopsided {
            for &member in &members {
                (all[member].on_path_ns, all[member].busy_ns) = (0, 0);
            }
            all.push(group);
        }
    }
    all.retain(|it| it.on_path_ns > 0 || it.busy_ns > 0);
    all.sort_by_key(|it| Reverse(it.on_path_ns));
    let on_path = all.iter().take(TRIED_ON_PATH).filter(|it| it.on_path_ns > 0).count();
    all[on_path..].sort_by_key(|it| Reverse(it.busy_ns));
    all.truncate(on_path + TRIED_OFF_PATH);
    all
}

/// The changes that save most. One that saves under 1% is left out.
pub fn best(plan: &Plan<'_>, path: &CriticalPath) -> Vec<Prediction> {
    let graph = plan.graph;
    let halving = |operators: &[u32]| {
        let mut by_operator = vec![0.0; graph.operators.len()];
        for &operator in operators {
            by_operator[operator as usize] = 0.5;
        }
        let by_label =
            Vec::from_iter(graph.labels.iter().map(|it| by_operator[it.operator as usize]));
        move |span: u32| by_label[graph.span(span).label as usize]
    };
    let is_worth_showing = |it: &Prediction| it.saved_ns > 0 && it.saved_ns >= plan.before_ns / 100;
    let replay_each = |some: &mut [Prediction]| {
        for it in some {
            it.saved_ns = plan.saved_ns(halving(&it.operators), true).max(0) as u64;
            it.rests_on_guesses = is_worth_showing(it)
                && rests_on_guesses(plan, halving(&it.operators), it.saved_ns as i64);
        }
    };
    let mut all = candidates(graph, path);
    let half = all.len() / 2;
    let (first, second) = all.split_at_mut(half);
    side_by_side(|| replay_each(first), || replay_each(second));
    all.retain(is_worth_showing);
    all.sort_by_key(|it| Reverse(it.saved_ns));
    all.truncate(SHOWN);
    all
}
