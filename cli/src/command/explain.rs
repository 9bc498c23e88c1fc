//! `opscope explain`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::overwrite::checked_output;
use super::sources::{FolderAs, Reading};
use crate::explain::{self, Questions};
use crate::output::{tell, write_json};
use crate::trace::{Inputs, Needs};

/// Say where the wall time went: the critical path, threads, slow calls, idle GPUs and late ranks
#[derive(Args)]
#[command(after_help = "\
Examples:
  opscope explain run.opscope
  opscope explain run.opscope --within step        each step, until the work under it has ended
  opscope explain run.opscope --slowest request    why the slowest requests were slow
  opscope explain run.opscope --what-if 'matmul=2x'
  opscope explain run.opscope --from 14:03:07 --to 14:03:09
  opscope explain trace-*.json                     which rank the others wait for
  opscope explain pytorch.json.gz -f json")]
pub struct Options {
    /// Native or Chrome traces, plain or gzip, or live folders; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    questions: Questions,
    /// Show N lines of each table
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// [default: by the output's extension, or table]
    #[arg(short, long)]
    format: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(options: &Options) -> Result<()> {
    let output = checked_output(options.output.as_deref(), &options.files)?;
    let is_json = match options.format {
        Some(format) => format == Format::Json,
        None => output.format(&[("txt", false), ("json", true)])?.unwrap_or(false),
    };
    let sources = options.reading.sources(&options.files, FolderAs::Traces)?;
    let inputs = Inputs::new(&sources, &options.questions.window, Needs::Events)?;
    let explanation = explain::explain(&inputs, &options.questions)?;

    if output.is_file() || is_json {
        for warning in &explanation.warnings {
            tell("warning", warning);
        }
    }
    if is_json {
        write_json(&output, &explanation)
    } else {
        output.display(explain::text(&explanation, options.top), false)
    }
}
