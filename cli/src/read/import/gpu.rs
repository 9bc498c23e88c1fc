//! Other tools' work on GPUs, and the spans that launched it.

use anyhow::Result;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opscope_format::names::{Catalog, IdMap};

use super::pending::{Class, Pending, Place};
use super::tools::{self, DeviceTrack};
use crate::read::context::Context;
use crate::read::json::{Event, Json, for_each_member, text, whole};
use crate::read::record::NONE;
use crate::read::room;
use crate::read::tables::Track;
use crate::read::warning::Counted;

/// The ids of a call into CUDA and of an operator. Zero stands for none.
type Links = [u64; 2];

/// The arguments of an event that say where work ran, and what launched it.
#[derive(Default)]
pub struct LaunchArgs<'a> {
    device: u64,
    stream: Option<u64>,
    bytes: u64,
    links: Links,
    launcher: Option<Json<'a>>,
}

impl<'a> LaunchArgs<'a> {
    pub fn of(event: &Event<'a>) -> Self {
        let mut args = Self::default();
        for_each_member(event.args, |key, value| match key {
            "device" => args.device = whole(value).unwrap_or(0),
            "stream" => args.stream = Some(whole(value).unwrap_or(0)),
            "bytes" => args.bytes = whole(value).unwrap_or(0),
            "correlation" | tools::XLA_CORRELATION => args.links[0] = whole(value).unwrap_or(0),
            "External id" | "external id" => args.links[1] = whole(value).unwrap_or(0),
            tools::LAUNCHER_NAME => args.launcher = Some(value),
            _ => {}
        });
        args
    }

    /// A program may give its own spans a category such as `kernel`, but not these arguments.
    pub fn are_of_gpu_work(&self) -> bool {
        self.links != [0, 0] || self.stream.is_some()
    }
}

pub struct Work {
    pub times: (i64, i64),
    pub name: u32,
    pub track: u32,
    pub event: u32,
    /// The event of the span that launched it.
    pub launcher: u32,
    /// An index in [`Gpu::streams`].
    pub stream: u32,
    pub bytes: u64,
    links: Links,
}

/// Work whose event gives only its launcher's name.
struct ByName {
    work: usize,
    name: Box<str>,
    /// The name of the row to add a call to, if no span on the host has the launcher's name.
    row: Option<u32>,
}

#[derive(Default)]
pub struct Gpu {
    pub works: Vec<Work>,
    /// A device, and the stream if the trace names it.
    pub streams: IndexSet<(u64, Option<u64>), RandomState>,
    /// For each of the two ids in `Links`: the spans that have one, as pairs of the id and the span's event.
    callers: [Vec<(u64, u32)>; 2],
    by_name: Vec<ByName>,
}

impl Gpu {
    pub fn add_work(&mut self, args: &LaunchArgs<'_>, span: &Pending) {
        if args.launcher.is_some() {
            self.by_name.push(ByName {
                work: self.works.len(),
                name: text(args.launcher).into(),
                row: None,
            });
        }
        let stream = self.streams.insert_full((args.device, args.stream)).0 as u32;
        let &Pending { start, end, name, track, event, .. } = span;
        let work = Work {
            times: (start, end),
            name,
            track,
            event,
            launcher: NONE,
            stream,
            bytes: args.bytes,
            links: args.links,
        };
        room::push(&mut self.works, work);
    }

    /// Notes a span that GPU work may refer to.
    #[inline]
    pub fn add_caller(&mut self, event: &Event<'_>, category: &str, place: Place) {
        let is_from_xla = || {
            category.is_empty()
                && event.args.is_some_and(|it| it.0.contains(tools::XLA_CORRELATION))
        };
        let link = match category {
            _ if tools::is_operator(category) => 1,
            _ if tools::is_driver_call(category) || is_from_xla() => 0,
            _ => return,
        };
        if let id @ 1.. = LaunchArgs::of(event).links[link] {
            room::push(&mut self.callers[link], (id, place.event));
        }
    }

    /// Takes the spans that are GPU work by the names of their tracks. Those names may come anywhere in a file.
    pub fn take_device_tracks(
        &mut self,
        context: &mut Context<'_>,
        recording: u32,
        spans: &mut Vec<Pending>,
    ) -> Result<()> {
        let tables = &context.tables;
        let classify = |(track, index): (&Track, u32)| {
            let process = tables.processes[track.process as usize]
                .name
                .as_deref()
                .filter(|_| !track.is_lane)?;
            Some((index, DeviceTrack::of(process, track.name_or_id())?))
        };
        let tracks = IdMap::from_iter(tables.tracks.iter().zip(0..).filter_map(classify));
        if tracks.is_empty() {
            return Ok(());
        }
        let has_streams = |all: u64| {
            tracks.values().any(|it| matches!(*it, DeviceTrack::TensorFlow { device, is_copy: false, .. } if device == all))
        };
        let mut correlations =
            IdMap::from_iter(self.callers[0].iter().map(|&(id, event)| (event, id)));
        let draws = context.draws();
        let recording = context.recording(recording);
        let mut host = Vec::new();
        for mut span in std::mem::take(spans) {
            let is_op = recording.dictionary.name(span.name).domain == "Op";
            let name = Box::<str>::from(recording.dictionary.name(span.name).name);
            let (device, stream, domain) =
                match tracks.get(&span.track).filter(|_| span.class == Class::Call) {
                    Some(&DeviceTrack::Xla { device, stream }) => {
                        (device, Some(stream), tools::gpu_domain_by_name(&name))
                    }
                    Some(&DeviceTrack::TensorFlow { device, stream, is_copy }) if is_op => {
                        (device, stream, if is_copy { "gpu_copy" } else { "gpu_kernel" })
                    }
                    Some(&DeviceTrack::AllStreams { device }) if is_op && !has_streams(device) => {
                        (device, None, "gpu_kernel")
                    }
                    other => {
                        if other.is_some_and(|&it| is_op || it == DeviceTrack::Derived) {
                            span.class = Class::Repeat;
                        }
                        room::push(&mut host, span);
                        continue;
                    }
                };
            if is_op {
                let row = Some(span.name).filter(|_| domain == "gpu_kernel");
                self.by_name.push(ByName { work: self.works.len(), name, row });
            }
            if !draws {
                span.name = recording.derived_name(span.name, |it| {
                    (it.domain, it.variant) = (domain.to_owned(), None)
                })?;
            }
            let links = [correlations.remove(&span.event).unwrap_or(0), 0];
            self.add_work(&LaunchArgs { device, stream, links, ..LaunchArgs::default() }, &span);
        }
        self.callers[0].retain(|(_, event)| correlations.contains_key(event));
        *spans = host;
        Ok(())
    }

    /// Sets each work's launcher, and sorts the work by that.
    pub fn find_launchers(
        &mut self,
        context: &mut Context<'_>,
        recording: u32,
        spans: &mut Vec<Pending>,
    ) {
        self.find_by_name(context, recording, spans);
        for link in [1, 0] {
            self.find_by_id(link);
        }
        context.tables.count(Counted::GpuOverruns, self.overruns());
        self.works.sort_unstable_by_key(|work| (work.launcher, work.event));
    }

    /// The launcher is the last span of the name to begin before the work, or else the first span of that name. An
    /// operator with no span on the host gets a call of zero length for each piece of work.
    fn find_by_name(&mut self, context: &Context<'_>, recording: u32, spans: &mut Vec<Pending>) {
        let dictionary = &context.tables.recordings[recording as usize].dictionary;
        let mut starts: HashMap<&str, Vec<(i64, u32)>> =
            self.by_name.iter().map(|it| (&*it.name, Vec::new())).collect();
        for span in
            spans.iter().filter(|span| !self.by_name.is_empty() && span.class == Class::Call)
        {
            if let Some(starts) = starts.get_mut(dictionary.name(span.name).name) {
                starts.push((span.start, span.event));
            }
        }
        for starts in starts.values_mut() {
            starts.sort_unstable();
        }
        for ByName { work, name, row } in &self.by_name {
            let (work, starts) = (&mut self.works[*work], &starts[&**name]);
            let start = work.times.0;
            if let Some(&(_, event)) =
                starts.get(starts.partition_point(|it| it.0 <= start).saturating_sub(1))
            {
                work.launcher = event;
            } else if let Some(row) = row.filter(|_| !context.draws()) {
                spans.push(Pending::new(Class::Call, row, work.track, (start, start), work.event));
                work.launcher = work.event;
            }
        }
    }

    /// An id is unique only within one process's trace, and a file may join several. The work does not name its host
    /// process. So where several spans have the id, they are paired with the work in the order of the file.
    fn find_by_id(&mut self, link: usize) {
        let mut callers = std::mem::take(&mut self.callers[link]);
        callers.sort_unstable();
        self.works.sort_unstable_by_key(|work| (work.links[link], work.event));
        let mut rest = &callers[..];
        for works in self.works.chunk_by_mut(|a, b| a.links[link] == b.links[link]) {
            let id = works[0].links[link];
            rest = &rest[rest.iter().take_while(|it| it.0 < id).count()..];
            let callers = &rest[..rest.iter().take_while(|it| it.0 == id).count()];
            let is_one_each = callers.len() == works.len();
            for (index, work) in works.iter_mut().enumerate() {
                // One launch of a graph has many kernels. Each then takes the caller that is nearest in the file.
                let after = callers.partition_point(|it| it.1 < work.event);
                let near = callers.iter().take(after + 1).skip(after.saturating_sub(1));
                let caller = if is_one_each {
                    callers.get(index)
                } else {
                    near.min_by_key(|it| it.1.abs_diff(work.event))
                };
                work.launcher = caller.map_or(work.launcher, |it| it.1);
            }
        }
    }

    /// Counts the pieces of work that end after later work on their stream has ended, which is impossible. With a
    /// programmatic launch a kernel may begin before the previous one has ended, but it cannot end first.
    fn overruns(&mut self) -> u64 {
        const ROUNDING_NS: i64 = 2000;
        self.works.sort_unstable_by_key(|work| (work.track, work.stream, work.times));
        let outlasts = |[first, next]: &&[Work; 2]| {
            (first.track, first.stream) == (next.track, next.stream)
                && self.streams[first.stream as usize].1.is_some()
                && first.times.0 < next.times.0
                && first.times.1 > next.times.1.saturating_add(ROUNDING_NS)
        };
        self.works.array_windows().filter(outlasts).count() as u64
    }
}
