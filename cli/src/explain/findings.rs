//! Puts the measurements into sentences: first the predictions, and then what else stands out.

use opscope_format::report::units::time;
use serde_json::{Map, Value};

use super::arguments::spelled;
use super::explanation::{Explanation, Finding};
use super::gpus::GpuTimes;
use super::phrases::{Statement, code, cut, quoted, share};
use super::predictions::{Prediction, WhatIf};
use super::ranks::Meeting;
use super::sampled::{self, Inside};
use super::slowest::SlowCall;
use super::walk::Gap;

/// A statement is made only if it concerns at least 1 / `LEAST_PARTS` of the time.
const LEAST_PARTS: u64 = 20;
const ARGS_CHARS: usize = 80;

const ON_GUESSES: &str = " That rests on links between threads that were guessed from their times.";

/// What the replay measures.
fn measured(it: &Explanation) -> String {
    match &it.within {
        None => format!("the run's {}", time(it.wall_ns)),
        Some(within) if within.count == 1 => {
            format!("the {} that {} takes", time(within.end_to_end_ns), quoted(&within.name))
        }
        Some(within) => format!(
            "the {} that {} calls of {} take together",
            time(within.end_to_end_ns),
            within.count,
            quoted(&within.name)
        ),
    }
}

pub fn assumptions(it: &Explanation) -> String {
    let ranks = if it.process.is_some() { ", that the other processes keep up" } else { "" };
    format!(
        "Predictions assume that all else takes as long as it did{ranks}, that threads and streams keep their order, and that work from outside arrives when it did."
    )
}

pub fn what_if(
    it: &Explanation,
    WhatIf { changes, after_ns, saved_ns, rests_on_guesses, .. }: &WhatIf,
) -> String {
    let verb = if *saved_ns < 0 { "adds" } else { "saves" };
    let guesses = if *rests_on_guesses { ON_GUESSES } else { "" };
    format!(
        "With {changes}, {} would be {}. That {verb} {}.{guesses}",
        measured(it),
        time(*after_ns),
        time(saved_ns.unsigned_abs())
    )
}

/// The predictions by what they save, and then the statements by the time that they concern.
pub fn findings(it: &Explanation, predictions: &[Prediction]) -> Vec<Finding> {
    let stake = it.within.as_ref().map_or(it.wall_ns, |within| within.covered_ns);
    let mut statements = Vec::from_iter(
        of_gaps(it).chain(it.gpus.iter().flat_map(of_gpu)).chain(it.ranks.first().map(of_ranks)),
    );
    if let Some(sampling) = &it.sampling {
        // What is off the path of the calls that were asked for says nothing of them.
        let is_on_path = |inside: &&Inside| {
            it.critical_path
                .rows
                .iter()
                .any(|row| row.operator.is_some() && row.operator == inside.operator)
        };
        let insides = Vec::from_iter(
            it.inside.iter().filter(|inside| it.within.is_none() || is_on_path(inside)),
        );
        statements.extend(sampled::statements(&insides, sampling));
    }
    statements.retain(|&(_, ns)| ns > 0 && ns >= stake / LEAST_PARTS);
    // One slow call is a small part of a long run, but the user still wants to know of it.
    let slowest = it.slowest.chunk_by(|a, b| (&a.name, &a.domain) == (&b.name, &b.domain));
    statements.extend(slowest.filter_map(|calls| of_slow_call(&calls[0], stake)));
    statements.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    let has_spans = !it.threads.is_empty() || it.sampling.is_none();
    let nothing = (predictions.is_empty() && has_spans)
        .then(|| format!("No operator, at twice the speed, would save 1% of {}.", measured(it)));
    let statements = nothing.into_iter().chain(statements.into_iter().map(|(text, _)| text));
    let predictions = predictions.iter().map(|prediction| of_prediction(it, prediction));
    predictions.chain(statements.map(|text| Finding { text, ns: 0, name: None })).collect()
}

fn of_prediction(it: &Explanation, prediction: &Prediction) -> Finding {
    let &Prediction { saved_ns, on_path_ns, waiting_ns, .. } = prediction;
    let mut what = quoted(&prediction.name);
    if prediction.operators.len() > 1 {
        what = format!("the {} operators {what}", prediction.operators.len());
    }
    if prediction.has_children {
        what = format!(
            "the self time{} of {what}",
            if waiting_ns > 0 { " and the waits" } else { "" }
        );
    } else if prediction.operators.len() > 1 {
        what = format!("the time of {what}");
    }
    // Every figure is the operator's, under all its callers. So its main caller is named apart from them.
    let under = prediction
        .mostly_under
        .as_deref()
        .map(|it| format!(", mostly under {}", quoted(it)))
        .unwrap_or_default();
    let path = match on_path_ns {
        0 => "It is not on the critical path, but holds up what is.".to_owned(),
        _ if waiting_ns > on_path_ns / 2 => format!(
            "It is {} of the critical path{under}, and for {} of that it is waiting, not computing.",
            share(on_path_ns, it.critical_path.length_ns),
            time(waiting_ns)
        ),
        _ => {
            format!(
                "It is {} of the critical path{under}.",
                share(on_path_ns, it.critical_path.length_ns)
            )
        }
    };
    let guesses = if prediction.rests_on_guesses { ON_GUESSES } else { "" };
    let inside = it.inside.iter().find(|inside| prediction.operators == inside.operator.as_slice());
    let hottest = inside.and_then(Inside::hottest).map(|it| format!(" {it}")).unwrap_or_default();
    let text = format!(
        "Halving {what} would save {} of {}.{guesses} {path}{hottest}",
        time(saved_ns),
        measured(it)
    );
    Finding { text, ns: saved_ns, name: Some(prediction.name.clone()) }
}

/// The parts of the critical path that belong to no operator.
fn of_gaps(it: &Explanation) -> impl Iterator<Item = Statement> {
    let path = &it.critical_path;
    path.rows.iter().filter(|row| row.ns >= path.length_ns / LEAST_PARTS).filter_map(|row| {
        let place = match row.gap? {
            Gap::Untraced => "outside any scope",
            Gap::Scheduling => "between operators, while workers wake and take up work",
            Gap::Launching => "between a launch, or the kernel before, and the start of GPU work",
            Gap::BehindOtherWork => "spent in queues, behind work from other calls",
            Gap::BeforeFirstGpuWork => return None,
        };
        Some((
            format!(
                "{} of the critical path ({} of {}) is {place}.",
                share(row.ns, path.length_ns),
                time(row.ns),
                time(path.length_ns)
            ),
            row.ns,
        ))
    })
}

fn with_arguments(name: &str, args: &Map<String, Value>) -> String {
    match spelled(args) {
        args if args.is_empty() => quoted(name),
        args if args.contains('`') => {
            format!("{} ({})", quoted(name), code(&cut(&args, ARGS_CHARS)))
        }
        args => format!("{} ({})", quoted(name), cut(&args, ARGS_CHARS)),
    }
}

fn of_slow_call(call: &SlowCall, stake: u64) -> Option<Statement> {
    let ns = call.elapsed_ns.checked_sub(call.median_elapsed_ns)?;
    let is_striking = call.count > 2 && ns >= call.median_elapsed_ns.max(1) && ns >= stake / 100;
    let why = match (&call.behind, &call.grew_in[..]) {
        (Some(other), _) => {
            let verb = if other.is_shared { "It shared" } else { "It waited behind" };
            let whose =
                other.under.as_deref().map(|it| format!(" of {}", with_arguments(it, &other.args)));
            let name = if whose.is_some() {
                quoted(&other.name)
            } else {
                with_arguments(&other.name, &other.args)
            };
            format!("{verb} {name}{} for {}.", whose.unwrap_or_default(), time(other.ns))
        }
        (None, []) => {
            format!("Outside its children, it took {} more than that call.", time(call.grew_by_ns))
        }
        (None, [only]) => {
            format!("Its {} took {} more than in that call.", quoted(only), time(call.grew_by_ns))
        }
        (None, [first, .., last]) => format!(
            "{}, under its {}, took {} more than in that call.",
            quoted(last),
            quoted(first),
            time(call.grew_by_ns)
        ),
    };
    let (name, [took, median]) = (
        with_arguments(&call.name, &call.args),
        [call.elapsed_ns, call.median_elapsed_ns].map(time),
    );
    let pauses = [("preempted", call.more_preempted_ns), ("asleep", call.more_asleep_ns)];
    let paused = pauses.into_iter().find(|&(_, more_ns)| more_ns > ns / 2);
    let paused = paused
        .map(|(state, ns)| format!(" Its thread was {state} for {} more.", time(ns)))
        .unwrap_or_default();
    let text = format!(
        "The slowest {name} took {took}, and the median of {} calls {median}. {why}{paused}",
        call.count
    );
    (is_striking && !call.is_in_listed).then_some((text, ns))
}

fn of_gpu(gpu: &GpuTimes) -> [Statement; 2] {
    let device =
        gpu.process.as_ref().map_or(gpu.device.clone(), |it| format!("{} of {it}", gpu.device));
    let amount = |ns| {
        format!(
            "{}, which is {} of the {} from its first work to its last",
            time(ns),
            share(ns, gpu.window_ns),
            time(gpu.window_ns)
        )
    };
    let doing =
        gpu.idle_by.iter().take(2).map(|it| format!("{} for {}", quoted(&it.name), time(it.ns)));
    let idle = format!(
        "The GPU {device} is idle for {}. For {} of that idle time it has been given nothing to run. Meanwhile the host is in {}.",
        amount(gpu.idle_ns),
        time(gpu.starved_ns),
        Vec::from_iter(doing).join(", and in "),
    );
    let exposed = format!(
        "The GPU {device} only communicates for {}: no compute overlaps those collectives.",
        amount(gpu.exposed_communication_ns)
    );
    [(idle, gpu.idle_ns), (exposed, gpu.exposed_communication_ns)]
}

fn of_ranks(meeting: &Meeting) -> Statement {
    let cause = meeting.slow_in.as_deref().map(|name| {
        format!(" It spends {} more than they do in {}.", time(meeting.slow_by_ns), quoted(name))
    });
    let text = format!(
        "The others wait {} for {} in {}: it comes last in {} of {} calls.{}",
        time(meeting.wait_ns),
        meeting.last,
        quoted(&meeting.name),
        meeting.last_in,
        meeting.count,
        cause.unwrap_or_default(),
    );
    (text, meeting.wait_ns)
}
