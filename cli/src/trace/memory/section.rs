//! One recording's memory section: what it has stored, brought up to date with the updates that came later.

use std::collections::BTreeMap;

use opscope_format::report::editing::merge_memory;
use opscope_format::report::{self, DeviceMemory, Holder};

use super::history::{History, Update};
use crate::read::Recording;

/// The path of the holders that only events show, since those name a top-level tag and nothing more.
const UNKNOWN_PATH: &str = "[not in the trace]";

/// The updates that a section already has.
#[derive(Clone, Copy, PartialEq)]
enum Includes {
    All,
    UpTo(i64),
    /// It is from a periodic report whose time the trace does not give.
    Unknown,
    /// Nothing was stored, so the section is made from the updates alone.
    Nothing,
}

pub(super) struct Section {
    pub(super) memory: report::Memory,
    includes: Includes,
    /// The time from which `peak_at_ns` counts.
    zero: i64,
    has_changed: bool,
}

impl Section {
    pub(super) fn empty(zero: i64) -> Self {
        let memory = report::Memory::default();
        Self { memory, includes: Includes::Nothing, zero, has_changed: false }
    }

    /// A section that stands at `time` in the trace. `last` has the last part of its recording.
    pub(super) fn stored(memory: report::Memory, time: i64, last: &Recording) -> Self {
        let zero = last.zero;
        let includes = match last.reports.last().filter(|report| report.unfinished) {
            Some(periodic) => periodic
                .periodic_at_ns
                .map_or(Includes::Unknown, |ns| Includes::UpTo(zero.saturating_add_unsigned(ns))),
            None if last.end.is_some() => Includes::All,
            None => Includes::UpTo(time),
        };
        Self { memory, includes, zero, has_changed: false }
    }

    pub(super) fn lacks(&self, update: &Update) -> bool {
        match self.includes {
            Includes::All => false,
            Includes::UpTo(time) => update.ns > time,
            Includes::Unknown | Includes::Nothing => true,
        }
    }

    pub(super) fn is_partly_from_events(&self) -> bool {
        self.has_changed && self.includes != Includes::Nothing
    }

    /// Applies the updates of one device that the section lacks, in the order of their times. Each rise counts as an
    /// allocation, and each fall as a free.
    pub(super) fn apply(&mut self, name: &str, history: &History, updates: &[&Update]) {
        self.has_changed = true;
        let devices = &mut self.memory.devices;
        let index = devices.iter().position(|it| it.device == name).unwrap_or(devices.len());
        if index == devices.len() {
            devices.push(DeviceMemory::default());
            devices[index].device = name.to_owned();
            devices[index].pooled_bytes = history.pooled.map_or(0, |(_, bytes)| bytes);
        }
        let device = &mut devices[index];
        let may_overlap = self.includes == Includes::Unknown;
        let mut live = if may_overlap { 0 } else { device.live_bytes };
        let mut rises = 0;
        let mut falls = 0;
        let mut peak = None;
        for update in updates {
            rises += u64::from(update.total > live);
            falls += u64::from(update.total < live);
            live = update.total;
            if live > device.peak_bytes {
                device.peak_bytes = live;
                device.peak_at_ns = update.ns.abs_diff(self.zero);
                peak = Some(update);
            }
        }
        let combine = if may_overlap { u64::max } else { u64::saturating_add };
        device.allocations = combine(device.allocations, rises);
        device.frees = combine(device.frees, falls);
        device.live_bytes = live;
        // These two were measured beside live bytes that no longer hold.
        device.resident_bytes = None;
        device.untracked_bytes = None;
        if self.includes != Includes::Nothing {
            update_holders(device, &history.tags, updates, peak.copied());
        }
    }
}

/// Makes the holders add up to the device's new figures. `peak` is the update that set a new peak, if one did.
fn update_holders(
    device: &mut DeviceMemory,
    tags: &[String],
    updates: &[&Update],
    peak: Option<&Update>,
) {
    if let Some(peak) = peak {
        // An event that names several tags is several updates, all with the same time and total.
        let is_of_peak = |it: &&Update| (it.ns, it.total) == (peak.ns, peak.total);
        let last = updates.iter().rposition(is_of_peak).unwrap_or(0);
        let mut at_peak = device.holders.clone();
        resize(&mut at_peak, tags, &updates[..=last]);
        for holder in &mut at_peak {
            holder.at_peak_bytes = holder.live_bytes;
        }
        replace_sizes_at_peak(device, at_peak);
    }
    resize(&mut device.holders, tags, updates);
    device.sort_holders();
}

/// Gives the holders the live bytes that they have after `updates`.
fn resize(holders: &mut Vec<Holder>, tags: &[String], updates: &[&Update]) {
    let total = updates.last().map_or(0, |update| update.total);
    let mut sizes: BTreeMap<&str, u64> = BTreeMap::new();
    for update in updates {
        if let Some(tag) = tags.get(update.tag as usize) {
            sizes.insert(tag, update.tag_bytes);
        }
    }
    for (tag, bytes) in sizes {
        resize_group(holders, Some(tag), bytes, |it| top_level_tag(it, tags) == Some(tag));
    }
    match total.checked_sub(live_bytes(holders, |it| it.tag.is_some())) {
        Some(untagged) => resize_group(holders, None, untagged, |it| it.tag.is_none()),
        // The trace lacks the event in which a tag shrank, so any holder's size may be wrong.
        None => resize_group(holders, None, total, |_| true),
    }
}

/// The longest of `tags` that the holder is under. A top-level tag may have a colon of its own.
fn top_level_tag<'a>(holder: &Holder, tags: &'a [String]) -> Option<&'a str> {
    let own = holder.tag.as_deref()?;
    let is_above = |tag: &&str| {
        own.strip_prefix(tag).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    };
    tags.iter().map(String::as_str).filter(is_above).max_by_key(|tag| tag.len())
}

fn live_bytes(holders: &[Holder], is_wanted: impl Fn(&Holder) -> bool) -> u64 {
    let wanted = holders.iter().filter(|holder| is_wanted(holder));
    wanted.map(|holder| holder.live_bytes).fold(0, u64::saturating_add)
}

/// Makes a group of holders add up to `bytes`. Growth goes to a holder with an unknown path. If the group has shrunk,
/// nothing says which of its holders did, so all that is left goes there.
fn resize_group(
    holders: &mut Vec<Holder>,
    tag: Option<&str>,
    bytes: u64,
    is_in_group: impl Fn(&Holder) -> bool,
) {
    let growth = bytes.checked_sub(live_bytes(holders, &is_in_group));
    if growth.is_none() {
        for holder in holders.iter_mut().filter(|holder| is_in_group(holder)) {
            holder.live_bytes = 0;
            holder.requested_bytes = 0;
            holder.live_blocks = 0;
        }
    }
    if let unplaced @ 1.. = growth.unwrap_or(bytes) {
        let mut holder = Holder::default();
        holder.path = UNKNOWN_PATH.to_owned();
        holder.tag = tag.map(str::to_owned);
        holder.live_bytes = unplaced;
        holder.requested_bytes = unplaced;
        holders.push(holder);
    }
}

/// Gives the device's holders the sizes at the peak that `others` have, and nothing else of theirs.
fn replace_sizes_at_peak(device: &mut DeviceMemory, others: Vec<Holder>) {
    for holder in &mut device.holders {
        holder.at_peak_bytes = 0;
    }
    for other in others.into_iter().filter(|other| other.at_peak_bytes > 0) {
        let mut holder = Holder::default();
        holder.path = other.path;
        holder.tag = other.tag;
        holder.name = other.name;
        holder.at_peak_bytes = other.at_peak_bytes;
        device.holders.push(holder);
    }
    device.sort_holders();
}

/// Adds a recording that followed those in `memory`. Their peaks do not add up: each device keeps its highest, and has
/// the later recording's other figures.
pub(super) fn follow_with(memory: &mut report::Memory, mut later: report::Memory) {
    for device in std::mem::take(&mut later.devices) {
        let Some(known) = memory.devices.iter_mut().find(|it| it.device == device.device) else {
            memory.devices.push(device);
            continue;
        };
        let earlier = std::mem::replace(known, device);
        if earlier.peak_bytes >= known.peak_bytes {
            known.peak_bytes = earlier.peak_bytes;
            known.peak_at_ns = earlier.peak_at_ns;
            replace_sizes_at_peak(known, earlier.holders);
        }
    }
    merge_memory(memory, &later);
}
