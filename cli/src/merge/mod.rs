//! `opscope merge`, and the timeline of several traces, which `opscope export` reads too.

mod ids;
mod json;
mod rewrite;
mod sharing;
mod survey;
mod timeline;

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use opscope_format::report::cautions;

use crate::input::Source;
use crate::output::{self, Output, tell};
use crate::overwrite::checked_merged_output;
use crate::profile::Profile;
use crate::ranks;
use crate::sources::{FolderAs, Reading};
pub use ids::Ids;
pub use json::{warning_event, write_json};
pub use timeline::{Events, Timeline, Trailer, VisitEvent, survey_all, visit_portable};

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
    let sources = options
        .reading
        .sources(&options.files, FolderAs::TracesIfAny)?
        .into_iter()
        .map(Source::rereadable)
        .collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
    let open = |index: usize| sources[index].open();
    let surveys = survey_all(&names, &open)?;
    match [true, false]
        .map(|is_trace| surveys.iter().position(|survey| survey.is_some() == is_trace))
    {
        [Some(trace), Some(report)] => bail!(
            "{} is a trace and {} is a report: merge one kind, or give both to `opscope report`",
            names[trace],
            names[report]
        ),
        [Some(_), None] => {
            let timeline = Timeline::merged(&names, surveys.into_iter().flatten().collect(), &open);
            output.write(|out| {
                write_json(out, &timeline)?.iter().for_each(|warning| tell("warning", warning));
                Ok(())
            })
        }
        [None, _] => {
            let profile = Profile::load_all(&sources, &Default::default())?;
            cautions(&profile.report).for_each(|caution| tell("warning", &caution));
            output::write_json(&output, &profile)?;
            if !output.is_file() {
                return Ok(());
            }
            let table = ranks::table(&profile.report, &profile.ranks);
            Output::new(None, &[])?
                .display(format_args!("opscope: merged {} reports\n{table}", names.len()), false)
        }
    }
}

/// Merges traces that are in memory, and gives the warnings.
///
/// # Errors
/// If one of them is not a trace.
pub fn merge_traces(out: &mut dyn Write, traces: &[&[u8]]) -> Result<Vec<String>> {
    let names = vec!["trace"; traces.len()];
    let open = |index: usize| Ok(Box::new(traces[index]) as Box<dyn Read>);
    let surveys = survey_all(&names, &open)?.into_iter().collect::<Option<_>>();
    write_json(out, &Timeline::merged(&names, surveys.context("a report has no timeline")?, &open))
}
