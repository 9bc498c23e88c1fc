//! What a report needs of one recording, besides the figures of its rows and paths.

use std::collections::BTreeMap;

use opscope_format::names::{Catalog, IdMap, Name, OWN_DOMAIN};
use opscope_format::record::Kind;
use opscope_format::record::unfinished::{Unfinished, spelled};
use opscope_format::report::OpenScope;
use opscope_format::totals::{BusyTime, GpuTotals};

use super::counters::Counters;
use super::tally::add;
use crate::read::{Label, Span, Tables, limits, room};

/// The most open scopes that are listed.
const OPEN_LISTED: usize = 10_000;

/// A call that was on no thread's stack.
pub struct EndedCall {
    pub name: u32,
    pub start: i64,
    pub end: i64,
}

/// Time that moves from a row to one of its variants: the two names, the time, and whether the row launched it itself.
pub type SplitGpuTime = (u32, u32, u64, bool);

#[derive(Default)]
pub struct Sums {
    /// The calls that have ended, as a report counts them.
    pub calls: u64,
    /// The latest end of a host span, in the spans' own unit.
    pub reached: Option<i64>,
    pub counters: Counters,
    pub gpu: GpuTotals,
    /// The starts and ends of GPU work, by its device and its process.
    gpu_runs: IdMap<(u64, u32), Vec<(i64, i64)>>,
    pub split_gpu_times: Vec<SplitGpuTime>,
    /// The futures, tasks and custom operators that have ended. A periodic report may still list them as open.
    pub ended: Vec<EndedCall>,
    /// The unfinished spans of the part `open_part`. Their ages are in the spans' own unit.
    pub open: Vec<Unfinished>,
    open_part: usize,
    /// The bytes of text in `open`. They need a limit, because a native trace stores a name once however often it is
    /// used.
    open_bytes: usize,
}

impl Sums {
    pub fn add_gpu_work(&mut self, span: &Span<'_>, label: &Label, tables: &Tables) {
        let (start, end) =
            tables.recordings[label.recording as usize].bounds().clip(span.start, span.end);
        let bytes = span.details.map_or(0, |details| details.work.bytes as u64);
        self.gpu.add_run(label.name, end.abs_diff(start), bytes);
        self.gpu.charge(label.name, label.path, end.abs_diff(start));
        let process = tables.tracks[span.track as usize].process;
        room::push(self.gpu_runs.entry((label.stream.0, process)).or_default(), (start, end));
    }

    /// Works out for how long each device was busy. Returns the whole processes that used each device.
    pub fn sum_busy_times(&mut self, tables: &Tables) -> BTreeMap<u64, Vec<u32>> {
        let mut by_whole = BTreeMap::<_, Vec<_>>::new();
        for ((device, process), mut runs) in self.gpu_runs.drain() {
            let all =
                by_whole.entry((device, tables.processes[process as usize].whole)).or_default();
            if all.is_empty() { *all = runs } else { all.append(&mut runs) }
        }
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for ((device, process), mut runs) in by_whole {
            // In order, the sum is exact however many runs there are.
            runs.sort_unstable();
            let mut busy = BusyTime::default();
            for (start, end) in runs {
                busy.add(start.abs_diff(i64::MIN), end.abs_diff(i64::MIN));
            }
            add(self.gpu.busy_ns.entry(device).or_default(), busy.ns);
            users.entry(device).or_default().push(process);
        }
        users
    }

    /// A scope that was open at the end of an earlier part may have ended since. If not, the later part lists it again.
    pub fn forget_open_before(&mut self, part: usize) {
        if std::mem::replace(&mut self.open_part, part) != part {
            self.open.clear();
            self.open_bytes = 0;
        }
    }

    pub fn list_as_open(&mut self, span: &Span<'_>, label: &Label, tables: &Tables) {
        let recording = &tables.recordings[label.recording as usize];
        self.forget_open_before(recording.parts);
        if self.open.len() >= OPEN_LISTED || self.open_bytes >= limits::ALL_NAME_BYTES {
            return;
        }
        let details = span.details.copied().unwrap_or_default();
        let name = match details.kind {
            Kind::Wait => Name::plain(OWN_DOMAIN, "wait"),
            _ => recording.dictionary.name(label.name),
        };
        let track = &tables.tracks[span.track as usize];
        let thread = Some(track).filter(|_| details.kind.is_on_stack() && !track.is_lane);
        let mut scope = OpenScope::default();
        scope.name = name.name.to_owned();
        scope.domain = name.domain.to_owned();
        scope.thread = thread.map(|thread| thread.name_or_id().to_owned());
        scope.thread_id =
            thread.filter(|_| recording.identity.is_some()).and_then(|it| it.id.parse().ok());
        scope.args = spelled(span.args);
        scope.age_ns = span.end.min(recording.window.to).max(span.start).abs_diff(span.start);
        let texts =
            [Some(&scope.domain), Some(&scope.name), scope.thread.as_ref(), scope.args.as_ref()];
        self.open_bytes += texts.into_iter().flatten().map(String::len).sum::<usize>();
        self.open.push(Unfinished { scope, details });
    }
}
