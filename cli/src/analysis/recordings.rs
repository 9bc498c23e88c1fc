//! The recordings in a trace: how long they took, and which of them ran side by side.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::Result;
use opscope::report::Process;

use super::span::add;
use crate::chrome::{Event, for_each_member, text, whole};

/// A recording, or the part of one between two switches of its file.
struct Recording {
    identity: Process,
    start: i64,
    end: Option<i64>,
    /// The latest time in it, which stands for the end of one that has none.
    reached: i64,
    lost: u64,
    lost_gpu_records: u64,
    /// The spans that began before it did, and the first of their starts.
    carried_over: (u64, i64),
}

impl Recording {
    fn end(&self) -> i64 {
        self.end.unwrap_or(self.reached)
    }
}

/// The recordings of each process. There are several where one was appended to another.
#[derive(Default)]
pub struct Recordings {
    by_process: Vec<Vec<Recording>>,
    pub warnings: Vec<String>,
}

impl Recordings {
    #[inline]
    pub fn is_own(&self, process: u32) -> bool {
        self.by_process.get(process as usize).is_some_and(|list| !list.is_empty())
    }

    /// Names the process's latest recording, within which path ids hold.
    #[inline]
    pub fn number(&self, process: u32) -> (u32, usize) {
        (process, self.by_process.get(process as usize).map_or(0, Vec::len))
    }

    #[inline]
    fn current(&mut self, process: u32) -> Option<&mut Recording> {
        self.by_process.get_mut(process as usize)?.last_mut()
    }

    pub fn begin(&mut self, event: &Event<'_>, process: u32) -> Result<()> {
        event.anchor_unix_ns()?;
        let mut identity = Process::default();
        identity.pid = text(event.pid)?.parse().unwrap_or(0);
        identity.host = text(event.arg("host"))?.into_owned();
        identity.rank = event.count("rank").and_then(|rank| rank.try_into().ok());
        identity.start_unix_ns = event.count("start_unix_ns").unwrap_or(0);
        let from_ns = event.count("from_ns").unwrap_or(0);
        let (start, process) =
            (event.time().unwrap_or(0).saturating_add_unsigned(from_ns), process as usize);
        self.by_process.resize_with(self.by_process.len().max(process + 1), Vec::new);
        self.by_process[process].push(Recording {
            identity,
            start,
            end: None,
            reached: start,
            lost: 0,
            lost_gpu_records: 0,
            carried_over: (0, start),
        });
        Ok(())
    }

    pub fn end(&mut self, event: &Event<'_>, process: u32) -> Result<()> {
        if let Some(recording) = self.current(process) {
            recording.end = Some(event.time()?);
            for_each_member(event.arg("lost"), |key, count| {
                if key == "events" {
                    recording.lost = whole(count).unwrap_or(recording.lost);
                } else if key.ends_with("gpu_records") {
                    let lost = &mut recording.lost_gpu_records;
                    *lost = lost.saturating_add(whole(count).unwrap_or(0));
                }
            });
        }
        Ok(())
    }

    #[inline]
    pub fn reach(&mut self, process: u32, time: i64) {
        if let Some(recording) = self.current(process) {
            recording.reached = recording.reached.max(time);
        }
    }

    /// Notes the start of a span on a thread's stack.
    #[inline]
    pub fn note_start(&mut self, process: u32, time: i64) {
        if let Some(recording) = self.current(process).filter(|recording| time < recording.start) {
            let (count, first) = recording.carried_over;
            recording.carried_over = (count + 1, first.min(time));
        }
    }

    pub fn note_loss(&mut self, process: u32, events_so_far: u64) {
        if let Some(recording) = self.current(process) {
            recording.lost = recording.lost.max(events_so_far);
        }
    }

    /// Tells the process's latest recording from its others, in all its parts.
    pub fn start_unix_ns(&mut self, process: u32) -> u64 {
        self.current(process).map_or(0, |recording| recording.identity.start_unix_ns)
    }

    fn all(&self) -> impl Iterator<Item = &Recording> {
        self.by_process.iter().flatten()
    }

    /// The time for which a process was recorded, if by opscope.
    pub fn length_ns(&self, process: u32) -> Option<u64> {
        let list = self.by_process.get(process as usize)?;
        list.iter().map(|one| one.end().abs_diff(one.start)).reduce(u64::saturating_add)
    }

    /// The lane of each process. Runs of one host and rank that follow each other share a lane,
    /// which has the number of the first.
    pub fn lanes(&self) -> BTreeMap<u32, u32> {
        let run = |(list, process): (&Vec<Recording>, u32)| {
            let start = list.iter().map(|one| one.start).min()?;
            Some((start, list.iter().map(Recording::end).max()?, process))
        };
        let mut runs: Vec<_> = self.by_process.iter().zip(0..).filter_map(run).collect();
        runs.sort_unstable();
        let mut ends: BTreeMap<_, BinaryHeap<Reverse<(i64, u32)>>> = BTreeMap::new();
        let place = |(start, end, process): (i64, i64, u32)| {
            let Process { host, rank, .. } = &self.by_process[process as usize][0].identity;
            let ends = ends.entry((host, rank)).or_default();
            let is_free = ends.peek().is_some_and(|&Reverse((end, _))| end <= start);
            let lane = is_free.then(|| ends.pop()).flatten().map_or(process, |free| free.0.1);
            ends.push(Reverse((end, lane)));
            (process, lane)
        };
        runs.into_iter().map(place).collect()
    }

    /// A lane's recordings add up, and lanes run side by side.
    pub fn wall_ns(&self) -> Option<u64> {
        let mut lengths: BTreeMap<u32, u64> = BTreeMap::new();
        for (process, lane) in self.lanes() {
            add(lengths.entry(lane).or_default(), self.length_ns(process).unwrap_or(0));
        }
        lengths.into_values().max()
    }

    /// The spans of each part that reaches back into one that is missing.
    pub fn carried_from_missing_parts(&self) -> u64 {
        let mut count = 0;
        for list in &self.by_process {
            let mut parts: Vec<_> = list.iter().collect();
            parts.sort_by_key(|part| part.start);
            let (mut unbroken_from, mut until) = (i64::MIN, i64::MIN);
            for part in parts {
                if part.start > until {
                    unbroken_from = part.start;
                }
                until = until.max(part.end());
                if part.carried_over.1 < unbroken_from {
                    count += part.carried_over.0;
                }
            }
        }
        count
    }

    pub fn start(&self) -> Option<i64> {
        self.all().map(|recording| recording.start).min()
    }

    pub fn lost(&self) -> u64 {
        self.all().map(|recording| recording.lost).fold(0, u64::saturating_add)
    }

    pub fn lost_gpu_records(&self) -> u64 {
        self.all().map(|recording| recording.lost_gpu_records).fold(0, u64::saturating_add)
    }

    pub fn unended(&self) -> usize {
        self.all().filter(|recording| recording.end.is_none()).count()
    }

    /// Unless there are several.
    pub fn process(&self) -> Option<Process> {
        let first = &self.all().next()?.identity;
        self.all().all(|other| other.identity.pid == first.pid).then(|| first.clone())
    }
}
