//! Memory over time: opscope's and MXNet's counters, and PyTorch's instants.

use std::collections::BTreeMap;

use anyhow::Result;
use opscope_format::report::editing::merge_memory;
use opscope_format::report::{self, DeviceMemory};

use crate::chrome::{Event, for_each_member, text, whole};
use crate::profile::{Sample, Series};

/// The periods that a series is cut into. Each keeps its highest sample and its last.
const PERIODS: u64 = 1024;
/// The most tags in one series. The bytes of further tags count only in the total.
const TAGS: usize = 256;

/// One change to a device's memory. Updates are kept and sorted later, because an event names only the tags that
/// changed, and threads' events are out of order in a file.
struct Update {
    ns: i64,
    order: u32,
    total: u64,
    /// An index among the tags, or `NO_TAG`.
    tag: u32,
    tag_bytes: u64,
}

const NO_TAG: u32 = u32::MAX;

#[derive(Default)]
struct History {
    tags: Vec<String>,
    updates: Vec<Update>,
    /// The time of PyTorch's latest report of the unused bytes in its pool, and those bytes.
    pooled: Option<(i64, u64)>,
}

impl History {
    fn add(&mut self, ns: i64, total: u64, (tag, tag_bytes): (u32, u64)) {
        self.updates.push(Update { ns, order: self.updates.len() as u32, total, tag, tag_bytes });
    }

    fn tag(&mut self, name: &str) -> u32 {
        let index = self.tags.iter().position(|known| known == name).unwrap_or(self.tags.len());
        self.tags.extend((index == self.tags.len() && index < TAGS).then(|| name.to_owned()));
        if index < TAGS { index as u32 } else { NO_TAG }
    }

    /// A memory section computed from the updates. Each rise counts as an allocation, and each fall as a free.
    fn summary(&self, name: &str, start: i64) -> report::Memory {
        let (mut memory, mut device) = (report::Memory::default(), DeviceMemory::default());
        device.device = name.to_owned();
        device.pooled_bytes = self.pooled.map_or(0, |(_, bytes)| bytes);
        for &Update { ns, total, .. } in &self.updates {
            device.allocations += u64::from(total > device.live_bytes);
            device.frees += u64::from(total < device.live_bytes);
            device.live_bytes = total;
            if total > device.peak_bytes {
                (device.peak_bytes, device.peak_at_ns) = (total, ns.abs_diff(start));
            }
        }
        memory.devices.push(device);
        memory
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
    sections: BTreeMap<(u32, u64), (i64, report::Memory)>,
}

impl Memory {
    /// Takes a counter event if it is a memory counter. Returns false for any other.
    pub fn counter(&mut self, event: &Event<'_>, process: u32, ns: i64) -> Result<bool> {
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
        self.update((device, process), ns, total, tags.iter().map(|(tag, bytes)| (&**tag, *bytes)));
        Ok(true)
    }

    /// Takes a device's live bytes in one process, and those of the tags that changed.
    pub fn update<'a>(
        &mut self,
        (device, process): (&str, u32),
        ns: i64,
        total: u64,
        tags: impl Iterator<Item = (&'a str, u64)>,
    ) {
        let history = self.series.entry((device.to_owned(), process)).or_default();
        let before = history.updates.len();
        for (tag, bytes) in tags {
            let tag = history.tag(tag);
            history.add(ns, total, (tag, bytes));
        }
        if history.updates.len() == before {
            history.add(ns, total, (NO_TAG, 0));
        }
    }

    pub fn instant(&mut self, event: &Event<'_>, process: u32, ns: i64) -> Result<()> {
        if text(event.name)? == "[memory]"
            && let Some(total) = event.arg("Total Allocated")
        {
            let kind = event.count("Device Type").unwrap_or(0);
            let device = super::guess::tools::pytorch_device(kind, &text(event.arg("Device Id"))?);
            let (history, total) =
                (self.series.entry((device, process)).or_default(), whole(total).unwrap_or(0));
            history.add(ns, total, (NO_TAG, 0));
            let pooled =
                event.count("Total Reserved").map(|reserved| (ns, reserved.saturating_sub(total)));
            history.pooled = history.pooled.max(pooled);
        }
        Ok(())
    }

    /// Keeps the latest memory section of a recording, since each part's section includes the earlier parts.
    /// `recording` is a process and a start time.
    pub fn section(&mut self, section: report::Memory, recording: (u32, u64), time: i64) {
        if self.sections.get(&recording).is_none_or(|&(known, _)| known <= time) {
            self.sections.insert(recording, (time, section));
        }
    }

    /// The merged memory section, and each device's series. A process with no stored section gets one computed from its
    /// updates. `lanes` is from `Recordings::lanes`.
    pub fn finish(
        self,
        start: i64,
        lanes: &BTreeMap<u32, u32>,
    ) -> (Option<report::Memory>, Vec<Series>) {
        let (mut sections, mut all) = (Vec::new(), Vec::new());
        for ((device, process), mut history) in self.series {
            history.updates.sort_unstable_by_key(|update| (update.ns, update.order));
            if self.sections.range((process, 0)..=(process, u64::MAX)).next().is_none() {
                sections.push((process, history.summary(&device, start)));
            }
            all.push(history.replay(device, start));
        }
        let stated = self.sections.into_iter().map(|((process, _), (_, it))| (process, it));
        let mut by_lane: BTreeMap<u32, report::Memory> = BTreeMap::new();
        for (process, section) in stated.chain(sections) {
            let lane = lanes.get(&process).copied().unwrap_or(process);
            follow_with(by_lane.entry(lane).or_default(), section);
        }
        let merged = by_lane.into_values().reduce(|mut merged, other| {
            merge_memory(&mut merged, &other);
            merged
        });
        (merged, all)
    }
}

/// The peaks of recordings that follow each other do not add up: each device keeps its highest.
fn follow_with(memory: &mut report::Memory, mut later: report::Memory) {
    for device in std::mem::take(&mut later.devices) {
        match memory.devices.iter_mut().find(|known| known.device == device.device) {
            Some(known) if known.peak_bytes < device.peak_bytes => *known = device,
            Some(_) => {}
            None => memory.devices.push(device),
        }
    }
    merge_memory(memory, &later);
}
