//! The memory of several processes. Sizes add up only over processes that lived at the same time.

use serde::{Deserialize, Serialize};

use crate::report::overflow::limit_holders;
use crate::report::{DeviceMemory, Holder, Memory};
use crate::sorting::Arrange;

/// How many failed allocations are kept in full, as in a recording.
const FAILURES: usize = 16;

/// A stretch of the wall clock, with both its ends.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Interval {
    pub(super) from_unix_ns: u64,
    /// It is `u64::MAX` for a process that is alive.
    pub(super) until_unix_ns: u64,
}

impl Interval {
    pub(super) fn overlaps(self, other: Self) -> bool {
        self.from_unix_ns <= other.until_unix_ns && other.from_unix_ns <= self.until_unix_ns
    }

    fn moment(unix_ns: u64) -> Self {
        Self { from_unix_ns: unix_ns, until_unix_ns: unix_ns }
    }

    fn goes_on(self) -> bool {
        self.until_unix_ns == u64::MAX
    }
}

/// The peak of one process on one device, or the sum of the peaks of processes that were all alive at one moment.
#[derive(Clone, Serialize, Deserialize)]
struct Peak {
    alive: Interval,
    /// When the peak was reached. For a sum, that is when its greatest part was.
    at_unix_ns: u64,
    /// It has only the device's name, the peak, and what each holder had then.
    memory: DeviceMemory,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RunMemory {
    /// The counts of all the processes, and the live sizes of those that lived last. It has no peaks.
    sums: Option<Memory>,
    /// When those that lived last were all alive.
    live: Interval,
    peaks: Vec<Peak>,
}

impl RunMemory {
    pub(super) fn of(mut memory: Option<Memory>, alive: Interval, start_unix_ns: u64) -> Self {
        let mut peaks = Vec::new();
        for device in memory.iter_mut().flat_map(|memory| &mut memory.devices) {
            let mut peak = DeviceMemory {
                device: device.device.clone(),
                peak_bytes: std::mem::take(&mut device.peak_bytes),
                ..DeviceMemory::default()
            };
            for holder in device.holders.iter_mut().filter(|holder| holder.at_peak_bytes > 0) {
                let Holder { path, tag, name, at_peak_bytes, .. } = holder.clone();
                peak.holders.push(Holder { path, tag, name, at_peak_bytes, ..Holder::default() });
                holder.at_peak_bytes = 0;
            }
            let at_unix_ns = start_unix_ns.saturating_add(device.peak_at_ns);
            peaks.push(Peak { alive, at_unix_ns, memory: peak });
        }
        Self { sums: memory, live: alive, peaks }
    }

    /// Adds other processes' memory. The live sizes are right if processes are added in the order in which they ended.
    pub(super) fn add(&mut self, mut other: Self) {
        let (own, others) = (self.live, other.live);
        if own.overlaps(others) && own.goes_on() == others.goes_on() {
            self.live.from_unix_ns = own.from_unix_ns.max(others.from_unix_ns);
            self.live.until_unix_ns = own.until_unix_ns.min(others.until_unix_ns);
            other.add_sums_to(self);
        } else if own.until_unix_ns <= others.until_unix_ns {
            self.forget_live_sizes(&other);
            self.live = others;
            other.add_sums_to(self);
        } else {
            other.forget_live_sizes(self);
            other.add_sums_to(self);
        }
    }

    fn add_sums_to(mut self, sum: &mut Self) {
        sum.peaks.append(&mut self.peaks);
        if let Some(memory) = &self.sums {
            sum.sums.get_or_insert_default().merge(memory);
        }
    }

    /// Zeroes what is live, so that adding the memory of the `later` processes gives their sizes alone.
    fn forget_live_sizes(&mut self, later: &Self) {
        for device in self.sums.iter_mut().flat_map(|memory| &mut memory.devices) {
            let later = later.sums.as_ref().and_then(|memory| memory.device(&device.device));
            (device.live_bytes, device.pooled_bytes) = (0, 0);
            // A sum has these figures only if both its parts do.
            device.resident_bytes = later.and_then(|it| it.resident_bytes).map(|_| 0);
            device.untracked_bytes = later.and_then(|it| it.untracked_bytes).map(|_| 0);
            for holder in &mut device.holders {
                (holder.live_bytes, holder.requested_bytes, holder.live_blocks) = (0, 0, 0);
            }
        }
    }

    /// Makes the peaks seem this much earlier, which takes the pause between two runs out of their times.
    pub(super) fn move_earlier(&mut self, ns: u64) {
        for peak in &mut self.peaks {
            peak.at_unix_ns = peak.at_unix_ns.saturating_sub(ns);
        }
    }

    /// Replaces the peaks with the few sums that may yet turn out to be the greatest. `living_starts` has the starts of
    /// the processes that are still to be added, in order.
    ///
    /// Each of those processes adds its peak to every moment from its start on. So a sum can be dropped if a later one
    /// is as great, or if an earlier one is greater and no such process started in between.
    pub(super) fn compact(&mut self, living_starts: &[u64], most_holders: usize) {
        let mut peaks = std::mem::take(&mut self.peaks);
        while let Some(first) = peaks.first() {
            let name = first.memory.device.clone();
            let device = Vec::from_iter(peaks.extract_if(.., |it| it.memory.device == name));
            for moment in greatest_moments(&device, living_starts) {
                self.peaks.extend(sum_at(&device, moment));
            }
        }
        let sums = self.sums.iter_mut().flat_map(|memory| &mut memory.devices);
        for device in self.peaks.iter_mut().map(|peak| &mut peak.memory).chain(sums) {
            limit_holders(&mut device.holders, most_holders);
        }
        if let Some(memory) = &mut self.sums {
            memory.failures.drain(..memory.failures.len().saturating_sub(FAILURES));
        }
    }

    /// The memory section of a report whose time counts from `start_unix_ns`.
    pub(super) fn to_section(&self, start_unix_ns: u64) -> Option<Memory> {
        let mut all = self.clone();
        let failures = all.sums.as_mut().map(|it| std::mem::take(&mut it.failures));
        all.compact(&[], usize::MAX);
        let mut memory = Memory { failures: failures?, ..all.sums? };
        for device in &mut memory.devices {
            if let Some(peak) = all.peaks.iter().find(|it| it.memory.device == device.device) {
                device.peak_bytes = peak.memory.peak_bytes;
                device.peak_at_ns = peak.at_unix_ns.saturating_sub(start_unix_ns);
                device.holders.extend_from_slice(&peak.memory.holders);
            }
            device.sort_holders();
        }
        Some(memory)
    }
}

/// The moments whose sums [`RunMemory::compact`] keeps, for the peaks of one device.
fn greatest_moments(peaks: &[Peak], living_starts: &[u64]) -> Vec<u64> {
    // At one moment, the starts come before the ends, so that a peak counts at both ends of its interval.
    let mut changes = Vec::from_iter(living_starts.iter().map(|&start| (start, false, 0)));
    for Peak { alive, memory, .. } in peaks {
        let bytes = i128::from(memory.peak_bytes);
        changes.extend([(alive.from_unix_ns, false, bytes), (alive.until_unix_ns, true, -bytes)]);
    }
    changes.arrange();
    let started_by = |moment: u64| living_starts.partition_point(|&start| start <= moment);
    let mut kept: Vec<(u64, i128)> = Vec::new();
    let mut sum = 0;
    for (moment, is_end, bytes) in changes {
        sum += bytes;
        if is_end {
            continue;
        }
        while kept.pop_if(|(_, earlier)| *earlier <= sum).is_some() {}
        if kept.last().is_none_or(|&(earlier, _)| started_by(earlier) < started_by(moment)) {
            kept.push((moment, sum));
        }
    }
    kept.into_iter().map(|(moment, _)| moment).collect()
}

fn sum_at(peaks: &[Peak], moment: u64) -> Option<Peak> {
    let alive = Interval::moment(moment);
    let parts = peaks.iter().filter(|peak| peak.alive.overlaps(alive));
    let greatest = parts.clone().max_by_key(|peak| peak.memory.peak_bytes)?;
    let mut memory =
        DeviceMemory { device: greatest.memory.device.clone(), ..DeviceMemory::default() };
    for part in parts {
        memory.peak_bytes = memory.peak_bytes.saturating_add(part.memory.peak_bytes);
        memory.holders.extend_from_slice(&part.memory.holders);
    }
    memory.sort_holders();
    Some(Peak { alive, at_unix_ns: greatest.at_unix_ns, memory })
}
