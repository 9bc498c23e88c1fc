//! `opscope export`.

mod outline;
mod parquet;
mod perfetto;
mod strings;
mod window;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::chrome::Event;
use crate::diff::quantity;
use crate::input::Source;
use crate::merge::{Events, Timeline, survey_all, write_json};
use crate::output::{Output, tell};
use crate::profile::distinct_sources;
use window::{Window, Windowed};

/// Write traces as Chrome JSON, Perfetto protobuf or Parquet, whole or for a time window
#[derive(Args)]
#[command(after_help = "\
Examples:
  opscope export run.opscope -o run.pftrace                  a small file, for Perfetto
  opscope export run.opscope --from 2s --to 2.5s -o part.json
  opscope export trace-*.json -o calls.parquet               every call of every rank, for SQL")]
pub struct Options {
    /// Traces; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A name that ends in .json, .json.gz, .pftrace or .parquet; `-` is JSON on standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Leave out what ended before this time, such as 1.5s, counted from the timeline's start
    #[arg(long, value_name = "TIME", value_parser = quantity::time)]
    from: Option<u64>,
    /// Leave out what began after this time
    #[arg(long, value_name = "TIME", value_parser = quantity::time)]
    to: Option<u64>,
}

enum Format {
    Json,
    Perfetto,
    Parquet,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Ok(match name {
            _ if name == "-" || name.ends_with(".json") || name.ends_with(".json.gz") => Self::Json,
            _ if name.ends_with(".pftrace") => Self::Perfetto,
            _ if name.ends_with(".parquet") => Self::Parquet,
            _ => bail!(
                "{} names no format: end it in .json, .json.gz, .pftrace or .parquet",
                path.display()
            ),
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    let format = Format::of(&options.output)?;
    let window = Window::new(options.from, options.to)?;
    let output = Output::new(Some(&options.output), &options.files)?;
    let sources = distinct_sources(&options.files)?.into_iter().map(Source::rereadable);
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
    let open = |index: usize| sources[index].open();
    let surveys = survey_all(&names, &open)?.into_iter().zip(&names).map(|(survey, name)| {
        survey.with_context(|| format!("{name} is a report, which has no events: export a trace"))
    });
    let timeline = Timeline::new(&names, surveys.collect::<Result<_>>()?, &open);

    let windowed = match (&format, window) {
        (Format::Parquet, _) | (_, None) => None,
        (_, Some(window)) => Some(Windowed::new(&timeline, window)?),
    };
    let events: &dyn Events = match &windowed {
        Some(windowed) => windowed,
        None => &timeline,
    };
    output.write(|out| {
        let warnings = match format {
            Format::Json => write_json(out, events)?,
            Format::Perfetto => perfetto::write(out, events)?,
            Format::Parquet => parquet::write(out, &timeline, &sources, window)?,
        };
        warnings.iter().for_each(|warning| tell("warning", warning));
        Ok(())
    })
}

/// One of the texts that [`Events`] gives.
fn parse_event(text: &str) -> Result<Event<'_>> {
    match Event::scan(text) {
        Some((event, _)) => Ok(event),
        None => Ok(serde_json::from_str(text)?),
    }
}

/// The warning for a count of things, unless there are none.
fn count_warning(count: u64, things: &str) -> Option<String> {
    (count > 0).then(|| format!("{things}: {count}"))
}
