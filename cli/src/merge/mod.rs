//! `opscope merge`.

mod ids;
mod rewrite;
mod survey;

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use opscope_format::report::cautions;
use serde_json::json;

use crate::chrome::write_portable;
use crate::input::{self, Content, Source};
use crate::output::{Output, tell};
use crate::parts::by_recording;
use crate::profile::{Profile, distinct_sources};
use crate::{ranks, view};
use ids::Ids;
use rewrite::Rewriter;
use survey::Survey;

/// Join traces into one timeline, or reports into one report that names the slowest ranks
#[derive(Args)]
#[command(after_help = "\
Examples:
  mpirun -n 4 -x OPSCOPE_TRACE='trace-{rank}.json' ./train
  opscope merge trace-*.json -o all.json.gz     one timeline, for Perfetto
  opscope merge report-*.json -o all.json       one report; prints the slowest ranks")]
pub struct Options {
    /// All traces, or all reports; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the result goes: `.gz` compresses it, and `-` is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let output = Output::new(Some(&options.output), &options.files)?;
    let sources = distinct_sources(&options.files)?
        .into_iter()
        .map(Source::rereadable)
        .collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
    let open = |index: usize| sources[index].open();
    let surveys = survey_all(&names, open)?;
    match [true, false]
        .map(|is_trace| surveys.iter().position(|survey| survey.is_some() == is_trace))
    {
        [Some(trace), Some(report)] => bail!(
            "{} is a trace and {} is a report: merge one kind, or give both to `opscope report`",
            names[trace],
            names[report]
        ),
        [Some(_), None] => output.write(|out| {
            let warnings =
                write_timeline(out, &names, surveys.into_iter().flatten().collect(), open)?;
            warnings.iter().for_each(|warning| tell("warning", warning));
            Ok(())
        }),
        [None, _] => {
            let profile = Profile::load_all(&sources, &Default::default())?;
            cautions(&profile.report).for_each(|caution| tell("warning", &caution));
            view::write_json(&output, &profile)?;
            if !output.is_file() {
                return Ok(());
            }
            let table = ranks::table(&profile);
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
    let (names, open) = (vec!["trace"; traces.len()], |index: usize| Ok(traces[index]));
    let surveys = survey_all(&names, open)?.into_iter().collect::<Option<_>>();
    write_timeline(out, &names, surveys.context("a report has no timeline")?, open)
}

/// Nothing for a report.
fn survey_all<R: Read>(
    names: &[&str],
    open: impl Fn(usize) -> Result<R>,
) -> Result<Vec<Option<Survey>>> {
    let survey = |index| {
        let mut survey = Survey::default();
        let content = input::read(open(index)?, &mut survey)?;
        anyhow::Ok(matches!(content, Content::Trace(_)).then_some(survey))
    };
    names
        .iter()
        .enumerate()
        .map(|(index, name)| survey(index).with_context(|| name.to_string()))
        .collect()
}

fn write_timeline<R: Read>(
    out: &mut dyn Write,
    names: &[&str],
    surveys: Vec<Survey>,
    open: impl Fn(usize) -> Result<R>,
) -> Result<Vec<String>> {
    let origin = surveys.iter().filter_map(Survey::start_unix_ns).min();
    let head = json!({"version": opscope_format::chrome::VERSION, "start_unix_ns": origin, "files": names});
    let opening = format!(
        "[\n{{\"name\":\"opscope_merge\",\"ph\":\"M\",\"pid\":0,\"tid\":0,\"ts\":0,\"args\":{head}}}"
    );
    write_portable(out, &opening)?;
    let (mut ids, mut warnings) = (Ids::default(), Vec::new());
    let groups = by_recording(&Vec::from_iter(surveys.iter().map(|survey| survey.part.clone())));
    for (place, index) in groups.into_iter().flat_map(|group| group.into_iter().enumerate()) {
        let (survey, name) = (&surveys[index], names[index]);
        let lead =
            survey.start_unix_ns().zip(origin).map(|(start, origin)| start.saturating_sub(origin));
        let mut own_warnings = Vec::new();
        if lead.is_none() {
            own_warnings.push(
                "it has no clock anchor, so its first event is put at the start of the timeline"
                    .to_owned(),
            );
        }
        ids.next_file(place > 0);
        let shift = lead.unwrap_or(0).saturating_sub(survey.first_time());
        let label = survey.label(name);
        let mut rewriter = Rewriter::new(&mut *out, &mut ids, shift, label.as_deref());
        let content = open(index).and_then(|bytes| input::read(bytes, &mut rewriter));
        if let Content::Trace(more) = content.with_context(|| name.to_string())? {
            own_warnings.extend(more);
        }
        rewriter.name_processes()?;
        warnings.extend(own_warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    for warning in &warnings {
        let args = json!({"text": warning});
        let event = format!(
            ",\n{{\"name\":\"opscope_warning\",\"ph\":\"M\",\"pid\":0,\"tid\":0,\"ts\":0,\"args\":{args}}}"
        );
        write_portable(out, &event)?;
    }
    out.write_all(b"\n]\n")?;
    Ok(warnings)
}
