//! One device's memory in one process, over time.

use crate::read::{Memory, room};
use crate::trace::profile::{Sample, Series};

/// The periods that a series is cut into. Each keeps its highest sample and its last.
const PERIODS: u64 = 1024;
/// The most tags in one series. The bytes of further tags count only in the total.
const TAGS: usize = 256;

/// One change to a device's memory. Updates are kept and sorted later, because an event names only the tags that
/// changed, and threads' events are out of order in a file.
pub struct Update {
    pub ns: i64,
    /// The first recording with the identity of the one that it is from.
    pub recording: u32,
    pub total: u64,
    /// An index among the tags, or `NO_TAG`.
    pub tag: u32,
    pub tag_bytes: u64,
}

const NO_TAG: u32 = u32::MAX;

#[derive(Default)]
pub struct History {
    pub tags: Vec<String>,
    pub updates: Vec<Update>,
    /// The time of the latest report of the unused bytes in the device's pool, and those bytes.
    pub pooled: Option<(i64, u64)>,
}

impl History {
    pub fn add(&mut self, change: &Memory<'_>, recording: u32) {
        let untagged = change.tags.is_empty().then_some((None, 0));
        for (tag, tag_bytes) in
            change.tags.iter().map(|&(tag, bytes)| (Some(tag), bytes)).chain(untagged)
        {
            let tag = tag.map_or(NO_TAG, |tag| self.tag(tag));
            room::push(
                &mut self.updates,
                Update { ns: change.time, recording, total: change.total, tag, tag_bytes },
            );
        }
        self.pooled = self.pooled.max(change.pooled.map(|bytes| (change.time, bytes)));
    }

    /// Sorts the updates. Those before `from` become one that gives the state at that time.
    pub fn sort_from(&mut self, from: i64) {
        // The sort is stable, so updates with one time stay in the order of the file.
        self.updates.sort_by_key(|update| update.ns);
        let earlier = self.updates.partition_point(|update| update.ns < from);
        let total = self.updates[..earlier].last().map_or(0, |update| update.total);
        for update in &mut self.updates[..earlier] {
            (update.ns, update.total) = (from, total);
        }
    }

    fn tag(&mut self, name: &str) -> u32 {
        let index = self.tags.iter().position(|known| known == name).unwrap_or(self.tags.len());
        self.tags.extend((index == self.tags.len() && index < TAGS).then(|| name.to_owned()));
        if index < TAGS { index as u32 } else { NO_TAG }
    }

    pub fn into_series(self, device: String, start: i64) -> Series {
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
