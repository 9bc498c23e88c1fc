//! An explanation for a terminal: the findings, and then the tables behind them.

use std::fmt;

use opscope_format::report::grid::{width, write_table, write_wrapped};
use opscope_format::report::units::time;

use super::arguments::spelled;
use super::explanation::Explanation;
use super::findings;
use super::path::Within;
use super::phrases::share;
use super::sampled::Inside;
use super::slowest::SlowCall;
use crate::trace::{seconds, time_of_day};

/// The deepest operator in which a call lost most time, or what it waited behind. A call that is no slower than the median has none.
pub fn grew_most_in(call: &SlowCall) -> Option<String> {
    let behind = call.behind.as_ref().map(|it| format!("[behind {}]", it.name));
    let cause = behind.or(call.grew_in.last().cloned()).unwrap_or("[itself]".to_owned());
    (call.elapsed_ns > call.median_elapsed_ns).then_some(cause)
}

fn time_if_any(ns: u64) -> String {
    if ns > 0 { time(ns) } else { String::new() }
}

/// Writes tables of at most `top` lines each.
struct Tables<'a, 'f> {
    f: &'a mut fmt::Formatter<'f>,
    top: usize,
}

impl Tables<'_, '_> {
    fn write<const N: usize>(
        &mut self,
        headings: [&str; N],
        texts: usize,
        mut lines: impl Iterator<Item = [String; N]>,
    ) -> fmt::Result {
        write_table(self.f, headings, texts, &Vec::from_iter(lines.by_ref().take(self.top)))?;
        match lines.count() {
            0 => Ok(()),
            more => writeln!(self.f, "(and {more} more)"),
        }
    }
}

pub fn text(it: &Explanation, top: usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let width = width(f);
        let whose = it.process.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
        write_wrapped(f, &format!("opscope: where the {}{whose} went", time(it.wall_ns)), width)?;
        writeln!(f)?;
        if let Some(what_if) = &it.what_if {
            write_wrapped(f, &findings::what_if(it, what_if), width)?;
            writeln!(f)?;
        }
        for (finding, place) in it.findings.iter().zip(1..) {
            write_wrapped(f, &format!("{place}. {}", finding.text), width)?;
        }
        if let Some(assumes) = &it.assumes {
            write_wrapped(f, &format!("({assumes})"), width)?;
        }
        let mut tables = Tables { f, top };
        if let Some(within) = &it.within {
            write_within(&mut tables, within)?;
        }
        write_path_and_threads(&mut tables, it)?;
        write_samples(&mut tables, it)?;
        write_slowest(&mut tables, it)?;
        write_gpus_and_ranks(&mut tables, it)?;
        let advice = it.advice.iter().map(|text| format!("advice: {text}"));
        let warnings = it.warnings.iter().map(|text| format!("warning: {text}"));
        for (index, line) in advice.chain(warnings).enumerate() {
            f.write_str(if index == 0 { "\n" } else { "" })?;
            write_wrapped(f, &line, width)?;
        }
        Ok(())
    })
}

fn write_within(tables: &mut Tables<'_, '_>, within: &Within) -> fmt::Result {
    let (median_ns, max_ns) = (within.median_end_to_end_ns, within.max_end_to_end_ns);
    let means = [within.elapsed_ns, within.end_to_end_ns].map(|ns| ns / within.count.max(1));
    let [returns, mean, median, max, covered] =
        [means[0], means[1], median_ns, max_ns, within.covered_ns].map(time);
    let line = [within.name.clone(), within.count.to_string(), returns, mean, median, max, covered];
    let headings = [
        "End to end",
        "Calls",
        "Mean until it returns",
        "Until its work ends",
        "Median",
        "Longest",
        "Wall time of all",
    ];
    tables.write(headings, 1, [line].into_iter())?;
    let mut calls = Vec::from_iter(&within.calls);
    calls.sort_by_key(|call| std::cmp::Reverse(call.end_to_end_ns));
    let lines = calls.into_iter().map(|call| {
        let first = call.rows.first();
        let name = first.map(|row| row.name.clone()).unwrap_or_default();
        let part = first.map(|row| share(row.ns, call.end_to_end_ns)).unwrap_or_default();
        [
            format!("at {}", seconds(call.start_ns)),
            name,
            part,
            time(call.elapsed_ns),
            time(call.end_to_end_ns),
        ]
    });
    tables.write(["Call", "Most of its path", "Share", "Returns after", "End to end"], 2, lines)
}

fn write_path_and_threads(tables: &mut Tables<'_, '_>, it: &Explanation) -> fmt::Result {
    let path = &it.critical_path;
    let lines = path.rows.iter().map(|row| {
        let under = row.mostly_under.clone().unwrap_or_default();
        [
            row.name.clone(),
            under,
            time(row.ns),
            share(row.ns, path.length_ns),
            time_if_any(row.waiting_ns),
            time_if_any(row.preempted_ns),
        ]
    });
    let title = format!("Critical path, {}", time(path.length_ns));
    tables.write(
        [&title, "Mostly under", "Time", "Share", "Of it waiting", "Preempted"],
        2,
        lines,
    )?;

    let lines = it.threads.iter().map(|thread| {
        let wall_ns =
            thread.busy_ns + thread.waiting_ns + thread.preempted_ns.unwrap_or(0) + thread.idle_ns;
        let [busy, waiting, idle] = [thread.busy_ns, thread.waiting_ns, thread.idle_ns].map(time);
        let process = thread.process.clone().unwrap_or_default();
        [
            thread.name.clone(),
            process,
            busy,
            share(thread.busy_ns, wall_ns),
            waiting,
            thread.preempted_ns.map(time).unwrap_or_default(),
            idle,
        ]
    });
    tables.write(
        ["Thread", "Process", "Busy", "Busy %", "Waiting", "Preempted", "Idle"],
        2,
        lines,
    )?;

    let threads = it.threads.iter().filter(|thread| thread.process == it.process).count();
    let lines = it.operators.iter().filter(|it| threads > 1 && it.busy_ns > 0).map(|it| {
        let [open, all, busy] = [it.open_ns, it.end_to_end_ns, it.busy_ns].map(time);
        [it.name.clone(), open, all, busy, format!("{:.2}", it.parallelism)]
    });
    tables.write(
        ["Parallelism", "Open", "End to end", "Busy on all threads", "Threads at once"],
        1,
        lines,
    )
}

fn write_samples(tables: &mut Tables<'_, '_>, it: &Explanation) -> fmt::Result {
    let Some(sampling) = &it.sampling else { return Ok(()) };
    let lines = it.inside.iter().map(|Inside { name, figures, .. }| {
        let hottest = figures.functions.first();
        [
            name.clone(),
            hottest.map(|it| it.name.clone()).unwrap_or_default(),
            hottest.map(|it| share(it.self_ns, figures.on_cpu_ns)).unwrap_or_default(),
            figures.samples.to_string(),
            time(figures.on_cpu_ns),
            time_if_any(figures.asleep_ns),
            time_if_any(figures.preempted_ns),
        ]
    });
    let headings = [
        "Self time",
        "Hottest function",
        "Its share",
        "Samples",
        "On a core",
        "Asleep",
        "Preempted",
    ];
    tables.write(headings, 2, lines)?;
    write_wrapped(tables.f, &format!("({})", sampling.summary()), width(tables.f))?;
    sampling.write_tables(tables.f)
}

/// Writes each operator's slowest calls, and then the children of the slowest call of all.
fn write_slowest(tables: &mut Tables<'_, '_>, it: &Explanation) -> fmt::Result {
    let lines = it.slowest.iter().map(|call| {
        let cause = grew_most_in(call).unwrap_or_default();
        let [elapsed, median] = [call.elapsed_ns, call.median_elapsed_ns].map(time);
        let of_day = call.start_unix_ns.map(time_of_day).unwrap_or_default();
        [
            call.name.clone(),
            cause,
            spelled(&call.args),
            seconds(call.start_ns),
            of_day,
            elapsed,
            median,
        ]
    });
    tables.write(
        ["Slowest calls", "Grew most in", "Arguments", "At", "Time of day", "Took", "Median call"],
        3,
        lines,
    )?;
    let Some(call) = it.slowest.first().filter(|call| !call.children.is_empty()) else {
        return Ok(());
    };
    let children =
        call.children.iter().map(|it| (&*it.name, it.count.to_string(), it.ns, it.median_ns));
    let lines = children.chain([("[itself]", String::new(), call.self_ns, call.median_self_ns)]);
    let lines = lines.map(|(name, count, ns, median_ns)| {
        let sign = if ns < median_ns { '-' } else { '+' };
        [
            name.to_owned(),
            count,
            time(ns),
            time(median_ns),
            format!("{sign}{}", time(ns.abs_diff(median_ns))),
        ]
    });
    tables.write(
        [&format!("In the slowest {}", call.name), "Calls", "Time", "In the median call", "Change"],
        1,
        lines,
    )
}

fn write_gpus_and_ranks(tables: &mut Tables<'_, '_>, it: &Explanation) -> fmt::Result {
    let device = |gpu: &super::gpus::GpuTimes| match &gpu.process {
        Some(process) => format!("{} of {process}", gpu.device),
        None => gpu.device.clone(),
    };
    let lines = it.gpus.iter().map(|gpu| {
        let times = [gpu.window_ns, gpu.idle_ns, gpu.compute_ns, gpu.exposed_communication_ns];
        let [window, idle, compute, exposed] = times.map(time);
        [device(gpu), window, idle, share(gpu.idle_ns, gpu.window_ns), compute, exposed]
    });
    tables.write(
        ["GPU", "Window", "Idle", "Idle %", "Compute", "Exposed communication"],
        1,
        lines,
    )?;
    for gpu in it.gpus.iter().filter(|gpu| gpu.process == it.process) {
        let lines =
            gpu.idle_by.iter().map(|it| [it.name.clone(), time(it.ns), share(it.ns, gpu.idle_ns)]);
        tables.write(
            [&format!("Host, while {} is idle", gpu.device), "Time", "Share"],
            1,
            lines,
        )?;
        let waits = gpu.streams.iter().filter(|it| it.host_wait_ns > 0);
        let lines = waits.map(|it| [it.stream.to_string(), time(it.host_wait_ns)]);
        tables.write([&format!("Stream of {}", gpu.device), "Waiting for the host"], 1, lines)?;
    }
    let lines = it.ranks.iter().map(|it| {
        let (slow_in, times) =
            (it.slow_in.clone().unwrap_or_default(), format!("{} of {}", it.last_in, it.count));
        [
            it.name.clone(),
            it.last.clone(),
            slow_in,
            time_if_any(it.slow_by_ns),
            times,
            time(it.wait_ns),
        ]
    });
    tables.write(
        ["Ranks meet in", "Last", "Which is slow in", "By", "Last in calls", "Others wait"],
        3,
        lines,
    )
}
