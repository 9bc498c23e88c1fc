//! The report's GPU section.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::merge::add;
use super::merge_by_key;
use crate::sorting::Arrange;

/// What ran on the GPUs. Each row's share of it is in its `gpu_ns` and `gpu_self_ns`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    /// Kernels, copies and memsets, by descending total.
    pub kernels: Vec<Kernel>,
    /// The devices that did any work.
    pub devices: Vec<GpuDevice>,
    /// The time of work that was launched outside any scope, or whose launch was not seen.
    pub unattributed_ns: u64,
}

/// All the runs of one kernel, or of one kind of copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Kernel {
    /// Its demangled name, or one such as `Memcpy HtoD`.
    pub name: String,
    /// Its category in the trace: `gpu_kernel`, `gpu_copy` or `gpu_memset`.
    pub domain: String,
    /// Its runs.
    pub count: u64,
    /// Their time on the device.
    pub total_ns: u64,
    /// The shortest.
    pub min_ns: u64,
    /// The longest.
    pub max_ns: u64,
    /// The bytes copied or set.
    pub bytes: u64,
    /// Who launched it, by descending total. Runs that are unattributed have no launcher.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launchers: Vec<Launcher>,
}

/// The runs of a kernel that one operator launched, under one chain of callers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Launcher {
    /// The name of the operator's row.
    pub name: String,
    /// Its domain.
    pub domain: String,
    /// The operator's call path, as names joined by `/`. The name of a split row includes its variant.
    pub path: String,
    /// The runs.
    pub count: u64,
    /// Their time on the device.
    pub total_ns: u64,
}

/// How busy one GPU was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GpuDevice {
    /// `cuda:N`, or `gpu:N` for a device that the program has registered, such as one of wgpu's.
    pub device: String,
    /// The time in which anything ran on it. Work that overlaps counts once.
    pub busy_ns: u64,
    /// The time for which it was watched, pauses included.
    pub watched_ns: u64,
    /// `busy_ns` divided by `watched_ns`.
    pub busy_share: f64,
}

impl Kernel {
    /// Adds the figures of other runs, but not their launchers.
    pub(crate) fn add(&mut self, other: &Self) {
        self.min_ns = if self.count == 0 { other.min_ns } else { self.min_ns.min(other.min_ns) };
        self.max_ns = self.max_ns.max(other.max_ns);
        add([
            (&mut self.count, other.count),
            (&mut self.total_ns, other.total_ns),
            (&mut self.bytes, other.bytes),
        ]);
    }

    fn merge(&mut self, other: &Self) {
        self.add(other);
        self.add_launchers(&other.launchers);
    }

    /// Adds launchers, merging those that have the same path and domain.
    pub(crate) fn add_launchers(&mut self, launchers: &[Launcher]) {
        let key = |it: &Launcher| (it.path.clone(), it.domain.clone());
        merge_by_key(&mut self.launchers, launchers, key, |sum, more| {
            add([(&mut sum.count, more.count), (&mut sum.total_ns, more.total_ns)]);
        });
    }

    /// The names of the operators that launched it, whatever their callers, by descending time.
    pub(super) fn operators(&self) -> Vec<&str> {
        let launchers = Vec::from_iter(self.launchers.iter().map(|it| (&*it.name, it.total_ns)));
        let mut operators = Vec::new();
        merge_by_key(&mut operators, &launchers, |it| it.0, |sum, it| add([(&mut sum.1, it.1)]));
        operators.arrange_by_key(|&(_, ns)| Reverse(ns));
        operators.into_iter().map(|(name, _)| name).collect()
    }
}

impl Gpu {
    /// The time of all work, on all devices.
    pub fn total_ns(&self) -> u64 {
        self.kernels.iter().fold(0, |sum, kernel| sum.saturating_add(kernel.total_ns))
    }

    /// Sorts, and works out the shares.
    pub(crate) fn derive(&mut self) {
        self.kernels.arrange_by(|a, b| (b.total_ns, &a.name).cmp(&(a.total_ns, &b.name)));
        for kernel in &mut self.kernels {
            kernel.launchers.arrange_by(|a, b| {
                (b.total_ns, &a.path, &a.domain).cmp(&(a.total_ns, &b.path, &b.domain))
            });
        }
        for device in &mut self.devices {
            device.watched_ns = device.watched_ns.max(device.busy_ns);
            device.busy_share = device.busy_ns as f64 / device.watched_ns.max(1) as f64;
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        merge_by_key(
            &mut self.kernels,
            &other.kernels,
            |kernel| (kernel.domain.clone(), kernel.name.clone()),
            Kernel::merge,
        );
        merge_by_key(
            &mut self.devices,
            &other.devices,
            |device| device.device.clone(),
            |device, other| {
                add([
                    (&mut device.busy_ns, other.busy_ns),
                    (&mut device.watched_ns, other.watched_ns),
                ]);
            },
        );
        add([(&mut self.unattributed_ns, other.unattributed_ns)]);
        self.derive();
    }
}
