//! Work on GPUs, in opscope's traces and PyTorch's.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use opscope::__command::{PATH_DEPTH, add_kernel_run, derive_gpu};
use opscope::report::{self, GpuDevice, Kernel};

use super::names::Names;
use super::span::{Rows, add};
use super::tree::{ROOT, Tree};
use crate::chrome::{Event, for_each_member, text, whole};

/// A process, and the number of one of its recordings.
type Recording = (u32, usize);

/// PyTorch's ids for a call into CUDA and for an operator. Zero stands for none.
type Links = [u64; 2];

/// What a piece of work says of itself.
#[derive(Clone, Copy, Default)]
pub struct Work {
    device: u64,
    has_stream: bool,
    bytes: u64,
    owner: Option<u64>,
    links: Links,
}

impl Work {
    /// Gives nothing for a span on the host.
    #[inline]
    pub fn of_own(event: &Event<'_>, domain: &str) -> Option<Self> {
        let is_gpu = matches!(domain, "gpu_kernel" | "gpu_copy" | "gpu_memset");
        is_gpu.then(|| Self::of(event)).filter(|work| work.has_stream)
    }

    fn of(event: &Event<'_>) -> Self {
        let mut args = Self::default();
        for_each_member(event.args, |key, value| match key {
            "device" => args.device = whole(value).unwrap_or(0),
            "stream" => args.has_stream = true,
            "bytes" => args.bytes = whole(value).unwrap_or(0),
            "owner" => args.owner = whole(value),
            "correlation" => args.links[0] = whole(value).unwrap_or(0),
            "External id" | "external id" => args.links[1] = whole(value).unwrap_or(0),
            _ => {}
        });
        args
    }
}

#[derive(Default)]
pub struct Gpu {
    kernel_names: Names,
    kernels: Vec<Kernel>,
    /// By process and device.
    busy: BTreeMap<(u32, u64), Vec<(i64, i64)>>,
    /// opscope's paths, each with its parent and its row, and the time that each owns.
    paths: HashMap<(Recording, u64), (Option<u64>, u32)>,
    owned: BTreeMap<(Recording, Option<u64>), u64>,
    /// PyTorch's work with its time, and for each kind of link the spans' numbers.
    linked: Vec<(Links, u64)>,
    callers: [Vec<(u64, u32)>; 2],
}

impl Gpu {
    fn run(
        &mut self,
        (domain, name): (&str, &str),
        process: u32,
        args: &Work,
        (start, end): (i64, i64),
    ) -> Result<u64> {
        let id = self.kernel_names.id(domain, name)? as usize;
        if id == self.kernels.len() {
            let mut kernel = Kernel::default();
            (kernel.domain, kernel.name) = (domain.to_owned(), name.to_owned());
            self.kernels.push(kernel);
        }
        add_kernel_run(&mut self.kernels[id], end.abs_diff(start), args.bytes);
        self.busy.entry((process, args.device)).or_default().push((start, end));
        Ok(end.abs_diff(start))
    }

    pub fn own_work(
        &mut self,
        label: (&str, &str),
        recording: Recording,
        work: Work,
        times: (i64, i64),
    ) -> Result<()> {
        let ns = self.run(label, recording.0, &work, times)?;
        add(self.owned.entry((recording, work.owner)).or_default(), ns);
        Ok(())
    }

    pub fn define_path(
        &mut self,
        event: &Event<'_>,
        recording: Recording,
        rows: &mut Rows,
    ) -> Result<()> {
        let (domain, name) = (text(event.arg("domain"))?, text(event.arg("name"))?);
        let row = rows.split_id(&domain, &name, event.arg("variant"))?;
        self.paths
            .extend(event.count("id").map(|id| ((recording, id), (event.count("parent"), row))));
        Ok(())
    }

    /// Gives false for a span on the host. The capitals are those of PyTorch before 1.13.
    #[inline]
    pub fn pytorch_work(
        &mut self,
        event: &Event<'_>,
        category: &str,
        name: &str,
        process: u32,
        times: (i64, i64),
    ) -> Result<bool> {
        let domain = match category {
            "kernel" | "Kernel" => "gpu_kernel",
            "gpu_memcpy" | "Memcpy" => "gpu_copy",
            "gpu_memset" | "Memset" => "gpu_memset",
            _ => return Ok(false),
        };
        let args = Work::of(event);
        if args.links == [0, 0] && !args.has_stream {
            return Ok(false);
        }
        let ns = self.run((domain, name), process, &args, times)?;
        self.linked.push((args.links, ns));
        Ok(true)
    }

    /// Notes a span that work may refer to, and says whether it is a call into CUDA.
    #[inline]
    pub fn pytorch_caller(&mut self, event: &Event<'_>, category: &str, number: u32) -> bool {
        let link = match category {
            "cuda_runtime" | "cuda_driver" | "Runtime" => 0,
            "cpu_op" | "user_annotation" | "Operator" => 1,
            _ => return false,
        };
        let id = Work::of(event).links[link];
        self.callers[link].extend((id != 0).then_some((id, number)));
        link == 0
    }

    fn own_path(&self, (recording, owner): (Recording, Option<u64>), tree: &mut Tree) -> u32 {
        let find = |id: Option<u64>| self.paths.get(&(recording, id?));
        let ancestry = std::iter::successors(find(owner), |&&(parent, _)| find(parent));
        let rows: Vec<_> =
            ancestry.take(usize::from(PATH_DEPTH) + 1).map(|&(_, row)| row).collect();
        rows.into_iter().rfold(ROOT, |parent, row| tree.child(parent, row, false))
    }

    /// Charges the rows and the paths. `span_paths` goes by the spans' numbers, and
    /// `watched_ns` by process.
    pub fn charge(
        mut self,
        span_paths: &[u32],
        watched_ns: impl Fn(u32) -> u64,
        rows: &mut Rows,
        tree: &mut Tree,
    ) -> Option<report::Gpu> {
        if self.kernels.is_empty() {
            return None;
        }
        let mut by_path: HashMap<u32, u64> = HashMap::default();
        for (&owner, &ns) in &self.owned {
            add(by_path.entry(self.own_path(owner, tree)).or_default(), ns);
        }
        self.callers.iter_mut().for_each(|callers| callers.sort_unstable());
        for (links, ns) in &self.linked {
            let caller = self.callers.iter().zip(links).find_map(|(callers, link)| {
                callers.binary_search_by_key(link, |&(id, _)| id).ok().map(|index| callers[index].1)
            });
            add(
                by_path
                    .entry(caller.map_or(ROOT, |number| span_paths[number as usize]))
                    .or_default(),
                *ns,
            );
        }
        let mut gpu = report::Gpu::default();
        gpu.unattributed_ns = by_path.remove(&ROOT).unwrap_or(0);
        by_path.into_iter().for_each(|(path, ns)| charge_path(path, ns, rows, tree));
        let mut devices: BTreeMap<u64, GpuDevice> = BTreeMap::new();
        for ((process, number), runs) in self.busy {
            let device = devices.entry(number).or_default();
            device.device = format!("cuda:{number}");
            add(&mut device.busy_ns, union_ns(runs));
            add(&mut device.watched_ns, watched_ns(process));
        }
        (gpu.kernels, gpu.devices) = (self.kernels, devices.into_values().collect());
        derive_gpu(&mut gpu);
        Some(gpu)
    }
}

/// Self time for the owner, and total once for each distinct row on its path.
fn charge_path(owner: u32, ns: u64, rows: &mut Rows, tree: &mut Tree) {
    let mut charged = Vec::new();
    for path in tree.ancestry(owner).collect::<Vec<_>>() {
        let (node, own_ns) = (tree.get(path), if path == owner { ns } else { 0 });
        add(node.figures.gpu_ns.get_or_insert(0), ns);
        add(node.figures.gpu_self_ns.get_or_insert(0), own_ns);
        if !charged.contains(&node.row) {
            charged.push(node.row);
            add(rows.get(node.row).gpu_ns.get_or_insert(0), ns);
            add(rows.get(node.row).gpu_self_ns.get_or_insert(0), own_ns);
        }
    }
}

fn union_ns(mut runs: Vec<(i64, i64)>) -> u64 {
    runs.sort_unstable();
    let (mut busy, mut until) = (0, i64::MIN);
    for (start, end) in runs {
        let from = start.max(until);
        until = end.max(from);
        add(&mut busy, until.abs_diff(from));
    }
    busy
}
