//! `opscope report`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use opscope_format::Report;
use opscope_format::filter::Filter;
use opscope_format::report::sheet::Topic;
use opscope_format::report::{Column, Order};
use opscope_format::report::{cautions, column_names, sheet_of};
use serde_json::Value;

use super::explanation::{self, NO_TRACE};
use super::overwrite::checked_output;
use super::select;
use super::sources::{FolderAs, Reading};
use crate::explain::Questions;
use crate::folder::Folder;
use crate::output::{Output, tell, write_json};
use crate::read::Source;
use crate::trace::{Analysis, Profile, WindowOptions, ranks};
use crate::write::{folded, html, prometheus};

/// Show a report or a trace as a table, a tree, JSON, CSV, folded stacks, an HTML page or metrics
#[derive(Args)]
#[command(after_help = "\
Examples:
  opscope report trace.json --sort self --top 10
  opscope report pytorch.json.gz --filter 'aten::*,-aten::empty*'
  opscope report run.opscope --split-by shape
  opscope report run.opscope --from 2s --to 2.5s
  opscope report trace.json --format tree
  opscope report trace.json -o report.html
  opscope report trace-*.json          all ranks, with the slowest for each operator
  ssh node cat trace.json.gz | opscope report -")]
pub struct Options {
    /// Reports, native traces or Chrome traces, plain or gzip, or live folders; `-` is standard input. Several are merged
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// [default: by the output's extension, or table]
    #[arg(short, long)]
    format: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Greatest first; names go from A to Z
    #[arg(short, long, value_name = "COLUMN", default_value = "total", ignore_case = true,
        value_parser = PossibleValuesParser::new(column_names()).try_map(|name| name.parse::<Column>()))]
    sort: Column,
    /// Sort the other way
    #[arg(short, long)]
    reverse: bool,
    /// Comma-separated globs on `name` or `domain:name`; `-glob` excludes
    #[arg(long, value_name = "GLOBS", allow_hyphen_values = true)]
    filter: Vec<String>,
    /// Keep the first N rows
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// Count only the calls with this name or glob, and those under them; needs a trace
    #[arg(long, value_name = "GLOB")]
    within: Option<String>,
    /// Show only N levels of the call tree, counted from the calls of --within
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    depth: Option<u16>,
    /// Print every table whole, and not only what fits one screen. A file gets that anyway
    #[arg(short, long)]
    long: bool,
    /// Recompute from a trace's events, in place of using the report that it holds
    #[arg(long)]
    from_events: bool,
    /// Give operators a row for each value of these comma-separated arguments; needs a trace
    #[arg(long, value_name = "ARG", value_delimiter = ',', value_parser = argument_name)]
    split_by: Vec<String>,
    /// Weigh folded stacks by GPU time, not host time
    #[arg(long)]
    gpu: bool,
    /// Keep apart names of other tools that differ only by an address or a step's number
    #[arg(long)]
    exact_names: bool,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Tree,
    Json,
    Csv,
    Folded,
    Html,
    #[value(alias = "prom")]
    Prometheus,
}

fn argument_name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|name| !name.is_empty())
        .ok_or("expected an argument's name")
}

pub fn run(options: &Options) -> Result<()> {
    let filter = Filter::parse(&options.filter.join(","))?;
    let output = checked_output(options.output.as_deref(), &options.files)?;
    let format = options.format.map_or_else(|| Format::of(&output), Ok)?;
    anyhow::ensure!(
        !options.gpu || format == Format::Folded,
        "--gpu goes with --format folded; the other forms always show GPU time"
    );
    let analysis = Analysis {
        from_events: options.from_events,
        split_by: options.split_by.clone(),
        keeps_exact_names: options.exact_names,
        window: options.window.clone(),
        within: options.within.clone(),
        is_for_storing: format == Format::Json,
    };
    let taken_as = if analysis.needs_events() { FolderAs::Traces } else { FolderAs::Report };
    let mut sources = options.reading.sources(&options.files, taken_as)?;
    if format == Format::Html {
        sources = explanation::keep_pipes(sources)?;
    }
    let mut profile = Profile::load_all(&sources, &analysis)?;
    if let ([only], FolderAs::Traces) = (&options.files[..], taken_as)
        && only.is_dir()
        && !options.window.is_given()
        && options.within.is_none()
    {
        Folder::read(only, options.reading.run)?.correct(&mut profile);
    }

    let is_text = matches!(options.sort, Column::Name | Column::Domain);
    let order = if is_text == options.reverse { Order::Descending } else { Order::Ascending };
    profile.report.sort(options.sort, order);
    let report = &mut profile.report;
    if let Some(glob) = &options.within {
        anyhow::ensure!(!report.rows.is_empty(), "no call of `{glob}` has ended in this trace");
    }
    if options.depth.is_some() || options.within.is_some() {
        select::cut_tree(report, options.within.as_deref(), options.depth.unwrap_or(u16::MAX));
    }
    if (options.top.is_some() || !options.filter.is_empty())
        && opscope_format::report::selecting::keep(report, &filter, options.top)
    {
        tell("warning", "no row is left after --filter and --top");
    }
    // A table on standard output ends with the warnings. Other outputs may not be read at once, so their warnings go to
    // stderr.
    if output.is_file() || !matches!(format, Format::Table | Format::Tree) {
        cautions(report).for_each(|caution| tell("warning", &caution));
    }
    let names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
    let mut arguments = Vec::from_iter(options.files.iter().map(|it| it.display().to_string()));
    if let Some(run) = profile.report.runs.and_then(|runs| runs.chosen) {
        arguments.extend(["--run".to_owned(), run.to_string()]);
    }
    if options.files.iter().any(|it| it.as_os_str() == "-") {
        arguments.clear();
    }
    let from = html::ReadFrom { names: &names, export_arguments: &arguments };
    let explain = || {
        // A live folder was read as one report, which has no spans.
        let has_folder = taken_as == FolderAs::Report && options.files.iter().any(|it| it.is_dir());
        let traces = has_folder.then(|| {
            Reading { strictness: Default::default(), ..options.reading }
                .sources(&options.files, FolderAs::Traces)
        });
        let traces = traces.transpose()?;
        let mut questions = Questions::default();
        questions.within.clone_from(&options.within);
        (questions.exact_names, questions.window) = (options.exact_names, options.window.clone());
        explanation::of(traces.as_ref().unwrap_or(&sources), &profile.report, &questions)
    };
    format.write(&output, &profile, from, explain, options.long, options.gpu)
}

impl Format {
    fn of(output: &Output) -> Result<Self> {
        let named = output.format(&[
            ("txt", Self::Table),
            ("tree", Self::Tree),
            ("json", Self::Json),
            ("csv", Self::Csv),
            ("folded", Self::Folded),
            ("html", Self::Html),
            ("htm", Self::Html),
            ("prom", Self::Prometheus),
            ("prometheus", Self::Prometheus),
        ]);
        Ok(named?.unwrap_or(Self::Table))
    }

    fn write(
        self,
        output: &Output,
        profile: &Profile,
        from: html::ReadFrom<'_>,
        explain: impl FnOnce() -> Result<Value>,
        is_long: bool,
        by_gpu: bool,
    ) -> Result<()> {
        let report = &profile.report;
        match self {
            Self::Table => output.display(table(profile), is_long || output.is_file()),
            Self::Tree => output.display(report.tree(), is_long || output.is_file()),
            Self::Json => write_json(output, profile),
            Self::Csv => output.write_verbatim(&report.to_csv()),
            Self::Folded => output.write(|out| folded::write(out, report, by_gpu)),
            Self::Html => write_page(output, profile, from, explain),
            Self::Prometheus => output.write_verbatim(&prometheus::of_report(report)),
        }
    }
}

fn write_page(
    output: &Output,
    profile: &Profile,
    from: html::ReadFrom<'_>,
    explain: impl FnOnce() -> Result<Value>,
) -> Result<()> {
    let write = |explained: &Result<Value>| {
        output.write(|out| html::write(out, profile, from, explained.as_ref()))
    };
    // Explaining takes the most time and memory. So a page without findings is written first, and remains if the
    // command is killed.
    if output.can_be_rewritten() {
        write(&Err(anyhow!("the command had not finished explaining the trace: run it again")))?;
    }
    write(&explain())
}

/// The report's tables, and that of its ranks.
pub fn table(profile: &Profile) -> impl fmt::Display {
    fmt::from_fn(|f| {
        let mut sheet = sheet_of(&profile.report, f.alternate());
        sheet.table(Topic::Ranks, ranks::table(&profile.report, &profile.ranks));
        sheet.write(f, "--long")
    })
}

/// A file for the report of live folders, in the form that its extension names.
pub struct ReportFile(Output, Format);

impl ReportFile {
    pub fn at(path: &Path, folders: &[PathBuf]) -> Result<Self> {
        let output = checked_output(Some(path), folders)?;
        Format::of(&output).map(|format| Self(output, format))
    }

    /// Only a page needs the `traces`.
    pub fn write<'a>(
        &self,
        profile: &Profile,
        from: html::ReadFrom<'_>,
        traces: impl FnOnce() -> &'a [Source],
    ) -> Result<()> {
        let explain = || explanation::of(traces(), &profile.report, &Questions::default());
        self.1.write(&self.0, profile, from, explain, false, false)
    }
}

/// Reads a report, a trace or a live folder.
///
/// # Errors
/// If it is none of those, or cannot be read.
pub fn load(path: &Path) -> Result<Report> {
    // On the command line, `-` would be standard input.
    let path = if path.as_os_str() == "-" { Path::new("./-") } else { path };
    let sources = Reading::default().sources(&[path.to_owned()], FolderAs::Report)?;
    Ok(Profile::load_all(&sources, &Analysis::default())?.report)
}

/// A report's HTML page.
///
/// # Errors
/// If the report cannot be written as JSON.
pub fn html_page(report: &Report) -> Result<String> {
    let mut page = Vec::new();
    let from = html::ReadFrom { names: &["report"], export_arguments: &[] };
    html::write(&mut page, &Profile::of(report.clone()), from, Err(&anyhow!(NO_TRACE)))?;
    Ok(String::from_utf8(page)?)
}
