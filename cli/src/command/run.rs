//! `opscope run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Args;

use super::export::Export;
use super::report::{self, ReportFile};
use crate::command::child;
use crate::command::launch::{Launch, NOTHING_RECORDED};
use crate::folder::{Folder, Part};
use crate::output::tell;

/// Run a program with a live folder of its own, and report on all its processes however they end
#[derive(Args)]
#[command(after_help = "\
The report goes to standard error. The exit status is the program's, or 128 plus the signal that ended it.

Examples:
  opscope run -- ./train --epochs 3
  opscope run --trace run.pftrace -o report.html -- mpirun -n 4 ./train")]
pub struct Options {
    /// Also write the report here, in the form that its extension names
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep a trace: a name that ends in .opscope, .json, .json.gz, .pftrace or .parquet
    #[arg(long, value_name = "OUT")]
    trace: Option<PathBuf>,
    /// Use this live folder, and keep it [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<u8> {
    // A name that cannot be written is refused before the program runs, and not after it.
    let given = Vec::from_iter(options.dir.clone());
    options.trace.as_deref().map(|path| Export::to(path, &given)).transpose()?;
    options.output.as_deref().map(|path| ReportFile::at(path, &given)).transpose()?;

    let mut launch = Launch::new(options.dir.as_deref())?;
    let mut command = Command::new(&options.command[0]);
    launch.set_variables(command.args(&options.command[1..]), options.trace.is_some());
    let status = match child::run_in_foreground(&mut command) {
        Ok(status) => status,
        Err(error) => {
            tell("error", &format!("cannot run {}: {error}", options.command[0].display()));
            // These are the statuses that a shell would give.
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let folder = launch.read();
    let Err(error) = report(&folder, &launch.folders(), options) else { return Ok(status) };
    if folder.is_empty() {
        tell("error", &format!("{error:#}"));
    } else {
        launch.keep_folder();
        tell("error", &format!("{error:#}; the recording stays in {}", launch.folder.display()));
    }
    Ok(if status == 0 { 2 } else { status })
}

/// `paths` are the live folders that were read.
fn report(folder: &Folder, paths: &[PathBuf], options: &Options) -> Result<()> {
    let mut profile = folder.profile();
    if folder.is_empty() {
        profile.report.warnings.push(NOTHING_RECORDED.to_owned());
        for warning in &profile.report.warnings {
            tell("warning", warning);
        }
    } else {
        let _ = io::stderr().write_all(report::table(&profile).to_string().as_bytes());
    }
    let traces = || folder.traces(Part::Whole);
    // Even an empty report is written, so that an earlier run's is never taken for this one's.
    let write = |path| ReportFile::at(path, paths)?.write(&profile, &folder.name(), traces);
    let written = options.output.as_deref().map_or(Ok(()), write);
    let export = |path| Export::to(path, paths)?.write(&traces());
    written.and(options.trace.as_deref().map_or(Ok(()), export))?;
    ensure!(!folder.is_empty() || options.output.is_none(), "the report is empty");
    Ok(())
}
