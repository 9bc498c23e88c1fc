//! `opscope explain`.
//!
//! Each process of the input becomes a `graph`. The other modules each answer one question from
//! that, and `findings` puts the answers into sentences.

mod arguments;
mod endings;
mod findings;
mod gpus;
mod graph;
mod page;
mod path;
mod ranks;
mod render;
mod slowest;
mod threads;
mod track;
mod walk;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::analysis::Collector;
use crate::analysis::execution::Execution;
use crate::input::{self, Content, Source};
use crate::output::{tell, write_json};
use crate::overwrite::checked_output;
use crate::parts::{self, Part};
use crate::sources::{FolderAs, Reading};
use endings::Endings;
use graph::Graph;
pub use page::for_page;
pub use track::WithCriticalPath;

/// The version of `--format json`. Keys may be added within it.
const VERSION: u32 = 1;

/// Say where the wall time went: the critical path, threads, slow calls, idle GPUs and late ranks
#[derive(Args, Default)]
#[command(after_help = "\
Examples:
  opscope explain run.opscope
  opscope explain run.opscope --within step        each step, until the work under it has ended
  opscope explain run.opscope --slowest request    why the slowest requests were slow
  opscope explain trace-*.json                     which rank the others wait for
  opscope explain pytorch.json.gz -f json")]
pub struct Options {
    /// Native or Chrome traces, plain or gzip, or live folders; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Find the critical path of each call of this scope, in place of the whole run's
    #[arg(long, value_name = "NAME")]
    within: Option<String>,
    /// Show the slowest calls of this operator [default: that of --within, or the most uneven ones]
    #[arg(long, value_name = "NAME")]
    slowest: Option<String>,
    /// The rank whose path and calls are shown [default: the one that the others wait for, or the longest]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Show N lines of each table
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// [default: by the output's extension, or table]
    #[arg(short, long)]
    format: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep apart names of other tools that differ only by an address or a step's number
    #[arg(long)]
    exact_names: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
}

/// This is `--format json`. With several processes, `threads`, `gpus` and `ranks` cover them all, and
/// the rest is of the one that `process` names.
#[derive(Default, Serialize)]
pub struct Explanation {
    version: u32,
    wall_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<String>,
    findings: Vec<findings::Finding>,
    critical_path: path::CriticalPath,
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<path::Within>,
    threads: Vec<threads::ThreadTimes>,
    operators: Vec<threads::Parallelism>,
    slowest: Vec<slowest::SlowCall>,
    gpus: Vec<gpus::GpuTimes>,
    ranks: Vec<ranks::Meeting>,
    advice: Vec<String>,
    warnings: Vec<String>,
}

/// The length of the union of intervals that come in the order of their starts.
#[derive(Clone, Copy, Default)]
struct Union {
    end: Option<i64>,
    ns: u64,
}

impl Union {
    #[inline]
    fn add(&mut self, start: i64, end: i64) {
        let from = self.end.map_or(start, |until| until.max(start));
        self.ns += end.max(from).abs_diff(from);
        self.end = self.end.max(Some(end));
    }

    fn end(&self) -> Option<i64> {
        self.end
    }
}

/// Runs `first` on another thread while this thread runs `second`. If no thread can be spawned, runs `first`
/// afterwards.
fn side_by_side<R>(first: impl FnOnce() + Send, second: impl FnOnce() -> R) -> R {
    let mut first = Some(first);
    let mut run_first = || first.take().into_iter().for_each(|it| it());
    let result = std::thread::scope(|threads| {
        let _ =
            std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(threads, &mut run_first);
        second()
    });
    run_first();
    result
}

/// The files of one recording, or one file of another tool.
struct Recording<'a> {
    parts: Vec<&'a Source>,
    takes_native_as_json: bool,
    keeps_exact_names: bool,
}

impl Recording<'_> {
    fn read(&self) -> Result<(Vec<Execution>, Vec<String>)> {
        let (mut collector, mut warnings) = (
            Collector::for_executions(self.takes_native_as_json, self.keeps_exact_names),
            Vec::new(),
        );
        for part in &self.parts {
            let content = part.open().and_then(|bytes| input::read(bytes, &mut collector));
            match content.with_context(|| part.name.clone())? {
                Content::Trace(more) => warnings.extend(more),
                Content::Report(_) => bail!(
                    "{}: it is a report, which has sums and no events: record a trace, with OPSCOPE_TRACE=run.opscope",
                    part.name
                ),
            }
        }
        collector.into_executions(warnings).with_context(|| self.parts[0].name.clone())
    }

    fn title(&self, execution: &Execution) -> String {
        let file = &self.parts[0].name;
        let unranked =
            || execution.process.as_ref().map_or(file.clone(), |it| format!("{it} in {file}"));
        execution.rank.map_or_else(unranked, |rank| format!("rank {rank}"))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let output = checked_output(options.output.as_deref(), &options.files)?;
    let is_json = match options.format {
        Some(format) => format == Format::Json,
        None => output.format(&[("txt", false), ("json", true)])?.unwrap_or(false),
    };
    let sources = options.reading.sources(&options.files, FolderAs::Traces)?;
    let sources = sources.into_iter().map(Source::rereadable).collect::<Result<Vec<_>>>()?;
    let explanation = explain_sources(&sources, options)?;

    if output.is_file() || is_json {
        explanation.warnings.iter().for_each(|warning| tell("warning", warning));
    }
    match is_json {
        true => write_json(&output, &explanation),
        false => output.display(render::text(&explanation, options.top), false),
    }
}

/// Each source must be one that can be read again.
fn explain_sources(sources: &[Source], options: &Options) -> Result<Explanation> {
    let recording = |group: Vec<usize>| {
        let parts = Vec::from_iter(group.into_iter().map(|index| &sources[index]));
        Recording {
            takes_native_as_json: !parts.iter().all(|it| it.is_native_file()),
            keeps_exact_names: options.exact_names,
            parts,
        }
    };
    let groups = parts::by_recording(&Vec::from_iter(sources.iter().map(Part::peek)));
    explain(&Vec::from_iter(groups.into_iter().map(recording)), options)
}

/// One process among several: where to find it again, and the figures by which `choose` picks one.
struct Candidate {
    recording: usize,
    place: usize,
    title: String,
    rank: Option<u32>,
    wall_ns: u64,
}

fn explain(recordings: &[Recording<'_>], options: &Options) -> Result<Explanation> {
    let mut it = Explanation { version: VERSION, ..Explanation::default() };
    let (mut candidates, mut summaries, mut last) = (Vec::<Candidate>::new(), Vec::new(), None);
    for (index, recording) in recordings.iter().enumerate() {
        // Only one process's spans are kept. Another is read again if it is the one to be explained.
        last = None;
        let (executions, warnings) = recording.read()?;
        let file = if recordings.len() > 1 {
            format!("{}: ", recording.parts[0].name)
        } else {
            String::new()
        };
        it.warnings.extend(warnings.iter().map(|warning| format!("{file}{warning}")));
        it.warnings.extend(executions.is_empty().then(|| format!("{file}it has no spans")));
        let is_alone = recordings.len() == 1 && executions.len() == 1;
        for (place, execution) in executions.into_iter().enumerate() {
            let mut title = recording.title(&execution);
            if candidates.iter().any(|other| other.title == title) {
                title = format!(
                    "{title} ({})",
                    execution.process.as_ref().unwrap_or(&recording.parts[0].name)
                );
            }
            let (graph, process) = (Graph::new(execution), Some(&*title).filter(|_| !is_alone));
            it.threads.extend(threads::times(&graph, process));
            it.gpus.extend(gpus::times(&graph, process));
            summaries.extend(process.map(|it| ranks::Summary::of(&graph, it)));
            let (rank, wall_ns) = (graph.rank, graph.wall_ns());
            candidates.push(Candidate { recording: index, place, title, rank, wall_ns });
            last = Some(graph);
        }
    }
    it.ranks = ranks::meetings(&summaries);
    drop(summaries);

    let index = choose(&candidates, &it.ranks, options.rank)?;
    let (chosen, recording) = (&candidates[index], &recordings[candidates[index].recording]);
    let graph = match last.filter(|_| index + 1 == candidates.len()) {
        Some(graph) => graph,
        None => {
            let again = recording.read()?.0.into_iter().nth(chosen.place);
            Graph::new(again.context("the trace changed while it was read")?)
        }
    };
    it.process =
        Some(chosen.title.clone()).filter(|_| candidates.len() > 1 || recordings.len() > 1);
    let traits = findings::ProcessProperties::of(&graph);
    explain_process(&mut it, &graph, recording, options)?;
    it.findings = findings::findings(&it, &traits);
    it.advice = findings::advice(&it, &traits, candidates.len());
    Ok(it)
}

fn choose(
    candidates: &[Candidate],
    meetings: &[ranks::Meeting],
    rank: Option<u32>,
) -> Result<usize> {
    ensure!(
        !candidates.is_empty(),
        "there are no spans to explain. Build the program with `--features opscope/enable`, and annotate its operators with `#[profile_op]` or `profile_scope!`"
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
    recording: &Recording<'_>,
    options: &Options,
) -> Result<()> {
    let find = |name: &Option<String>| name.as_deref().map(|name| named(graph, name)).transpose();
    let (within, slowest) = (find(&options.within)?, find(&options.slowest)?);
    it.wall_ns = graph.wall_ns();
    it.slowest = slowest::find(graph, slowest.as_deref().or(within.as_deref()));
    // Reading the trace again for arguments takes almost no memory, so it can run beside the analyses that take the
    // most.
    let analyse = || {
        it.operators = threads::parallelism(graph);
        let endings = Endings::new(graph);
        match options.within.as_deref().zip(within) {
            Some((name, is_wanted)) => {
                let (path, within) = path::within((graph, &endings), name, &is_wanted);
                (it.critical_path, it.within) = (path, Some(within));
            }
            None => it.critical_path = path::whole(graph, &endings),
        }
    };
    let fill =
        || arguments::fill(&mut it.slowest, &recording.parts, recording.takes_native_as_json);
    side_by_side(analyse, fill)
}

/// Says of each operator whether it has this name, with or without a module, a variant or a step's number.
fn named(graph: &Graph, name: &str) -> Result<Vec<bool>> {
    let mut has_calls = vec![false; graph.operators.len()];
    let labels = graph.labels.iter().filter(|label| label.role.is_call() && !label.is_unfinished);
    labels.for_each(|label| has_calls[label.operator as usize] = true);
    let known =
        || graph.operators.iter().zip(&has_calls).map(|(it, &has_calls)| (&*it.name, has_calls));
    let is_match = |known: &str| {
        let rest = known.strip_prefix(name);
        rest.is_some_and(|rest| {
            rest.is_empty() || [" (", " [", "#"].iter().any(|it| rest.starts_with(it))
        })
    };
    let wanted = Vec::from_iter(known().map(|(known, has_calls)| has_calls && is_match(known)));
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
