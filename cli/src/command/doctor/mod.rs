//! `opscope doctor`.
//!
//! Each check makes a real recording through the runtime's public interface. So it finds what a
//! user's program would find, and has no rules of its own that could drift from the runtime's.

mod check;
mod child;
mod driver;
mod gpu;
mod host;

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use opscope_format::report::grid;

use crate::output::Output;
use check::{Check, Status};

/// Check this machine: its clock, perf events, the live folder, stack sampling, and the GPU with a real kernel
#[derive(Args)]
#[command(after_help = "\
The exit status is 1 if a check has failed. What the machine merely lacks, such as a GPU, is no failure.

Examples:
  opscope doctor
  CUDA_VISIBLE_DEVICES=3 opscope doctor --dir /scratch/job -f json")]
pub struct Options {
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The live folder to check [default: $OPSCOPE_DIR, or else the temporary folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Give up on the GPU after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    time_limit: u32,
    /// Be the child process that checks the GPU.
    #[arg(long, hide = true)]
    as_child: bool,
    /// Be the child process that is sampled.
    #[arg(long, hide = true)]
    spin: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

/// `this_command` is the program and the arguments that start the `opscope` command again.
pub fn run(options: &Options, this_command: &[OsString]) -> Result<u8> {
    if options.as_child {
        gpu::check_all(&mut child::send);
        return Ok(0);
    }
    if options.spin {
        host::spin();
        return Ok(0);
    }
    let variable =
        || std::env::var_os("OPSCOPE_DIR").filter(|it| !it.is_empty()).map(PathBuf::from);
    let folder = options.dir.clone().or_else(variable).unwrap_or_else(std::env::temp_dir);
    let mut checks = vec![
        host::clock(),
        host::perf_events(),
        host::live_folder(&folder),
        host::sampling(this_command),
    ];
    checks.extend(child::run(this_command, Duration::from_secs(options.time_limit.into())));
    let output = Output::new(None, &[])?;
    match options.format {
        Format::Table => output.display(fmt::from_fn(|f| write_checks(f, &checks)), false)?,
        Format::Json => output
            .write(|out| Ok(writeln!(out, "{:#}", serde_json::json!({ "checks": checks }))?))?,
    }
    Ok(u8::from(checks.iter().any(|it| it.status == Status::Failed)))
}

fn write_checks(f: &mut fmt::Formatter<'_>, checks: &[Check]) -> fmt::Result {
    const INDENT: usize = 26;
    let width = grid::width(f).saturating_sub(INDENT).max(40);
    for check in checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Absent => "absent",
            Status::Failed => "FAILED",
        };
        let mut lead = format!("{status:8}{}", check.name);
        let remedy = check.remedy.as_ref().map(|remedy| format!("remedy: {remedy}"));
        for sentence in std::iter::once(&check.detail).chain(&remedy) {
            for line in
                fmt::from_fn(|f| grid::write_wrapped(f, sentence, width)).to_string().lines()
            {
                writeln!(f, "{:INDENT$}{line}", std::mem::take(&mut lead))?;
            }
        }
    }
    writeln!(f, "\n{}", verdict(checks))
}

fn verdict(checks: &[Check]) -> &'static str {
    let on_gpu = || checks.iter().skip_while(|it| it.name != gpu::DRIVER);
    if on_gpu().any(|it| it.status == Status::Failed) {
        "Do not trust opscope's GPU figures on this machine."
    } else if on_gpu().next().is_some_and(|driver| driver.status == Status::Absent) {
        "There is no GPU here, so opscope records the host alone."
    } else {
        "opscope's GPU figures can be trusted on this machine."
    }
}
