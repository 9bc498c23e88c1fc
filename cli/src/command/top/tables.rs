//! The tables that `opscope top` shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use opscope_format::Report;
use opscope_format::folder::{Member, Sighting, State};
use opscope_format::report::units::{bytes, metric, number, percent, time};
use opscope_format::report::{
    Column, OpenScope, Order, Row, all_self_ns, labeller, mark_self, mark_total, open,
};

use crate::trace::time_of_day;

/// Only scopes at least this old are compared between ranks. Ranks that work in step are still in different short
/// scopes all the time.
const SETTLED_NS: u64 = 1_000_000_000;

pub struct Table {
    /// The first is its title. The first `texts` columns are not figures.
    pub headings: Vec<&'static str>,
    pub texts: usize,
    /// The heading of the column that the user has sorted it by.
    pub sorted_by: Option<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    fn new<const N: usize>(
        headings: [&'static str; N],
        texts: usize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows = rows.into_iter().map(Vec::from).collect();
        Self { headings: headings.into(), texts, sorted_by: None, rows }
    }
}

pub const OPERATORS: &str = "Operator";

/// The order of the operators.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Sort {
    Name,
    Calls,
    #[value(name = "self")]
    SelfTime,
    P50,
    P90,
    P99,
}

impl Sort {
    fn column(self) -> (&'static str, Column) {
        match self {
            Self::Name => (OPERATORS, Column::Name),
            Self::Calls => ("Calls/s", Column::Count),
            Self::SelfTime => ("Self %", Column::SelfTime),
            Self::P50 => ("p50", Column::P50),
            Self::P90 => ("p90", Column::P90),
            Self::P99 => ("p99", Column::P99),
        }
    }

    pub fn apply(self, report: &mut Report) {
        let order = if self == Self::Name { Order::Ascending } else { Order::Descending };
        report.sort(self.column().1, order);
    }
}

pub fn rate(calls: f64, seconds: f64) -> String {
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

/// Processes that need attention come first, and of those that have ended, the
/// newest. `members` have not ended.
pub fn processes(
    members: &[Arc<Member>],
    sightings: &[Sighting],
    rate_of: impl Fn(&Member) -> String,
) -> Table {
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
    Table::new(["Process", "State", "In", "Calls/s"], 3, lines.into_iter().map(|(_, line)| line))
}

/// `recent` has the calls of the last `seconds`.
pub fn operators(recent: &Report, sort: Sort, seconds: f64) -> Table {
    let (label, all_self_ns) = (labeller(recent), all_self_ns(recent));
    let line = |row: &Row| {
        let [p50, p90, p99] =
            [row.p50_ns, row.p90_ns, row.p99_ns].map(|ns| mark_total(row.estimate, time(ns)));
        let name = label(&row.domain, &row.name, &row.module, &row.variant);
        let share = mark_self(row.estimate, percent(row.self_ns as f64 / all_self_ns));
        [name, rate(row.count as f64, seconds), share, p50, p90, p99]
    };
    let headings = [OPERATORS, "Calls/s", "Self %", "p50", "p90", "p99"];
    let table = Table::new(headings, 1, recent.rows.iter().map(line));
    Table { sorted_by: Some(sort.column().0), ..table }
}

/// A future has little busy time, and would be far down among the operators. So it has a table of its own.
pub fn latencies(recent: &Report, seconds: f64) -> Table {
    let label = labeller(recent);
    let futures = recent.rows.iter().filter_map(|row| Some((row, row.latency.as_ref()?)));
    let mut futures = Vec::from_iter(futures.filter(|(_, latency)| latency.count > 0));
    futures.sort_by_key(|(row, latency)| {
        (Reverse(latency.p99_ns), Reverse(latency.p50_ns), &row.name)
    });
    let lines = futures.into_iter().map(|(row, latency)| {
        let [p50, p90, p99] = [latency.p50_ns, latency.p90_ns, latency.p99_ns].map(time);
        let name = label(&row.domain, &row.name, &row.module, &row.variant);
        [name, rate(latency.count as f64, seconds), p50, p90, p99]
    });
    Table::new(["Latency", "Calls/s", "p50", "p90", "p99"], 1, lines)
}

pub fn slow_calls(report: &Report, is_alone: bool) -> Table {
    let lines = report.slow_calls.iter().map(|call| {
        let process = if is_alone { String::new() } else { format!("pid {}", call.pid) };
        let began = time_of_day(call.start_unix_ns.try_into().unwrap_or(0));
        [call.name.clone(), process, began, time(call.elapsed_ns)]
    });
    Table::new(["Slow calls", "Process", "Began at", "Took"], 2, lines)
}

/// Values do not add up over processes, so each of the `members` has its own lines. With none, those of `sum` are shown.
pub fn counters(members: &[Arc<Member>], sum: &Report) -> Table {
    let mut reports = Vec::from_iter(members.iter().map(|it| (it.process.label(), &it.report)));
    if reports.len() <= 1 {
        reports = vec![(String::new(), reports.first().map_or(sum, |only| only.1))];
    }
    let mut lines = Vec::new();
    for (process, report) in reports {
        for counter in &report.counters {
            let [last, min, max] = [counter.last, counter.min, counter.max].map(number);
            lines.push([counter.name.clone(), process.clone(), last, min, max]);
        }
    }
    lines.sort_by(|a, b| a[0].cmp(&b[0]));
    Table::new(["Counter", "Process", "Last", "Min", "Max"], 2, lines)
}

/// The scopes of the processes that are alive, or of all if none is.
pub fn open_scopes(sightings: &[Sighting], is_alone: bool) -> Table {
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
    let lines = open::depth_first(&all).into_iter().map(line);
    Table::new(["Oldest open scopes", "Thread", "Arguments", "Age"], 3, lines)
}

pub fn memory(report: &Report) -> Table {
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
    // The program's own tags come first, since the table may get few lines.
    live.sort_by_key(|&((tag, _), size)| (tag.starts_with('('), Reverse(size)));
    let lines = live
        .into_iter()
        .map(|((tag, device), size)| [tag.to_owned(), device.to_owned(), bytes(size)]);
    Table::new(["Memory by tag", "Device", "Live"], 2, lines)
}
