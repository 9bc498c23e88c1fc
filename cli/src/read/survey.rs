//! A first look at a file: which recordings it holds, and when they ran by the wall clock.

use std::hash::Hasher;
use std::io::Read;

use anyhow::Result;
use foldhash::HashSet;
use opscope_format::Report;
use opscope_format::clock::Timeline;
use opscope_format::native::Reader;
use opscope_format::record::{Record, Sink};
use opscope_format::report::Process;
use serde::{Deserialize, Serialize};

use super::chrome::{exported_window, is_window};
use super::import::tools;
use super::json::{self, Content, Event, Phase, Visitor, text};
use super::record::{Window, spanning};
use super::source::{Decoded, decoded};
use super::{limits, own_json};

/// How far a file is read.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Depth {
    FirstEvent,
    /// As far as it takes to learn when it began. opscope's JSON says so in its first event, and a native trace's spans
    /// are passed over.
    Start,
    #[default]
    Whole,
}

/// What tells a recording from all others. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Identity {
    Own(Process),
    /// Other tools' traces say nothing of the kind, so they are known by a hash of their events. A live folder's runs
    /// are known by its first start, because it does not list the processes that it has folded.
    Hashed(String),
}

/// A stretch of one recording. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub recording: Identity,
    /// Where the start of the recording lies on the file's timeline.
    pub zero_ns: i64,
    /// From that start. A report may not say where it begins.
    pub from_ns: Option<u64>,
    pub length_ns: u64,
    /// Whether it is a process of a live folder, whose calls are in the piece for its run too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_run: bool,
    /// The earliest end of its events on the file's timeline, and whether it says that it has lost some.
    #[serde(skip)]
    first_end: Option<i64>,
    #[serde(skip)]
    has_lost_events: bool,
}

impl Piece {
    pub fn new(recording: Identity, zero_ns: i64, from_ns: Option<u64>, length_ns: u64) -> Self {
        Self {
            recording,
            zero_ns,
            from_ns,
            length_ns,
            is_in_run: false,
            first_end: None,
            has_lost_events: false,
        }
    }

    /// Cuts it to a window on the file's timeline.
    pub fn clip(&mut self, window: Window) {
        let from = self.zero_ns.saturating_add_unsigned(self.from_ns.unwrap_or(0));
        let (from, to) = window.clip(from, from.saturating_add_unsigned(self.length_ns));
        self.from_ns = Some(from.abs_diff(self.zero_ns));
        self.length_ns = to.abs_diff(from);
    }

    /// From the start of the recording: when its figures begin and end, or with `of_events`, its events. Those begin
    /// later if a ring has overwritten the oldest.
    pub fn stretch(&self, of_events: bool) -> Option<(u64, u64)> {
        let (from, to) = (self.from_ns?, self.from_ns?.saturating_add(self.length_ns));
        let oldest = self.first_end.filter(|_| of_events && self.has_lost_events);
        Some((oldest.map_or(from, |time| time.abs_diff(self.zero_ns).clamp(from, to)), to))
    }
}

#[derive(Default)]
pub struct Survey {
    depth: Depth,
    pub is_report: bool,
    pub is_native: bool,
    /// Whether `merge` wrote it, and whether `export` cut it to a window.
    pub is_merged: bool,
    pub window: Option<Window>,
    /// Whether it has keys beside `traceEvents`.
    pub has_members: bool,
    pub pieces: Vec<Piece>,
    /// The time in the file from which `--from` counts, where the file states that.
    origin: Option<i64>,
    /// The wall clock at the time zero of the file.
    anchor_unix_ns: Option<i64>,
    /// The first and the last time of its events.
    extent: Option<(i64, i64)>,
    /// For another tool's trace: its host if it names one, and the processes that have events.
    pub host: Option<String>,
    pub pids: HashSet<String>,
    pub rank: Option<u32>,
    events: u64,
    is_past_windows: bool,
    /// The sum of the events' hashes, which no reordering changes.
    hash: u64,
    /// The index of each process's latest piece.
    latest_pieces: foldhash::HashMap<String, usize>,
    timeline: Timeline,
}

/// A hash that stays the same in later releases, because merged files store it.
fn stable_hash(parts: &[&[u8]]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    for part in parts {
        hasher.write(part);
        hasher.write_u8(0xff);
    }
    // Without this step, sums of the hashes of similar events would often be equal.
    let hash = hasher.finish();
    (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Survey {
    pub fn of(bytes: impl Read, depth: Depth) -> Result<Self> {
        let mut survey = Self { depth, ..Self::default() };
        match decoded(bytes)? {
            Decoded::Native(bytes) => {
                survey.is_native = true;
                let mut reader = Reader::new(bytes)?;
                reader.skip_spans(depth != Depth::Whole);
                while reader.next_block(&mut survey)? && depth != Depth::FirstEvent {}
            }
            Decoded::Text(text) => match json::read(text, &mut survey, false)? {
                Content::Report(text) => survey.report(&text)?,
                Content::Trace(_) => survey.end_of_trace(),
            },
        }
        Ok(survey)
    }

    fn report(&mut self, text: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Merged {
            #[serde(default)]
            ranks: Vec<Rank>,
            #[serde(default)]
            recordings: Vec<Piece>,
        }
        #[derive(Deserialize)]
        struct Rank {
            process: Option<Process>,
            wall_ns: u64,
        }
        let report = Report::from_json(text)?;
        let piece = |recording, from_ns, length_ns| Piece::new(recording, 0, from_ns, length_ns);
        self.is_report = true;
        self.is_merged = report.process.is_none();
        let Merged { ranks, recordings } = serde_json::from_str(text)?;
        for rank in ranks {
            let Some(recording) = rank.process.map(Identity::Own) else { continue };
            if !recordings.iter().any(|it| it.is_in_run && it.recording == recording) {
                self.pieces.push(piece(recording, None, rank.wall_ns));
            }
        }
        self.pieces.splice(..0, recordings);
        // A report of one process also names any other tool's trace of it.
        let has_own = self.pieces.iter().any(|it| matches!(it.recording, Identity::Own(_)));
        if self.pieces.is_empty() || report.process.is_some() && !has_own {
            let hashed =
                || Identity::Hashed(format!("{:x}", stable_hash(&[text.trim().as_bytes()])));
            // A report that was stored while its recording ran is replaced by the later ones.
            let from_ns = report.from_ns.or(report.unfinished.then_some(0));
            self.pieces.push(piece(
                report.process.map_or_else(hashed, Identity::Own),
                from_ns,
                report.wall_ns,
            ));
        }
        Ok(())
    }

    fn end_of_trace(&mut self) {
        if let Some((first, last)) = self.extent.filter(|_| self.origin.is_none()) {
            let facts = format!("{:?}{:?}{:?}", self.anchor_unix_ns, self.rank, self.host);
            let recording =
                Identity::Hashed(format!("{:x}", self.hash ^ stable_hash(&[facts.as_bytes()])));
            self.pieces.push(Piece::new(recording, first, Some(0), last.abs_diff(first)));
        }
        let Some(window) = self.window else { return };
        for piece in &mut self.pieces {
            piece.clip(window);
        }
    }

    fn begin_piece(&mut self, pid: &str, identity: &Process, zero_ns: i64, from_ns: u64) {
        let start = i64::try_from(identity.start_unix_ns).ok().filter(|&ns| ns > 0);
        self.anchor_unix_ns = self.anchor_unix_ns.or(start.and_then(|ns| ns.checked_sub(zero_ns)));
        self.origin = Some(self.origin.map_or(zero_ns, |known| known.min(zero_ns)));
        self.rank = self.rank.or(identity.rank);
        self.latest_pieces.insert(pid.to_owned(), self.pieces.len());
        let recording = Identity::Own(identity.clone());
        self.pieces.push(Piece::new(recording, zero_ns, Some(from_ns), 0));
    }

    /// Notes that the latest piece of a process lasts at least until `times` end.
    fn reach(&mut self, piece: Option<usize>, times: (i64, i64)) {
        self.extent = Some(self.extent.map_or(times, |known| spanning(known, times)));
        if let Some(piece) = piece.map(|index| &mut self.pieces[index]) {
            let from = piece.zero_ns.saturating_add_unsigned(piece.from_ns.unwrap_or(0));
            piece.length_ns = piece.length_ns.max(times.1.max(from).abs_diff(from));
            piece.first_end = Some(times.1.min(piece.first_end.unwrap_or(times.1)));
        }
    }

    fn note_loss(&mut self, piece: Option<usize>) {
        if let Some(index) = piece {
            self.pieces[index].has_lost_events = true;
        }
    }

    /// Ends a piece. GPU work may seem to last a little longer, and the next part must not seem to overlap this one.
    fn end_piece(&mut self, piece: Option<usize>, time: i64) {
        if let Some(index) = piece {
            self.pieces[index].length_ns = 0;
        }
        self.reach(piece, (time, time));
    }

    /// The process of its first recording, if opscope made that. A recording of samples counts only if it is alone.
    pub fn process(&self) -> Option<&Process> {
        let is_of_samples =
            |piece: &&Piece| matches!(&piece.recording, Identity::Own(it) if it.pid == 0);
        let first = self.pieces.iter().find(|piece| !is_of_samples(piece)).or(self.pieces.first());
        match &first?.recording {
            Identity::Own(process) if !self.is_merged => Some(process),
            _ => None,
        }
    }

    pub fn has_content(&self) -> bool {
        self.events > 0 || !self.pieces.is_empty()
    }

    /// Whether it is one of opscope's traces as the runtime wrote it.
    pub fn is_as_recorded(&self) -> bool {
        self.process().is_some() && !self.is_report && self.window.is_none()
    }

    /// The time in the file from which `--from` counts.
    pub fn origin(&self) -> i64 {
        self.origin.or(self.extent.map(|(first, _)| first)).unwrap_or(0)
    }

    /// The wall-clock time of its origin.
    pub fn origin_unix_ns(&self) -> Option<i64> {
        tools::unix_ns(self.origin(), self.anchor_unix_ns)
    }

    /// From its origin to its last event, by the wall clock.
    pub fn extent_unix_ns(&self) -> Option<(i64, i64)> {
        let start = self.origin_unix_ns()?;
        Some((start, start.saturating_add(self.extent?.1.saturating_sub(self.origin()))))
    }
}

impl Visitor for Survey {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let (pid, name) = (text(event.pid), text(event.name));
        let piece = self.latest_pieces.get(&*pid).copied();
        self.events += 1;
        self.is_past_windows = self.is_past_windows || !is_window(event);
        if text(event.cat) == tools::CRITICAL_PATH {
            return Ok(());
        }
        if event.phase == Phase::Instant && name == "events lost" {
            self.note_loss(piece);
        }
        if event.phase != Phase::Metadata {
            let end = event.end.unwrap_or(event.time);
            if event.ts.is_some() {
                self.reach(piece, (event.time, end));
            }
            if self.origin.is_none() {
                let (tid, times) = (text(event.tid), [event.time, end].map(i64::to_le_bytes));
                let parts = [name.as_bytes(), pid.as_bytes(), tid.as_bytes(), times.as_flattened()];
                self.hash = self.hash.wrapping_add(stable_hash(&parts));
                if !self.pids.contains(&*pid) && self.pids.len() < limits::NAMES {
                    self.pids.insert(pid.into_owned());
                }
            }
            return Ok(());
        }
        match &*name {
            "opscope" => {
                let start = own_json::start(event)?;
                self.begin_piece(&pid, &start.identity, start.zero, start.from_ns);
            }
            "opscope_end" => self.end_piece(piece, event.time),
            "opscope_merge" => {
                own_json::check_version(event)?;
                self.is_merged = true;
                self.origin = Some(0);
                self.anchor_unix_ns = text(event.arg("start_unix_ns")).parse().ok();
            }
            "opscope_window" if !self.is_past_windows => {
                let (window, origin) = exported_window(event);
                self.window = Some(window.within(self.window.unwrap_or(Window::ALL)));
                self.origin = Some(origin);
            }
            _ => return Ok(()),
        }
        let others =
            event.arg("others").and_then(|it| serde_json::from_str::<Vec<Piece>>(it.0).ok());
        self.pieces.extend(others.unwrap_or_default());
        Ok(())
    }

    fn member(&mut self, key: &str, value: &str) {
        self.has_members = true;
        self.anchor_unix_ns = tools::anchor_unix_ns(key, value).or(self.anchor_unix_ns);
        self.rank = tools::pytorch_rank(key, value).or(self.rank);
        if key == "host_name" {
            self.host = serde_json::from_str(value).ok();
        }
    }

    fn has_enough(&self) -> bool {
        match self.depth {
            // An exported window says so before its recording's first event.
            Depth::FirstEvent => self.events > u64::from(self.window.is_some()),
            Depth::Start => self.is_as_recorded(),
            Depth::Whole => false,
        }
    }
}

impl Sink for Survey {
    #[inline]
    fn record(&mut self, record: &Record<'_>) {
        let piece = self.pieces.len().checked_sub(1);
        let zero = self.pieces.last().map_or(0, |piece| piece.zero_ns);
        let time = |ticks| zero.saturating_add_unsigned(self.timeline.ns(ticks));
        match record {
            Record::Span(span) => self.reach(piece, (zero, time(span.end))),
            Record::Loss { .. } => self.note_loss(piece),
            Record::Clock(segment) => self.timeline.add(*segment),
            Record::End(end) => self.end_piece(piece, time(end.time)),
            Record::Start(start) => {
                let unix_ns = start.process.start_unix_ns as i64;
                let zero = unix_ns.saturating_sub(self.anchor_unix_ns.unwrap_or(unix_ns)).max(0);
                self.begin_piece("", &start.process, zero, start.from_ns);
                self.timeline = Timeline::default();
            }
            _ => {}
        }
    }
}
