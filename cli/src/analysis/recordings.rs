//! The recordings in a trace: how long they took, and which of them ran side by side.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use opscope_format::report::{Lost, Process, Report};

use super::add;

pub const LOST_EVENTS: &str = "events that the trace lacks, and so these figures lack too";
pub const LOST_GPU_RECORDS: &str =
    "records of GPU work that were dropped or invalid, which are in no figure";

/// How the figures that a recording has stored relate to its events.
#[derive(Clone, Copy, PartialEq)]
pub enum Stored {
    /// They are from its end, so no event is newer.
    AtEnd,
    /// Its last part has no end, so any stored figures are from the end of an earlier part.
    InEarlierPart,
    /// They are from a periodic report, which was made this long after the start, if the trace says.
    Periodic(Option<u64>),
}

/// A whole recording, whatever parts it has.
pub struct Whole {
    pub start_unix_ns: u64,
    /// When it began, on the file's timeline.
    pub zero: i64,
    pub stored: Stored,
}

/// A recording, or the part of one between two switches of its file.
struct Recording {
    identity: Process,
    /// The index of its replay, which all parts of a recording share.
    replay: usize,
    /// When the whole recording began, and when this part did.
    zero: i64,
    start: i64,
    end: Option<i64>,
    /// Set if it ends with a report that was not made at its end.
    periodic: Option<Stored>,
    /// The latest time seen in the recording. It is used as the end if the recording has none.
    reached: i64,
    lost: u64,
    lost_gpu_records: u64,
    /// The number of spans that began before this part did, and the earliest of their starts.
    carried_over: (u64, i64),
}

impl Recording {
    fn end(&self) -> i64 {
        self.end.unwrap_or(self.reached)
    }

    fn length_ns(&self) -> u64 {
        self.end().abs_diff(self.start)
    }
}

/// The recordings of each process. There are several where one was appended to another.
#[derive(Default)]
pub struct Recordings {
    by_process: Vec<Vec<Recording>>,
    /// The index of the replay of each process and start.
    replays: BTreeMap<(u32, u64), usize>,
}

impl Recordings {
    #[inline]
    pub fn is_own(&self, process: u32) -> bool {
        self.by_process.get(process as usize).is_some_and(|list| !list.is_empty())
    }

    #[inline]
    fn latest(&self, process: u32) -> Option<&Recording> {
        self.by_process.get(process as usize)?.last()
    }

    /// The index of the replay of the process's latest recording.
    #[inline]
    pub fn replay(&self, process: u32) -> usize {
        self.latest(process).map_or(0, |recording| recording.replay)
    }

    /// As [`Self::replay`], but `None` for a process that opscope has not recorded.
    #[inline]
    pub fn own_replay(&self, process: u32) -> Option<usize> {
        self.latest(process).map(|recording| recording.replay)
    }

    /// When the process's latest recording began, on the file's timeline.
    #[inline]
    pub fn zero(&self, process: u32) -> i64 {
        self.latest(process).map_or(0, |recording| recording.zero)
    }

    /// Whether the part being read is a later part of the process's recording, and not its first.
    #[inline]
    pub fn is_later_part(&self, process: u32) -> bool {
        self.latest(process).is_some_and(|recording| recording.start > recording.zero)
    }

    pub fn rank(&self, process: u32) -> Option<u32> {
        self.latest(process)?.identity.rank
    }

    #[inline]
    fn current(&mut self, process: u32) -> Option<&mut Recording> {
        self.by_process.get_mut(process as usize)?.last_mut()
    }

    /// Adds a recording, and returns the index of its replay. That is `new_replay`, unless this is a part of a known
    /// recording.
    pub fn begin(
        &mut self,
        process: u32,
        identity: Process,
        (zero, start): (i64, i64),
        new_replay: usize,
    ) -> usize {
        let replay = *self.replays.entry((process, identity.start_unix_ns)).or_insert(new_replay);
        let process = process as usize;
        self.by_process.resize_with(self.by_process.len().max(process + 1), Vec::new);
        self.by_process[process].push(Recording {
            identity,
            replay,
            zero,
            start,
            end: None,
            periodic: None,
            reached: start,
            lost: 0,
            lost_gpu_records: 0,
            carried_over: (0, start),
        });
        replay
    }

    pub fn end(&mut self, process: u32, time: i64, lost: Option<Lost>) {
        if let Some(recording) = self.current(process) {
            recording.end = Some(time);
            if let Some(lost) = lost {
                recording.lost = lost.events;
                recording.lost_gpu_records =
                    lost.gpu_records.saturating_add(lost.invalid_gpu_records);
            }
        }
    }

    /// Notes the report that the part being read ends with.
    pub fn note_report(&mut self, process: u32, report: &Report) {
        if let Some(recording) = self.current(process).filter(|_| report.unfinished) {
            recording.periodic = Some(Stored::Periodic(report.periodic_at_ns));
        }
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

    fn all(&self) -> impl Iterator<Item = &Recording> {
        self.by_process.iter().flatten()
    }

    /// The time for which a process was recorded, if by opscope.
    pub fn length_ns(&self, process: u32) -> Option<u64> {
        let list = self.by_process.get(process as usize)?;
        list.iter().map(Recording::length_ns).reduce(u64::saturating_add)
    }

    /// From the start of a process's first recording to the end of its last.
    pub fn extent(&self, process: u32) -> Option<(i64, i64)> {
        let extents = self.by_process.get(process as usize)?.iter().map(|it| (it.start, it.end()));
        extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The wall clock at the zero of the file's timeline, by the process's latest recording.
    pub fn zero_unix_ns(&self, process: u32) -> Option<i64> {
        let recording = self.latest(process)?;
        i64::try_from(recording.identity.start_unix_ns).ok()?.checked_sub(recording.zero)
    }

    pub fn lost_events(&self) -> u64 {
        self.all().map(|part| part.lost).fold(0, u64::saturating_add)
    }

    /// For each replay, the total length of its recording's parts.
    pub fn replay_lengths_ns(&self) -> Vec<u64> {
        let mut lengths = vec![0; self.replays.len()];
        self.all().for_each(|part| add(&mut lengths[part.replay], part.length_ns()));
        lengths
    }

    /// The recording of each replay.
    pub fn wholes(&self) -> Vec<Whole> {
        let mut last_parts: BTreeMap<usize, &Recording> = BTreeMap::new();
        for part in self.all() {
            let last = last_parts.entry(part.replay).or_insert(part);
            if part.start >= last.start {
                *last = part;
            }
        }
        let whole = |last: &Recording| {
            let by_end = if last.end.is_some() { Stored::AtEnd } else { Stored::InEarlierPart };
            let stored = last.periodic.unwrap_or(by_end);
            Whole { start_unix_ns: last.identity.start_unix_ns, zero: last.zero, stored }
        };
        last_parts.into_values().map(whole).collect()
    }

    /// The lane of each process. A lane is a series of processes with one host and rank that ran one after another, and
    /// has the number of the first of them.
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

    /// The wall time of the longest lane. The recordings within a lane add up, while lanes run side by side.
    pub fn wall_ns(&self) -> Option<u64> {
        let mut lengths: BTreeMap<u32, u64> = BTreeMap::new();
        for (process, lane) in self.lanes() {
            add(lengths.entry(lane).or_default(), self.length_ns(process).unwrap_or(0));
        }
        lengths.into_values().max()
    }

    /// What is missing from figures that were computed from events, as counts with their descriptions. `is_recomputed`
    /// takes the index of a replay. Other replays are skipped, because a stored report has its own warnings.
    pub fn gaps(&self, is_recomputed: impl Fn(usize) -> bool) -> [(u64, &'static str); 3] {
        let sum = |count: fn(&Recording) -> u64| {
            let recomputed = self.all().filter(|part| is_recomputed(part.replay));
            recomputed.map(count).fold(0, u64::saturating_add)
        };
        [
            (
                self.carried_from_missing_parts(&is_recomputed),
                "spans that began in an earlier file, whose calls there count as their self time",
            ),
            (sum(|part| part.lost), LOST_EVENTS),
            (sum(|part| part.lost_gpu_records), LOST_GPU_RECORDS),
        ]
    }

    /// Counts the spans that were carried over into a part from an earlier part that is missing from the input.
    fn carried_from_missing_parts(&self, is_recomputed: impl Fn(usize) -> bool) -> u64 {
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
                if part.carried_over.1 < unbroken_from && is_recomputed(part.replay) {
                    count += part.carried_over.0;
                }
            }
        }
        count
    }

    pub fn start(&self) -> Option<i64> {
        self.all().map(|recording| recording.start).min()
    }

    pub fn unended(&self) -> usize {
        self.all().filter(|recording| recording.end.is_none()).count()
    }

    /// The process that was recorded, unless there are several.
    pub fn process(&self) -> Option<Process> {
        let first = &self.all().next()?.identity;
        self.all().all(|other| other.identity.pid == first.pid).then(|| first.clone())
    }
}
