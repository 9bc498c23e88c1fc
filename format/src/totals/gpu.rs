//! Sums of GPU work: by kernel, by device, and by the paths and rows that launched it.

use std::collections::{BTreeMap, BTreeSet};

use crate::names::{Catalog, IdMap, OWN_DOMAIN, ROOT};
use crate::record::GpuWork;
use crate::report::{Gpu, GpuDevice, Kernel, Launcher};
use crate::{limits, text};

/// Stands for the paths that [`limits::LAUNCHERS`] has no room for.
const OTHER_PATHS: u32 = u32::MAX;

/// The GPU work of some stretch of time.
#[derive(Clone, Default)]
pub struct GpuTotals {
    /// Keyed by the id of the kernel's name. Only the figures are filled in, not the name or the launchers.
    kernels: IdMap<u32, Kernel>,
    /// The time of the work that each path launched itself. The root has what is unattributed.
    pub launched_ns: IdMap<u32, u64>,
    /// The runs and their time, by the ids of a kernel's name and of the path that launched it.
    launchers: IdMap<(u32, u32), (u64, u64)>,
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

    /// Charges one run to the path that launched it.
    pub fn charge(&mut self, name: u32, owner: u32, ns: u64) {
        self.add_launched(owner, ns);
        if owner != ROOT {
            self.add_launcher((name, owner), (1, ns));
        }
    }

    fn add_launched(&mut self, owner: u32, ns: u64) {
        let launched = self.launched_ns.entry(owner).or_default();
        *launched = launched.saturating_add(ns);
    }

    fn add_launcher(&mut self, (name, owner): (u32, u32), (count, ns): (u64, u64)) {
        let has_room =
            self.launchers.len() < limits::LAUNCHERS || self.launchers.contains_key(&(name, owner));
        let key = (name, if has_room { owner } else { OTHER_PATHS });
        let sums = self.launchers.entry(key).or_default();
        *sums = (sums.0.saturating_add(count), sums.1.saturating_add(ns));
    }

    /// The runs whose launcher found no room.
    pub fn runs_past_launchers(&self) -> u64 {
        let others = self.launchers.iter().filter(|((_, owner), _)| *owner == OTHER_PATHS);
        others.fold(0, |sum, (_, &(runs, _))| sum.saturating_add(runs))
    }

    /// Adds the work of another stretch of time.
    pub fn add(&mut self, other: &Self) {
        other.kernels.iter().for_each(|(&id, it)| self.kernels.entry(id).or_default().add(it));
        other.launched_ns.iter().for_each(|(&owner, &ns)| self.add_launched(owner, ns));
        other.launchers.iter().for_each(|(&key, &sums)| self.add_launcher(key, sums));
        for (&device, &ns) in &other.busy_ns {
            let busy = self.busy_ns.entry(device).or_default();
            *busy = busy.saturating_add(ns);
        }
    }

    /// The GPU time of each path and row. Work counts in the total of the path that launched it and of each path above,
    /// and once for each distinct row among those paths.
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

    /// The report's GPU section, if anything ran. `watched_ns` gives the time for which the device with an ordinal was
    /// watched.
    pub fn section(&self, catalog: &impl Catalog, watched_ns: impl Fn(u64) -> u64) -> Option<Gpu> {
        let mut launchers = IdMap::<u32, Vec<Launcher>>::default();
        for (&(name, owner), &(count, total_ns)) in &self.launchers {
            let launcher = Launcher { count, total_ns, ..launcher(catalog, owner) };
            launchers.entry(name).or_default().push(launcher);
        }
        let kernels = self.kernels.iter().map(|(&name, figures)| {
            let mut kernel = Kernel {
                name: catalog.name(name).name.to_owned(),
                domain: catalog.name(name).domain.to_owned(),
                ..figures.clone()
            };
            kernel.add_launchers(&launchers.remove(&name).unwrap_or_default());
            kernel
        });
        let devices = self.busy_ns.iter().map(|(&ordinal, &busy_ns)| GpuDevice {
            device: GpuWork::device_name(ordinal),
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

/// A launcher with no figures.
fn launcher(catalog: &impl Catalog, owner: u32) -> Launcher {
    if owner == OTHER_PATHS {
        let (name, domain) = ("[overflow: launchers]".to_owned(), OWN_DOMAIN.to_owned());
        return Launcher { path: name.clone(), name, domain, ..Launcher::default() };
    }
    let row = |path: u32| catalog.name(catalog.path(path).name);
    let steps = catalog.ancestry(owner).map(row);
    let mut steps =
        Vec::from_iter(steps.map(|it| text::with_variant(it.name.to_owned(), it.variant)));
    steps.reverse();
    let (name, domain) = (row(owner).name.to_owned(), row(owner).domain.to_owned());
    Launcher { name, domain, path: steps.join("/"), ..Launcher::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::{Name, Path};

    /// Every path stands at the top, and has a name of its own.
    struct Flat(Vec<String>);

    impl Catalog for Flat {
        fn name(&self, id: u32) -> Name<'_> {
            Name::plain("test", &self.0[id as usize])
        }

        fn path(&self, id: u32) -> Path {
            Path { parent: ROOT, name: id }
        }
    }

    #[test]
    fn launchers_past_the_limit_share_one_and_still_own_their_time() {
        let (mut totals, paths) = (GpuTotals::default(), limits::LAUNCHERS as u32 + 5);
        for owner in (1..=paths).chain([1]) {
            totals.add_run(0, 10, 0);
            totals.charge(0, owner, 10);
        }
        let catalog = Flat((0..=paths).map(|id| id.to_string()).collect());
        let gpu = totals.section(&catalog, |_| 0).unwrap();
        let launchers = &gpu.kernels[0].launchers;
        let first = Vec::from_iter(launchers[..2].iter().map(|it| (&*it.name, it.count)));
        assert_eq!(first, [("[overflow: launchers]", 5), ("1", 2)]);
        assert_eq!(launchers.len(), limits::LAUNCHERS + 1);
        assert_eq!(totals.launched_ns[&paths], 10);
        assert_eq!(totals.runs_past_launchers(), 5);
    }
}
