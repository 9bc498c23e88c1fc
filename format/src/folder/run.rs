//! A run: processes that overlap in time. Counts and times add up over all its processes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::memory::{Interval, RunMemory};
use super::{Member, State};
use crate::Report;
use crate::report::overflow::{limit_lists, longest_list};
use crate::report::units::time;
use crate::report::{Memory, OpenScope, Process, Runs, open};

/// A sum of ended processes keeps this many rows, paths, counters, kernels and holders, or twice as many as its largest
/// process had if that is more.
const LEAST_LIST: usize = 4096;
/// How many processes that died a stored run lists, and how many that finished. It counts them all.
const DIED_LISTED: usize = 64;
const FINISHED_LISTED: usize = 8;
/// How many open scopes it keeps for each of those.
const OPEN_KEPT: usize = 200;
/// Processes that one warning names.
const NAMED: usize = 5;

/// How many recordings a sum holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// All of them.
    pub processes: u64,
    /// Those that have finished.
    pub finished: u64,
    /// Those that have died.
    pub died: u64,
    /// The folded ones that had a trace.
    pub traces: u64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.processes = self.processes.saturating_add(other.processes);
        self.finished = self.finished.saturating_add(other.finished);
        self.died = self.died.saturating_add(other.died);
        self.traces = self.traces.saturating_add(other.traces);
    }
}

/// The sum of those of a run's processes that no reader needs to tell apart.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subtotal {
    /// Their rank. A worker has that of its parent.
    pub rank: Option<u32>,
    /// As in their [`Status`](super::Status), for as long as that recording may want their figures.
    pub parent: Option<String>,
    /// As in their [`Status`](super::Status), for as long as that command runs.
    pub launch: Option<String>,
    /// How many they are.
    pub counts: Counts,
    /// Their figures, without the memory and the open scopes.
    pub report: Report,
}

/// One process as it was last seen.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sighting {
    /// The process.
    pub process: Process,
    /// The file name of its program.
    pub program: String,
    /// What had become of it.
    pub state: State,
    /// The scopes that it had open.
    pub open: Vec<OpenScope>,
    is_exact: bool,
    /// How old the figures of its periodic report may be.
    lag_ns: u64,
}

impl Sighting {
    fn of(member: &Member) -> Self {
        Self {
            process: member.process.clone(),
            program: member.status.program.clone(),
            state: member.state,
            open: member.report.open.clone(),
            is_exact: member.is_exact,
            lag_ns: if member.is_exact { member.report_lag_ns } else { member.status.period_ns },
        }
    }
}

/// One run, or the sum of runs that followed each other.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    /// How many runs it is.
    pub(super) runs: u64,
    /// When its processes were alive.
    pub(super) alive: Interval,
    start_unix_ns: u64,
    wall_ns: u64,
    /// The length of the longest list in any one process's report.
    longest_list: usize,
    /// Its calls.
    pub subtotals: Vec<Subtotal>,
    memory: RunMemory,
    /// Its processes, in the order in which they ended, apart from workers that have finished. In a sum of runs these
    /// are the last run's processes, and those that died in the last run in which any did.
    pub sightings: Vec<Sighting>,
}

impl Run {
    /// A run of one process. `is_trace_kept` says whether a fold is moving its trace aside.
    pub(super) fn of(member: &Member, is_trace_kept: bool) -> Self {
        let start_unix_ns = member.process.start_unix_ns;
        let until_unix_ns =
            if member.state.is_alive() { u64::MAX } else { member.last_seen_unix_ns };
        let alive = Interval { from_unix_ns: member.opened_unix_ns(), until_unix_ns };
        let mut report = Report { open: Vec::new(), periodic_at_ns: None, ..member.report.clone() };
        let memory = RunMemory::of(report.memory.take(), alive, start_unix_ns);
        let counts = Counts {
            processes: 1,
            finished: (member.state == State::Finished).into(),
            died: (member.state == State::Died).into(),
            traces: is_trace_kept.into(),
        };
        let is_listed = member.state != State::Finished || !member.status.is_worker;
        Self {
            runs: 1,
            alive: Interval { from_unix_ns: member.together_since_unix_ns(), until_unix_ns },
            start_unix_ns,
            wall_ns: report.wall_ns,
            longest_list: longest_list(&member.report),
            subtotals: vec![Subtotal {
                rank: member.process.rank,
                parent: member.status.parent.clone(),
                launch: member.status.launch.clone(),
                counts,
                report,
            }],
            memory,
            sightings: Vec::from_iter(is_listed.then(|| Sighting::of(member))),
        }
    }

    fn end_unix_ns(&self) -> u64 {
        self.start_unix_ns.saturating_add(self.wall_ns)
    }

    /// When its first process opened the folder, and when its last one was last seen. An empty sum has neither.
    pub fn lifetime_unix_ns(&self) -> Option<(u64, u64)> {
        let Interval { from_unix_ns, until_unix_ns } = self.alive;
        let until = if until_unix_ns == u64::MAX { self.end_unix_ns() } else { until_unix_ns };
        (self.runs > 0).then_some((from_unix_ns, until.max(from_unix_ns)))
    }

    /// Adds processes that belong to the same run.
    pub(super) fn join(&mut self, other: Self) {
        let end_unix_ns = self.end_unix_ns().max(other.end_unix_ns());
        self.start_unix_ns = self.start_unix_ns.min(other.start_unix_ns);
        self.wall_ns = end_unix_ns - self.start_unix_ns;
        self.add(other);
    }

    /// Adds a later run.
    pub(super) fn follow_with(&mut self, mut later: Self) {
        if self.runs == 0 {
            *self = later;
            return;
        }
        later.memory.move_earlier(later.start_unix_ns.saturating_sub(self.end_unix_ns()));
        self.runs = self.runs.saturating_add(later.runs);
        self.wall_ns = self.wall_ns.saturating_add(later.wall_ns);
        let has_later_death = later.counts().died > 0;
        self.sightings.retain(|it| it.state != State::Finished && !has_later_death);
        self.add(later);
    }

    fn add(&mut self, mut other: Self) {
        self.alive.from_unix_ns = self.alive.from_unix_ns.min(other.alive.from_unix_ns);
        self.alive.until_unix_ns = self.alive.until_unix_ns.max(other.alive.until_unix_ns);
        self.longest_list = self.longest_list.max(other.longest_list);
        self.sightings.append(&mut other.sightings);
        self.memory.add(other.memory);
        self.add_subtotals(other.subtotals);
    }

    fn add_subtotals(&mut self, subtotals: Vec<Subtotal>) {
        for more in subtotals {
            let is_alike = |it: &&mut Subtotal| {
                (it.rank, &it.parent, &it.launch) == (more.rank, &more.parent, &more.launch)
            };
            match self.subtotals.iter_mut().find(is_alike) {
                Some(sum) => {
                    sum.counts.add(more.counts);
                    sum.report.merge(&more.report);
                }
                None => self.subtotals.push(more),
            }
        }
    }

    /// Brings the run within the bounds of a stored one. `living` are the recordings that are still to be folded, with
    /// their starts in order.
    pub(super) fn compact(&mut self, living: &[&str], living_starts: &[u64]) {
        let mut subtotals = std::mem::take(&mut self.subtotals);
        for subtotal in &mut subtotals {
            subtotal.parent.take_if(|parent| !living.contains(&parent.as_str()));
            subtotal.launch.take_if(|launch| !Path::new(launch).exists());
        }
        self.add_subtotals(subtotals);
        let most = LEAST_LIST.max(self.longest_list.saturating_mul(2));
        for subtotal in &mut self.subtotals {
            limit_lists(&mut subtotal.report, most);
        }
        self.memory.compact(living_starts, most);
        for (state, most) in [(State::Died, DIED_LISTED), (State::Finished, FINISHED_LISTED)] {
            let listed = self.sightings.iter().filter(|it| it.state == state).count();
            let oldest = self.sightings.extract_if(.., |it| it.state == state);
            oldest.take(listed.saturating_sub(most)).for_each(drop);
        }
        for sighting in &mut self.sightings {
            // The oldest scopes come first, and a parent is older than its children.
            sighting.open.truncate(OPEN_KEPT);
        }
    }

    /// Leaves out the processes that were not started by the command `launch`, which began at `began_unix_ns`. The
    /// memory of those that were folded cannot be taken out.
    pub(super) fn keep_launch(&mut self, launch: &str, began_unix_ns: u64) {
        let is_all_new = self.alive.from_unix_ns >= began_unix_ns;
        self.subtotals.retain(|it| it.launch.as_ref().map_or(is_all_new, |own| own == launch));
        self.sightings.retain(|it| it.process.start_unix_ns >= began_unix_ns);
        let earlier_ns = began_unix_ns.saturating_sub(self.start_unix_ns);
        self.start_unix_ns += earlier_ns;
        self.wall_ns = self.wall_ns.saturating_sub(earlier_ns);
    }

    /// How many recordings it holds.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for subtotal in &self.subtotals {
            counts.add(subtotal.counts);
        }
        counts
    }

    /// Whether a recording that opened the folder at this time belongs to it.
    pub fn covers(&self, start_unix_ns: u64) -> bool {
        (self.alive.from_unix_ns..=self.alive.until_unix_ns).contains(&start_unix_ns)
    }

    /// The calls of each rank with its workers, in order. Processes without a rank come first, as one.
    pub fn by_rank(&self) -> BTreeMap<Option<u32>, Report> {
        let mut ranks = BTreeMap::<_, Report>::new();
        for Subtotal { rank, report, .. } in &self.subtotals {
            ranks
                .entry(*rank)
                .and_modify(|sum| sum.merge(report))
                .or_insert_with(|| report.clone());
        }
        ranks
    }

    /// The memory of all its processes.
    pub fn memory(&self) -> Option<Memory> {
        self.memory.to_section(self.start_unix_ns)
    }

    /// Gives `report`, the sum of [`Self::by_rank`], the figures that are not sums. `chosen` is the run's number if it
    /// was chosen from `count` runs.
    pub fn complete(&self, report: &mut Report, count: u64, chosen: Option<u64>) {
        report.wall_ns = self.wall_ns;
        report.memory = self.memory();
        report.runs = (count > 1).then_some(Runs { count, chosen });
        let is_alone = self.counts().processes == 1;
        for Sighting { process, open, .. } in &self.sightings {
            let mut scopes = open.clone();
            for scope in scopes.iter_mut().filter(|_| !is_alone) {
                let thread = scope.thread.as_ref().map(|it| format!(": {it}"));
                scope.thread = Some(process.label() + &thread.unwrap_or_default());
            }
            open::extend(&mut report.open, &scopes, |_| true);
        }
        report.warnings.extend(self.staleness());
    }

    /// Warnings that say which figures are out of date, grouped by the state of the processes.
    fn staleness(&self) -> Vec<String> {
        let mut groups = BTreeMap::<_, Vec<&Sighting>>::new();
        for sighting in self.sightings.iter().rev() {
            groups.entry((sighting.state, sighting.is_exact)).or_default().push(sighting);
        }
        let listed = self.sightings.iter().filter(|it| it.state == State::Died).count();
        let mut unlisted_deaths = self.counts().died.saturating_sub(listed as u64);
        let mut warnings = Vec::new();
        for ((state, is_exact), group) in groups {
            let mut more = group.len().saturating_sub(NAMED) as u64;
            let what = match state {
                State::Finished => continue,
                State::Running => "still running",
                State::Stopped => "stopped",
                State::Silent => "silent, and perhaps ended",
                State::Died => {
                    more += std::mem::take(&mut unlisted_deaths);
                    "ended without finishing"
                }
            };
            let mut names = Vec::from_iter(group.iter().take(NAMED).map(|it| it.process.label()));
            names.extend((more > 0).then(|| format!("and {more} more")));
            let names = names.join("; ");
            let lag = time(group.iter().map(|it| it.lag_ns).max().unwrap_or(0));
            warnings.push(if is_exact {
                format!("{what} ({names}): host calls and threads' open scopes are exact; GPU work, memory, counters, collected metrics and open futures are from the last periodic report, {lag} older")
            } else {
                format!("{what} ({names}): all figures are from the last periodic report, which is written every {lag}")
            });
        }
        warnings
    }
}
