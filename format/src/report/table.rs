//! The report as tables for a terminal.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use super::grid::Grid;
use super::sheet::{Sheet, Topic};
use super::split::Line;
use super::{
    Column, Latency, QueueWaits, Report, Row, Runs, SlowCall, mark_self, mark_total, open, units,
};
use crate::names::DEFAULT_DOMAIN;

const NO_CALLS: &str = "Nothing was timed. opscope times what is annotated: mark a function with `profile_op` or a block with a scope, or call `opscope.torch.annotate(model)` for a PyTorch model. If you have, see whether a filter, a pause or the schedule left it out.";

const MODULES_ONLY: &str = "(these are PyTorch's modules: for its operators and tensors too, use `opscope run`, or `annotate(model, operators=True, memory=True)`)";

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.brief("`{report:#}`").fmt(f)
    }
}

/// A report's tables and notes. Only a whole one has the sites that were never reached, and the groups that are small.
pub fn sheet_of(report: &Report, is_whole: bool) -> Sheet {
    let mut sheet = Sheet::default();
    sheet.asked_rows = report.view.top;
    sheet.sentence(report.heading());
    if all_calls(report) == 0 && report.open.is_empty() && !report.has_samples() {
        sheet.sentence(NO_CALLS);
    }
    sheet.table(Topic::Operators, report.times());
    report.add_notes(&mut sheet);
    sheet.table(Topic::Detail, report.errors());
    sheet.table(Topic::Groups, super::groups::table(report, is_whole));
    sheet.table(Topic::Latency, report.latencies());
    sheet.table(Topic::Detail, report.slow_call_table());
    sheet.table(Topic::Detail, report.throughput());
    sheet.table(Topic::Collected, report.collected());
    sheet.table(Topic::Detail, report.waits());
    sheet.table(Topic::Detail, report.counter_values());
    sheet.table(Topic::OpenScopes, report.open_scopes());
    #[cfg(feature = "samples")]
    report.add_samples(&mut sheet);
    report.add_devices(&mut sheet);
    if is_whole {
        sheet.table(Topic::Detail, report.unreached_sites());
    }
    sheet.list("warnings", super::cautions(report).map(|it| format!("warning: {it}")).collect());
    sheet
}

/// The cells of a Domain column. If every domain is the default they are all blank, so the column is left out.
pub(super) fn domains<'a>(
    domains: impl Iterator<Item = &'a String> + Clone,
) -> impl Iterator<Item = String> {
    let any = domains.clone().any(|domain| domain != DEFAULT_DOMAIN);
    domains.map(move |domain| if any { domain.clone() } else { String::new() })
}

fn optional<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}

/// Formats the mean time per call, given the sum `ns`.
fn each(ns: Option<u64>, calls: u64) -> String {
    optional(ns.map(|ns| ns / calls.max(1)), units::time)
}

/// The self time of all rows, hidden ones included, which is the divisor for shares of self time. Never zero.
pub fn all_self_ns(report: &Report) -> f64 {
    let times = report.rows.iter().map(|row| row.self_ns).chain([report.left_out.self_ns]);
    times.map(|ns| ns as f64).sum::<f64>().max(1.0)
}

/// The calls of the whole run, whichever rows are shown.
pub fn all_calls(report: &Report) -> u128 {
    report.rows.iter().map(|row| row.count).chain([report.left_out.count]).map(u128::from).sum()
}

/// The time of all GPU work, hidden kernels included, which is the divisor for its shares. Never zero.
pub fn all_gpu_ns(report: &Report) -> f64 {
    let shown_ns = report.gpu.as_ref().map_or(0, |gpu| gpu.total_ns());
    shown_ns.saturating_add(report.left_out.kernel_ns).max(1) as f64
}

impl Report {
    /// The tables as `{report}` prints them, in one screen. Each line that says what was left out ends with `see_all`, which
    /// should tell your program's users how to get the rest. A precision sets the number of lines, which is 50 by default.
    ///
    /// ```
    /// println!("{:.30}", opscope::report().brief("`--full-profile`"));
    /// ```
    pub fn brief(&self, see_all: &str) -> impl fmt::Display {
        crate::backports::display(move |f| sheet_of(self, f.alternate()).write(f, see_all))
    }

    /// Adds the remarks on the first table.
    fn add_notes(&self, sheet: &mut Sheet) {
        if self.rows.iter().any(|row| row.elapsed_ns.is_some()) {
            sheet.sentence("(these are busy times: a future counts only while it is polled)");
        }
        let has_domain = |domain| self.rows.iter().any(|row| row.domain == domain);
        if has_domain("torch") && !has_domain("aten") && self.left_out.rows == 0 {
            sheet.sentence(MODULES_ONLY);
        }
        if let Some(ns) = self.ns_in_no_row().filter(|&ns| ns > self.wall_ns / 4) {
            let (time, share) = (units::time(ns), units::percent(ns as f64 / self.wall_ns as f64));
            sheet.sentence(format!(
                "(at least {time}, or {share} of the wall time, is in no row, and Self % leaves it out)"
            ));
        }
    }

    pub(super) fn has_samples(&self) -> bool {
        #[cfg(feature = "samples")]
        return self.sampling.is_some();
        #[cfg(not(feature = "samples"))]
        false
    }

    pub(super) fn heading(&self) -> String {
        let calls = all_calls(self);
        let plural = if calls == 1 { "" } else { "s" };
        let runs = match self.runs {
            None => String::new(),
            Some(Runs { count, chosen: Some(number) }) => format!(", in run {number} of {count}"),
            Some(Runs { count, chosen: None }) => format!(", added up over {count} runs"),
        };
        let wall = units::time(self.wall_ns);
        let counts = format!("{calls} call{plural}");
        #[cfg(feature = "samples")]
        let counts = match &self.sampling {
            Some(sampling) if calls == 0 => format!("{} samples", sampling.samples),
            Some(sampling) => format!("{counts} and {} samples", sampling.samples),
            None => counts,
        };
        let selection = super::selecting::remark(self).map(|it| format!(" ({it})"));
        format!("opscope: {counts} in {wall}{runs}{}", selection.unwrap_or_default())
    }

    /// The least wall time in which no call was running, waiting or suspended. Calls on several threads may overlap, which
    /// would leave more. It is not known where GPU work or open scopes may fill the time.
    fn ns_in_no_row(&self) -> Option<u64> {
        let covered = |row: &Row| {
            // A task has no self time.
            let own_ns = if row.all_threads_ns == Some(0) { row.total_ns } else { row.self_ns };
            own_ns.saturating_add(row.waited_ns).max(row.elapsed_ns.unwrap_or(0))
        };
        let covered_ns = self.rows.iter().map(covered).fold(0, u64::saturating_add);
        let is_known = self.gpu.is_none()
            && self.open.is_empty()
            && self.left_out.rows == 0
            && !self.view.is_part
            && !self.has_samples()
            && !self.rows.is_empty();
        self.wall_ns.checked_sub(covered_ns).filter(|_| is_known)
    }

    /// The rows that `wanted` picks, and a grid with their names.
    pub(super) fn section(
        &self,
        title: &str,
        wanted: fn(&Row) -> bool,
    ) -> (Vec<Cow<'_, Row>>, Grid) {
        let mut lines = self.lines();
        lines.retain(|line| wanted(&line.row));
        let grid = self.names(title, &lines);
        (lines.into_iter().map(|line| line.row).collect(), grid)
    }

    fn names(&self, title: &str, lines: &[Line<'_>]) -> Grid {
        let label = super::labeller(self);
        let name = |Line { row, is_part }: &Line<'_>| {
            let label = label(&row.domain, &row.name, &row.module, &row.variant);
            match (is_part, &row.variant) {
                (false, _) => label,
                (true, Some(_)) => format!("  {label}"),
                (true, None) => format!("  {label} [other]"),
            }
        };
        // The domain stays if it is all that tells two rows apart.
        let mut seen = HashMap::new();
        let is_ambiguous = lines
            .iter()
            .any(|Line { row, .. }| *seen.entry(&row.name).or_insert(&row.domain) != &row.domain);
        let mut grid = Grid::default();
        grid.text(title, 0, lines.iter().map(name));
        let expendability = if is_ambiguous { 1 } else { 8 };
        grid.text("Domain", expendability, domains(lines.iter().map(|line| &line.row.domain)));
        grid.rank_by(&self.importance(lines));
        grid
    }

    fn times(&self) -> Grid {
        let (rows, mut grid) = self.section("Operator", |_| true);
        let time = |ns: fn(&Row) -> u64| {
            rows.iter().map(move |row| mark_total(row.estimate, units::time(ns(row))))
        };
        // A row of samples in no scope has no calls, and so nothing to say of one call.
        let has_calls = |row: &Row| row.count > 0 || !self.has_samples();
        let of_calls = |cell: fn(&Row) -> String| {
            rows.iter().map(move |row| if has_calls(row) { cell(row) } else { String::new() })
        };
        let call_time = |ns: fn(&Row) -> u64| {
            rows.iter()
                .zip(time(ns))
                .map(|(row, cell)| if has_calls(row) { cell } else { String::new() })
        };
        let all_self_ns = super::all_self_ns(self);
        // Under a hundred calls, the 99th percentile is the longest call already.
        let shows_p999 =
            self.view.order.0 == Column::P999 || rows.iter().any(|row| row.count >= 100);
        // Where all work is on its caller's thread, this column would only repeat the total.
        let differs = |row: &Row| {
            row.all_threads_ns
                .is_some_and(|ns| ns.abs_diff(row.total_ns) > row.total_ns / 100 + 100)
        };
        let shows_all_threads =
            self.view.order.0 == Column::AllThreads || rows.iter().any(|row| differs(row));
        let all_threads = rows.iter().map(|row| {
            mark_total(
                row.estimate,
                optional(row.all_threads_ns.filter(|_| shows_all_threads), units::time),
            )
        });
        let share = |row: &Row| units::percent(row.self_ns as f64 / all_self_ns);
        let self_times = rows.iter().map(|row| mark_self(row.estimate, units::time(row.self_ns)));
        // The column by which the rows are sorted always stays.
        let unless_sorted = |column, expendability| {
            if self.view.order.0 == column { 0 } else { expendability }
        };
        grid.figures(
            "Count",
            unless_sorted(Column::Count, 1),
            of_calls(|row| row.count.to_string()),
        )
        .figures("Total", 0, time(|row| row.total_ns))
        .figures("All threads", unless_sorted(Column::AllThreads, 6), all_threads)
        .figures("Self", unless_sorted(Column::SelfTime, 4), self_times)
        .figures("Self %", 2, rows.iter().map(|row| mark_self(row.estimate, share(row))))
        .figures("Min", unless_sorted(Column::Min, 9), call_time(|row| row.min_ns))
        .figures("Mean", unless_sorted(Column::Mean, 7), call_time(|row| row.mean_ns))
        .figures("p50", unless_sorted(Column::P50, 3), call_time(|row| row.p50_ns))
        .figures("p90", unless_sorted(Column::P90, 10), call_time(|row| row.p90_ns))
        .figures("p99", unless_sorted(Column::P99, 5), call_time(|row| row.p99_ns))
        .figures(
            "p99.9",
            unless_sorted(Column::P999, 11),
            call_time(|row| row.p999_ns).filter(|_| shows_p999),
        )
        .figures("Max", unless_sorted(Column::Max, 3), call_time(|row| row.max_ns));
        grid
    }

    /// The table of latencies. For a report from the first release, it shows only counts and means.
    fn latencies(&self) -> Grid {
        // A future is seldom among the rows with the most busy time, so `--top` does not choose for this table.
        let mut lines = self.lines();
        let others = self.view.past_top.iter();
        lines.extend(others.map(|row| Line { row: Cow::Borrowed(row), is_part: false }));
        lines.retain(|line| line.row.elapsed_ns.is_some());
        let mut grid = self.names("Latency, start to end", &lines);
        let rows = Vec::from_iter(lines.into_iter().map(|line| line.row));
        if !matches!(self.view.order.0, Column::Latency | Column::Name) {
            let keys =
                rows.iter().zip(0_usize..).map(|(row, place)| (Reverse(row.elapsed_ns), place));
            grid.rank_by(&Vec::from_iter(keys));
        }
        let time = |ns: fn(&Latency) -> u64| {
            rows.iter().map(move |row| optional(row.latency.as_ref().map(ns), units::time))
        };
        grid.figures("Count", 1, rows.iter().map(|row| row.latency_count().to_string()))
            .figures("Mean", 2, rows.iter().map(|row| each(row.elapsed_ns, row.latency_count())))
            .figures("p50", 3, time(|latency| latency.p50_ns))
            .figures("p90", 7, time(|latency| latency.p90_ns))
            .figures("p99", 0, time(|latency| latency.p99_ns))
            .figures("p99.9", 6, time(|latency| latency.p999_ns))
            .figures("Max", 0, time(|latency| latency.max_ns));
        grid
    }

    fn slow_call_table(&self) -> Grid {
        let (calls, mut grid) = (self.slow_calls.iter(), Grid::default());
        // Only the report of one recording has a start to count from.
        let since_start =
            |call: &SlowCall| call.start_unix_ns.checked_sub(self.process.as_ref()?.start_unix_ns);
        grid.text("Newest slow calls", 0, calls.clone().map(|call| call.name.clone()))
            .figures("Process", 2, calls.clone().map(|call| call.pid.to_string()))
            .figures("At", 1, calls.clone().map(|call| optional(since_start(call), units::time)))
            .figures("Took", 0, calls.map(|call| units::time(call.elapsed_ns)));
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
            cells(|row| {
                mark_total(
                    row.estimate,
                    optional(row.flops_per_s, |rate| units::metric(rate, "FLOP/s")),
                )
            }),
        )
        .figures("Data", 1, cells(|row| optional(row.bytes, units::bytes)))
        .figures(
            "Data rate",
            0,
            cells(|row| {
                mark_total(
                    row.estimate,
                    optional(row.bytes_per_s, |rate| units::metric(rate, "B/s")),
                )
            }),
        );
        #[cfg(feature = "samples")]
        grid.figures(
            "Compute on a core",
            0,
            cells(|row| {
                let rate = row.sampled.as_ref().and_then(|it| it.on_cpu_flops_per_s);
                optional(rate, |rate| units::metric(rate, "FLOP/s"))
            }),
        )
        .figures(
            "Data on a core",
            1,
            cells(|row| {
                let rate = row.sampled.as_ref().and_then(|it| it.on_cpu_bytes_per_s);
                optional(rate, |rate| units::metric(rate, "B/s"))
            }),
        );
        grid
    }

    fn waits(&self) -> Grid {
        let waits = |row: &Row| row.queue.is_some() || row.waited_ns > 0;
        let (rows, mut grid) = self.section("Mean wait for each call", waits);
        let queued = |ns: fn(&QueueWaits) -> u64| {
            rows.iter().map(move |row| {
                // A future queues each time that it is woken.
                let futures = row.latency.as_ref().map(|it| it.count);
                optional(row.queue, |it| each(Some(ns(&it)), futures.unwrap_or(it.count)))
            })
        };
        let blocked = |row: &Row| each(Some(row.waited_ns).filter(|&ns| ns > 0), row.count);
        grid.figures("Queued for its inputs", 1, queued(|it| it.dependency_wait_ns))
            .figures("Queued for a worker", 0, queued(|it| it.worker_wait_ns))
            .figures("Blocked while running", 0, rows.iter().map(|row| blocked(row)));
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
        let (all, mut grid) = (open::depth_first(&self.open), Grid::default());
        let shown = all.iter().copied();
        let scopes = shown.clone().map(|(_, scope)| scope);
        grid.text("Still open", 0, shown.map(open::indented))
            .text("Domain", 3, domains(scopes.clone().map(|scope| &scope.domain)))
            .text("Thread", 2, scopes.clone().map(|it| it.thread.clone().unwrap_or_default()))
            .figures("Age", 0, scopes.clone().map(|scope| units::time(scope.age_ns)))
            .text("Arguments", 1, scopes.map(|scope| scope.args.clone().unwrap_or_default()));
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
