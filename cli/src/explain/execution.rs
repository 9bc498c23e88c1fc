//! One process's share of a trace: what ran when, and where it came from.

use std::sync::Arc;

use anyhow::Result;
use opscope_format::names::{Catalog, IdMap, OWN_DOMAIN, ROOT};
use opscope_format::record::GpuWork;
use opscope_format::record::Kind;
use opscope_format::text::with_variant;

use crate::read::names::Names;
use crate::read::{Counted, NONE, Origin, Role, Tables, Window, spanning};
use crate::trace::samples::Pause;
use crate::trace::{Call, Trace};

/// What has a row in a report: an operator or a kernel.
pub struct Operator {
    /// With its variant, and its module where that is needed.
    pub name: String,
    pub domain: String,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub operator: u32,
    pub role: Role,
    pub is_unfinished: bool,
    /// Whether the code that it came from is known to block until it has ended.
    pub blocks_origin: bool,
}

/// A thread, or a stream of a GPU.
pub struct Track {
    pub name: String,
    /// The device and the stream.
    pub stream: Option<(u64, u64)>,
    /// The whole process that it works for.
    pub process: u32,
    /// The times in which it had no core, in order, if its switches were recorded.
    pub pauses: Option<Vec<Pause>>,
}

impl Track {
    /// The pauses that overlap a time, if its switches were recorded.
    #[inline]
    pub fn pauses_in(&self, (from, to): (i64, i64)) -> Option<&[Pause]> {
        let pauses = self.pauses.as_deref()?;
        let pauses = &pauses[pauses.partition_point(|pause| pause.end <= from)..];
        Some(&pauses[..pauses.partition_point(|pause| pause.start < to)])
    }

    /// For how much of a time it is known to have been asleep, and to have been preempted.
    #[inline]
    pub fn paused_ns(&self, (from, to): (i64, i64)) -> (u64, u64) {
        let mut sums = (0, 0);
        for pause in self.pauses_in((from, to)).unwrap_or_default() {
            let ns = Window { from, to }.length_inside(pause.start, pause.end);
            *(if pause.is_sleep() { &mut sums.0 } else { &mut sums.1 }) += ns;
        }
        sums
    }
}

/// How times on the timeline are shown.
#[derive(Clone, Copy)]
pub struct Axis {
    /// The time from which `--from` counts.
    pub origin: i64,
    /// The wall clock at the timeline's zero, where that is known.
    pub zero_unix_ns: Option<i64>,
}

impl Axis {
    pub fn since_origin(self, time: i64) -> u64 {
        time.max(self.origin).abs_diff(self.origin)
    }
}

/// One process, with its GPUs. The tables are those of its whole trace.
pub struct Execution {
    pub rank: Option<u32>,
    /// Its process's name or id, if its file holds others too.
    pub process: Option<String>,
    /// The time covered. Every span has been clipped to it.
    pub start: i64,
    pub end: i64,
    /// Whether opscope recorded it, so that its author can annotate it.
    pub is_own: bool,
    pub operators: Arc<Vec<Operator>>,
    pub labels: Arc<Vec<Label>>,
    pub tracks: Arc<Vec<Track>>,
    pub origins: Arc<Vec<Origin>>,
    /// In the order of their starts.
    pub spans: Vec<Call>,
}

impl Execution {
    pub fn wall_ns(&self) -> u64 {
        self.end.abs_diff(self.start)
    }

    /// Takes a trace's calls, and returns an execution for each process that has any.
    pub fn split(trace: &mut Trace) -> Result<Vec<Self>> {
        let (operators, labels) = operators_and_labels(&trace.tables)?;
        let tracks = Arc::new(tracks(trace));
        let tables = &trace.tables;
        let bounds = Vec::from_iter(
            tables.labels.iter().map(|it| tables.recordings[it.recording as usize].bounds()),
        );
        // An async body is not kept: its polls cover its time, and belong to its operator. Nor is a lifetime that has
        // not been taken for a future.
        trace.calls.retain(|call| {
            !matches!(tables.label(call.label).kind, Some(Kind::AsyncBody | Kind::Lifetime))
        });
        let mut cut_calls = 0;
        for call in &mut trace.calls {
            let inside = bounds[call.label as usize].clip(call.start, call.end);
            cut_calls += u64::from(
                inside != (call.start, call.end) && labels[call.label as usize].role.is_call(),
            );
            (call.start, call.end) = inside;
        }
        trace.tables.count(Counted::CutCalls, cut_calls);
        let process = |call: &Call| tracks[call.track as usize].process;
        trace.sort_calls(process);

        let (operators, labels, origins) =
            (Arc::new(operators), Arc::new(labels), Arc::new(std::mem::take(&mut trace.origins)));
        let mut executions = Vec::new();
        let mut calls = std::mem::take(&mut trace.calls);
        while let Some(whole) = calls.last().map(process) {
            let first = calls.partition_point(|call| process(call) < whole);
            let mut spans =
                if first == 0 { std::mem::take(&mut calls) } else { calls.split_off(first) };
            calls.shrink_to_fit();
            let count = spans.len() as u32;
            for span in &mut spans {
                span.parent =
                    span.parent.checked_sub(first as u32).filter(|&it| it < count).unwrap_or(NONE);
            }
            let spanned = spans.iter().map(|span| (span.start, span.end));
            let (start, end) =
                spanned.chain(extent(&trace.tables, whole)).reduce(spanning).unwrap_or_default();
            let process = &trace.tables.processes[whole as usize];
            let name = process.name.clone().filter(|_| process.recording.is_none());
            executions.push(Self {
                rank: process.rank,
                process: Some(name.unwrap_or_else(|| format!("process {}", process.id)))
                    .filter(|_| first > 0 || !executions.is_empty()),
                start,
                end,
                is_own: process.recording.is_some(),
                operators: Arc::clone(&operators),
                labels: Arc::clone(&labels),
                tracks: Arc::clone(&tracks),
                origins: Arc::clone(&origins),
                spans,
            });
        }
        executions.reverse();
        Ok(executions)
    }
}

/// The time for which a whole process was watched.
fn extent(tables: &Tables, whole: u32) -> Option<(i64, i64)> {
    let recorded = tables.recordings.iter().filter(|it| it.process == whole).map(|it| it.extent());
    let window = tables
        .recordings
        .iter()
        .find(|it| it.identity.is_none())
        .map_or(Window::ALL, |it| it.window);
    let seen = tables
        .processes
        .iter()
        .filter(|it| it.whole == whole)
        .filter_map(|it| it.extent)
        .reduce(spanning);
    recorded.filter(|(start, end)| start < end).reduce(spanning).or(seen
        .filter(|_| tables.processes[whole as usize].recording.is_none())
        .map(|(start, end)| window.clip(start, end)))
}

fn operators_and_labels(tables: &Tables) -> Result<(Vec<Operator>, Vec<Label>)> {
    let mut ids = Names::default();
    let mut operators = Vec::new();
    let mut labels = Vec::new();
    for label in &tables.labels {
        let dictionary = tables.dictionary(label);
        let known = dictionary.name(label.name);
        let (domain, name) =
            match label.kind.and_then(Kind::own_name).filter(|_| label.path == ROOT) {
                Some(name) => (OWN_DOMAIN, format!("[{name}]")),
                None => (known.domain, with_variant(dictionary.shown(label.name), known.variant)),
            };
        let operator = ids.id(domain, &name)?;
        if operator as usize == operators.len() {
            operators.push(Operator { name, domain: domain.to_owned() });
        }
        labels.push(Label {
            operator,
            role: label.role,
            is_unfinished: label.is_unfinished,
            blocks_origin: label.blocks_origin,
        });
    }
    Ok((operators, labels))
}

/// The trace's tracks, and then one for each stream. GPU work is moved to those, since a file may draw one stream as
/// several threads.
fn tracks(trace: &mut Trace) -> Vec<Track> {
    let tables = &trace.tables;
    let thread = |(track, index): (&crate::read::Track, u32)| {
        let name = match &track.name {
            _ if track.is_lane => format!("async {index}"),
            Some(name) => name.to_string(),
            None => format!("thread {}", track.id),
        };
        let pauses = trace.samples.pauses_of(index);
        Track { name, stream: None, process: tables.process_of(index).whole, pauses }
    };
    let mut tracks = Vec::from_iter(tables.tracks.iter().zip(0..).map(thread));
    let mut streams = IdMap::default();
    for call in trace.calls.iter_mut().filter(|call| tables.label(call.label).role.is_on_gpu()) {
        let (process, (device, stream)) =
            (tracks[call.track as usize].process, tables.label(call.label).stream);
        call.track = *streams.entry((process, device, stream)).or_insert_with(|| {
            tracks.push(Track {
                name: format!("{} stream {stream}", GpuWork::device_name(device)),
                stream: Some((device, stream)),
                process,
                pauses: None,
            });
            tracks.len() as u32 - 1
        });
    }
    tracks
}
