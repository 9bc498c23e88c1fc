//! Reads each process of the input, chooses the one to explain, and asks the other modules about it.

use anyhow::{Context, Result, bail, ensure};

use super::arguments::arguments;
use super::calls::Calls;
use super::causes::Causes;
use super::execution::{Axis, Execution};
use super::explanation::{Explanation, VERSION};
use super::graph::Graph;
use super::sampled::{self, SampleSums};
use super::{advice, findings, gpus, path, predictions, ranks, replay, slowest, threads, timeline};
use crate::parallel::side_by_side;
use crate::read::{ArgumentReader, Options, Purpose};
use crate::trace::samples::Samples;
use crate::trace::{Inputs, Pattern, Trace, WindowOptions};

/// What the user wants explained.
#[derive(clap::Args, Clone, Default)]
pub struct Questions {
    /// Explain each call of the scopes with this name or glob, in place of the whole run
    #[arg(long, value_name = "GLOB")]
    pub within: Option<String>,
    /// Show the slowest calls of this operator [default: that of --within, or the most uneven ones]
    #[arg(long, value_name = "NAME")]
    slowest: Option<String>,
    /// Predict the time with these calls, and all under them, at another speed, as in 'matmul=2x'; may be repeated
    #[arg(long, value_name = "GLOB=SPEED")]
    what_if: Vec<predictions::Change>,
    /// The rank whose path and calls are shown [default: the one that the others wait for, or the longest]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Keep apart names of other tools that differ only by an address or a step's number
    #[arg(long)]
    pub exact_names: bool,
    #[command(flatten)]
    pub window: WindowOptions,
    #[arg(skip)]
    pub wants_timeline: bool,
}

impl Questions {
    fn fit_samples_alone(&self) -> bool {
        self.within.is_none()
            && self.slowest.is_none()
            && self.what_if.is_empty()
            && self.rank.is_none()
    }
}

/// One process among several: where to find it again, and the figures by which `choose` picks one.
struct Candidate {
    group: usize,
    place: usize,
    title: String,
    rank: Option<u32>,
    wall_ns: u64,
}

fn read(
    inputs: &Inputs<'_>,
    group: usize,
    questions: &Questions,
) -> Result<(Trace, SampleSums, Vec<Execution>)> {
    let options = Options {
        window: inputs.window,
        keeps_exact_names: questions.exact_names,
        keeps_charts: questions.wants_timeline,
        ..Options::new(Purpose::Explanation)
    };
    let mut trace = inputs.trace(&inputs.groups[group..=group], &options, false)?;
    let sums = SampleSums::of(&trace);
    let executions = Execution::split(&mut trace)?;
    Ok((trace, sums, executions))
}

/// With several groups of files, each must be one that can be read again.
pub fn explain(inputs: &Inputs<'_>, questions: &Questions) -> Result<Explanation> {
    let mut it = Explanation { version: VERSION, ..Explanation::default() };
    let unanchored = inputs.unanchored().filter(|_| questions.window.is_given());
    it.warnings.extend(
        inputs.warnings.iter().cloned().chain(unanchored).map(|warning| warning.to_string()),
    );
    let mut candidates = Vec::<Candidate>::new();
    let mut summaries = Vec::new();
    let mut last = None;
    for (group, files) in inputs.groups.iter().enumerate() {
        // Only one group's spans are kept. Another is read again if it is the one to be explained.
        drop(last.take());
        let (mut trace, sums, executions) = read(inputs, group, questions)?;
        let file = inputs.name(files);
        let prefix = if inputs.groups.len() > 1 { format!("{file}: ") } else { String::new() };
        it.warnings
            .extend(trace.take_warnings().iter().map(|warning| format!("{prefix}{warning}")));
        let is_empty = executions.is_empty() && sums.sampling.is_none();
        it.warnings.extend(is_empty.then(|| format!("{prefix}it has no spans")));
        let is_alone = inputs.groups.len() == 1 && executions.len() == 1;
        // Traces with no anchor may still share a clock, as those of one machine do.
        let zero_unix_ns =
            trace.tables.zero_unix_ns.unwrap_or(inputs.shift(files[0]).saturating_neg());
        let mut graphs = Vec::new();
        for (place, execution) in executions.into_iter().enumerate() {
            let unranked = || {
                execution.process.as_ref().map_or(file.to_owned(), |it| format!("{it} in {file}"))
            };
            let mut title = execution.rank.map_or_else(unranked, |rank| format!("rank {rank}"));
            if candidates.iter().any(|other| other.title == title) {
                title = format!("{title} ({})", execution.process.as_deref().unwrap_or(file));
            }
            let graph = Graph::new(execution);
            let process = Some(&*title).filter(|_| !is_alone);
            it.threads.extend(threads::times(&graph, process));
            it.gpus.extend(gpus::times(&graph, process));
            if let Some(title) = process {
                summaries.push(ranks::Summary::of(
                    &graph,
                    title,
                    zero_unix_ns,
                    &mut trace.arguments,
                )?);
            }
            candidates.push(Candidate {
                group,
                place,
                title,
                rank: graph.rank,
                wall_ns: graph.wall_ns(),
            });
            graphs.push(graph);
        }
        last = Some((trace, sums, graphs));
    }
    it.ranks = ranks::meetings(&summaries);
    drop(summaries);

    if candidates.is_empty()
        && let Some((trace, sums, _)) = &last
        && let Some((from, to)) = trace.samples.extent()
    {
        ensure!(
            questions.fit_samples_alone(),
            "this trace has stack samples and no spans, so no option can name an operator or a rank"
        );
        it.wall_ns = to.abs_diff(from);
        it.inside = sampled::insides(None, &trace.samples, sums);
        it.sampling.clone_from(&sums.sampling);
        it.findings = findings::findings(&it, &[]);
        it.advice.push(advice::ANNOTATE.to_owned());
        return Ok(it);
    }
    ensure!(
        !candidates.is_empty() || !questions.window.is_given(),
        inputs.empty_warning(&questions.window)
    );
    let chosen = &candidates[choose(&candidates, &it.ranks, questions.rank)?];
    let (mut trace, sums, graph) = match last.filter(|_| chosen.group + 1 == inputs.groups.len()) {
        Some((trace, sums, graphs)) => (trace, sums, graphs.into_iter().nth(chosen.place)),
        None => {
            let (trace, sums, executions) = read(inputs, chosen.group, questions)?;
            (trace, sums, executions.into_iter().nth(chosen.place).map(Graph::new))
        }
    };
    let graph = graph.context("the trace changed while it was read")?;
    it.process =
        Some(chosen.title.clone()).filter(|_| candidates.len() > 1 || inputs.groups.len() > 1);
    let axis = Axis { origin: inputs.origin_in(&trace), zero_unix_ns: trace.tables.zero_unix_ns };
    let predictions = explain_process(&mut it, &graph, (&trace.samples, &sums), axis, questions)?;
    it.sampling = sums.sampling;
    fill_arguments(&mut it.slowest, &mut trace.arguments, graph.is_own)?;
    if questions.wants_timeline {
        it.timeline = Some(timeline::of(&graph, &mut trace, &it.slowest, axis)?);
    }
    it.findings = findings::findings(&it, &predictions);
    it.assumes =
        (it.what_if.is_some() || !predictions.is_empty()).then(|| findings::assumptions(&it));
    it.advice = advice::advice(&it, &graph, candidates.len());
    Ok(it)
}

fn choose(
    candidates: &[Candidate],
    meetings: &[ranks::Meeting],
    rank: Option<u32>,
) -> Result<usize> {
    ensure!(
        !candidates.is_empty(),
        "there are no spans to explain. Annotate the program's operators with `profile_op` or a scope, and if it is in Rust, build it with `--features opscope/enable`. `opscope run --sample` needs no annotations"
    );
    let wanted = candidates.iter().enumerate().filter(|(_, it)| rank.is_none() || it.rank == rank);
    let longest = wanted.rev().max_by_key(|(_, it)| it.wall_ns).map(|(index, _)| index);
    let late = meetings.first().filter(|_| rank.is_none()).map(|meeting| meeting.last_index);
    late.or(longest).with_context(|| {
        let titles = Vec::from_iter(candidates.iter().take(10).map(|it| &*it.title));
        format!(
            "--rank {}: no process has that rank; there are {}",
            rank.unwrap_or(0),
            titles.join(", ")
        )
    })
}

fn explain_process(
    it: &mut Explanation,
    graph: &Graph,
    (samples, sums): (&Samples, &SampleSums),
    axis: Axis,
    questions: &Questions,
) -> Result<Vec<predictions::Prediction>> {
    let find = |name: &Option<String>| name.as_deref().map(|name| named(graph, name)).transpose();
    let (within, slowest) = (find(&questions.within)?, find(&questions.slowest)?);
    let mut calls = None;
    let find_calls = || {
        let named = questions.within.as_deref().zip(within.as_deref());
        calls = named.map(|(name, is_wanted)| Calls::of(graph, name, is_wanted));
    };
    let causes = side_by_side(find_calls, || Causes::new(graph));
    it.wall_ns = graph.wall_ns();
    it.inside = sampled::insides(Some(&causes), samples, sums);
    let tables = || {
        it.operators = threads::parallelism(graph);
        it.slowest = slowest::find(&causes, slowest.as_deref().or(within.as_deref()), axis);
        match &calls {
            Some(calls) => {
                let (path, within) = path::within(&causes, calls, axis);
                (it.critical_path, it.within) = (path, Some(within));
            }
            None => it.critical_path = path::whole(&causes),
        }
    };
    let plan = side_by_side(tables, || replay::plan(&causes, calls.as_ref()));
    drop((causes, calls));
    if !questions.what_if.is_empty() {
        it.what_if =
            Some(predictions::what_if(&plan, &questions.what_if, |glob| named(graph, glob))?);
    }
    Ok(predictions::best(&plan, &it.critical_path))
}

fn fill_arguments(
    calls: &mut [slowest::SlowCall],
    saved: &mut ArgumentReader,
    is_own: bool,
) -> Result<()> {
    for call in calls {
        call.args = arguments(saved, call.event, is_own)?;
        let Some(behind) = &mut call.behind else { continue };
        for (depth, (name, event)) in behind.callers.iter().enumerate() {
            behind.args = arguments(saved, *event, is_own)?;
            if !behind.args.is_empty() {
                behind.under = Some(name.clone()).filter(|_| depth > 0);
                break;
            }
        }
    }
    Ok(())
}

/// Says of each operator whether a name or a glob stands for it.
fn named(graph: &Graph, name: &str) -> Result<Vec<bool>> {
    let mut has_calls = vec![false; graph.operators.len()];
    let labels = graph.labels.iter().filter(|label| label.role.is_call() && !label.is_unfinished);
    labels.for_each(|label| has_calls[label.operator as usize] = true);
    let known =
        || graph.operators.iter().zip(&has_calls).map(|(it, &has_calls)| (&*it.name, has_calls));
    let pattern = Pattern::new(name);
    let wanted =
        Vec::from_iter(known().map(|(known, has_calls)| has_calls && pattern.matches(known)));
    if !wanted.contains(&true) {
        let mut names = Vec::from_iter(known().filter(|it| it.1).map(|it| it.0));
        names.sort_by_cached_key(|known| !known.to_lowercase().contains(&name.to_lowercase()));
        let names = Vec::from_iter(names.iter().take(10).map(|it| format!("`{it:.60}`")));
        bail!(
            "no call of `{name}` has ended in this trace; among its names are {}",
            names.join(", ")
        );
    }
    Ok(wanted)
}
