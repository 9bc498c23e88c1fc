//! The tables of the figures that come from stack samples and switches.

use std::cmp::Reverse;
use std::fmt;

use super::grid::Grid;
use super::sampled::{Function, RowSamples, SampledThreads, Sampling};
use super::sheet::{Sheet, Topic};
use super::units::{percent, time};
use super::{Report, Row};
use crate::sorting::Arrange;

/// A screen leaves out the functions that have under 1 / `LEAST_PARTS` of the sampled time.
const LEAST_PARTS: u64 = 200;
/// The threads that `explain` lists.
const THREADS_SHOWN: usize = 10;

fn time_if_any(ns: u64) -> String {
    if ns > 0 { time(ns) } else { String::new() }
}

impl Function {
    /// The place in the source that has most of its self time.
    pub fn hottest_place(&self) -> String {
        let Some(place) = self.lines.first() else { return String::new() };
        let file_name = place.file.rsplit('/').next().unwrap_or_default();
        match (file_name, &place.function) {
            ("", function) => format!("under {function}"),
            (_, function) if *function == self.name => format!("{file_name}:{}", place.line),
            (_, function) => format!("{file_name}:{}, in {function}", place.line),
        }
    }
}

impl Report {
    pub(super) fn add_samples(&self, sheet: &mut Sheet) {
        let Some(sampling) = &self.sampling else { return };
        sheet.table(Topic::Collected, self.states());
        let (functions, large) = self.functions(sampling);
        sheet.table_with_tail(Topic::Functions, functions, large);
        sheet.sentence(format!("({})", sampling.summary()));
        sheet.table(Topic::Detail, sampling.thread_table());
        sheet.table(Topic::WorthAnnotating, sampling.table_worth_annotating());
    }

    fn states(&self) -> Grid {
        let is_wanted = |row: &Row| {
            row.sampled.as_ref().is_some_and(|it| {
                if row.is_unscoped() { it.asleep_ns > 0 } else { row.self_ns > 0 }
            })
        };
        let (rows, mut grid) = self.section("Self time", is_wanted);
        let cells = |cell: fn(&RowSamples) -> String| {
            rows.iter().map(move |row| row.sampled.as_deref().map(cell).unwrap_or_default())
        };
        grid.figures("On a core", 0, cells(|it| time(it.on_cpu_ns)))
            .figures("Asleep", 0, cells(|it| time_if_any(it.asleep_ns)))
            .figures("Preempted", 0, cells(|it| time_if_any(it.preempted_ns)))
            .figures("Samples", 1, cells(|it| it.samples.to_string()))
            .text(
                "Mostly asleep on",
                2,
                cells(|it| it.mostly_asleep_on().unwrap_or("").to_owned()),
            );
        grid
    }

    /// The rows by their time on a core, each followed by its functions. The number is that of the large functions.
    fn functions(&self, sampling: &Sampling) -> (Grid, usize) {
        let label = super::labeller(self);
        let sampled = self.rows.iter().filter_map(|row| Some((row, row.sampled.as_deref()?)));
        let mut rows = Vec::from_iter(sampled);
        rows.arrange_by_key(|(_, it)| Reverse(it.on_cpu_ns));
        let least_ns = sampling.samples.saturating_mul(sampling.period_ns) / LEAST_PARTS;
        let mut large = 0;
        let mut lines = Vec::new();
        // For each line, its function's self time and place. A row's own line goes with its first function.
        let mut weights = Vec::new();
        for (row, sampled) in rows {
            let functions = sampled.functions.iter().filter(|it| it.self_ns > 0);
            for (index, function) in functions.enumerate() {
                let weight = (Reverse(function.self_ns), lines.len());
                if index == 0 {
                    let name = label(&row.domain, &row.name, &row.module, &row.variant);
                    let (on_cpu, samples) = (time(sampled.on_cpu_ns), sampled.samples.to_string());
                    lines.push([name, on_cpu, String::new(), samples, String::new()]);
                    weights.push(weight);
                }
                lines.push([
                    format!("  {}", function.name),
                    time(function.self_ns),
                    percent(function.self_ns as f64 / sampled.on_cpu_ns.max(1) as f64),
                    function.samples.to_string(),
                    function.hottest_place(),
                ]);
                weights.push(weight);
                large += usize::from(function.self_ns >= least_ns);
            }
        }
        let cells =
            |column: usize| lines.iter().map(move |line: &[String; 5]| line[column].clone());
        let mut grid = Grid::default();
        grid.text("Functions in self time", 0, cells(0))
            .figures("On a core", 1, cells(1))
            .figures("Of its row", 0, cells(2))
            .figures("Samples", 0, cells(3))
            .text("Mostly at", 2, cells(4));
        grid.rank_by(&weights);
        (grid, large)
    }
}

impl Sampling {
    /// What the figures rest on.
    pub fn summary(&self) -> String {
        let Self { samples, lost_samples, cut_stacks, .. } = self;
        let place = if self.has_kernel { "on a core" } else { "on a core outside the kernel" };
        format!(
            "{samples} samples in all, one for each {} {place}; lost: {lost_samples}; stacks that were cut: {cut_stacks}",
            time(self.period_ns)
        )
    }

    /// Writes the tables of the threads, and of the functions that are worth annotating.
    ///
    /// # Errors
    /// If `f` does.
    pub fn write_tables(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sheet = Sheet::default();
        sheet.table(Topic::Detail, self.thread_table());
        sheet.table(Topic::WorthAnnotating, self.table_worth_annotating());
        sheet.write_with_rows(f, if f.alternate() { usize::MAX } else { THREADS_SHOWN })
    }

    fn thread_table(&self) -> Grid {
        let cells = |cell: fn(&SampledThreads) -> String| self.threads.iter().map(cell);
        let unscoped = |it: &SampledThreads| match it.samples {
            0 => String::new(),
            samples => percent(it.unscoped_samples as f64 / samples as f64),
        };
        let mut grid = Grid::default();
        grid.text("Sampled thread", 0, cells(|it| it.name.clone()))
            .text("Process", 4, cells(|it| it.process.clone()))
            .figures("Threads", 3, cells(|it| it.count.to_string()))
            .figures("On a core", 0, cells(|it| time(it.on_cpu_ns)))
            .figures("Asleep", 0, cells(|it| time_if_any(it.asleep_ns)))
            .figures("Preempted", 0, cells(|it| time_if_any(it.preempted_ns)))
            .figures("Samples", 1, cells(|it| it.samples.to_string()))
            .figures("In no scope", 2, cells(unscoped));
        grid
    }

    fn table_worth_annotating(&self) -> Grid {
        let functions = self.worth_annotating.iter();
        let share = |it: &Function| percent(it.total_samples as f64 / self.samples.max(1) as f64);
        let mut grid = Grid::default();
        grid.text("Worth annotating", 0, functions.clone().map(|it| it.name.clone()))
            .figures("In and under it", 1, functions.clone().map(|it| time(it.total_ns)))
            .figures("Of all samples", 0, functions.clone().map(share))
            .figures("Samples", 0, functions.map(|it| it.total_samples.to_string()));
        grid
    }
}
