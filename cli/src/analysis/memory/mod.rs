//! Memory over time: opscope's and MXNet's counters, and PyTorch's instants.

mod section;

use std::collections::BTreeMap;

use anyhow::Result;
use opscope_format::report;
use opscope_format::report::editing::merge_memory;

use super::recordings::Recordings;
use crate::chrome::{Event, for_each_member, text, whole};
use crate::profile::{Sample, Series};
use section::Section;

/// The periods that a series is cut into. Each keeps its highest sample and its last.
const PERIODS: u64 = 1024;
/// The most tags in one series. The bytes of further tags count only in the total.
const TAGS: usize = 256;

/// Whose memory an event or a section describes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub process: u32,
    /// The index of the recording's replay, or `None` in another tool's trace.
    pub replay: Option<usize>,
}

/// One change to a device's memory. Updates are kept and sorted later, because an event names only the tags that
/// changed, and threads' events are out of order in a file.
struct Update {
    ns: i64,
    /// The owner's replay, or `NO_REPLAY`.
    replay: u32,
    total: u64,
    /// An index among the tags, or `NO_TAG`.
    tag: u32,
    tag_bytes: u64,
}

const NO_TAG: u32 = u32::MAX;
const NO_REPLAY: u32 = u32::MAX;

impl Update {
    fn replay(&self) -> Option<usize> {
        (self.replay != NO_REPLAY).then_some(self.replay as usize)
    }
}

#[derive(Default)]
struct History {
    tags: Vec<String>,
    updates: Vec<Update>,
    /// The time of PyTorch's latest report of the unused bytes in its pool, and those bytes.
    pooled: Option<(i64, u64)>,
}

impl History {
    fn add(&mut self, owner: Owner, ns: i64, total: u64, (tag, tag_bytes): (u32, u64)) {
        let replay = owner.replay.map_or(NO_REPLAY, |replay| replay as u32);
        self.updates.push(Update { ns, replay, total, tag, tag_bytes });
    }

    fn tag(&mut self, name: &str) -> u32 {
        let index = self.tags.iter().position(|known| known == name).unwrap_or(self.tags.len());
        self.tags.extend((index == self.tags.len() && index < TAGS).then(|| name.to_owned()));
        if index < TAGS { index as u32 } else { NO_TAG }
    }

    fn replay(self, device: String, start: i64) -> Series {
        let ends = self.updates.first().zip(self.updates.last());
        let (first, last) = ends.map_or((0, 0), |(first, last)| (first.ns, last.ns));
        let period =
            |update: &Update| update.ns.abs_diff(first) / (last.abs_diff(first) / PERIODS + 1);
        let (mut tagged, mut samples) = (vec![0; self.tags.len()], Vec::new());
        for updates in self.updates.chunk_by(|left, right| period(left) == period(right)) {
            let mut highest = updates.iter().map(|update| update.total).max();
            for (index, update) in updates.iter().enumerate() {
                tagged
                    .get_mut(update.tag as usize)
                    .into_iter()
                    .for_each(|bytes| *bytes = update.tag_bytes);
                let next = updates.get(index + 1);
                let is_whole =
                    next.is_none_or(|next| (next.ns, next.total) != (update.ns, update.total));
                if (is_whole && highest.take_if(|total| *total == update.total).is_some())
                    || next.is_none()
                {
                    let ns = update.ns.saturating_sub(start);
                    samples.push(Sample { ns, total: update.total, tagged: tagged.clone() });
                }
            }
        }
        Series { device, tags: self.tags, samples }
    }
}

#[derive(Default)]
pub struct Memory {
    series: BTreeMap<(String, u32), History>,
    /// The latest `memory` section of each of opscope's recordings, with its time.
    sections: BTreeMap<Owner, (i64, report::Memory)>,
}

impl Memory {
    /// Takes a counter event if it is a memory counter. Returns false for any other.
    pub fn counter(&mut self, event: &Event<'_>, owner: Owner, ns: i64) -> Result<bool> {
        let (category, name) = (text(event.cat)?, text(event.name)?);
        let Some(device) = name
            .strip_prefix("Memory: ")
            .filter(|_| matches!(&*category, "memory" | "Device Storage"))
        else {
            return Ok(false);
        };
        let total = event.arg("total").or_else(|| event.arg(&name));
        let Some(total) = total.and_then(whole) else { return Ok(false) };
        let mut tags = Vec::new();
        for_each_member(event.args, |key, value| {
            tags.extend(
                key.strip_prefix("tag ").map(|tag| (tag.to_owned(), whole(value).unwrap_or(0))),
            );
        });
        self.update((device, owner), ns, total, tags.iter().map(|(tag, bytes)| (&**tag, *bytes)));
        Ok(true)
    }

    /// Takes a device's live bytes in one process, and those of the tags that changed.
    pub fn update<'a>(
        &mut self,
        (device, owner): (&str, Owner),
        ns: i64,
        total: u64,
        tags: impl Iterator<Item = (&'a str, u64)>,
    ) {
        let history = self.series.entry((device.to_owned(), owner.process)).or_default();
        let before = history.updates.len();
        for (tag, bytes) in tags {
            let tag = history.tag(tag);
            history.add(owner, ns, total, (tag, bytes));
        }
        if history.updates.len() == before {
            history.add(owner, ns, total, (NO_TAG, 0));
        }
    }

    pub fn instant(&mut self, event: &Event<'_>, owner: Owner, ns: i64) -> Result<()> {
        if text(event.name)? == "[memory]"
            && let Some(total) = event.arg("Total Allocated")
        {
            let kind = event.count("Device Type").unwrap_or(0);
            let device = super::guess::tools::pytorch_device(kind, &text(event.arg("Device Id"))?);
            let (history, total) = (
                self.series.entry((device, owner.process)).or_default(),
                whole(total).unwrap_or(0),
            );
            history.add(owner, ns, total, (NO_TAG, 0));
            let pooled =
                event.count("Total Reserved").map(|reserved| (ns, reserved.saturating_sub(total)));
            history.pooled = history.pooled.max(pooled);
        }
        Ok(())
    }

    /// Keeps the latest memory section of a recording, since each part's section includes the earlier parts.
    pub fn section(&mut self, section: report::Memory, owner: Owner, time: i64) {
        if self.sections.get(&owner).is_none_or(|&(known, _)| known <= time) {
            self.sections.insert(owner, (time, section));
        }
    }

    /// The merged memory section, and each device's series. Each recording's section is its stored one, if any, with
    /// the updates that came after that. `start` is the start of the trace.
    pub fn finish(
        self,
        start: i64,
        recordings: &Recordings,
        warnings: &mut Vec<String>,
    ) -> (Option<report::Memory>, Vec<Series>) {
        let wholes = recordings.wholes();
        let whole = |owner: &Owner| wholes.get(owner.replay?);
        let mut sections: BTreeMap<Owner, Section> = BTreeMap::new();
        for (owner, (time, stored)) in self.sections {
            sections.insert(owner, Section::stored(stored, time, whole(&owner)));
        }
        let mut all = Vec::new();
        for ((device, process), mut history) in self.series {
            // The sort is stable, so updates with one time stay in the order of the file.
            history.updates.sort_by_key(|update| update.ns);
            let mut missing: BTreeMap<Owner, Vec<&Update>> = BTreeMap::new();
            for update in &history.updates {
                let owner = Owner { process, replay: update.replay() };
                if sections.get(&owner).is_none_or(|section| section.lacks(update)) {
                    missing.entry(owner).or_default().push(update);
                }
            }
            for (owner, updates) in missing {
                let section = sections.entry(owner).or_insert_with(|| Section::empty(start));
                section.apply(&device, &history, &updates);
            }
            all.push(history.replay(device, start));
        }
        if sections.values().any(Section::is_partly_from_events) {
            warnings.push("changes of memory after the last stored report come from the events, which give no call paths, block counts or pooled bytes".to_owned());
        }

        let mut sections = Vec::from_iter(sections);
        sections.sort_by_key(|(owner, _)| whole(owner).map(|whole| whole.start_unix_ns));
        let lanes = recordings.lanes();
        let mut by_lane: BTreeMap<u32, report::Memory> = BTreeMap::new();
        for (Owner { process, .. }, section) in sections {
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
