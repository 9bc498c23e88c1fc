//! What `opscope top` shows: the last seconds of a live folder, as text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexSet;
use opscope_format::Report;
use opscope_format::folder::{Member, Sighting, State};
use opscope_format::report::editing::rows_since;
use opscope_format::report::grid::write_table;
use opscope_format::report::units::{bytes, metric, percent, time};
use opscope_format::report::{
    OpenScope, Row, all_calls, all_self_ns, labeller, mark_self, mark_total, open,
};
use opscope_format::text::printable;

use crate::folder::{Folder, RunOption, Watcher};

/// Rates and percentiles are over this long.
const WINDOW: Duration = Duration::from_secs(5);
/// Only scopes at least this old are compared between ranks. Ranks that work in step are still in different short
/// scopes all the time.
const SETTLED_NS: u64 = 1_000_000_000;
/// A table's blank line, heading and rule.
const TABLE_HEAD: usize = 3;

/// The folder, and its readings within the window.
pub struct History {
    watcher: Watcher,
    option: RunOption,
    pub folder: Folder,
    readings: VecDeque<Reading>,
}

/// The folder at one moment.
struct Reading {
    time: Instant,
    /// The number of the run that was chosen.
    run: Option<u64>,
    /// The figures of all processes together, including those that have been folded.
    report: Report,
    /// The calls of each process that is not known to have ended.
    calls: BTreeMap<String, u128>,
}

impl Reading {
    fn of(folder: &Folder) -> Self {
        let members = folder.contents.members.iter();
        let calls = members.map(|it| (it.name.clone(), all_calls(&it.report))).collect();
        Self { time: Instant::now(), run: folder.chosen, report: folder.profile().report, calls }
    }
}

pub fn is_heading(lines: &[&str], index: usize) -> bool {
    index == 0 || lines.get(index + 1).is_some_and(|next| next.starts_with("---"))
}

impl History {
    pub fn new(path: &Path, option: RunOption) -> Result<Self> {
        let mut watcher = Watcher::new(path);
        let folder = watcher.read().choose(option)?;
        Ok(Self { watcher, option, readings: [Reading::of(&folder)].into(), folder })
    }

    pub fn refresh(&mut self) -> Result<()> {
        self.folder = self.watcher.read().choose(self.option)?;
        self.readings.retain(|it| it.run == self.folder.chosen);
        self.readings.push_back(Reading::of(&self.folder));
        while self.readings.get(1).is_some_and(|it| it.time.elapsed() >= WINDOW) {
            self.readings.pop_front();
        }
        Ok(())
    }

    pub fn has_living_process(&self) -> bool {
        self.folder.contents.members.iter().any(|it| it.state.is_alive())
    }

    fn headline(&self, window: Option<f64>) -> String {
        let folder = &self.folder;
        if folder.is_empty() {
            return format!("opscope: waiting for a recording in {}", folder.name());
        }
        let alive = folder.contents.members.iter().filter(|it| it.state.is_alive()).count();
        let runs = match (folder.chosen, folder.run_count) {
            (_, 1) => String::new(),
            (Some(number), count) => format!(" in run {number} of {count}"),
            (None, count) => format!(" in {count} runs"),
        };
        let over =
            window.map_or("since the start".to_owned(), |it| format!("over the last {it:.0} s"));
        let all = folder.run.counts().processes;
        format!("opscope: {alive} of {all} processes alive{runs}; figures are {over}")
    }

    /// At most `height` lines, unless that is very few. It takes its width from the format string.
    pub fn screen(&self, height: usize) -> impl fmt::Display {
        let now = &self.readings[self.readings.len() - 1];
        // With no earlier reading or no living process, the figures are those of the whole time.
        let has_window = self.readings.len() > 1 && self.has_living_process();
        let before = self.readings.front().filter(|_| has_window);
        let window = before.map(|before| (now.time - before.time).as_secs_f64());
        let mut members = self.folder.contents.members.clone();
        members.retain(|it| !it.state.has_ended());
        members.sort_by_key(|it| (it.process.rank, it.status.is_worker, it.process.start_unix_ns));
        let rate_of = |member: &Member| {
            let earlier = before.and_then(|it| it.calls.get(&member.name)).copied().unwrap_or(0);
            let seconds = member.report.wall_ns as f64 / 1e9;
            let calls = all_calls(&member.report).saturating_sub(earlier);
            rate(calls as f64, window.unwrap_or(seconds).min(seconds))
        };

        let mut notes = vec![self.headline(window)];
        let sums = self.folder.run.subtotals.iter().flat_map(|it| &it.report.warnings);
        let warnings = IndexSet::<_>::from_iter(self.folder.contents.faults.iter().chain(sums));
        notes.extend(
            warnings.first().map(|first| format!("warning 1 of {}: {first}", warnings.len())),
        );
        let sightings = &self.folder.run.sightings;
        let mut processes = processes(&members, sightings, rate_of);
        let mut operators = operators(
            rows_since(&now.report, before.map_or(&Report::default(), |it| &it.report)),
            window.unwrap_or(now.report.wall_ns as f64 / 1e9),
        );
        let mut memory = memory(&now.report);
        let mut open = open_scopes(sightings, self.folder.run.counts().processes == 1);
        let wanted = [processes.len(), operators.len(), open.len(), memory.len()];
        let [for_processes, for_operators, for_open, for_memory] =
            share_out(wanted, height.saturating_sub(notes.len()));
        shorten(&mut processes, for_processes);
        shorten(&mut operators, for_operators);
        shorten(&mut open, for_open);
        shorten(&mut memory, for_memory);
        fmt::from_fn(move |f| {
            notes.iter().try_for_each(|note| writeln!(f, "{}", printable(note)))?;
            write_table(f, ["Process", "State", "In", "Calls/s"], 3, &processes)?;
            write_table(
                f,
                ["Operator", "Calls/s", "Self %", "p50", "p90", "p99", "Latency p99"],
                1,
                &operators,
            )?;
            write_table(f, ["Oldest open scopes", "Thread", "Arguments", "Age"], 3, &open)?;
            write_table(f, ["Memory by tag", "Device", "Live"], 2, &memory)
        })
    }
}

/// Shares `height` lines among the tables, one at a time, until each has what it wants or none is left.
fn share_out<const N: usize>(wanted: [usize; N], height: usize) -> [usize; N] {
    let mut given = wanted.map(|lines| lines.min(1));
    let mut left = height.saturating_sub(given.iter().sum::<usize>() * (TABLE_HEAD + 1));
    while let Some(next) =
        (0..N).filter(|&it| given[it] < wanted[it] && left > 0).min_by_key(|&it| given[it])
    {
        (given[next], left) = (given[next] + 1, left - 1);
    }
    given
}

fn shorten<const N: usize>(lines: &mut Vec<[String; N]>, most: usize) {
    if lines.len() > most.max(2) {
        let more = lines.split_off(most.max(2) - 1).len();
        lines.push(std::array::from_fn(|column| {
            if column == 0 { format!("({more} more)") } else { String::new() }
        }));
    }
}

fn rate(calls: f64, seconds: f64) -> String {
    metric(if seconds > 0.0 { calls / seconds } else { 0.0 }, "").trim_end().to_owned()
}

/// Where a process is: the names of its long-open scopes, outermost first. They are the main thread's if it has any,
/// and otherwise those of the thread that has the most.
fn whereabouts(open: &[OpenScope], pid: u32) -> String {
    let mut threads = BTreeMap::<_, Vec<&str>>::new();
    for scope in open.iter().filter(|it| it.age_ns >= SETTLED_NS) {
        threads.entry(scope.thread_id).or_default().extend(scope.thread_id.map(|_| &*scope.name));
    }
    // The main thread's id is the process's.
    let main = threads.remove(&Some(pid));
    main.or_else(|| threads.into_values().max_by_key(|scopes| (scopes.len(), scopes.clone())))
        .unwrap_or_default()
        .join("/")
}

/// For each process: whether it is a rank whose place differs from that of most ranks. If a rank has several processes,
/// only the first counts.
fn apart(members: &[Arc<Member>], places: &[String]) -> Vec<bool> {
    let mut leaders = BTreeMap::new();
    for (index, member) in members.iter().enumerate().filter(|(_, it)| it.state.is_alive()) {
        member.process.rank.into_iter().for_each(|rank| _ = leaders.entry(rank).or_insert(index));
    }
    let mut crowds = BTreeMap::<&str, usize>::new();
    leaders.values().for_each(|&index| *crowds.entry(&places[index]).or_default() += 1);
    let mut is_apart = vec![false; members.len()];
    for &index in leaders.values() {
        is_apart[index] = 2 * crowds[&*places[index]] <= leaders.len();
    }
    is_apart
}

/// The lines of the table of processes. Processes that need attention come first, and of those that have ended, the
/// newest. `members` have not ended.
fn processes(
    members: &[Arc<Member>],
    sightings: &[Sighting],
    rate_of: impl Fn(&Member) -> String,
) -> Vec<[String; 4]> {
    let places =
        Vec::from_iter(members.iter().map(|it| whereabouts(&it.report.open, it.process.pid)));
    let mut lines = Vec::new();
    for ((member, place), is_apart) in members.iter().zip(&places).zip(apart(members, &places)) {
        let (urgency, state) = match (member.state, member.quiet_ns()) {
            (State::Running, Some(ns)) if !member.report.open.is_empty() => {
                (1, format!("stalled {}", time(ns)))
            }
            (State::Running, Some(ns)) => (2, format!("idle {}", time(ns))),
            (State::Running, None) => (2, "running".to_owned()),
            (State::Stopped, _) => (1, "stopped".to_owned()),
            _ => (3, "silent".to_owned()),
        };
        let state = if is_apart { format!("{state}, ELSEWHERE") } else { state };
        let name = format!("{} ({})", member.status.program, member.process.label());
        lines.push((
            if is_apart { 0 } else { urgency },
            [name, state, place.clone(), rate_of(member)],
        ));
    }
    for Sighting { process, program, state, open, .. } in sightings.iter().rev() {
        let (urgency, state) = match state {
            State::Died => (3, "ended: died"),
            State::Finished => (4, "ended: finished"),
            _ => continue,
        };
        let name = format!("{program} ({})", process.label());
        lines.push((
            urgency,
            [name, state.to_owned(), whereabouts(open, process.pid), String::new()],
        ));
    }
    lines.sort_by_key(|&(urgency, _)| urgency);
    lines.into_iter().map(|(_, line)| line).collect()
}

/// `rows` have the calls of the last `seconds`.
fn operators(rows: Vec<Row>, seconds: f64) -> Vec<[String; 7]> {
    let mut all = Report::default();
    all.rows = rows;
    all.rows.sort_by_key(|row| Reverse(row.self_ns));
    let (label, all_self_ns) = (labeller(&all), all_self_ns(&all));
    let line = |row: &Row| {
        let [p50, p90, p99] =
            [row.p50_ns, row.p90_ns, row.p99_ns].map(|ns| mark_total(row.estimate, time(ns)));
        let latency = row.latency.as_ref().map(|it| time(it.p99_ns)).unwrap_or_default();
        let name = label(&row.domain, &row.name, &row.module, &row.variant);
        let share = mark_self(row.estimate, percent(row.self_ns as f64 / all_self_ns));
        [name, rate(row.count as f64, seconds), share, p50, p90, p99, latency]
    };
    all.rows.iter().map(line).collect()
}

/// The scopes of the processes that are alive, or of all if none is.
fn open_scopes(sightings: &[Sighting], is_alone: bool) -> Vec<[String; 4]> {
    let is_any_alive = sightings.iter().any(|it| it.state.is_alive());
    let mut all = Vec::new();
    for sighting in sightings.iter().filter(|it| it.state.is_alive() || !is_any_alive) {
        let mut scopes = sighting.open.clone();
        for scope in &mut scopes {
            let thread = scope.thread.as_deref().unwrap_or("any thread");
            let process = if is_alone { String::new() } else { sighting.process.label() + ": " };
            scope.thread = Some(process + thread);
        }
        open::extend(&mut all, &scopes, |_| true);
    }
    let line = |(depth, scope): (usize, &OpenScope)| {
        let [thread, args] = [&scope.thread, &scope.args].map(|it| it.clone().unwrap_or_default());
        [open::indented((depth, scope)), thread, args, time(scope.age_ns)]
    };
    open::depth_first(&all).into_iter().map(line).collect()
}

fn memory(report: &Report) -> Vec<[String; 3]> {
    let mut live = BTreeMap::<(&str, &str), u128>::new();
    for device in report.memory.iter().flat_map(|it| &it.devices) {
        for holder in device.holders.iter().filter(|it| it.live_bytes > 0) {
            let tag =
                holder.tag.as_deref().and_then(|tag| tag.split(':').next()).unwrap_or("(no tag)");
            *live.entry((tag, &device.device)).or_default() += u128::from(holder.live_bytes);
        }
        for (name, size) in
            [("(all resident)", device.resident_bytes), ("(untracked)", device.untracked_bytes)]
        {
            live.extend(size.map(|size| ((name, &*device.device), size.into())));
        }
    }
    let mut live = Vec::from_iter(live);
    live.sort_by_key(|&(_, size)| Reverse(size));
    live.into_iter()
        .map(|((tag, device), size)| [tag.to_owned(), device.to_owned(), bytes(size)])
        .collect()
}
