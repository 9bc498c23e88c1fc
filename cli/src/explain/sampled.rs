//! What stack samples and switches add: what each operator did in its self time, and who had no core.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use opscope_format::report::sampled::{RowSamples, Sampling};
use opscope_format::report::units::time;
use serde::Serialize;

use super::causes::Causes;
use super::phrases::{Statement, quoted, share};
use crate::trace::Trace;
use crate::trace::samples::{Holder, Samples, Sums, row_samples};

/// The most functions that are listed for one operator, and the most operators that are said to sleep.
const FUNCTIONS_LISTED: usize = 10;
const SLEEPERS_NAMED: usize = 3;
/// Threads are said to lack cores when they have none for a tenth of the time in which they could run.
const STARVED_PARTS: u64 = 10;

/// The sums of one trace's samples, taken before its calls were sorted.
pub struct SampleSums {
    by_holder: BTreeMap<Holder, Sums>,
    pub sampling: Option<Sampling>,
}

impl SampleSums {
    pub fn of(trace: &Trace) -> Self {
        let figures = trace.sampled_figures();
        Self { sampling: figures.sampling(), by_holder: figures.sums }
    }
}

/// One operator's self time, or the time of some threads in no scope, or of calls that are still open.
#[derive(Serialize)]
pub struct Inside {
    pub name: String,
    #[serde(flatten)]
    pub figures: RowSamples,
    /// The part of its time asleep in which it waited for work that the trace shows under it.
    #[serde(skip)]
    awaited_ns: u64,
    #[serde(skip)]
    pub operator: Option<u32>,
}

impl Inside {
    /// A sentence on the function that has most of its time on a core.
    pub fn hottest(&self) -> Option<String> {
        let RowSamples { functions, on_cpu_ns, samples, .. } = &self.figures;
        let function = functions
            .first()
            .filter(|_| *samples >= 10 && *on_cpu_ns >= self.figures.divided_ns() / 10)?;
        let part = share(function.self_ns, *on_cpu_ns);
        if function.samples == 0 {
            return Some(format!(
                "{part} of its time on a core has no samples, as time in the kernel or in very short threads has none."
            ));
        }
        Some(format!(
            "By {samples} samples, {part} of its time on a core is in {}.",
            quoted(&function.name)
        ))
    }
}

/// The longest first. Without a graph, it has only what ran in no scope.
pub fn insides(causes: Option<&Causes<'_>>, samples: &Samples, sums: &SampleSums) -> Vec<Inside> {
    let mut all = causes
        .filter(|_| sums.sampling.is_some())
        .map(|it| of_operators(it, samples, sums))
        .unwrap_or_default();
    for (holder, sums, self_ns) in samples.other_rows(&sums.by_holder) {
        if !matches!(holder, Holder::Wait(_)) {
            let name = holder.row_name().unwrap_or_default();
            all.push(Inside {
                name,
                figures: row_samples(samples, &sums, self_ns),
                awaited_ns: 0,
                operator: None,
            });
        }
    }
    for inside in &mut all {
        inside.figures.functions.truncate(FUNCTIONS_LISTED);
    }
    all.sort_by_key(|inside| Reverse(inside.figures.divided_ns()));
    all
}

fn of_operators(causes: &Causes<'_>, samples: &Samples, sums: &SampleSums) -> Vec<Inside> {
    let graph = causes.graph;
    // By operator: its self time, and the time for which it slept until work under it ended.
    let mut times = BTreeMap::<u32, (u64, u64)>::new();
    let mut has_label = vec![false; graph.labels.len()];
    for track in (0..graph.tracks.len()).filter(|&track| graph.tracks[track].pauses.is_some()) {
        for (from, mut to, owner) in graph.stretches(track) {
            let is_self_time =
                |&span: &u32| !graph.role(span).is_wait() && !graph.label(span).is_unfinished;
            let Some(span) = owner.filter(is_self_time) else { continue };
            has_label[graph.span(span).label as usize] = true;
            let (self_ns, awaited_ns) = times.entry(graph.label(span).operator).or_default();
            *self_ns = self_ns.saturating_add(to.abs_diff(from));
            while let Some((_, Some((start, end)))) = causes.of_blocked_scope(span, (from, to)) {
                *awaited_ns = awaited_ns.saturating_add(end.abs_diff(start));
                to = start;
            }
        }
    }
    let mut by_operator = BTreeMap::<u32, Sums>::new();
    for (holder, sums) in &sums.by_holder {
        if let &Holder::Label(label) = holder
            && has_label[label as usize]
        {
            by_operator.entry(graph.labels[label as usize].operator).or_default().add(sums);
        }
    }
    let describe = |(operator, (self_ns, awaited_ns)): (u32, (u64, u64))| Inside {
        name: graph.operators[operator as usize].name.clone(),
        figures: row_samples(samples, &by_operator.remove(&operator).unwrap_or_default(), self_ns),
        awaited_ns,
        operator: Some(operator),
    };
    times.into_iter().map(describe).collect()
}

/// Says which operators sleep, what runs in no scope, and whether threads lacked cores.
pub fn statements(insides: &[&Inside], sampling: &Sampling) -> Vec<Statement> {
    let mut sleepers = Vec::from_iter(insides.iter().copied().filter_map(of_sleeper));
    sleepers.sort_by_key(|&(_, ns)| Reverse(ns));
    sleepers.truncate(SLEEPERS_NAMED);
    let unscoped =
        insides.iter().filter(|it| it.operator.is_none()).take(SLEEPERS_NAMED).map(|inside| {
            let ns = inside.figures.on_cpu_ns;
            let hottest = inside.hottest().map(|it| format!(" {it}")).unwrap_or_default();
            (
                format!(
                    "{} runs for {}, in no operator's self time.{hottest}",
                    quoted(&inside.name),
                    time(ns)
                ),
                ns,
            )
        });
    sleepers.into_iter().chain(unscoped).chain(of_cores(insides, sampling)).collect()
}

fn of_sleeper(inside: &Inside) -> Option<Statement> {
    let RowSamples { asleep_ns, unscoped_meanwhile_ns, .. } = inside.figures;
    let ns = asleep_ns.saturating_sub(inside.awaited_ns);
    let on =
        inside.figures.mostly_asleep_on().map(|on| format!(", mostly on {on}")).unwrap_or_default();
    let meanwhile = if unscoped_meanwhile_ns >= asleep_ns / 2 {
        format!("Meanwhile threads with no scope run for {}.", time(unscoped_meanwhile_ns))
    } else {
        "That is waiting, which faster code in it would not shorten.".to_owned()
    };
    let text = format!(
        "{} is asleep for {} of its {} of self time{on}. {meanwhile}",
        quoted(&inside.name),
        time(asleep_ns),
        time(inside.figures.divided_ns())
    );
    (ns >= inside.figures.divided_ns() / 5).then_some((text, ns))
}

fn of_cores(insides: &[&Inside], sampling: &Sampling) -> Option<Statement> {
    let threads = sampling.threads.iter();
    let preempted_ns = threads.clone().map(|it| it.preempted_ns).fold(0, u64::saturating_add);
    let ready_ns = threads.map(|it| it.on_cpu_ns).fold(preempted_ns, u64::saturating_add);
    // An operator is named in preference to its neighbours, if it has lost a real part of that time.
    let is_starved_operator =
        |it: &Inside| it.operator.is_some() && it.figures.preempted_ns >= preempted_ns / 50;
    let worst =
        insides.iter().max_by_key(|it| (is_starved_operator(it), it.figures.preempted_ns))?;
    let text = format!(
        "The machine has too few cores for what runs on it: threads were preempted, ready to run with no core, for {}, or {} of the time in which they could have run. {} lost {} that way. Use fewer threads, or move the neighbours, or raise a container's limit.",
        time(preempted_ns),
        share(preempted_ns, ready_ns),
        quoted(&worst.name),
        time(worst.figures.preempted_ns)
    );
    (preempted_ns >= ready_ns / STARVED_PARTS).then_some((text, preempted_ns))
}
