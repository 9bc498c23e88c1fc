//! The last seconds of a live folder.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexSet;
use opscope_format::Report;
use opscope_format::folder::Member;
use opscope_format::report::all_calls;
use opscope_format::report::editing::rows_since;

use super::tables::{self, Sort, Table};
use crate::folder::{Folder, RunOption, Watcher};

/// Rates and percentiles are over this long.
const WINDOW: Duration = Duration::from_secs(5);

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

    /// The headline and any warning, and the tables that have rows.
    pub fn content(&self, sort: Sort) -> (Vec<String>, Vec<Table>) {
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
            tables::rate(calls as f64, window.unwrap_or(seconds).min(seconds))
        };

        let mut notes = vec![self.headline(window)];
        let sums = self.folder.run.subtotals.iter().flat_map(|it| &it.report.warnings);
        let warnings = IndexSet::<_>::from_iter(self.folder.contents.faults.iter().chain(sums));
        notes.extend(
            warnings.first().map(|first| format!("warning 1 of {}: {first}", warnings.len())),
        );
        let mut recent = Report::default();
        recent.rows = rows_since(&now.report, before.map_or(&Report::default(), |it| &it.report));
        sort.apply(&mut recent);
        let seconds = window.unwrap_or(now.report.wall_ns as f64 / 1e9);
        let sightings = &self.folder.run.sightings;
        let is_alone = self.folder.run.counts().processes == 1;
        let mut all = vec![
            tables::processes(&members, sightings, rate_of),
            tables::operators(&recent, sort, seconds),
            tables::latencies(&recent, seconds),
            tables::slow_calls(&now.report, is_alone),
            tables::open_scopes(sightings, is_alone),
            tables::counters(&members, &now.report),
            tables::memory(&now.report),
        ];
        all.retain(|table| !table.rows.is_empty());
        (notes, all)
    }
}
