//! Charges records to the paths that launched them, and hands them to the trace.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use opscope_format::live::event::Numbers;
use opscope_format::record::{GpuSize, GpuWork, NO_CALL, Thread};
use opscope_format::totals::{BusyTime, GpuTotals};

use super::decode::{Record, RecordContents};
use super::launches::Launch;
use crate::catalog::names::{self, Label};
use crate::catalog::{Name, NameId, PathId};
use crate::record::Recording;
use crate::record::buffer::Producer;
use crate::record::event::Event;

const KERNELS: &str = "gpu_kernel";

pub(super) struct Joiner {
    producer: Producer,
    names: HashMap<Box<[u8]>, NameId, foldhash::fast::FixedState>,
    /// Without the busy times, which `devices` has.
    totals: GpuTotals,
    devices: BTreeMap<u64, BusyTime>,
    /// For each device: by how much its last batch was shifted later in the trace, and where the shifted batch
    /// ended.
    last_batches: BTreeMap<u64, (u64, u64)>,
    /// The most that a device's clock has been behind the host's.
    pub(super) greatest_skew_ns: u64,
    /// The most by which a record's end time has been later than its arrival, which shows a device's clock that is
    /// ahead.
    pub(super) greatest_lead_ns: u64,
}

impl Joiner {
    pub(super) fn new() -> Self {
        Self {
            producer: Producer::new(Thread::NONE),
            names: HashMap::default(),
            totals: GpuTotals::default(),
            devices: BTreeMap::new(),
            last_batches: BTreeMap::new(),
            greatest_skew_ns: 0,
            greatest_lead_ns: 0,
        }
    }

    /// Takes records that came together, each with its launch if that was seen.
    pub(super) fn add(
        &mut self,
        recording: &Recording,
        batch: &mut Vec<(Record<'_>, Option<Launch>)>,
    ) {
        let all = batch.len();
        batch.retain(|(record, _)| record.is_valid());
        recording.warning_counts.invalid_gpu_records.fetch_add((all - batch.len()) as u64, Relaxed);
        let last_end = batch.iter().map(|(record, _)| record.end).max().unwrap_or(0);
        self.greatest_lead_ns =
            self.greatest_lead_ns.max(last_end.saturating_sub(recording.clock.ns()));
        // Records are stamped by the system's clock, and the trace's time includes any suspends.
        let zero_ns = recording.start.ns as i64 - recording.gap_ns();
        batch.sort_by_key(|(record, _)| (record.device, record.start));
        for on_device in batch.chunk_by(|a, b| a.0.device == b.0.device) {
            // Work cannot start before its launch. If it seems to, the whole batch is shifted later, which keeps
            // the records' spacing.
            let lead = |(record, launch): &(Record<'_>, Option<Launch>)| {
                Some(launch.as_ref()?.ns.saturating_sub(record.start))
            };
            let skew = on_device.iter().filter_map(lead).max().unwrap_or(0);
            self.greatest_skew_ns = self.greatest_skew_ns.max(skew);
            // Work that was queued for long reveals no skew, but must still not overlap the shifted batch before
            // it.
            let first = &on_device[0].0;
            let (last_skew, last_end) = self.last_batches.entry(first.device.into()).or_default();
            let skew = skew.max(last_end.saturating_sub(first.start).min(*last_skew));
            let end = on_device.iter().map(|(record, _)| record.end).max().unwrap_or(0);
            (*last_skew, *last_end) = (skew, end.saturating_add(skew));
            for (record, launch) in on_device {
                let start_ns = record.start.saturating_add(skew).saturating_add_signed(-zero_ns);
                let work = describe(record, self.name(record.contents), launch.as_ref(), start_ns);
                self.totals.add_run(work.name, work.duration_ns, work.bytes());
                self.totals.charge(work.name, work.owner, work.duration_ns);
                self.devices.entry(work.device).or_default().add(record.start, record.end);
                if recording.has_trace()
                    && !self
                        .producer
                        .push(&recording.pool, &Event::gpu(&work, &mut Numbers::default()))
                {
                    recording.warning_counts.lost_events.fetch_add(1, Relaxed);
                }
            }
        }
    }

    fn name(&mut self, contents: RecordContents<'_>) -> NameId {
        let (domain, raw) = match contents {
            RecordContents::Kernel { name, .. } => (KERNELS, name),
            RecordContents::Copy { name, .. } => ("gpu_copy", name.as_bytes()),
            RecordContents::Set { .. } => ("gpu_memset", &b"Memset"[..]),
            #[cfg(feature = "cudarc")]
            RecordContents::Interval => (KERNELS, &b"(between CUDA events)"[..]),
        };
        if let Some(&id) = self.names.get(raw).filter(|id| id.lasting().domain == domain) {
            return id;
        }
        let Some(id) = names::label(Label::Kernel, Name::plain(domain, &demangled(raw))) else {
            return names::constant(Name::plain(domain, NameId::TOO_MANY_NAMES.lasting().name));
        };
        self.names.insert(raw.into(), id);
        id
    }

    /// The work since the last reset.
    pub(super) fn read(&mut self, reset: bool) -> GpuTotals {
        let mut totals = if reset { std::mem::take(&mut self.totals) } else { self.totals.clone() };
        totals.busy_ns = self.devices.iter().map(|(&device, busy)| (device, busy.ns)).collect();
        if reset {
            self.devices.values_mut().for_each(|busy| busy.ns = 0);
        }
        totals
    }
}

fn describe(record: &Record<'_>, name: NameId, launch: Option<&Launch>, start_ns: u64) -> GpuWork {
    GpuWork {
        name: name.0,
        start_ns,
        duration_ns: record.end - record.start,
        device: record.device.into(),
        stream: record.stream.into(),
        owner: launch.map_or(PathId::ROOT, |launch| launch.path).0,
        parent: launch.map_or(NO_CALL, |launch| launch.call),
        launch: launch.map(|launch| (launch.thread, launch.ticks)),
        size: match record.contents {
            RecordContents::Kernel { grid, block, .. } => GpuSize::Kernel { grid, block },
            RecordContents::Copy { bytes, .. } | RecordContents::Set { bytes } => {
                GpuSize::Bytes(bytes)
            }
            #[cfg(feature = "cudarc")]
            RecordContents::Interval => GpuSize::Unknown,
        },
    }
}

fn demangled(raw: &[u8]) -> String {
    // A short C name such as `f` or `i` would be read as a type.
    let symbol = raw.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(raw).ok()).flatten();
    let name = symbol.and_then(|symbol| symbol.demangle().ok());
    name.unwrap_or_else(|| {
        if raw.is_empty() {
            "(unnamed kernel)".into()
        } else {
            String::from_utf8_lossy(raw).into_owned()
        }
    })
}
