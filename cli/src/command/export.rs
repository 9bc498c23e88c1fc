//! `opscope export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::overwrite::checked_output;
use super::sources::{FolderAs, Reading};
use crate::explain::CriticalPaths;
use crate::output::{Output, tell};
use crate::read::json::Event;
use crate::read::{self, Decoded, Purpose, Source, Warning, decoded};
use crate::trace::{Inputs, Needs, Trace, WindowOptions};
use crate::write::json::{self, Events, Timeline, Trailer, VisitEvent, Windowed, visit_portable};
use crate::write::{parquet, perfetto, pprof};

pub const NEEDS_SAMPLES: &str = "a pprof file holds stack samples: add --sample";

/// Write traces as Chrome JSON, Perfetto protobuf, Parquet or pprof, whole or for a time window
#[derive(Args)]
#[command(after_help = "\
Examples:
  opscope export run.opscope -o run.pftrace                  a small file, for Perfetto
  opscope export run.opscope --from 2s --to 2.5s -o part.json
  opscope export run.opscope --critical-path -o run.pftrace  with the critical path as a track
  opscope export /dev/shm/job -o crash.json                  a live folder, up to its last span
  opscope export trace-*.json -o calls.parquet               every call of every rank, for SQL
  opscope export run.opscope -o run.pprof                    its stack samples, for pprof")]
pub struct Options {
    /// Traces or live folders; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A name that ends in .json, .json.gz, .pftrace, .parquet, .pprof or .opscope; `-` is JSON on standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    window: WindowOptions,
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
    Pprof,
    Native,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Ok(match name {
            _ if name == "-" || name.ends_with(".json") || name.ends_with(".json.gz") => Self::Json,
            _ if name.ends_with(".pftrace") => Self::Perfetto,
            _ if name.ends_with(".parquet") => Self::Parquet,
            _ if [".pprof", ".pprof.gz", ".pb.gz"].iter().any(|it| name.ends_with(it)) => {
                Self::Pprof
            }
            _ if name.ends_with(".opscope") => Self::Native,
            _ => bail!(
                "{} names no format: end it in .json, .json.gz, .pftrace, .parquet, .pprof or .opscope",
                path.display()
            ),
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    let export = Export::to(&options.output, &options.files)?;
    ensure!(
        !options.critical_path || matches!(export.format, Format::Json | Format::Perfetto),
        "--critical-path draws a track: choose .json, .json.gz or .pftrace"
    );
    ensure!(
        !options.window.is_given() || export.format != Format::Native,
        "a .opscope file is copied whole: choose another format for --from and --to"
    );
    let export = Export {
        window: options.window.clone(),
        draws_critical_path: options.critical_path,
        ..export
    };
    export.write(&options.reading.sources(&options.files, FolderAs::Traces)?)
}

/// An output whose name has been checked.
pub struct Export {
    format: Format,
    output: Output,
    window: WindowOptions,
    draws_critical_path: bool,
}

impl Export {
    pub fn to(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let (format, output) = (Format::of(path)?, checked_output(Some(path), inputs)?);
        Ok(Self { format, output, window: WindowOptions::default(), draws_critical_path: false })
    }

    /// Whether the format holds nothing but stack samples.
    pub fn needs_samples(&self) -> bool {
        self.format == Format::Pprof
    }

    pub fn can_hold_samples(&self) -> bool {
        self.format != Format::Json
    }

    pub fn write(&self, sources: &[Source]) -> Result<()> {
        ensure!(!sources.is_empty(), "there is no trace to write");
        let reads_once = matches!(self.format, Format::Parquet | Format::Perfetto | Format::Pprof)
            && !self.draws_critical_path;
        let inputs = Inputs::new(
            sources,
            &self.window,
            if reads_once { Needs::Events } else { Needs::SurveyedEvents },
        )?;
        if let Some((report, _)) = inputs.files.iter().find(|(_, survey)| survey.is_report) {
            bail!("{} is a report, which has no events: export a trace", report.name);
        }
        let paths = self.draws_critical_path.then(|| CriticalPaths::of(&inputs)).transpose()?;
        self.output.write(|out| {
            let (warnings, is_empty) = match self.format {
                Format::Json => self.json(out, &inputs, paths.as_ref())?,
                Format::Perfetto => protobuf(out, &inputs, paths.as_ref())?,
                Format::Parquet => parquet::write(out, &inputs)?,
                Format::Pprof => pprof::write(out, &inputs, self.output.is_compressed())?,
                Format::Native => join_native(out, &inputs).map(|()| (Vec::new(), false))?,
            };
            for warning in inputs.warnings.iter().chain(&warnings) {
                tell("warning", &warning.to_string());
            }
            if is_empty && (self.window.is_given() || self.format == Format::Parquet) {
                tell("warning", &inputs.empty_warning(&self.window));
            }
            Ok(())
        })
    }

    /// Returns the warnings, and whether the window is empty.
    fn json(
        &self,
        out: &mut dyn Write,
        inputs: &Inputs<'_>,
        paths: Option<&CriticalPaths>,
    ) -> Result<(Vec<Warning>, bool)> {
        let timeline = Timeline { inputs, is_copy: inputs.files.len() == 1 };
        let events = WithPaths { timeline: &timeline, paths };
        if !self.window.is_given() {
            return Ok((json::write(out, &events)?, false));
        }
        let windowed = Windowed::new(&events, &timeline)?;
        Ok((json::write(out, &windowed)?, windowed.is_empty))
    }
}

/// A timeline's events, and then those of any critical paths.
struct WithPaths<'a> {
    timeline: &'a Timeline<'a>,
    paths: Option<&'a CriticalPaths>,
}

impl Events for WithPaths<'_> {
    fn for_each(&self, visit: &mut VisitEvent<'_>) -> Result<Trailer> {
        let trailer = self.timeline.for_each(visit)?;
        if let Some(paths) = self.paths {
            paths.for_each_event(&mut |event| visit_portable(visit, event))?;
        }
        Ok(trailer)
    }

    fn has_members(&self) -> bool {
        self.timeline.has_members()
    }
}

pub fn protobuf(
    out: &mut dyn Write,
    inputs: &Inputs<'_>,
    paths: Option<&CriticalPaths>,
) -> Result<(Vec<Warning>, bool)> {
    let mut trace = Trace::read(&read::Options::new(Purpose::Drawing), |reader| {
        inputs.feed_traces(reader, &inputs.groups, true)?;
        let Some(paths) = paths else { return Ok(()) };
        reader.events(|visitor| {
            paths.for_each_event(&mut |event| visitor.event(&Event::checked(event)?))
        })
    })?;
    trace.tables.warnings.splice(..0, inputs.unanchored());
    perfetto::write(out, trace, inputs.window)
}

/// Concatenates native files, which the format allows. The recording that began first must come first.
fn join_native(out: &mut dyn Write, inputs: &Inputs<'_>) -> Result<()> {
    let mut order = inputs.groups.concat();
    order.sort_by_key(|&file| (inputs.shift(file), !inputs.files[file].0.is_of_samples));
    for source in order.into_iter().map(|file| inputs.files[file].0) {
        let Decoded::Native(mut bytes) = decoded(source.open()?)? else {
            bail!(
                "{} is JSON, which cannot become a .opscope file: choose another format",
                source.name
            );
        };
        std::io::copy(&mut bytes, out).with_context(|| source.name.clone())?;
    }
    Ok(())
}
