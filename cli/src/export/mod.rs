//! `opscope export`.

mod outline;
mod parquet;
mod perfetto;
mod strings;
mod window;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use crate::diff::quantity;
use crate::explain::WithCriticalPath;
use crate::input::{Decoded, Source, decoded};
use crate::merge::{Events, Timeline, survey_all, write_json};
use crate::output::{Output, tell};
use crate::overwrite::checked_output;
use crate::sources::{FolderAs, Reading};
use window::{Window, Windowed};

/// Write traces as Chrome JSON, Perfetto protobuf or Parquet, whole or for a time window
#[derive(Args)]
#[command(after_help = "\
Examples:
  opscope export run.opscope -o run.pftrace                  a small file, for Perfetto
  opscope export run.opscope --from 2s --to 2.5s -o part.json
  opscope export run.opscope --critical-path -o run.pftrace  with the critical path as a track
  opscope export /dev/shm/job -o crash.json                  a live folder, up to its last span
  opscope export trace-*.json -o calls.parquet               every call of every rank, for SQL")]
pub struct Options {
    /// Traces or live folders; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A name that ends in .json, .json.gz, .pftrace, .parquet or .opscope; `-` is JSON on standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Leave out what ended before this time, such as 1.5s, counted from the timeline's start
    #[arg(long, value_name = "TIME", value_parser = quantity::time)]
    from: Option<u64>,
    /// Leave out what began after this time
    #[arg(long, value_name = "TIME", value_parser = quantity::time)]
    to: Option<u64>,
    /// Add the critical path as a track, in JSON or .pftrace
    #[arg(long)]
    critical_path: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Perfetto,
    Parquet,
    Native,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Ok(match name {
            _ if name == "-" || name.ends_with(".json") || name.ends_with(".json.gz") => Self::Json,
            _ if name.ends_with(".pftrace") => Self::Perfetto,
            _ if name.ends_with(".parquet") => Self::Parquet,
            _ if name.ends_with(".opscope") => Self::Native,
            _ => bail!(
                "{} names no format: end it in .json, .json.gz, .pftrace, .parquet or .opscope",
                path.display()
            ),
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (export, window) =
        (Export::to(&options.output, &options.files)?, Window::new(options.from, options.to)?);
    ensure!(
        !options.critical_path || matches!(export.format, Format::Json | Format::Perfetto),
        "--critical-path draws a track: choose .json, .json.gz or .pftrace"
    );
    let export = Export { draws_critical_path: options.critical_path, ..export };
    export.write(options.reading.sources(&options.files, FolderAs::Traces)?, window)
}

/// An output whose name has been checked.
pub struct Export {
    format: Format,
    output: Output,
    draws_critical_path: bool,
}

impl Export {
    pub fn to(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let (format, output) = (Format::of(path)?, checked_output(Some(path), inputs)?);
        Ok(Self { format, output, draws_critical_path: false })
    }

    pub fn write(&self, sources: Vec<Source>, window: Option<Window>) -> Result<()> {
        let format = self.format;
        ensure!(!sources.is_empty(), "there is no trace to write");
        ensure!(
            window.is_none() || format != Format::Native,
            "a .opscope file is copied whole: choose another format for --from and --to"
        );
        let sources = sources.into_iter().map(Source::rereadable).collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
        let open = |index: usize| sources[index].open();
        let surveys = survey_all(&names, &open)?.into_iter().zip(&names).map(|(survey, name)| {
            survey
                .with_context(|| format!("{name} is a report, which has no events: export a trace"))
        });
        let timeline = Timeline::new(&names, surveys.collect::<Result<_>>()?, &open);

        let with_path =
            self.draws_critical_path.then(|| WithCriticalPath::new(&timeline)).transpose()?;
        let events = with_path.as_ref().map_or(&timeline as &dyn Events, |it| it);
        let window_of_events = window.filter(|_| format != Format::Parquet);
        let windowed =
            window_of_events.map(|it| Windowed::new(events, timeline.start(), it)).transpose()?;
        let events = windowed.as_ref().map_or(events, |it| it);
        self.output.write(|out| {
            let warnings = match format {
                Format::Json => write_json(out, events)?,
                Format::Perfetto => perfetto::write(out, events)?,
                Format::Native => join_native(out, &timeline, &sources)?,
                Format::Parquet => parquet::write(out, &timeline, &sources, window)?,
            };
            warnings.iter().for_each(|warning| tell("warning", warning));
            Ok(())
        })
    }
}

/// Concatenates native files, which the format allows. The recording that began first must come first.
fn join_native(
    out: &mut dyn Write,
    timeline: &Timeline<'_>,
    sources: &[Source],
) -> Result<Vec<String>> {
    let mut order = timeline.recordings().concat();
    order.sort_by_key(|&index| timeline.placement(index).shift);
    for source in order.into_iter().map(|index| &sources[index]) {
        let Decoded::Native(mut bytes) = decoded(source.open()?)? else {
            bail!(
                "{} is JSON, which cannot become a .opscope file: choose another format",
                source.name
            );
        };
        std::io::copy(&mut bytes, out).with_context(|| source.name.clone())?;
    }
    Ok(Vec::new())
}

/// The warning for a count of things, unless there are none.
fn count_warning(count: u64, things: &str) -> Option<String> {
    (count > 0).then(|| format!("{things}: {count}"))
}
