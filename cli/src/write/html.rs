//! The HTML report: one file, which loads nothing else.

use std::cmp::Reverse;
use std::io::{self, Write};

use anyhow::{Error, Result};
use opscope_format::Report;
use opscope_format::report::groups::{self, Group};
use opscope_format::report::sampled::paths_with_stacks;
use opscope_format::report::{all_calls, all_gpu_ns, all_self_ns, cautions, labeller, selecting};
use serde::Serialize;
use serde_json::Value;

use super::launches::{Launch, launches};
use crate::trace::ranks::{self, Lag};
use crate::trace::{Profile, Series};

const SCRIPTS: [&str; 16] = [
    include_str!("page/elements.js"),
    include_str!("page/view.js"),
    include_str!("page/search.js"),
    include_str!("page/table.js"),
    include_str!("page/tree.js"),
    include_str!("page/frame.js"),
    include_str!("page/flame.js"),
    include_str!("page/callers.js"),
    include_str!("page/chart.js"),
    include_str!("page/memory.js"),
    include_str!("page/lanes.js"),
    include_str!("page/timeline.js"),
    include_str!("page/explanation.js"),
    include_str!("page/listings.js"),
    include_str!("page/samples.js"),
    include_str!("page/main.js"),
];

/// The lines of one table. A browser cannot open a page with very many more.
pub const MOST_LINES: usize = 50_000;

/// The flame graph leaves out the sampled functions that have less than this share of all self time.
const LEAST_FUNCTION_SHARE: f64 = 0.0001;

/// What a page was made from.
#[derive(Clone, Copy)]
pub struct ReadFrom<'a> {
    pub names: &'a [&'a str],
    /// What to give `opscope export` for the same trace. It is empty if no such trace is kept.
    pub export_arguments: &'a [String],
}

/// What the page's scripts are given.
#[derive(Serialize)]
struct Data<'a> {
    files: &'a [&'a str],
    export_arguments: &'a [String],
    cautions: Vec<String>,
    filtered: Option<String>,
    all_calls: f64,
    all_gpu_ns: f64,
    all_self_ns: f64,
    report: Report,
    groups: Vec<Group<'a>>,
    lags: Vec<Lag>,
    series: &'a [Series],
    launches: Vec<Launch>,
    explanation: Option<&'a Value>,
    why_unexplained: Option<String>,
}

/// A writer that escapes every `<`, so that no name in the data can end the `script` element or open a comment.
struct Escaping<'a>(&'a mut dyn Write);

impl Write for Escaping<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, part) in bytes.split(|&byte| byte == b'<').enumerate() {
            self.0.write_all(if index > 0 { b"\\u003c" } else { b"" })?;
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Copies the greatest items, in their order. If that leaves any out, a caution says so.
fn greatest<T: Clone>(
    items: &[T],
    what: &str,
    size: fn(&T) -> u64,
    cautions: &mut Vec<String>,
) -> Vec<T> {
    let mut places = Vec::from_iter(0..items.len());
    if items.len() > MOST_LINES {
        places.sort_by_key(|&place| Reverse(size(&items[place])));
        places.truncate(MOST_LINES);
        places.sort_unstable();
        cautions.push(format!(
            "this page has the greatest {MOST_LINES} of {} {what}: choose others with --filter, or take all as CSV",
            items.len()
        ));
    }
    places.into_iter().map(|place| items[place].clone()).collect()
}

/// The parts of a report that the page shows, under the names that it shows.
fn shown(whole: &Report, cautions: &mut Vec<String>) -> Report {
    let (label, mut report) = (labeller(whole), Report::default());
    report.rows = greatest(
        &whole.rows,
        "operators",
        |row| row.total_ns.max(row.gpu_ns.unwrap_or(0)),
        cautions,
    );
    for row in &mut report.rows {
        row.name = label(&row.domain, &row.name, &row.module, &row.variant);
        if let Some(sampled) = &mut row.sampled {
            sampled.functions.retain(|function| function.self_ns > 0);
            for function in &mut sampled.functions {
                function.lines.truncate(1);
            }
        }
    }
    report.paths = paths_with_stacks(whole, LEAST_FUNCTION_SHARE);
    report.sampling.clone_from(&whole.sampling);
    for path in &mut report.paths {
        path.name = label(&path.domain, &path.name, &path.module, &path.variant);
    }
    report.counters = greatest(&whole.counters, "counters", |counter| counter.updates, cautions);
    report.gpu = whole.gpu.clone().map(|mut gpu| {
        gpu.kernels = greatest(&gpu.kernels, "kernels", |kernel| kernel.total_ns, cautions);
        gpu
    });
    (report.wall_ns, report.memory, report.open) =
        (whole.wall_ns, whole.memory.clone(), whole.open.clone());
    report
}

/// If there is no `explanation`, its error is shown in place of the findings.
pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    from: ReadFrom<'_>,
    explanation: Result<&Value, &Error>,
) -> Result<()> {
    let (whole, series) = (&profile.report, &profile.memory_series);
    let mut cautions = Vec::from_iter(cautions(whole));
    let report = shown(whole, &mut cautions);
    let lags = greatest(
        &ranks::lags(&profile.report, &profile.ranks),
        "lines on ranks",
        |it| it.slowest_ns - it.median_ns,
        &mut cautions,
    );
    let (all_calls, all_self_ns) = (all_calls(whole) as f64, all_self_ns(whole));
    let data = Data {
        files: from.names,
        export_arguments: from.export_arguments,
        cautions,
        filtered: selecting::remark(whole),
        all_gpu_ns: all_gpu_ns(whole),
        all_calls,
        all_self_ns,
        launches: report
            .gpu
            .as_ref()
            .map_or_else(Vec::new, |gpu| launches(&whole.paths, &gpu.kernels)),
        report,
        groups: groups::of(whole).into_iter().take(MOST_LINES).collect(),
        lags,
        series,
        explanation: explanation.ok(),
        why_unexplained: explanation.err().map(|error| format!("{error:#}")),
    };

    const DATA: &str = "\0";
    let (style, script) = (include_str!("page/style.css"), SCRIPTS.join("\n"));
    let page = format!(include_str!("page/page.html"), style = style, data = DATA, script = script);
    let (before, after) = page.split_once(DATA).unwrap_or_default();
    out.write_all(before.as_bytes())?;
    serde_json::to_writer(Escaping(out), &data)?;
    Ok(out.write_all(after.as_bytes())?)
}
