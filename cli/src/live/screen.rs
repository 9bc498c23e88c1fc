//! What `opscope top` shows: the last seconds of a live folder, as text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opscope_format::Report;
use opscope_format::report::editing::rows_since;
use opscope_format::report::grid::write_table;
use opscope_format::report::units::{bytes, metric, percent, time};
use opscope_format::report::{OpenScope, Row, all_self_ns, labeller, open};
use opscope_format::text::printable;

use crate::folder::{Folder, Member, State};

/// Rates and percentiles are over this long.
const WINDOW: Duration = Duration::from_secs(5);
/// Only scopes at least this old are compared between ranks. Ranks that work in step are still in different short
/// scopes all the time.
const SETTLED_NS: u64 = 1_000_000_000;
/// A table's blank line, heading and rule.
const TABLE_HEAD: usize = 3;

type Members = Vec<Arc<Member>>;

/// The folder, and its readings within the window.
pub struct History {
    folder: Folder,
    readings: VecDeque<(Instant, Members)>,
}

/// The calls of one process within the window.
struct RecentCalls {
    rows: Vec<Row>,
    seconds: f64,
}

impl RecentCalls {
    fn rate(&self, calls: u64) -> f64 {
        if self.seconds > 0.0 { calls as f64 / self.seconds } else { 0.0 }
    }
}

pub fn is_heading(lines: &[&str], index: usize) -> bool {
    index == 0 || lines.get(index + 1).is_some_and(|next| next.starts_with("---"))
}

impl History {
    pub fn new(folder: Folder) -> Self {
        let first =
            Some((Instant::now(), folder.members())).filter(|(_, members)| !members.is_empty());
        Self { readings: first.into_iter().collect(), folder }
    }

    pub fn refresh(&mut self) {
        self.folder.refresh();
        self.readings.push_back((Instant::now(), self.folder.members()));
        while self.readings.get(1).is_some_and(|(time, _)| time.elapsed() >= WINDOW) {
            self.readings.pop_front();
        }
    }

    pub fn has_living_process(&self) -> bool {
        self.folder.members().iter().any(|it| it.state.is_alive())
    }

    /// The reading that the window begins with. With none, figures are those of the whole run.
    fn earliest(&self) -> Option<(Duration, &Members)> {
        let ((from, members), (to, _)) = self.readings.front().zip(self.readings.back())?;
        (self.readings.len() > 1 && self.has_living_process()).then(|| (*to - *from, members))
    }

    fn recent(&self, member: &Member) -> RecentCalls {
        let before = self
            .earliest()
            .and_then(|(_, all)| all.iter().find(|it| it.file("") == member.file("")));
        let nothing = Report::default();
        let before = before.map_or(&nothing, |it| &it.report);
        let mut seconds = member.report.wall_ns.saturating_sub(before.wall_ns) as f64 / 1e9;
        if let Some((window, _)) = self.earliest().filter(|_| member.state.has_ended()) {
            seconds = window.as_secs_f64();
        }
        RecentCalls { rows: rows_since(&member.report, before), seconds }
    }

    /// At most `height` lines, unless that is very few. It takes its width from the format string.
    pub fn screen(&self, height: usize) -> impl fmt::Display {
        let members = self.folder.members();
        let recent = Vec::from_iter(members.iter().map(|member| self.recent(member)));
        let alive = members.iter().filter(|it| it.state.is_alive()).count();
        let over = self.earliest().map_or("since the start".to_owned(), |it| {
            format!("over the last {:.0} s", it.0.as_secs_f64())
        });
        let mut notes = vec![match members.len() {
            0 => format!("opscope: waiting for a recording in {}", self.folder.path.display()),
            all => format!("opscope: {alive} of {all} processes alive; figures are {over}"),
        }];
        let warnings = members
            .iter()
            .flat_map(|it| it.report.warnings.iter().map(|text| format!("{}: {text}", it.label())));
        let warnings = Vec::from_iter(self.folder.faults.iter().cloned().chain(warnings));
        notes.extend(
            warnings.first().map(|first| format!("warning 1 of {}: {first}", warnings.len())),
        );
        let (mut processes, mut operators) = (processes(&members, &recent), operators(&recent));
        let (mut memory, mut open) = (memory(&members), open_scopes(&members));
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

fn rate(calls_a_second: f64) -> String {
    metric(calls_a_second, "").trim_end().to_owned()
}

/// Where a process is: the names of its long-open scopes, outermost first. They are the main thread's if it has any,
/// and otherwise those of the thread that has the most.
fn whereabouts(member: &Member) -> String {
    let mut threads = BTreeMap::<_, Vec<&str>>::new();
    for scope in member.report.open.iter().filter(|it| it.age_ns >= SETTLED_NS) {
        threads.entry(scope.thread_id).or_default().extend(scope.thread_id.map(|_| &*scope.name));
    }
    // The main thread's id is the process's.
    let main = threads.remove(&Some(member.process.pid));
    main.or_else(|| threads.into_values().max_by_key(|scopes| (scopes.len(), scopes.clone())))
        .unwrap_or_default()
        .join("/")
}

/// For each process: whether it is a rank whose place differs from that of most ranks. If a rank has several processes,
/// only the oldest counts.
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

/// The lines of the table of processes. Processes that need attention come first.
fn processes(members: &[Arc<Member>], recent: &[RecentCalls]) -> Vec<[String; 4]> {
    let places = Vec::from_iter(members.iter().map(|it| whereabouts(it)));
    let lines = members.iter().zip(recent).zip(&places).zip(apart(members, &places));
    let mut lines = Vec::from_iter(lines.map(|(((member, recent), place), is_apart)| {
        let (urgency, state) = match (member.state, member.quiet_ns()) {
            (State::Running, Some(ns)) if !member.report.open.is_empty() => {
                (1, format!("stalled {}", time(ns)))
            }
            (State::Running, Some(ns)) => (2, format!("idle {}", time(ns))),
            (State::Running, None) => (2, "running".to_owned()),
            (State::Stopped, _) => (1, "stopped".to_owned()),
            (State::Silent, _) => (3, "silent".to_owned()),
            (State::Died, _) => (3, "ended: died".to_owned()),
            (State::Finished, _) => (4, "ended: finished".to_owned()),
        };
        let state = if is_apart { format!("{state}, ELSEWHERE") } else { state };
        let calls = recent.rows.iter().map(|row| row.count).fold(0, u64::saturating_add);
        let name = format!("{} ({})", member.status.program, member.label());
        (if is_apart { 0 } else { urgency }, [name, state, place.clone(), rate(recent.rate(calls))])
    }));
    lines.sort_by_key(|&(urgency, _)| urgency);
    lines.into_iter().map(|(_, line)| line).collect()
}

fn operators(recent: &[RecentCalls]) -> Vec<[String; 7]> {
    let key =
        |row: &Row| (row.domain.clone(), row.name.clone(), row.module.clone(), row.variant.clone());
    let (mut all, mut rates) = (Report::default(), BTreeMap::<_, f64>::new());
    for one in recent.iter().filter(|it| !it.rows.is_empty()) {
        one.rows.iter().for_each(|row| *rates.entry(key(row)).or_default() += one.rate(row.count));
        let mut report = Report::default();
        report.rows.clone_from(&one.rows);
        all.merge(&report);
    }
    all.rows.sort_by_key(|row| Reverse(row.self_ns));
    let (label, all_self_ns) = (labeller(&all), all_self_ns(&all));
    let line = |row: &Row| {
        let [p50, p90, p99] = [row.p50_ns, row.p90_ns, row.p99_ns].map(time);
        let latency = row.latency.as_ref().map(|it| time(it.p99_ns)).unwrap_or_default();
        let name = label(&row.domain, &row.name, &row.module, &row.variant);
        [
            name,
            rate(rates[&key(row)]),
            percent(row.self_ns as f64 / all_self_ns),
            p50,
            p90,
            p99,
            latency,
        ]
    };
    all.rows.iter().map(line).collect()
}

/// The processes that are alive, or all of them if none is.
fn of_interest(members: &[Arc<Member>]) -> impl Iterator<Item = &Arc<Member>> {
    let is_any_alive = members.iter().any(|it| it.state.is_alive());
    members.iter().filter(move |it| it.state.is_alive() || !is_any_alive)
}

fn open_scopes(members: &[Arc<Member>]) -> Vec<[String; 4]> {
    let mut all = Vec::new();
    for member in of_interest(members) {
        let mut scopes = member.report.open.clone();
        for scope in &mut scopes {
            let thread = scope.thread.as_deref().unwrap_or("any thread");
            scope.thread = Some(match members.len() {
                1 => thread.to_owned(),
                _ => format!("{}: {thread}", member.label()),
            });
        }
        open::extend(&mut all, &scopes, |_| true);
    }
    let line = |(depth, scope): (usize, &OpenScope)| {
        let [thread, args] = [&scope.thread, &scope.args].map(|it| it.clone().unwrap_or_default());
        [open::indented((depth, scope)), thread, args, time(scope.age_ns)]
    };
    open::depth_first(&all).into_iter().map(line).collect()
}

fn memory(members: &[Arc<Member>]) -> Vec<[String; 3]> {
    let mut live = BTreeMap::<(&str, &str), u128>::new();
    for device in of_interest(members).flat_map(|it| &it.report.memory).flat_map(|it| &it.devices) {
        for holder in device.holders.iter().filter(|it| it.live_bytes > 0) {
            let tag =
                holder.tag.as_deref().and_then(|tag| tag.split(':').next()).unwrap_or("(no tag)");
            *live.entry((tag, &device.device)).or_default() += u128::from(holder.live_bytes);
        }
    }
    let mut live = Vec::from_iter(live);
    live.sort_by_key(|&(_, size)| Reverse(size));
    live.into_iter()
        .map(|((tag, device), size)| [tag.to_owned(), device.to_owned(), bytes(size)])
        .collect()
}
