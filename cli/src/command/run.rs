//! `opscope run`.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use opscope_format::extension;
use opscope_format::report::sampled::copy_samples;

use super::export::{Export, NEEDS_SAMPLES};
use super::report::{self, ReportFile};
use crate::command::child;
use crate::command::launch::{Launch, NOTHING_RECORDED};
use crate::folder::{Folder, Part};
use crate::output::tell;
use crate::read::Source;
use crate::sample::{SampleOptions, Sampler};
use crate::trace::{Analysis, Profile};
use crate::write::html::ReadFrom;

const TORCH_VARIABLE: &str = "OPSCOPE_TORCH";

/// Run a program with a live folder of its own, and report on all its processes however they end
#[derive(Args)]
#[command(after_help = "\
The report goes to standard error. The exit status is the program's, or 128 plus the signal that ended it.

Examples:
  opscope run -- ./train --epochs 3
  opscope run --sample -- ./train                      with its functions, annotated or not
  opscope run --trace run.pftrace -o report.html -- mpirun -n 4 ./train")]
pub struct Options {
    /// Also write the report here, in the form that its extension names
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep a trace: a name that ends in .opscope, .json, .json.gz, .pftrace, .parquet or .pprof
    #[arg(long, value_name = "OUT")]
    trace: Option<PathBuf>,
    /// Use this live folder, and keep it [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Print every table whole, and not only what fits one screen
    #[arg(short, long)]
    long: bool,
    #[command(flatten)]
    sampling: SampleOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Options {
    /// The trace that the run leaves, if `opscope export` can read it.
    fn readable_trace(&self) -> Option<&PathBuf> {
        let is_readable =
            |path: &&PathBuf| extension::of(path).is_some_and(|it| it == "opscope" || it == "json");
        self.trace.as_ref().filter(is_readable)
    }
}

pub fn run(options: &Options) -> Result<u8> {
    // A name that cannot be written is refused before the program runs, and not after it.
    let given = Vec::from_iter(options.dir.clone());
    let rate = options.sampling.rate();
    if let Some(path) = &options.trace {
        ensure!(!Export::to(path, &given)?.needs_samples() || rate.is_some(), NEEDS_SAMPLES);
    }
    options.output.as_deref().map(|path| ReportFile::at(path, &given)).transpose()?;

    let mut launch = Launch::new(options.dir.as_deref())?;
    let sampler = rate.map(|rate| Sampler::start(rate, launch.own_folder(), None)).transpose()?;
    // Samples find their operators through a trace, and one that the user has asked the program for serves too.
    let needs_trace =
        sampler.is_some() && std::env::var_os("OPSCOPE_TRACE").is_none_or(|it| it.is_empty());
    let mut command = Command::new(&options.command[0]);
    launch
        .set_variables(command.args(&options.command[1..]), options.trace.is_some() || needs_trace);
    // The Python wheel reads this as any interpreter starts.
    if std::env::var_os(TORCH_VARIABLE).is_none_or(|it| it.is_empty()) {
        command.env(TORCH_VARIABLE, "1");
    }
    let spawn = || match &sampler {
        Some(sampler) => sampler.spawn(command),
        None => command.spawn(),
    };
    let status = match child::run_in_foreground(spawn) {
        Ok(status) => status,
        Err(error) => {
            tell("error", &format!("cannot run {}: {error}", options.command[0].display()));
            // These are the statuses that a shell would give.
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let folder = launch.read();
    let samples = sampler.map(Sampler::finish);
    let Err(error) = report(&folder, samples, &launch.folders(), options) else {
        return Ok(status);
    };
    if folder.is_empty() {
        tell("error", &format!("{error:#}"));
    } else {
        launch.keep_folder();
        tell("error", &format!("{error:#}; the recording stays in {}", launch.folder.display()));
    }
    Ok(if status == 0 { 2 } else { status })
}

/// `paths` are the live folders that were read. A failure of the samples does not cost the rest of the report.
fn report(
    folder: &Folder,
    samples: Option<Result<Source>>,
    paths: &[PathBuf],
    options: &Options,
) -> Result<()> {
    let mut profile = folder.profile();
    let traces = OnceCell::new();
    let sampled = samples.map_or(Ok(()), |samples| {
        let all = Vec::from_iter([samples?].into_iter().chain(folder.traces(Part::Whole)));
        add_samples(&mut profile, traces.get_or_init(|| all))
    });
    let traces = || &traces.get_or_init(|| folder.traces(Part::Whole))[..];
    let is_empty = folder.is_empty() && profile.report.sampling.is_none();
    if is_empty {
        profile.report.warnings.push(NOTHING_RECORDED.to_owned());
        for warning in &profile.report.warnings {
            tell("warning", warning);
        }
    } else {
        let table = report::table(&profile);
        let text = if options.long { format!("{table:#}") } else { table.to_string() };
        let _ = io::stderr().write_all(text.as_bytes());
    }
    // Even an empty report is written, so that an earlier run's is never taken for this one's.
    let kept = Vec::from_iter(options.readable_trace().map(|it| it.display().to_string()));
    let from = ReadFrom { names: &[&folder.name()], export_arguments: &kept };
    let write = |path| ReportFile::at(path, paths)?.write(&profile, from, traces);
    let written = options.output.as_deref().map_or(Ok(()), write);
    let export = |path| Export::to(path, paths)?.write(traces());
    written.and(options.trace.as_deref().map_or(Ok(()), export)).and(sampled)?;
    ensure!(!is_empty || options.output.is_none(), "the report is empty");
    Ok(())
}

/// The folder's figures stay as they are, since they are exact whatever its traces lack.
fn add_samples(profile: &mut Profile, traces: &[Source]) -> Result<()> {
    let sampled =
        Profile::load_all(traces, &Analysis::default()).context("cannot read the samples")?.report;
    let report = &mut profile.report;
    copy_samples(report, &sampled);
    if report.wall_ns == 0 {
        report.wall_ns = sampled.wall_ns;
    }
    for warning in sampled.warnings {
        // The folder's report may have the same warning, after the name of a rank.
        if !report.warnings.iter().any(|known| known.ends_with(&warning)) {
            report.warnings.push(warning);
        }
    }
    Ok(())
}
