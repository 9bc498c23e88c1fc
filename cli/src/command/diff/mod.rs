//! `opscope diff`.

mod commands;
mod compare;
mod figures;
mod noise;
mod render;
mod side;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use opscope_format::Report;
use opscope_format::filter::Filter;
use opscope_format::report::editing::rows_left_out;
use opscope_format::report::sampled::remove_unscoped_rows;
use opscope_format::report::{all_calls, cautions};

use super::overwrite::checked_output;
use super::quantity;
use super::sources::{FolderAs, Reading, Strictness};
use crate::output::{tell, write_json};
use crate::read::Incomplete;
use crate::trace::{Analysis, Inputs, Needs, Profile, unify_module_names};
use compare::{Comparison, Gate, RISK};
use figures::{Choice, Measure};
use side::Side;

/// Rank rows by the time or the peak memory that they gained or lost
#[derive(Args)]
#[command(after_help = "\
Examples:
  opscope diff main.json new.json
  opscope diff --run ./bench-main ./bench-new --fail-above 10%
  opscope diff --old main-*.json --new new-*.json --fail-above 10%
  opscope diff main.json new.json --fail-above 5% --noise-floor 2ms --filter 'blas:*'
  opscope diff short.json long.json --by mean
  opscope diff main.json new.json --format markdown >> \"$GITHUB_STEP_SUMMARY\"")]
pub struct Options {
    /// The baseline: a report or a trace
    #[arg(value_name = "OLD", requires = "new_run", conflicts_with_all = ["old", "new", "run"], required_unless_present_any = ["old", "new", "run"])]
    old_run: Option<PathBuf>,
    /// The run to judge
    #[arg(value_name = "NEW")]
    new_run: Option<PathBuf>,
    /// Several runs of the baseline, which show the noise; five or more are best
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "new", conflicts_with = "run")]
    old: Vec<PathBuf>,
    /// Several runs to judge
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "old")]
    new: Vec<PathBuf>,
    /// Run two shell commands in turn, until the answer is clear or a limit is reached
    #[arg(long, value_names = ["OLD COMMAND", "NEW COMMAND"], num_args = 2, action = clap::ArgAction::Set)]
    run: Vec<String>,
    /// With --run: the most runs of each command
    #[arg(long, value_name = "N", default_value_t = 20, requires = "run", conflicts_with_all = ["old_run", "old"], value_parser = clap::value_parser!(u16).range(2..))]
    max_runs: u16,
    /// With --run: begin no new pair of runs after this long, and give up on a run that hangs for this long
    #[arg(long, value_name = "TIME", default_value = "600s", requires = "run", conflicts_with_all = ["old_run", "old"], value_parser = quantity::time)]
    max_time: u64,
    /// The time to compare
    #[arg(long, default_value = "self")]
    by: Measure,
    /// Exit with status 1 if a row, or all together, grew by more than this, such as 10%
    #[arg(long, value_name = "PERCENT", value_parser = quantity::percent, allow_hyphen_values = true)]
    fail_above: Option<f64>,
    /// With --fail-above: judge runs that are unfinished or lost data, though they may look faster than they were
    #[arg(long, requires = "fail_above")]
    allow_incomplete: bool,
    /// A gain of time up to this never fails [default: 0.5% of the baseline's time, at least 100us]
    #[arg(long, value_name = "TIME", value_parser = quantity::time)]
    noise_floor: Option<u64>,
    /// A gain of memory up to this never fails
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = quantity::size)]
    memory_floor: u64,
    /// Comma-separated globs on `name` or `domain:name`; `-glob` excludes. Memory's domain is `memory`
    #[arg(long, value_name = "GLOBS", allow_hyphen_values = true)]
    filter: Vec<String>,
    /// Show N rows of each table, and any others that fail
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// [default: by the output's extension, or table]
    #[arg(short, long)]
    format: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep apart names that differ only by an address or a step's number
    #[arg(long)]
    exact_names: bool,
    #[command(flatten)]
    strictness: Strictness,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Markdown,
    Json,
}

fn load(paths: &[PathBuf], options: &Options) -> Result<Side> {
    let analysis = Analysis { keeps_exact_names: options.exact_names, ..Analysis::default() };
    let reading = Reading { strictness: options.strictness, ..Reading::default() };
    let sources = reading.sources(paths, FolderAs::Report)?;
    // A run that counted twice would make the noise seem smaller than it is.
    let inputs = Inputs::new(&sources, &analysis.window, Needs::Runs)?;
    let mut side = Side {
        warnings: inputs.warnings.iter().map(ToString::to_string).collect(),
        ..Side::default()
    };
    for &(source, _) in &inputs.files {
        side.add(source.name.clone(), Profile::load_all(std::slice::from_ref(source), &analysis)?);
    }
    side.title = match &side.names[..] {
        [first, others @ ..] if !others.is_empty() => format!("{first} and {} more", others.len()),
        only => only.concat(),
    };
    Ok(side)
}

fn compare(
    sides: &mut [Side; 2],
    choice: &Choice<'_>,
    gate: &Gate,
    allows_incomplete: bool,
) -> Result<Comparison> {
    unify_module_names(&mut Vec::from_iter(sides.iter_mut().flat_map(|side| &mut side.reports)));
    // Only a sampled run has rows for what ran in no scope, so those are compared only if no run has any call.
    if sides.iter().flat_map(|side| &side.reports).any(|report| all_calls(report) > 0) {
        for report in sides.iter_mut().flat_map(|side| &mut side.reports) {
            remove_unscoped_rows(report);
        }
    }
    let mut comparison = Comparison::new(sides.each_ref().map(|side| &*side.reports), choice, gate);
    comparison.files = sides.each_ref().map(|side| side.title.clone());
    comparison.warnings.extend(sides.iter().flat_map(|side| side.warnings.clone()));
    if comparison.has_one_run_each() {
        comparison.warnings.push("one run on each side cannot show the noise between runs: give several with --old and --new, or use --run".into());
    }
    let all = || sides.iter().flat_map(|side| side.names.iter().zip(&side.reports));
    let cautions = Vec::from_iter(all().map(|(_, report)| Vec::from_iter(cautions(report))));
    let incomplete = sides.iter().flat_map(|side| &side.incomplete);
    for (index, ((name, report), incomplete)) in all().zip(incomplete).enumerate() {
        // A build without `enable`, or a mistyped filter, must not pass for a fast run.
        let cause = if report.rows.is_empty() {
            "it has no rows"
        } else {
            "none of its rows passes --filter"
        };
        ensure!(
            gate.percent.is_none() || figures::has_rows(report, choice),
            "{name}: {cause}, so --fail-above has nothing to judge"
        );
        for caution in &cautions[index] {
            match cautions.len() > 2 && cautions.iter().all(|others| others.contains(caution)) {
                true => comparison
                    .warnings
                    .extend((index == 0).then(|| format!("every run: {caution}"))),
                false => comparison.warnings.push(format!("{name}: {caution}")),
            }
        }
        if let Some(fault) = fault(report, incomplete) {
            ensure!(
                gate.percent.is_none() || allows_incomplete,
                "{name} {fault}, so --fail-above could pass a regression: record it again, or give --allow-incomplete"
            );
            comparison.incomplete.push(format!("{name} {fault}"));
        } else if rows_left_out(report) > 0 {
            comparison
                .incomplete
                .push(format!("{name} lacks the rows that --top or --filter left out"));
        }
    }
    Ok(comparison)
}

/// Why a run may look faster than it was.
fn fault(report: &Report, incomplete: &BTreeSet<Incomplete>) -> Option<&'static str> {
    // A stored report includes the events that its trace lost. Where figures come from such a trace, `incomplete` says so.
    let has_lost = report.lost.gpu_records > 0 || report.lost.invalid_gpu_records > 0;
    if report.unfinished || incomplete.contains(&Incomplete::Unfinished) {
        Some("is unfinished")
    } else if has_lost || incomplete.contains(&Incomplete::LostData) {
        Some("lost data")
    } else {
        None
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let filter = Filter::parse(&options.filter.join(","))?;
    let choice = &Choice {
        by: options.by,
        accepts: &|domain: &str, name: &str| filter.accepts(domain, name),
        is_filtered: !options.filter.is_empty(),
        keeps_exact_names: options.exact_names,
    };
    let gate = Gate {
        percent: options.fail_above,
        time_floor: options.noise_floor,
        memory_floor: options.memory_floor,
        risk: RISK,
    };
    let paths = [(&options.old_run, &options.old), (&options.new_run, &options.new)];
    let paths = paths.map(|(one, several)| Vec::from_iter(one.iter().chain(several).cloned()));
    let output = checked_output(options.output.as_deref(), &paths.concat())?;
    let extensions = [
        ("txt", Format::Table),
        ("md", Format::Markdown),
        ("markdown", Format::Markdown),
        ("json", Format::Json),
    ];
    let named =
        if options.format.is_some() { options.format } else { output.format(&extensions)? };
    let format = named.unwrap_or(Format::Table);
    let (mut sides, gate) = match options.run.is_empty() {
        true => {
            let standard_inputs = paths.iter().flatten().filter(|path| path.as_os_str() == "-");
            ensure!(standard_inputs.count() < 2, "standard input, `-`, can be read only once");
            ([load(&paths[0], options)?, load(&paths[1], options)?], gate)
        }
        false => {
            let limits = commands::Limits {
                runs: options.max_runs.into(),
                time: Duration::from_nanos(options.max_time),
            };
            commands::run_in_turn(&options.run, &limits, gate, |sides, gate| {
                compare(sides, choice, gate, options.allow_incomplete)
            })?
        }
    };
    let mut comparison = compare(&mut sides, choice, &gate, options.allow_incomplete)?;
    comparison.shorten(options.top.unwrap_or(usize::MAX));

    match format {
        Format::Table => output.display(render::table(&comparison), false)?,
        Format::Markdown => output.write(|out| render::markdown(out, &comparison))?,
        Format::Json => write_json(&output, &comparison)?,
    }
    if output.is_file() {
        comparison.warnings.iter().for_each(|warning| tell("warning", warning));
        render::verdict(&comparison).into_iter().for_each(|(word, reason)| tell(word, &reason));
    }
    Ok(u8::from(comparison.failed))
}
