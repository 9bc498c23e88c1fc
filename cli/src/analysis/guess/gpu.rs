//! PyTorch's work on GPUs, and the operators that launched it.

use std::collections::BTreeMap;

use anyhow::Result;
use opscope_format::names::{Catalog, Name, Path};
use opscope_format::report;
use opscope_format::totals::{BusyTime, GpuTotals};

use super::Site;
use super::span::Rows;
use super::tree::{ROOT, Tree};
use crate::analysis::add;
use crate::analysis::calls::{CallKind, CallTable, NONE};
use crate::analysis::names::Names;
use crate::chrome::{Event, for_each_member, whole};

/// PyTorch's ids for a call into CUDA and for an operator. Zero stands for none.
type Links = [u64; 2];

/// What a piece of work says of itself.
#[derive(Clone, Copy, Default)]
struct WorkArgs {
    device: u64,
    stream: Option<u64>,
    bytes: u64,
    links: Links,
}

impl WorkArgs {
    fn of(event: &Event<'_>) -> Self {
        let mut args = Self::default();
        for_each_member(event.args, |key, value| match key {
            "device" => args.device = whole(value).unwrap_or(0),
            "stream" => args.stream = Some(whole(value).unwrap_or(0)),
            "bytes" => args.bytes = whole(value).unwrap_or(0),
            "correlation" => args.links[0] = whole(value).unwrap_or(0),
            "External id" | "external id" => args.links[1] = whole(value).unwrap_or(0),
            _ => {}
        });
        args
    }
}

#[derive(Default)]
pub struct Gpu {
    kernel_ids: Names,
    /// The domain and the name of each.
    kernels: Vec<(&'static str, String)>,
    totals: GpuTotals,
    /// The starts and ends of work, by device and process.
    runs: BTreeMap<(u64, u32), Vec<(u64, u64)>>,
    /// Each piece of work with its time and its number, and for each kind of link the spans' numbers.
    linked: Vec<(Links, u64, u32)>,
    callers: [Vec<(u64, u32)>; 2],
    /// Present if each piece of work is wanted, in place of the sums.
    pub kept: Option<Vec<Kept>>,
}

/// One piece of work.
pub struct Kept {
    pub kernel: u32,
    pub site: Site,
    pub device: u64,
    pub stream: u64,
    pub times: (i64, i64),
    links: Links,
}

/// The guessed tree, whose rows go by their indices, with the kernels' names.
struct Guessed<'a>(&'a Tree, &'a [(&'static str, String)]);

impl Catalog for Guessed<'_> {
    fn name(&self, id: u32) -> Name<'_> {
        let (domain, name) = &self.1[id as usize];
        Name::plain(domain, name)
    }

    fn path(&self, id: u32) -> Path {
        self.0.path(id)
    }
}

impl Gpu {
    /// Gives false for a span on the host. The capitals are those of PyTorch before 1.13.
    #[inline]
    pub fn work(
        &mut self,
        event: &Event<'_>,
        (category, name): (&str, &str),
        site: Site,
        (start, end): (i64, i64),
    ) -> Result<bool> {
        let domain = match category {
            "kernel" | "Kernel" => "gpu_kernel",
            "gpu_memcpy" | "Memcpy" => "gpu_copy",
            "gpu_memset" | "Memset" => "gpu_memset",
            _ => return Ok(false),
        };
        let (args, ns) = (WorkArgs::of(event), end.abs_diff(start));
        if args.links == [0, 0] && args.stream.is_none() {
            return Ok(false);
        }
        let id = self.kernel_ids.id(domain, name)?;
        self.kernels.extend((id as usize == self.kernels.len()).then(|| (domain, name.to_owned())));
        if let Some(kept) = &mut self.kept {
            let (WorkArgs { device, links, .. }, stream) = (args, args.stream.unwrap_or(0));
            kept.push(Kept { kernel: id, site, device, stream, times: (start, end), links });
            return Ok(true);
        }
        self.totals.add_run(id, ns, args.bytes);
        let times = (start.abs_diff(i64::MIN), end.abs_diff(i64::MIN));
        self.runs.entry((args.device, site.process)).or_default().push(times);
        self.linked.push((args.links, ns, site.number));
        Ok(true)
    }

    /// Notes a span that work may refer to, and says whether it is a call into CUDA.
    #[inline]
    pub fn caller(&mut self, event: &Event<'_>, category: &str, number: u32) -> bool {
        let link = match category {
            _ if super::tools::is_driver_call(category) => 0,
            "cpu_op" | "user_annotation" | "Operator" => 1,
            _ => return false,
        };
        let id = WorkArgs::of(event).links[link];
        self.callers[link].extend((id != 0).then_some((id, number)));
        link == 0
    }

    /// The number of the span that launched some work. The callers have been sorted.
    fn caller_of(&self, links: Links) -> Option<u32> {
        self.callers.iter().zip(links).find_map(|(callers, link)| {
            Some(callers[callers.binary_search_by_key(&link, |&(id, _)| id).ok()?].1)
        })
    }

    /// Each piece of work that was kept, with its domain, its name and the number of its launch.
    pub fn kept_work(&mut self) -> impl Iterator<Item = (&Kept, &str, &str, Option<u32>)> {
        self.callers.iter_mut().for_each(|callers| callers.sort_unstable());
        self.kept.iter().flatten().map(|work| {
            let (domain, name) = &self.kernels[work.kernel as usize];
            (work, *domain, &**name, self.caller_of(work.links))
        })
    }

    /// Charges the rows and the paths. `span_paths` goes by the spans' numbers, and
    /// `watched_ns` by process.
    pub fn charge(
        mut self,
        span_paths: &[u32],
        watched_ns: impl Fn(u32) -> u64,
        rows: &mut Rows,
        tree: &mut Tree,
        mut calls: Option<&mut CallTable>,
    ) -> Option<report::Gpu> {
        self.callers.iter_mut().for_each(|callers| callers.sort_unstable());
        for &(links, ns, number) in &self.linked {
            let caller = self.caller_of(links);
            let owner = caller.map_or(ROOT, |number| span_paths[number as usize]);
            self.totals.charge(owner, ns);
            if let Some(call) = calls.as_mut().map(|calls| calls.add(number, CallKind::Gpu, ns)) {
                (call.path, call.parent, call.self_ns) =
                    (Tree::table_index(owner), caller.unwrap_or(NONE), ns);
            }
        }
        let mut watched: BTreeMap<u64, u64> = BTreeMap::new();
        for ((device, process), runs) in self.runs {
            add(self.totals.busy_ns.entry(device).or_default(), busy_ns(runs));
            add(watched.entry(device).or_default(), watched_ns(process));
        }
        let catalog = Guessed(tree, &self.kernels);
        let section = self.totals.section(&catalog, |device| watched[&device]);
        let times = self.totals.times(&catalog);
        for (path, time) in times.paths {
            let path = &mut tree.get(path).figures;
            (path.gpu_ns, path.gpu_self_ns) = (Some(time.total_ns), Some(time.self_ns));
        }
        for (row, time) in times.rows {
            let row = rows.get(row);
            (row.gpu_ns, row.gpu_self_ns) = (Some(time.total_ns), Some(time.self_ns));
        }
        section
    }
}

/// The time in which any of these ran. In order of time, the sum is exact at any number.
pub fn busy_ns(mut runs: Vec<(u64, u64)>) -> u64 {
    runs.sort_unstable();
    let mut busy = BusyTime::default();
    runs.into_iter().for_each(|(start, end)| busy.add(start, end));
    busy.ns
}
