//! The report's memory section.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::merge::add;
use super::merge_by_key;
use crate::sorting::Arrange;

/// Who holds memory, on each device. It prints as tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Memory {
    /// Those on which anything was allocated or freed, and the host if a `TrackingAllocator` is installed.
    pub devices: Vec<DeviceMemory>,
    /// Requests that could not be met.
    pub failed_allocations: u64,
    /// The first fifteen of them, and the last.
    pub failures: Vec<FailedAllocation>,
    /// In a snapshot, what makes its figures incomplete. In a report, these are among the report's own warnings
    /// instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One device's memory. Sizes are actual ones, after a pool's rounding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceMemory {
    /// `host`, `pinned`, `cuda:N` or `gpu:N`.
    pub device: String,
    /// Allocated during the recording, and not freed.
    pub live_bytes: u64,
    /// The most that has been live.
    pub peak_bytes: u64,
    /// When that was, from the start of the recording.
    pub peak_at_ns: u64,
    /// Held by caching pools, and not handed out.
    pub pooled_bytes: u64,
    /// The process's resident size. Only the host has it, and only on Linux.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident_bytes: Option<u64>,
    /// The resident size, or what a GPU's driver counts for this process, less the live and the pooled bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untracked_bytes: Option<u64>,
    /// Blocks allocated.
    pub allocations: u64,
    /// How many of the allocated blocks were freed.
    pub frees: u64,
    /// Frees of other blocks, such as those from before the recording.
    pub unknown_frees: u64,
    /// By descending size at the peak, and then by descending live size.
    pub holders: Vec<Holder>,
}

/// The blocks with one path, tag and name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Holder {
    /// The scopes that allocated them, as `outer/inner`; empty for none.
    pub path: String,
    /// Their tags, as `outer:inner`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The name that they were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What it holds now.
    pub live_bytes: u64,
    /// The part of `live_bytes` that it asked for, before rounding.
    pub requested_bytes: u64,
    /// The blocks that it holds now.
    pub live_blocks: u64,
    /// What it held at the device's peak.
    pub at_peak_bytes: u64,
    /// All the blocks that it has allocated.
    pub allocations: u64,
    /// Their size.
    pub allocated_bytes: u64,
}

/// A request that could not be met. It prints as a sentence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FailedAllocation {
    /// As in [`DeviceMemory`].
    pub device: String,
    /// The size asked for.
    pub requested_bytes: u64,
    /// Who asked, as in a [`Holder`].
    pub path: String,
    /// Under which tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// When, from the start of the recording.
    pub at_ns: u64,
    /// What was live on the device then.
    pub live_bytes: u64,
    /// What was pooled on the device then.
    pub pooled_bytes: u64,
    /// The five holders with the most live bytes then.
    pub top_holders: Vec<Holder>,
}

/// What changed between two snapshots. It prints as a table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Growth {
    /// The holders that changed, from the greatest gain to the greatest loss.
    pub changes: Vec<Change>,
}

/// One holder's change.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// As in [`DeviceMemory`].
    pub device: String,
    /// The holder, as it is in the later snapshot.
    pub holder: Holder,
    /// The live bytes that it has gained.
    pub bytes: i64,
    /// The live blocks that it has gained.
    pub blocks: i64,
}

type HolderKey = (String, Option<String>, Option<String>);

impl Holder {
    fn key(&self) -> HolderKey {
        (self.path.clone(), self.tag.clone(), self.name.clone())
    }

    /// The tag and the name, as `encoder:in_arg:weight`; empty if it has neither.
    pub fn label(&self) -> String {
        self.tag.iter().chain(&self.name).map(String::as_str).collect::<Vec<_>>().join(":")
    }

    pub(super) fn add(&mut self, other: &Self) {
        add([
            (&mut self.live_bytes, other.live_bytes),
            (&mut self.requested_bytes, other.requested_bytes),
            (&mut self.live_blocks, other.live_blocks),
            (&mut self.at_peak_bytes, other.at_peak_bytes),
            (&mut self.allocations, other.allocations),
            (&mut self.allocated_bytes, other.allocated_bytes),
        ]);
    }
}

impl DeviceMemory {
    /// The holders under a tag, and under the tags inside it.
    pub fn tagged<'a>(&'a self, tag: &'a str) -> impl Iterator<Item = &'a Holder> {
        let is_under = move |own: &str| {
            own.strip_prefix(tag).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
        };
        self.holders.iter().filter(move |holder| holder.tag.as_deref().is_some_and(is_under))
    }

    /// Sorts the holders, and merges those that have the same path, tag and name.
    #[doc(hidden)]
    pub fn sort_holders(&mut self) {
        let holders = std::mem::take(&mut self.holders);
        merge_by_key(&mut self.holders, &holders, Holder::key, Holder::add);
        let sizes = |it: &Holder| (it.at_peak_bytes, it.live_bytes, it.allocated_bytes);
        self.holders.arrange_by(|a, b| sizes(b).cmp(&sizes(a)).then_with(|| a.key().cmp(&b.key())));
    }

    fn add(&mut self, other: &Self) {
        add([
            (&mut self.live_bytes, other.live_bytes),
            (&mut self.peak_bytes, other.peak_bytes),
            (&mut self.pooled_bytes, other.pooled_bytes),
            (&mut self.allocations, other.allocations),
            (&mut self.frees, other.frees),
            (&mut self.unknown_frees, other.unknown_frees),
        ]);
        let sum = |own: Option<u64>, more: Option<u64>| Some(own?.saturating_add(more?));
        self.resident_bytes = sum(self.resident_bytes, other.resident_bytes);
        self.untracked_bytes = sum(self.untracked_bytes, other.untracked_bytes);
        self.holders.extend_from_slice(&other.holders);
        self.sort_holders();
    }
}

impl Memory {
    /// The device of this name: `host`, `cuda:0`, or a `Device`.
    pub fn device(&self, device: impl ToString) -> Option<&DeviceMemory> {
        let name = device.to_string();
        self.devices.iter().find(|device| device.device == name)
    }

    /// What each holder has gained or lost since an `earlier` snapshot.
    pub fn since(&self, earlier: &Self) -> Growth {
        let mut changes: HashMap<(&str, HolderKey), Change> = HashMap::new();
        for (memory, sign) in [(earlier, -1), (self, 1)] {
            for device in &memory.devices {
                for holder in &device.holders {
                    let (path, tag, name) = holder.key();
                    let gone = Holder { path, tag, name, ..Holder::default() };
                    let unchanged =
                        Change { device: device.device.clone(), holder: gone, bytes: 0, blocks: 0 };
                    let change = changes.entry((&device.device, holder.key())).or_insert(unchanged);
                    let signed = |amount: u64| sign * i64::try_from(amount).unwrap_or(i64::MAX);
                    change.bytes = change.bytes.saturating_add(signed(holder.live_bytes));
                    change.blocks = change.blocks.saturating_add(signed(holder.live_blocks));
                    if sign > 0 {
                        change.holder = holder.clone();
                    }
                }
            }
        }
        let mut changes: Vec<_> = changes
            .into_values()
            .filter(|change| (change.bytes, change.blocks) != (0, 0))
            .collect();
        changes.arrange_by(|a, b| {
            let order = (b.bytes, &a.device).cmp(&(a.bytes, &b.device));
            order.then_with(|| a.holder.key().cmp(&b.holder.key()))
        });
        Growth { changes }
    }

    /// Adds the memory of another process. Peaks are summed, because processes that run side by side may peak together.
    pub(crate) fn merge(&mut self, other: &Self) {
        merge_by_key(
            &mut self.devices,
            &other.devices,
            |device| device.device.clone(),
            DeviceMemory::add,
        );
        add([(&mut self.failed_allocations, other.failed_allocations)]);
        self.failures.extend_from_slice(&other.failures);
    }
}
