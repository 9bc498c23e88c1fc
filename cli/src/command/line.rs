//! The command line.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use super::{capture, diff, doctor, explain, export, merge, report, run, serve, top};
use crate::output;

/// Read, explain, compare, merge and see profiles: opscope's reports, and any Chrome trace.
#[derive(Parser)]
#[command(
    name = "opscope",
    version,
    after_help = "\
Examples:
  opscope run -- ./train                             run a program, and report however it ends
  opscope top /dev/shm/job                           watch those that have that OPSCOPE_DIR
  opscope report trace.json --top 10                 what is slow
  opscope explain trace.json                         where the wall time went
  opscope report trace.json -o report.html           a flame graph, memory and GPU time
  opscope diff --run ./old ./new --fail-above 10%    what got slower
  opscope merge report-*.json -o all.json            which rank lags
  opscope export trace-*.json -o calls.parquet       every call, for SQL
  opscope doctor                                     check this machine and its GPU

Exit status: 0 on success, 1 when something grew by more than --fail-above or a check failed, 2 on an error."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Report(report::Options),
    Explain(explain::Options),
    Diff(diff::Options),
    Merge(merge::Options),
    Export(export::Options),
    Run(run::Options),
    Top(top::Options),
    Capture(capture::Options),
    Serve(serve::Options),
    Doctor(doctor::Options),
    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  source <(opscope completions bash)
  opscope completions fish > ~/.config/fish/completions/opscope.fish")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the process's command line.
pub fn main() -> ExitCode {
    let this_command = Vec::from_iter(std::env::current_exe().map(OsString::from));
    run_with(&this_command, std::env::args_os().skip(1).collect()).into()
}

/// Gives the exit status. `this_command` is the program and the arguments that start the command again.
pub fn run_with(this_command: &[OsString], arguments: Vec<OsString>) -> u8 {
    let line = Cli::parse_from([OsString::from("opscope")].into_iter().chain(arguments));
    run(line.command, this_command).unwrap_or_else(|error| {
        output::tell("error", &format!("{error:#}"));
        2
    })
}

/// Parses a command line and runs nothing, for the test of the manual's examples.
pub fn check_arguments(arguments: Vec<OsString>) -> Result<()> {
    match Cli::try_parse_from([OsString::from("opscope")].into_iter().chain(arguments)) {
        // The parser also gives an error for `--help`, which it prints on standard output.
        Err(error) if error.use_stderr() => Err(error.into()),
        _ => Ok(()),
    }
}

fn run(command: Command, this_command: &[OsString]) -> Result<u8> {
    match command {
        Command::Report(options) => report::run(&options)?,
        Command::Explain(options) => explain::run(&options)?,
        Command::Diff(options) => return diff::run(&options),
        Command::Merge(options) => merge::run(&options)?,
        Command::Export(options) => export::run(&options)?,
        Command::Run(options) => return run::run(&options),
        Command::Top(options) => top::run(&options)?,
        Command::Capture(options) => capture::run(&options)?,
        Command::Serve(options) => serve::run(&options)?,
        Command::Doctor(options) => return doctor::run(&options, this_command),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "opscope", &mut script);
            output::Output::new(None, &[])?.write(|out| Ok(out.write_all(&script)?))?;
        }
    }
    Ok(0)
}
