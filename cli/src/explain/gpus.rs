//! When each GPU was idle, and what the host was doing meanwhile. `docs/explain.md` has the definitions.

use std::collections::BTreeMap;

use opscope_format::names::{IdMap, OWN_DOMAIN};
use opscope_format::record::GpuWork;
use serde::Serialize;

use super::graph::Graph;
use super::union::Union;
use super::walk::Gap;
use crate::read::Role;

const UNSEEN_LAUNCH: &str = "[launch not in the trace]";

#[derive(Serialize)]
pub struct GpuTimes {
    pub device: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    pub window_ns: u64,
    pub idle_ns: u64,
    pub compute_ns: u64,
    pub exposed_communication_ns: u64,
    /// The idle time in which the next work had not been launched yet.
    pub starved_ns: u64,
    pub streams: Vec<StreamWait>,
    /// What the host was doing while the GPU was idle, greatest first. The shares add up to the idle time.
    pub idle_by: Vec<IdleShare>,
}

#[derive(Serialize)]
pub struct StreamWait {
    pub stream: u64,
    pub host_wait_ns: u64,
}

#[derive(Serialize)]
pub struct IdleShare {
    pub name: String,
    pub domain: String,
    pub ns: u64,
}

/// What the host was doing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum HostActivity {
    Operator(u32),
    Nothing,
    Unknown,
}

#[derive(Default)]
struct Device {
    start: i64,
    any: Union,
    compute: Union,
    kernels: Union,
    starved_ns: u64,
    /// Each stream's work so far, and its wait for the host.
    streams: BTreeMap<u64, (Union, u64)>,
    idle_by: IdMap<HostActivity, u64>,
}

pub fn times(graph: &Graph, process: Option<&str>) -> Vec<GpuTimes> {
    let mut devices = BTreeMap::<u64, Device>::new();
    for index in graph.indices().filter(|&it| graph.role(it).is_on_gpu()) {
        let (span, role) = (graph.span(index), graph.role(index));
        let Some((device, stream)) = graph.tracks[span.track as usize].stream else { continue };
        let device = devices
            .entry(device)
            .or_insert_with(|| Device { start: span.start, ..Device::default() });
        let origin = graph.origin(index);
        let gap_before = |union: &Union| union.end().filter(|&end| end < span.start);
        let host_wait = |end: i64| match origin.is_some_and(|it| it.pushed > end) {
            true => span.start.abs_diff(end),
            false => 0,
        };
        if let Some(end) = gap_before(&device.any) {
            device.starved_ns +=
                origin.map_or(0, |it| it.pushed.clamp(end, span.start).abs_diff(end));
            let mut charge = |doing, ns| *device.idle_by.entry(doing).or_default() += ns;
            match origin {
                Some(origin) => divide(graph, origin.pusher, (end, span.start), true, &mut charge),
                None => charge(HostActivity::Unknown, span.start.abs_diff(end)),
            }
        }
        let (on_stream, host_wait_ns) = device.streams.entry(stream).or_default();
        *host_wait_ns += gap_before(on_stream).map_or(0, host_wait);
        on_stream.add(span.start, span.end);
        device.any.add(span.start, span.end);
        if role != Role::Transfer {
            device.kernels.add(span.start, span.end);
        }
        if role == Role::Compute {
            device.compute.add(span.start, span.end);
        }
    }
    devices.into_iter().map(|(ordinal, device)| device.describe(graph, ordinal, process)).collect()
}

/// Charges an interval to whatever `thread` was doing in it. A launch counts for the operator that made it. If
/// `may_pass_on`, time in which a worker is idle is charged to what the thread that next gives it work was doing.
fn divide(
    graph: &Graph,
    thread: u32,
    (mut from, until): (i64, i64),
    may_pass_on: bool,
    charge: &mut dyn FnMut(HostActivity, u64),
) {
    let marks = &graph.marks[thread as usize];
    let mut next = marks.partition_point(|mark| mark.time() <= from);
    while from < until {
        let to = marks.get(next).map_or(until, |mark| mark.time().min(until));
        let owner = marks[..next].last().and_then(|mark| mark.owner());
        let owner = owner
            .map(|it| graph.parent(it).filter(|_| graph.role(it) == Role::Launch).unwrap_or(it));
        let pusher =
            || Some(graph.origin(marks.get(next)?.owner()?)?.pusher).filter(|_| may_pass_on);
        match (owner, pusher()) {
            (Some(span), _) => {
                charge(HostActivity::Operator(graph.label(span).operator), to.abs_diff(from))
            }
            (None, Some(pusher)) => divide(graph, pusher, (from, to), false, charge),
            (None, None) => charge(HostActivity::Nothing, to.abs_diff(from)),
        }
        (from, next) = (to, next + 1);
    }
}

impl Device {
    fn describe(self, graph: &Graph, ordinal: u64, process: Option<&str>) -> GpuTimes {
        let share = |(doing, ns): (HostActivity, u64)| {
            let (name, domain) = match doing {
                HostActivity::Operator(id) => {
                    (&*graph.operators[id as usize].name, &*graph.operators[id as usize].domain)
                }
                HostActivity::Nothing => (Gap::Untraced.name(), OWN_DOMAIN),
                HostActivity::Unknown => (UNSEEN_LAUNCH, OWN_DOMAIN),
            };
            IdleShare { name: name.to_owned(), domain: domain.to_owned(), ns }
        };
        let mut idle_by = Vec::from_iter(self.idle_by.into_iter().filter(|it| it.1 > 0).map(share));
        idle_by.sort_by(|a, b| (b.ns, &a.name).cmp(&(a.ns, &b.name)));
        let window_ns = self.any.end().map_or(0, |end| end.abs_diff(self.start));
        let streams =
            self.streams.into_iter().map(|(stream, it)| StreamWait { stream, host_wait_ns: it.1 });
        GpuTimes {
            device: GpuWork::device_name(ordinal),
            process: process.map(str::to_owned),
            window_ns,
            idle_ns: window_ns - self.any.ns,
            compute_ns: self.compute.ns,
            exposed_communication_ns: self.kernels.ns - self.compute.ns,
            starved_ns: self.starved_ns,
            streams: streams.collect(),
            idle_by,
        }
    }
}
