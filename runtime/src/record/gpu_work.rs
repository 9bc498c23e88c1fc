//! The one way in for a device's work, whoever has timed it. It is charged to the path that launched it, and goes to the
//! trace.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use opscope_format::live::event::Numbers;
use opscope_format::record::{GpuSize, GpuWork, NO_CALL, Thread};
use opscope_format::report::units;
use opscope_format::totals::{BusyTime, GpuTotals};

use super::buffer::Producer;
use super::event::Event;
use super::{Recorder, Recording};
use crate::catalog::names::{self, Label};
use crate::catalog::{Name, NameId, PathId};
use crate::os;

pub(crate) const KERNELS: &str = "gpu_kernel";
/// Less than this between a device's clock and the host's is not worth a warning.
const NOTABLE_SKEW_NS: u64 = 100_000;
/// A device's clock that is ahead of the host's by more than this gets a warning. Records arrive late, so only a
/// large lead can be seen, as when another tool has set CUPTI's clock.
const NOTABLE_LEAD_NS: u64 = 100_000_000;
/// The most reasons for untimed work that a report gives.
const MOST_REASONS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Launch {
    path: PathId,
    /// The id of the call that the launching thread was working for, or `NO_CALL`.
    call: u64,
    thread: Thread,
    ticks: u64,
    pub(crate) ns: u64,
}

impl Recorder {
    /// Describes a launch by this thread at this moment. Returns `None` while paused.
    pub(crate) fn launch_now(&self) -> Option<Launch> {
        self.is_timing().then(|| self.launch_for(self.path(), self.running_call()))
    }

    /// The same work, given to its device by this thread at this moment.
    pub(crate) fn launch_again(&self, launch: Launch) -> Launch {
        self.launch_for(launch.path, launch.call)
    }

    fn launch_for(&self, path: PathId, call: u64) -> Launch {
        let clock = self.clock();
        Launch { path, call, thread: self.thread(), ticks: clock.now(), ns: clock.ns() }
    }
}

/// Interns the name of some work. Past the limit on those, they all share one.
pub(crate) fn name_of_work(domain: &'static str, name: &str) -> Result<NameId, NameId> {
    let overflow = || names::constant(Name::plain(domain, NameId::TOO_MANY_NAMES.lasting().name));
    names::label(Label::Kernel, Name::plain(domain, name)).ok_or_else(overflow)
}

pub(crate) struct TimedWork {
    pub(crate) name: NameId,
    /// As in [`GpuWork`].
    pub(crate) device: u64,
    pub(crate) stream: u64,
    /// Nanoseconds of the recording's clock. The end is not before the start.
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) size: GpuSize,
    pub(crate) launch: Option<Launch>,
}

/// A recording's GPU work. The atomics order no other memory.
#[derive(Default)]
pub(crate) struct GpuLog {
    /// What the options allow of the work and the blocks that a program reports itself.
    pub(crate) takes_work: AtomicBool,
    pub(crate) takes_blocks: AtomicBool,
    /// The work that a program has begun, and whose times it has yet to report.
    pub(crate) pending: AtomicU64,
    /// How much work has had no times, for each reason.
    untimed: Mutex<BTreeMap<&'static str, u64>>,
    sums: Mutex<Sums>,
}

struct Sums {
    producer: Producer,
    /// Without the busy times, which `devices` has.
    totals: GpuTotals,
    devices: BTreeMap<u64, BusyTime>,
    /// For each device: by how much its last batch was shifted later in the trace, and where the shifted batch
    /// ended.
    last_batches: BTreeMap<u64, (u64, u64)>,
    /// The most that a device's clock has been behind the host's.
    greatest_skew_ns: u64,
    /// The most by which a record's end time has been later than its arrival, which shows a device's clock that is
    /// ahead.
    greatest_lead_ns: u64,
}

impl Default for Sums {
    fn default() -> Self {
        Self {
            producer: Producer::new(Thread::NONE),
            totals: GpuTotals::default(),
            devices: BTreeMap::new(),
            last_batches: BTreeMap::new(),
            greatest_skew_ns: 0,
            greatest_lead_ns: 0,
        }
    }
}

impl Recording {
    /// Takes work whose times came together. The thread must be [`Busy`](super::Busy).
    pub(crate) fn add_gpu_work(&self, batch: &mut [TimedWork]) {
        let mut sums = os::lock(&self.gpu.sums);
        let last_end = batch.iter().map(|work| work.end).max().unwrap_or(0);
        sums.greatest_lead_ns = sums.greatest_lead_ns.max(last_end.saturating_sub(self.clock.ns()));
        // Work is stamped by the system's clock, and the trace's time includes any suspends.
        let zero_ns = self.start.ns as i64 - self.gap_ns();
        batch.sort_by_key(|work| (work.device, work.start));
        for on_device in batch.chunk_by(|a, b| a.device == b.device) {
            let skew = sums.shift_for(on_device);
            for work in on_device {
                let start_ns = work.start.saturating_add(skew).saturating_add_signed(-zero_ns);
                sums.add(self, work, start_ns);
            }
        }
    }

    /// Counts work that will never have times. The report gives the reason after "because".
    pub(crate) fn lose_gpu_work(&self, count: u64, reason: &'static str) {
        self.warning_counts.dropped_gpu_records.fetch_add(count, Relaxed);
        let mut untimed = os::lock(&self.gpu.untimed);
        if count > 0 && (untimed.len() < MOST_REASONS || untimed.contains_key(reason)) {
            *untimed.entry(reason).or_default() += count;
        }
    }
}

impl GpuLog {
    /// The work since the last reset.
    pub(crate) fn totals(&self, reset: bool) -> GpuTotals {
        let sums = &mut *os::lock(&self.sums);
        let mut totals = if reset { std::mem::take(&mut sums.totals) } else { sums.totals.clone() };
        for (&device, busy) in &mut sums.devices {
            totals.busy_ns.insert(device, busy.ns);
            if reset {
                busy.ns = 0;
            }
        }
        totals
    }

    /// Adds what makes the GPU figures incomplete or doubtful.
    pub(crate) fn warn(&self, warnings: &mut Vec<String>) {
        for (reason, count) in &*os::lock(&self.untimed) {
            warnings.push(format!("GPU work has no time in {count} cases, because {reason}"));
        }
        let sums = os::lock(&self.sums);
        if sums.greatest_skew_ns > NOTABLE_SKEW_NS {
            let skew = units::time(sums.greatest_skew_ns);
            warnings.push(format!("the GPU's clock was up to {skew} behind the host's; the trace draws its work that much later"));
        }
        if sums.greatest_lead_ns > NOTABLE_LEAD_NS {
            let lead = units::time(sums.greatest_lead_ns);
            warnings.push(format!("the GPU's clock was at least {lead} ahead of the host's; the trace draws its work too late"));
        }
    }
}

impl Sums {
    /// Work cannot start before its launch. If it seems to, its device's whole batch is shifted later, which keeps the
    /// spacing.
    fn shift_for(&mut self, batch: &[TimedWork]) -> u64 {
        let lead = |work: &TimedWork| Some(work.launch?.ns.saturating_sub(work.start));
        let skew = batch.iter().filter_map(lead).max().unwrap_or(0);
        self.greatest_skew_ns = self.greatest_skew_ns.max(skew);
        // Work that was queued for long reveals no skew, but must still not overlap the shifted batch before it.
        let (last_skew, last_end) = self.last_batches.entry(batch[0].device).or_default();
        *last_skew = skew.max(last_end.saturating_sub(batch[0].start).min(*last_skew));
        let end = batch.iter().map(|work| work.end).max().unwrap_or(0);
        *last_end = end.saturating_add(*last_skew);
        *last_skew
    }

    fn add(&mut self, recording: &Recording, timed: &TimedWork, start_ns: u64) {
        let work = GpuWork {
            name: timed.name.0,
            start_ns,
            duration_ns: timed.end - timed.start,
            device: timed.device,
            stream: timed.stream,
            owner: timed.launch.map_or(PathId::ROOT, |launch| launch.path).0,
            parent: timed.launch.map_or(NO_CALL, |launch| launch.call),
            launch: timed.launch.map(|launch| (launch.thread, launch.ticks)),
            size: timed.size,
        };
        self.totals.add_run(work.name, work.duration_ns, work.bytes());
        self.totals.charge(work.name, work.owner, work.duration_ns);
        self.devices.entry(work.device).or_default().add(timed.start, timed.end);
        if recording.has_trace()
            && !self.producer.push(&recording.pool, &Event::gpu(&work, &mut Numbers::default()))
        {
            recording.warning_counts.lost_events.fetch_add(1, Relaxed);
        }
    }
}
