//! The report as tables for a terminal.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use super::grid::{self, Grid};
use super::split::Line;
use super::{OpenScope, Report, Row, units};
use crate::names::DEFAULT_DOMAIN;

/// Open scopes shown: a deep stack on each of many threads would bury the rest.
const OPEN_SHOWN: usize = 50;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = grid::width(f);
        self.write_heading(f, width)?;
        for mut section in [
            self.times(),
            self.throughput(),
            self.collected(),
            self.waits(),
            self.counter_values(),
            self.open_scopes(),
        ] {
            section.write(f, width)?;
        }
        if self.open.len() > OPEN_SHOWN {
            writeln!(f, "(and {} more)", self.open.len() - OPEN_SHOWN)?;
        }
        self.write_devices(f, width)?;
        if f.alternate() {
            self.unreached_sites().write(f, width)?;
        }
        self.write_cautions(f, width)
    }
}

/// Blank cells, and so no column, where every domain is the default.
pub(super) fn domains<'a>(
    domains: impl Iterator<Item = &'a String> + Clone,
) -> impl Iterator<Item = String> {
    let any = domains.clone().any(|domain| domain != DEFAULT_DOMAIN);
    domains.map(move |domain| if any { domain.clone() } else { String::new() })
}

fn optional<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}

/// What shares of self time are shares of. Never zero.
pub fn all_self_ns(report: &Report) -> f64 {
    let rows = report.rows.iter().chain(&report.view.hidden);
    rows.map(|row| row.self_ns as f64).sum::<f64>().max(1.0)
}

/// The open scopes with each thread's together, and the thread that has the oldest first.
pub fn open_by_thread(report: &Report) -> Vec<&OpenScope> {
    let (mut first_places, mut scopes) = (HashMap::new(), Vec::from_iter(&report.open));
    scopes.sort_by_key(|scope| std::cmp::Reverse(scope.age_ns));
    let placed = scopes.into_iter().enumerate().map(|(place, scope)| match scope.thread_id {
        Some(id) => (*first_places.entry((&scope.thread, id)).or_insert(place), scope),
        None => (place, scope),
    });
    let mut placed = Vec::from_iter(placed);
    placed.sort_by_key(|&(place, _)| place);
    placed.into_iter().map(|(_, scope)| scope).collect()
}

/// Its name, set in by its depth.
pub fn indented(scope: &OpenScope) -> String {
    const DEEPEST: u64 = 12;
    "  ".repeat(scope.depth.min(DEEPEST) as usize) + &scope.name
}

impl Report {
    pub(super) fn write_heading(&self, f: &mut fmt::Formatter<'_>, width: usize) -> fmt::Result {
        let rows = self.rows.iter().chain(&self.view.hidden);
        let calls: u128 = rows.map(|row| u128::from(row.count)).sum();
        let plural = if calls == 1 { "" } else { "s" };
        grid::write_wrapped(
            f,
            &format!("opscope: {calls} call{plural} in {}", units::time(self.wall_ns)),
            width,
        )
    }

    pub(super) fn write_cautions(&self, f: &mut fmt::Formatter<'_>, width: usize) -> fmt::Result {
        for (index, caution) in super::cautions(self).enumerate() {
            f.write_str(if index == 0 { "\n" } else { "" })?;
            grid::write_wrapped(f, &format!("warning: {caution}"), width)?;
        }
        Ok(())
    }

    /// The rows that `wanted` picks, and a grid with their names.
    pub(super) fn section(
        &self,
        title: &str,
        wanted: impl Fn(&Row) -> bool,
    ) -> (Vec<Cow<'_, Row>>, Grid) {
        let (mut lines, label, mut grid) = (self.lines(), super::labeller(self), Grid::default());
        lines.retain(|line| wanted(&line.row));
        let name = |Line { row, is_part }: &Line<'_>| {
            let label = label(&row.domain, &row.name, &row.module, &row.variant);
            match (is_part, &row.variant) {
                (false, _) => label,
                (true, Some(_)) => format!("  {label}"),
                (true, None) => format!("  {label} [other]"),
            }
        };
        grid.text(title, 0, lines.iter().map(name));
        grid.text("Domain", 5, domains(lines.iter().map(|line| &line.row.domain)));
        (lines.into_iter().map(|line| line.row).collect(), grid)
    }

    fn times(&self) -> Grid {
        let (rows, mut grid) = self.section("Operator", |_| true);
        let time = |ns: fn(&Row) -> u64| rows.iter().map(move |row| units::time(ns(row)));
        let all_self_ns = super::all_self_ns(self);
        grid.figures("Count", 0, rows.iter().map(|row| row.count.to_string()))
            .figures("Total", 0, time(|row| row.total_ns))
            .figures("Self", 1, time(|row| row.self_ns))
            .figures(
                "Self %",
                2,
                rows.iter().map(|row| units::percent(row.self_ns as f64 / all_self_ns)),
            )
            .figures("Min", 8, time(|row| row.min_ns))
            .figures("Mean", 3, time(|row| row.mean_ns))
            .figures("p50", 7, time(|row| row.p50_ns))
            .figures("p90", 9, time(|row| row.p90_ns))
            .figures("p99", 4, time(|row| row.p99_ns))
            .figures("Max", 6, time(|row| row.max_ns));
        grid
    }

    fn throughput(&self) -> Grid {
        let (rows, mut grid) =
            self.section("Throughput", |row| row.flops.is_some() || row.bytes.is_some());
        let cells = |cell: fn(&Row) -> String| rows.iter().map(move |row| cell(row));
        grid.figures(
            "Work",
            2,
            cells(|row| optional(row.flops, |flops| units::metric(flops as f64, "FLOP"))),
        )
        .figures(
            "Compute rate",
            0,
            cells(|row| optional(row.flops_per_s, |rate| units::metric(rate, "FLOP/s"))),
        )
        .figures("Data", 1, cells(|row| optional(row.bytes, units::bytes)))
        .figures(
            "Data rate",
            0,
            cells(|row| optional(row.bytes_per_s, |rate| units::metric(rate, "B/s"))),
        );
        grid
    }

    fn waits(&self) -> Grid {
        let waits =
            |row: &Row| row.queue.is_some() || row.elapsed_ns.is_some() || row.waited_ns > 0;
        let (rows, mut grid) = self.section("Waits, summed", waits);
        let time = |ns: fn(&Row) -> Option<u64>| {
            rows.iter().map(move |row| optional(ns(row), units::time))
        };
        grid.figures("For inputs", 0, time(|row| Some(row.queue?.dependency_wait_ns)))
            .figures("For a worker", 0, time(|row| Some(row.queue?.worker_wait_ns)))
            .figures("Inside", 1, time(|row| Some(row.waited_ns).filter(|&ns| ns > 0)))
            .figures("Busy", 3, time(|row| row.elapsed_ns.and(Some(row.sum_ns))))
            .figures("Elapsed", 2, time(|row| row.elapsed_ns));
        grid
    }

    fn counter_values(&self) -> Grid {
        let (counters, mut grid) = (self.counters.iter(), Grid::default());
        grid.text("Counter", 0, counters.clone().map(|counter| counter.name.clone()))
            .text("Domain", 4, domains(counters.clone().map(|counter| &counter.domain)))
            .figures("Updates", 1, counters.clone().map(|counter| counter.updates.to_string()))
            .figures("Last", 0, counters.clone().map(|counter| units::number(counter.last)))
            .figures("Min", 3, counters.clone().map(|counter| units::number(counter.min)))
            .figures("Mean", 5, counters.clone().map(|counter| units::number(counter.mean)))
            .figures("Max", 2, counters.map(|counter| units::number(counter.max)));
        grid
    }

    fn open_scopes(&self) -> Grid {
        let open = open_by_thread(self);
        let (open, mut grid) = (open.iter().take(OPEN_SHOWN), Grid::default());
        grid.text("Still open", 0, open.clone().map(|scope| indented(scope)))
            .text("Domain", 2, domains(open.clone().map(|scope| &scope.domain)))
            .text("Thread", 1, open.clone().map(|scope| scope.thread.clone().unwrap_or_default()))
            .figures("Age", 0, open.map(|scope| units::time(scope.age_ns)));
        grid
    }

    fn unreached_sites(&self) -> Grid {
        let (sites, mut grid) = (self.unreached.iter(), Grid::default());
        grid.text(
            "Never reached",
            0,
            sites.clone().map(|site| format!("{}:{}", site.file, site.line)),
        )
        .text("Name", 0, sites.clone().map(|site| site.name.clone().unwrap_or_default()))
        .text("Domain", 1, domains(sites.map(|site| &site.domain)));
        grid
    }
}
