//! `opscope diff`.

mod compare;
pub mod quantity;
mod render;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use opscope_format::filter::Filter;
use opscope_format::report::cautions;

use crate::output::{Output, tell};
use crate::profile::{FolderAs, Profile, sources, spell_alike};
use crate::view::write_json;
use compare::{Comparison, Gate, Measure};

/// Rank rows by the time or the peak memory that they gained or lost
#[derive(Args)]
#[command(after_help = "\
Examples:
  opscope diff main.json new.json
  opscope diff main.json new.json --fail-above 10%
  opscope diff main.json new.json --fail-above 5% --noise-floor 2ms --filter 'blas:*'
  opscope diff short.json long.json --by mean
  opscope diff main.json new.json --format markdown >> \"$GITHUB_STEP_SUMMARY\"")]
pub struct Options {
    /// The baseline: a report or a trace
    old: PathBuf,
    /// The run to judge
    new: PathBuf,
    /// The time to compare
    #[arg(long, default_value = "self")]
    by: Measure,
    /// Exit with status 1 if a row, or all together, grew by more than this, such as 10%
    #[arg(long, value_name = "PERCENT", value_parser = quantity::percent, allow_hyphen_values = true)]
    fail_above: Option<f64>,
    /// A gain of time up to this never fails [default: 0.5% of the baseline's time, at least 100us]
    #[arg(long, value_name = "TIME", value_parser = quantity::time)]
    noise_floor: Option<u64>,
    /// A gain of memory up to this never fails
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = quantity::size)]
    memory_floor: u64,
    /// Comma-separated globs on `name` or `domain:name`; `-glob` excludes. Memory's domain is `memory`
    #[arg(long, value_name = "GLOBS", allow_hyphen_values = true)]
    filter: Vec<String>,
    /// Show N rows of each table, and any others that fail
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// [default: by the output's extension, or table]
    #[arg(short, long)]
    format: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    #[value(alias = "md")]
    Markdown,
    Json,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let filter = Filter::parse(&options.filter.join(","))?;
    let accepts = |domain: &str, name: &str| filter.accepts(domain, name);
    let paths = [options.old.clone(), options.new.clone()];
    let (output, sources) =
        (Output::new(options.output.as_deref(), &paths)?, sources(&paths, FolderAs::Report)?);
    let (mut old, mut new) =
        (Profile::load(&sources[0])?.report, Profile::load(&sources[1])?.report);
    spell_alike(&mut [&mut old, &mut new]);

    let gate = Gate {
        percent: options.fail_above,
        time_floor: options.noise_floor,
        memory_floor: options.memory_floor,
    };
    let mut comparison = Comparison::new([&old, &new], options.by, &gate, &accepts);
    for (side, (source, report)) in sources.iter().zip([&old, &new]).enumerate() {
        // A build without `enable`, or a mistyped filter, must not pass for a fast run.
        if gate.percent.is_some() && !comparison.has_rows(side) {
            let cause = if report.rows.is_empty() {
                "it has no rows"
            } else {
                "none of its rows passes --filter"
            };
            bail!("{}: {cause}, so --fail-above has nothing to judge", source.name);
        }
        comparison.files[side].clone_from(&source.name);
        comparison
            .warnings
            .extend(cautions(report).map(|caution| format!("{}: {caution}", source.name)));
    }
    comparison.shorten(options.top.unwrap_or(usize::MAX));

    let by_extension = || Format::from_str(&output.extension()?, true).ok();
    match options.format.or_else(by_extension).unwrap_or(Format::Table) {
        Format::Table => output.display(render::table(&comparison), false)?,
        Format::Markdown => output.write(|out| render::markdown(out, &comparison))?,
        Format::Json => write_json(&output, &comparison)?,
    }
    if output.is_file() {
        comparison.warnings.iter().for_each(|warning| tell("warning", warning));
        render::verdict(&comparison).into_iter().for_each(|(word, reason)| tell(word, &reason));
    }
    Ok(ExitCode::from(u8::from(comparison.failed)))
}
