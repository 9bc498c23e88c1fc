//! Sums of GPU work: by kernel, by device, and by the paths and rows that launched it.

use std::collections::{BTreeMap, BTreeSet};

use crate::names::{Catalog, IdMap, ROOT};
use crate::report::{Gpu, GpuDevice, Kernel};

/// The GPU work of some stretch of time.
#[derive(Clone, Default)]
pub struct GpuTotals {
    /// By the id of a name. Only their figures are filled in.
    kernels: IdMap<u32, Kernel>,
    /// The time of the work that each path launched itself. The root has what is unattributed.
    pub launched_ns: IdMap<u32, u64>,
    /// By a device's ordinal: the time in which anything ran on it. See [`BusyTime`](super::BusyTime).
    pub busy_ns: BTreeMap<u64, u64>,
}

/// The GPU time of a path or a row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuTime {
    /// Of the work launched in it and under it.
    pub total_ns: u64,
    /// Of the work that it launched itself.
    pub self_ns: u64,
}

impl GpuTime {
    /// Adds work that was launched under it, or by itself.
    pub fn add(&mut self, ns: u64, is_own: bool) {
        self.total_ns = self.total_ns.saturating_add(ns);
        self.self_ns = self.self_ns.saturating_add(if is_own { ns } else { 0 });
    }
}

/// GPU time, as the tree and the table show it.
#[derive(Default)]
pub struct GpuTimes {
    /// By the id of a path.
    pub paths: IdMap<u32, GpuTime>,
    /// By the id of a name.
    pub rows: IdMap<u32, GpuTime>,
}

impl GpuTotals {
    /// Counts one run of a kernel, a copy or a memset.
    pub fn add_run(&mut self, name: u32, ns: u64, bytes: u64) {
        let run =
            Kernel { count: 1, total_ns: ns, min_ns: ns, max_ns: ns, bytes, ..Kernel::default() };
        self.kernels.entry(name).or_default().add(&run);
    }

    /// Charges the time of some work to the path that launched it.
    pub fn charge(&mut self, owner: u32, ns: u64) {
        let launched = self.launched_ns.entry(owner).or_default();
        *launched = launched.saturating_add(ns);
    }

    /// Adds the work of another stretch of time.
    pub fn add(&mut self, other: &Self) {
        other.kernels.iter().for_each(|(&id, it)| self.kernels.entry(id).or_default().add(it));
        other.launched_ns.iter().for_each(|(&owner, &ns)| self.charge(owner, ns));
        for (&device, &ns) in &other.busy_ns {
            let busy = self.busy_ns.entry(device).or_default();
            *busy = busy.saturating_add(ns);
        }
    }

    /// Work counts in the total of each path above its owner, and once for each of their rows.
    pub fn times(&self, catalog: &impl Catalog) -> GpuTimes {
        let mut times = GpuTimes::default();
        for (&owner, &ns) in &self.launched_ns {
            let mut rows = BTreeSet::new();
            for path in catalog.ancestry(owner) {
                let row = catalog.path(path).name;
                times.paths.entry(path).or_default().add(ns, path == owner);
                if rows.insert(row) {
                    times.rows.entry(row).or_default().add(ns, path == owner);
                }
            }
        }
        times
    }

    /// The report's section, if anything ran. `watched_ns` goes by a device's ordinal.
    pub fn section(&self, catalog: &impl Catalog, watched_ns: impl Fn(u64) -> u64) -> Option<Gpu> {
        let kernels = self.kernels.iter().map(|(&name, kernel)| Kernel {
            name: catalog.name(name).name.to_owned(),
            domain: catalog.name(name).domain.to_owned(),
            ..kernel.clone()
        });
        let devices = self.busy_ns.iter().map(|(&ordinal, &busy_ns)| GpuDevice {
            device: format!("cuda:{ordinal}"),
            busy_ns,
            watched_ns: watched_ns(ordinal),
            ..GpuDevice::default()
        });
        let unattributed_ns = self.launched_ns.get(&ROOT).copied().unwrap_or(0);
        let mut gpu =
            Gpu { kernels: kernels.collect(), devices: devices.collect(), unattributed_ns };
        gpu.derive();
        (!gpu.kernels.is_empty()).then_some(gpu)
    }
}
