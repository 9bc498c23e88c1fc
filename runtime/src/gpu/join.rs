//! Charges records to the paths that launched them, and hands them to the trace.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use super::busy::BusyTime;
use super::decode::{Record, What};
use super::launches::Launch;
use crate::catalog::names::{self, Label};
use crate::catalog::{IdMap, Name, NameId, PathId};
use crate::record::Recording;
use crate::record::args::{Args, Value};
use crate::record::buffer::Lane;
use crate::record::event::{Event, Kind, Origin, Thread};
use crate::record::totals::Totals;
use crate::report::{Gpu, GpuDevice, Kernel};

const KERNELS: &str = "gpu_kernel";

pub(super) struct Joiner {
    lane: Lane,
    args: Args,
    names: HashMap<Box<[u8]>, NameId, foldhash::fast::FixedState>,
    own_ns: IdMap<PathId, u64>,
    kernels: IdMap<NameId, Kernel>,
    devices: BTreeMap<u16, BusyTime>,
    /// The most that a device's clock has been behind the host's.
    pub(super) greatest_skew_ns: u64,
    /// The most by which work has ended after its record arrived.
    pub(super) greatest_lead_ns: u64,
}

impl Joiner {
    pub(super) fn new() -> Self {
        Self {
            lane: Lane::new(Thread::default()),
            args: Args::default(),
            names: HashMap::default(),
            own_ns: IdMap::default(),
            kernels: IdMap::default(),
            devices: BTreeMap::new(),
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
        recording.incidents.invalid_gpu_records.fetch_add((all - batch.len()) as u64, Relaxed);
        let last_end = batch.iter().map(|(record, _)| record.end).max().unwrap_or(0);
        self.greatest_lead_ns =
            self.greatest_lead_ns.max(last_end.saturating_sub(recording.clock.ns()));
        batch.sort_by_key(|(record, _)| (record.device, record.start));
        for on_device in batch.chunk_by(|a, b| a.0.device == b.0.device) {
            // Work cannot precede its launch. Moving the whole batch keeps its shape.
            let lead = |(record, launch): &(Record<'_>, Option<Launch>)| {
                Some(launch.as_ref()?.ns.saturating_sub(record.start))
            };
            let skew = on_device.iter().filter_map(lead).max().unwrap_or(0);
            self.greatest_skew_ns = self.greatest_skew_ns.max(skew);
            for (record, launch) in on_device {
                let name = self.name(record.what);
                self.charge(record, name, launch.map_or(PathId::ROOT, |launch| launch.path));
                self.draw(recording, record, name, launch.as_ref(), skew);
            }
        }
    }

    fn name(&mut self, what: What<'_>) -> NameId {
        let (domain, raw) = match what {
            What::Kernel { name, .. } => (KERNELS, name),
            What::Copy { name, .. } => ("gpu_copy", name.as_bytes()),
            What::Set { .. } => ("gpu_memset", &b"Memset"[..]),
            #[cfg(feature = "cudarc")]
            What::Interval => (KERNELS, &b"(between CUDA events)"[..]),
        };
        if let Some(&id) = self.names.get(raw).filter(|id| id.get().domain == domain) {
            return id;
        }
        let Some(id) = names::label(Label::Kernel, Name::plain(domain, &demangled(raw))) else {
            return names::constant(Name::plain(domain, NameId::TOO_MANY_NAMES.get().name));
        };
        self.names.insert(raw.into(), id);
        id
    }

    fn charge(&mut self, record: &Record<'_>, name: NameId, owner: PathId) {
        let ns = record.end - record.start;
        let own = self.own_ns.entry(owner).or_default();
        *own = own.saturating_add(ns);
        let bytes = if let What::Copy { bytes, .. } | What::Set { bytes } = record.what {
            bytes
        } else {
            0
        };
        let run =
            Kernel { count: 1, total_ns: ns, min_ns: ns, max_ns: ns, bytes, ..Kernel::default() };
        self.kernels.entry(name).or_default().add(&run);
        self.devices.entry(record.device).or_default().add(record.start, record.end);
    }

    fn draw(
        &mut self,
        recording: &Recording,
        record: &Record<'_>,
        name: NameId,
        launch: Option<&Launch>,
        skew: u64,
    ) {
        let Some(pool) = &recording.pool else {
            return;
        };
        self.args.clear();
        self.args.push("device", Value::Unsigned(record.device.into()));
        self.args.push("stream", Value::Unsigned(record.stream.into()));
        if let Some(launch) = launch.filter(|launch| launch.path != PathId::ROOT) {
            self.args.push("owner", Value::Unsigned(launch.path.0.into()));
        }
        match record.what {
            What::Kernel { grid, block, .. } => {
                for (key, [x, y, z]) in [("grid", grid), ("block", block)] {
                    self.args.push_text(key, |out| write!(out, "{x}x{y}x{z}"));
                }
            }
            What::Copy { bytes, .. } | What::Set { bytes } => {
                self.args.push("bytes", Value::Unsigned(bytes))
            }
            #[cfg(feature = "cudarc")]
            What::Interval => {}
        }
        let start = record.start.saturating_add(skew).saturating_sub(recording.start.ns);
        let event = Event {
            origin: launch.map(|launch| Origin {
                thread: launch.thread,
                pushed: launch.ticks,
                ready: launch.ticks,
                began: launch.ticks,
            }),
            args: self.args.bytes(),
            ..Event::new(Kind::Gpu, name, start, start.saturating_add(record.end - record.start))
        };
        if !self.lane.push(pool, &event) {
            recording.incidents.lost_events.fetch_add(1, Relaxed);
        }
    }

    /// Adds each path's GPU time to `totals`, and gives the report's section if anything ran.
    pub(super) fn read(
        &mut self,
        totals: &mut Totals,
        watched_ns: u64,
        reset: bool,
    ) -> Option<Gpu> {
        let owned = self.own_ns.iter().filter(|(path, _)| **path != PathId::ROOT);
        totals.gpu_own_ns.extend(owned);
        let kernels = self.kernels.iter().map(|(name, kernel)| Kernel {
            name: name.get().name.to_owned(),
            domain: name.get().domain.to_owned(),
            ..kernel.clone()
        });
        let devices = self.devices.iter().map(|(&ordinal, busy)| {
            let device = crate::ledger::Device::Cuda(ordinal).to_string();
            GpuDevice { device, busy_ns: busy.ns, watched_ns, ..GpuDevice::default() }
        });
        let unattributed_ns = self.own_ns.get(&PathId::ROOT).copied().unwrap_or(0);
        let mut gpu =
            Gpu { kernels: kernels.collect(), devices: devices.collect(), unattributed_ns };
        gpu.derive();
        if reset {
            self.own_ns.clear();
            self.kernels.clear();
            self.devices.values_mut().for_each(|busy| busy.ns = 0);
        }
        (!gpu.kernels.is_empty()).then_some(gpu)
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
