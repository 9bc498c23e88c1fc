//! Other tools' work on GPUs, and the operators that launched it.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use opscope_format::names::{Catalog, Name, Path};
use opscope_format::report::{self, Row};
use opscope_format::totals::{BusyTime, GpuTotals};

use super::EventPosition;
use super::span::{Kind, Rows, Span};
use super::tools::{self, Process};
use super::tree::{ROOT, Tree};
use crate::analysis::add;
use crate::analysis::calls::{CallKind, CallTable, NONE};
use crate::analysis::names::Names;
use crate::chrome::{Event, Json, for_each_member, text, whole};

/// PyTorch's ids for a call into CUDA and for an operator. Zero stands for none.
type Links = [u64; 2];

/// The arguments of an event for GPU work.
#[derive(Clone, Copy, Default)]
struct WorkArgs<'a> {
    device: u64,
    stream: Option<u64>,
    bytes: u64,
    links: Links,
    launcher: Option<Json<'a>>,
}

impl<'a> WorkArgs<'a> {
    fn of(event: &Event<'a>) -> Self {
        let mut args = Self::default();
        for_each_member(event.args, |key, value| match key {
            "device" => args.device = whole(value).unwrap_or(0),
            "stream" => args.stream = Some(whole(value).unwrap_or(0)),
            "bytes" => args.bytes = whole(value).unwrap_or(0),
            "correlation" => args.links[0] = whole(value).unwrap_or(0),
            "External id" | "external id" => args.links[1] = whole(value).unwrap_or(0),
            tools::LAUNCHER_NAME => args.launcher = Some(value),
            _ => {}
        });
        args
    }
}

/// A device, a process, and the stream if the trace names it.
type StreamKey = (u64, u32, Option<u64>);

#[derive(Default)]
pub struct Gpu {
    kernel_ids: Names,
    /// The domain and the name of each kernel, indexed by its id in `kernel_ids`.
    kernels: Vec<(&'static str, String)>,
    totals: GpuTotals,
    /// The starts and ends of work.
    runs: BTreeMap<StreamKey, Vec<(u64, u64)>>,
    /// Work whose event gives only its launcher's name. `found_by_name` maps such work's event number to that of the
    /// span that was found to be its launcher.
    by_name: Vec<ByName>,
    found_by_name: HashMap<u32, u32>,
    /// For each piece of work: its links, its duration, its event's number and the id of its name.
    linked: Vec<(Links, u64, u32, u32)>,
    /// For each of the two ids in `Links`: the host spans that have one, as pairs of the id and the span's event
    /// number.
    callers: [Vec<(u64, u32)>; 2],
    /// Present if each piece of work is wanted, in place of the sums.
    pub kept: Option<Vec<GpuWorkItem>>,
}

struct ByName {
    name: Box<str>,
    start: i64,
    position: EventPosition,
    /// The row to add a call to, if no span on the host has the launcher's name.
    row: Option<u32>,
}

/// One piece of work.
pub struct GpuWorkItem {
    pub kernel: u32,
    pub position: EventPosition,
    pub device: u64,
    pub stream: u64,
    pub times: (i64, i64),
    links: Links,
}

/// A bit that marks an id as that of a kernel's name. An id without it is the index of a row.
const KERNEL: u32 = 1 << 31;

/// The guessed tree with its rows, and the kernels' names.
struct Guessed<'a> {
    tree: &'a Tree,
    rows: &'a [Row],
    kernels: &'a [(&'static str, String)],
}

impl Catalog for Guessed<'_> {
    fn name(&self, id: u32) -> Name<'_> {
        if id & KERNEL != 0 {
            let (domain, name) = &self.kernels[(id - KERNEL) as usize];
            return Name::plain(domain, name);
        }
        let row = &self.rows[id as usize];
        Name { variant: row.variant.as_deref(), ..Name::plain(&row.domain, &row.name) }
    }

    fn path(&self, id: u32) -> Path {
        self.tree.path(id)
    }
}

impl Gpu {
    /// Takes the event if it is GPU work. Returns false for a span on the host.
    #[inline]
    pub fn work(
        &mut self,
        event: &Event<'_>,
        (category, name): (&str, &str),
        position: EventPosition,
        times: (i64, i64),
    ) -> Result<bool> {
        let Some(domain) = tools::gpu_domain(category) else { return Ok(false) };
        let args = WorkArgs::of(event);
        if args.links == [0, 0] && args.stream.is_none() {
            return Ok(false);
        }
        if args.launcher.is_some() {
            self.by_name.push(ByName {
                name: text(args.launcher)?.into(),
                start: times.0,
                position,
                row: None,
            });
        }
        self.add(args, (domain, name), position, times).map(|()| true)
    }

    /// Takes a span of one of TensorFlow's GPU processes. It has the name of its operator, whose row is `row`.
    pub fn on_stream(
        &mut self,
        process: &Process,
        (name, row): (&str, u32),
        position: EventPosition,
        times: (i64, i64),
    ) -> Result<()> {
        let (device, stream, domain) = match *process {
            Process::Stream { device, stream, domain } => {
                (device, Some(stream).filter(|_| domain == "gpu_kernel"), domain)
            }
            Process::AllStreams { device } => (device, None, "gpu_kernel"),
            Process::Named(_) => return Ok(()),
        };
        let row = Some(row).filter(|_| domain == "gpu_kernel");
        self.by_name.push(ByName { name: name.into(), start: times.0, position, row });
        // TensorFlow shows each stream as a process. Dropping the process makes them count as one device.
        self.add(
            WorkArgs { device, stream, ..WorkArgs::default() },
            (domain, name),
            EventPosition { process: NONE, ..position },
            times,
        )
    }

    /// Finds the launcher of each piece of work that gives only its launcher's name. The launcher is the last span of
    /// that name to begin before the work, or else the first span of that name. An operator with no span on the host
    /// gets a call of zero length for each piece of work.
    pub fn find_launchers(&mut self, spans: &mut Vec<Span>, rows: &[Row]) {
        let mut starts: HashMap<&str, Vec<(i64, u32)>> =
            self.by_name.iter().map(|it| (&*it.name, Vec::new())).collect();
        for span in spans.iter().filter(|span| !self.by_name.is_empty() && span.kind == Kind::Call)
        {
            starts
                .get_mut(&*rows[span.row as usize].name)
                .into_iter()
                .for_each(|it| it.push((span.start, span.number)));
        }
        starts.values_mut().for_each(|starts| starts.sort_unstable());
        for ByName { name, start, position, row } in &self.by_name {
            let starts = &starts[&**name];
            let launcher =
                starts.get(starts.partition_point(|it| it.0 <= *start).saturating_sub(1));
            if let Some(row) = row.filter(|_| launcher.is_none()) {
                spans.push(Span::new(
                    Kind::Call,
                    row,
                    position.track,
                    (*start, *start),
                    position.number,
                ));
            }
            let number = launcher.map(|it| it.1).or(row.map(|_| position.number));
            self.found_by_name.extend(number.map(|number| (position.number, number)));
        }
    }

    /// Counts the pieces of work that end after later work on their stream has ended, which is impossible. With a
    /// programmatic launch a kernel may begin before the previous one has ended, but it cannot end first.
    pub fn overruns(&mut self) -> u64 {
        const ROUNDING_NS: u64 = 2000;
        let mut count = 0;
        for runs in self.runs.iter_mut().filter(|(key, _)| key.2.is_some()).map(|(_, runs)| runs) {
            runs.sort_unstable();
            let outlasts = |pair: &&[(u64, u64)]| {
                pair[0].0 < pair[1].0 && pair[0].1 > pair[1].1.saturating_add(ROUNDING_NS)
            };
            count += runs.windows(2).filter(outlasts).count() as u64;
        }
        count
    }

    #[inline]
    fn add(
        &mut self,
        args: WorkArgs<'_>,
        (domain, name): (&'static str, &str),
        position: EventPosition,
        (start, end): (i64, i64),
    ) -> Result<()> {
        let times = (start.abs_diff(i64::MIN), end.abs_diff(i64::MIN));
        self.runs.entry((args.device, position.process, args.stream)).or_default().push(times);
        let ns = end.abs_diff(start);
        let id = self.kernel_ids.id(domain, name)?;
        self.kernels.extend((id as usize == self.kernels.len()).then(|| (domain, name.to_owned())));
        if let Some(kept) = &mut self.kept {
            let (WorkArgs { device, links, .. }, stream) = (args, args.stream.unwrap_or(0));
            kept.push(GpuWorkItem {
                kernel: id,
                position,
                device,
                stream,
                times: (start, end),
                links,
            });
            return Ok(());
        }
        self.totals.add_run(id | KERNEL, ns, args.bytes);
        self.linked.push((args.links, ns, position.number, id | KERNEL));
        Ok(())
    }

    /// Notes a host span that GPU work may refer to, and says whether it is a call into CUDA.
    #[inline]
    pub fn caller(&mut self, event: &Event<'_>, category: &str, number: u32) -> bool {
        let link = match category {
            _ if tools::is_driver_call(category) => 0,
            _ if tools::is_operator(category) => 1,
            _ => return false,
        };
        let id = WorkArgs::of(event).links[link];
        self.callers[link].extend((id != 0).then_some((id, number)));
        link == 0
    }

    /// The event number of the span that launched some work. `callers` must already be sorted.
    fn caller_of(&self, links: Links, work: u32) -> Option<u32> {
        let linked = self.callers.iter().zip(links).find_map(|(callers, link)| {
            Some(callers[callers.binary_search_by_key(&link, |&(id, _)| id).ok()?].1)
        });
        linked.or_else(|| self.found_by_name.get(&work).copied())
    }

    /// Each piece of work that was kept, with its domain, its name and the number of its launch.
    pub fn kept_work(&mut self) -> impl Iterator<Item = (&GpuWorkItem, &str, &str, Option<u32>)> {
        self.callers.iter_mut().for_each(|callers| callers.sort_unstable());
        self.kept.iter().flatten().map(|work| {
            let (domain, name) = &self.kernels[work.kernel as usize];
            (work, *domain, &**name, self.caller_of(work.links, work.position.number))
        })
    }

    /// Adds GPU time to the rows and the paths, and returns the report's GPU section. `span_paths` is indexed by a
    /// span's event number, and `watched_ns` takes a process.
    pub fn charge(
        mut self,
        span_paths: &[u32],
        watched_ns: impl Fn(u32) -> u64,
        rows: &mut Rows,
        tree: &mut Tree,
        mut calls: Option<&mut CallTable>,
    ) -> Option<report::Gpu> {
        self.callers.iter_mut().for_each(|callers| callers.sort_unstable());
        for &(links, ns, number, name) in &self.linked {
            let caller = self.caller_of(links, number);
            let owner = caller.map_or(ROOT, |number| span_paths[number as usize]);
            self.totals.charge(name, owner, ns);
            if let Some(call) = calls.as_mut().map(|calls| calls.add(number, CallKind::Gpu, ns)) {
                (call.path, call.parent, call.self_ns) = (
                    Tree::table_index(owner),
                    caller.filter(|&it| it != number).unwrap_or(NONE),
                    ns,
                );
            }
        }
        let mut watched: BTreeMap<u64, u64> = BTreeMap::new();
        let mut by_device = BTreeMap::<_, Vec<_>>::new();
        for ((device, process, _), runs) in self.runs {
            let all = by_device.entry((device, process)).or_default();
            if all.is_empty() { *all = runs } else { all.extend(runs) }
        }
        for ((device, process), runs) in by_device {
            add(self.totals.busy_ns.entry(device).or_default(), busy_ns(runs));
            add(watched.entry(device).or_default(), watched_ns(process));
        }
        let catalog = Guessed { tree, rows: &rows.all, kernels: &self.kernels };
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

/// The time in which any of `runs` was running. They are sorted first, which keeps `BusyTime` exact however many there
/// are.
pub fn busy_ns(mut runs: Vec<(u64, u64)>) -> u64 {
    runs.sort_unstable();
    let mut busy = BusyTime::default();
    runs.into_iter().for_each(|(start, end)| busy.add(start, end));
    busy.ns
}
