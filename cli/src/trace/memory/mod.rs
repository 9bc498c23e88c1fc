//! Memory over time, and the memory section of a report.

mod history;
mod section;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use opscope_format::report;
use opscope_format::report::editing::merge_memory;

use super::profile::Series;
use crate::read::{self, Recording, Tables, Warning, Window, spanning};
use history::{History, Update};
use section::Section;

#[derive(Default)]
pub struct Memory {
    /// By a device and a process.
    histories: BTreeMap<(String, u32), History>,
}

impl Memory {
    pub fn update(&mut self, change: &read::Memory<'_>, tables: &Tables) {
        let recording = &tables.recordings[change.recording as usize];
        if change.time < recording.window.to {
            let history =
                self.histories.entry((change.device.to_owned(), change.process)).or_default();
            history.add(change, recording.first);
        }
    }

    /// The merged memory section, and each device's series. Each recording's section is its stored one, if any, with
    /// the updates that came after that.
    pub fn finish(
        self,
        tables: &Tables,
        warnings: &mut Vec<Warning>,
    ) -> (Option<report::Memory>, Vec<Series>) {
        let start = tables.origin.unwrap_or(0);
        // These are keyed by a process and its recording. Each part's section includes the earlier parts.
        let mut sections: BTreeMap<(u32, u32), Section> = BTreeMap::new();
        let mut stored = BTreeMap::new();
        let mut recordings =
            Vec::from_iter(tables.recordings.iter().filter(|it| it.window == Window::ALL));
        recordings.sort_by_key(|recording| recording.from);
        for recording in recordings {
            let owner = (recording.process, recording.first);
            stored.extend(recording.memory.as_ref().map(|memory| (owner, memory)));
            if let Some((time, memory)) = stored.get(&owner) {
                sections.insert(owner, Section::stored(memory.clone(), *time, recording));
            }
        }
        let mut all = Vec::new();
        for ((device, process), mut history) in self.histories {
            history.sort_from(tables.recordings[history.updates[0].recording as usize].window.from);
            let mut missing: BTreeMap<(u32, u32), Vec<&Update>> = BTreeMap::new();
            for update in &history.updates {
                let owner = (process, update.recording);
                if sections.get(&owner).is_none_or(|section| section.lacks(update)) {
                    missing.entry(owner).or_default().push(update);
                }
            }
            for (owner, updates) in missing {
                let section = sections.entry(owner).or_insert_with(|| Section::empty(start));
                section.apply(&device, &history, &updates);
            }
            all.push(history.into_series(device, start));
        }
        warnings.extend(
            sections
                .values()
                .any(Section::is_partly_from_events)
                .then_some(Warning::MemoryFromEvents),
        );

        let mut sections = Vec::from_iter(sections);
        sections.sort_by_key(|&((_, recording), _)| tables.recordings[recording as usize].zero);
        let lanes = lanes(tables);
        let mut by_lane: BTreeMap<u32, report::Memory> = BTreeMap::new();
        for ((process, _), section) in sections {
            let lane = lanes.get(&process).copied().unwrap_or(process);
            section::follow_with(by_lane.entry(lane).or_default(), section.memory);
        }
        let merged = by_lane.into_values().reduce(|mut merged, other| {
            merge_memory(&mut merged, &other);
            merged
        });
        (merged, all)
    }
}

/// The lane of each process that opscope recorded. A lane is a series of processes with one host and rank that ran one
/// after another, and has the number of the first of them.
pub fn lanes(tables: &Tables) -> BTreeMap<u32, u32> {
    let mut runs: BTreeMap<u32, ((i64, i64), &Recording)> = BTreeMap::new();
    for recording in tables.recordings.iter().filter(|it| it.identity.is_some()) {
        let (extent, _) = runs.entry(recording.process).or_insert((recording.extent(), recording));
        *extent = spanning(*extent, recording.extent());
    }
    let mut runs = Vec::from_iter(runs);
    runs.sort_by_key(|&(_, (extent, _))| extent);
    let mut ends: BTreeMap<_, BinaryHeap<Reverse<(i64, u32)>>> = BTreeMap::new();
    let mut lanes = BTreeMap::new();
    for (process, ((start, end), recording)) in runs {
        let ends =
            ends.entry(recording.identity.as_ref().map(|it| (&it.host, it.rank))).or_default();
        let is_free = ends.peek().is_some_and(|&Reverse((end, _))| end <= start);
        let lane = is_free.then(|| ends.pop()).flatten().map_or(process, |free| free.0.1);
        ends.push(Reverse((end, lane)));
        lanes.insert(process, lane);
    }
    lanes
}
