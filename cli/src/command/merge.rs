//! `opscope merge`.

use std::io::{Cursor, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use opscope_format::report::cautions;
use opscope_format::report::sheet::{Sheet, Topic};

use super::overwrite::checked_merged_output;
use super::sources::{FolderAs, Reading};
use crate::output::{self, Output, tell};
use crate::read::Source;
use crate::trace::{Analysis, Inputs, Needs, Profile, WindowOptions, ranks};
use crate::write::json::{self, Timeline};

/// Join traces into one timeline, or reports into one report that names the slowest ranks
#[derive(Args)]
#[command(after_help = "\
Examples:
  mpirun -n 4 -x OPSCOPE_TRACE='trace-{rank}.json' ./train
  opscope merge trace-*.json -o all.json.gz     one timeline, for Perfetto
  opscope merge report-*.json -o all.json       one report; prints the slowest ranks")]
pub struct Options {
    /// All traces, or all reports. A live folder stands for its traces, or else for its report; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the result goes: `.gz` compresses it, and `-` is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(options: &Options) -> Result<()> {
    let output = checked_merged_output(&options.output, &options.files)?;
    output.format(&[("json", ())])?;
    let sources = options.reading.sources(&options.files, FolderAs::TracesIfAny)?;
    let inputs = Inputs::new(&sources, &WindowOptions::default(), Needs::SurveyedEvents)?;
    let first = |is_report| {
        inputs
            .files
            .iter()
            .find(|(_, it)| it.is_report == is_report)
            .map(|(source, _)| &source.name)
    };
    if let (Some(trace), Some(report)) = (first(false), first(true)) {
        bail!(
            "{trace} is a trace and {report} is a report: merge one kind, or give both to `opscope report`"
        );
    }
    if first(false).is_some() {
        return output.write(|out| {
            for warning in inputs
                .warnings
                .iter()
                .chain(&json::write(out, &Timeline { inputs: &inputs, is_copy: false })?)
            {
                tell("warning", &warning.to_string());
            }
            Ok(())
        });
    }
    let profile = Profile::load(&inputs, &Analysis::default())?;
    for caution in cautions(&profile.report) {
        tell("warning", &caution);
    }
    output::write_json(&output, &profile)?;
    if !output.is_file() {
        return Ok(());
    }
    let summary = std::fmt::from_fn(|f| {
        let mut sheet = Sheet::default();
        sheet.sentence(format!("opscope: merged {} reports", inputs.files.len()));
        sheet.table(Topic::Ranks, ranks::table(&profile.report, &profile.ranks));
        sheet.write(f, "`opscope report --long`")
    });
    Output::new(None, &[])?.display(summary, false)
}

/// Merges traces that are in memory, and gives the warnings.
///
/// # Errors
/// If one of them is not a trace.
pub fn merge_traces(out: &mut dyn Write, traces: &[&[u8]]) -> Result<Vec<String>> {
    let source = |trace: &&[u8]| {
        let bytes = trace.to_vec();
        Source::made("trace".to_owned(), move || Ok(Box::new(Cursor::new(bytes.clone()))))
    };
    let sources = Vec::from_iter(traces.iter().map(source));
    let inputs = Inputs::new(&sources, &WindowOptions::default(), Needs::SurveyedEvents)?;
    ensure!(!inputs.files.iter().any(|(_, survey)| survey.is_report), "a report has no timeline");
    let warnings = json::write(out, &Timeline { inputs: &inputs, is_copy: false })?;
    Ok(warnings.iter().map(ToString::to_string).collect())
}
