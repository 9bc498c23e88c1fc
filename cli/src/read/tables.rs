//! What records refer to by number: recordings, processes, tracks and labels. Also what the files say of each.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opscope_format::clock::Rate;
use opscope_format::names::{Catalog, IdMap, Name, ROOT};
use opscope_format::record::{self, Dictionary, Kind};
use opscope_format::report::{self, Lost, Report};

use super::limits;
use super::names::Names;
use super::record::{Drawn, Role, Window};
use super::warning::{Counted, Warning};

/// The ids of the names that a reader adds count up from here. A native trace's own count up from 1.
const FIRST_ADDED_NAME: u32 = 1 << 31;
/// Stands for all the paths that a trace uses and does not define.
const UNDEFINED_PATH: u32 = u32::MAX;

#[derive(Default)]
pub struct Tables {
    pub recordings: Vec<Recording>,
    pub processes: Vec<Process>,
    pub tracks: Vec<Track>,
    pub labels: IndexSet<Label, RandomState>,
    /// The time from which `--from` would count if these were the only inputs.
    pub origin: Option<i64>,
    /// The wall clock at the timeline's zero, where that is known.
    pub zero_unix_ns: Option<i64>,
    /// In a drawing: the number of the event that ends each span, by that of the event that begins it.
    pub end_events: IdMap<u32, u32>,
    pub warnings: Vec<Warning>,
    pub counts: BTreeMap<Counted, u64>,
}

/// Spans that share a dictionary of names and paths. They are either the parts of one of opscope's recordings that follow
/// each other without a gap, or all the spans to which an importer has given paths.
pub struct Recording {
    /// `None` for an importer's.
    pub identity: Option<report::Process>,
    pub process: u32,
    /// The first recording that has this identity.
    pub first: u32,
    pub dictionary: Dictionary,
    added_names: Names,
    /// Whether the times of its host spans are the clock's ticks. Sums of ticks equal the live report's exactly.
    pub keeps_ticks: bool,
    /// When the program began to record, and when the first of these parts began.
    pub zero: i64,
    pub from: i64,
    /// When the last part ended, if it did. `reached` is the latest end of any span.
    pub end: Option<i64>,
    pub reached: i64,
    /// Only the spans that overlap this are wanted.
    pub window: Window,
    pub parts: usize,
    pub unended_parts: u64,
    /// The sums of what the parts that have ended lost, and the events that the present part has lost so far.
    pub lost: Lost,
    pub lost_in_part: u64,
    /// The rate at which the live report turned ticks into nanoseconds.
    pub rate: Option<Rate>,
    /// The reports that the parts end with.
    pub reports: Vec<Report>,
    /// The latest stored memory section, with its time.
    pub memory: Option<(i64, report::Memory)>,
}

impl Recording {
    pub fn new(process: u32, first: u32, zero: i64, window: Window) -> Self {
        Self {
            identity: None,
            process,
            first,
            dictionary: Dictionary::default(),
            added_names: Names::default(),
            keeps_ticks: false,
            zero,
            from: zero,
            end: None,
            reached: i64::MIN,
            window,
            parts: 0,
            unended_parts: 0,
            lost: Lost::default(),
            lost_in_part: 0,
            rate: None,
            reports: Vec::new(),
            memory: None,
        }
    }

    /// Gives a name an id in the dictionary.
    #[inline]
    pub fn name_id(&mut self, name: Name<'_>, is_ambiguous: bool) -> Result<u32> {
        let known = self.added_names.count();
        let index = match (name.module, name.variant) {
            (None, None) => self.added_names.id(name.domain, name.name)?,
            // No plain name has a domain that begins with NUL, unless it is made to.
            other => self.added_names.id(&format!("\0{other:?}{}", name.domain), name.name)?,
        };
        let id = FIRST_ADDED_NAME + index;
        if index == known {
            self.dictionary.learn(&record::Record::Name { id, name, is_ambiguous });
        }
        Ok(id)
    }

    /// As [`Self::name_id`], for a name that borrows from the dictionary.
    pub fn derived_name(&mut self, id: u32, change: impl FnOnce(&mut OwnedName)) -> Result<u32> {
        let mut name = OwnedName::of(self.dictionary.name(id));
        change(&mut name);
        self.name_id(name.borrowed(), false)
    }

    /// The ids that [`Self::name_id`] has given.
    pub fn added_names(&self) -> std::ops::Range<u32> {
        FIRST_ADDED_NAME..FIRST_ADDED_NAME + self.added_names.count()
    }

    /// The time that a span's record has for this tick of a native trace.
    #[inline]
    pub fn span_time(&self, ticks: u64) -> i64 {
        if self.keeps_ticks { i64::MIN.wrapping_add_unsigned(ticks) } else { self.ns(ticks) }
    }

    /// Where a tick lies on the timeline.
    #[inline]
    pub fn ns(&self, ticks: u64) -> i64 {
        self.zero.saturating_add_unsigned(self.dictionary.timeline.ns(ticks))
    }

    /// Where a time of a host span lies on the timeline.
    pub fn on_timeline(&self, time: i64) -> i64 {
        if self.keeps_ticks { self.ns(time.abs_diff(i64::MIN)) } else { time }
    }

    /// The rate that turns its spans' durations into nanoseconds.
    pub fn span_rate(&self) -> Rate {
        let measured = self.rate.unwrap_or(self.dictionary.timeline.last().rate);
        if self.keeps_ticks { measured } else { Rate::ONE }
    }

    /// The time outside which nothing counts. A span may have begun before a later part did, but the spans that it had
    /// inside it then are in another file.
    pub fn bounds(&self) -> Window {
        let from = if self.from > self.zero { self.from } else { i64::MIN };
        Window { from, to: i64::MAX }.within(self.window)
    }

    /// The time that it covers.
    pub fn extent(&self) -> (i64, i64) {
        self.window.clip(self.from, self.end.unwrap_or(self.reached))
    }

    pub fn length_ns(&self) -> u64 {
        self.extent().1.abs_diff(self.extent().0)
    }

    /// Whether every part ends with its report.
    pub fn has_reports(&self) -> bool {
        self.parts > 0 && self.reports.len() == self.parts
    }

    /// Whether the stored reports need nothing from the events.
    pub fn has_final_reports(&self) -> bool {
        self.has_reports() && !self.is_unfinished()
    }

    /// Whether its last report is from a black box, because its process was killed or was still running.
    pub fn is_unfinished(&self) -> bool {
        self.reports.last().is_some_and(|report| report.unfinished)
    }
}

pub struct OwnedName {
    pub domain: String,
    pub name: String,
    pub module: Option<String>,
    pub variant: Option<String>,
}

impl OwnedName {
    pub fn of(name: Name<'_>) -> Self {
        let [module, variant] = [name.module, name.variant].map(|it| it.map(str::to_owned));
        Self { domain: name.domain.to_owned(), name: name.name.to_owned(), module, variant }
    }

    pub fn borrowed(&self) -> Name<'_> {
        let (module, variant) = (self.module.as_deref(), self.variant.as_deref());
        Name { domain: &self.domain, name: &self.name, module, variant }
    }
}

#[derive(Default)]
pub struct Process {
    /// As the file spells it.
    pub id: String,
    /// Processes and threads have distinct ids only within one namespace.
    pub namespace: u32,
    pub name: Option<String>,
    /// What a viewer shows beside the name.
    pub labels: Option<String>,
    pub rank: Option<u32>,
    /// Its latest recording, if opscope recorded it.
    pub recording: Option<u32>,
    /// Whether another tool has traced it as well as opscope.
    pub is_shared: bool,
    /// The process that it is part of. Other tools give each device a process id of its own.
    pub whole: u32,
    /// The first and the last time of its events in JSON.
    pub extent: Option<(i64, i64)>,
    tracks: HashMap<Box<str>, u32>,
}

impl Process {
    pub fn has_main_thread(&self) -> bool {
        self.tracks.contains_key(&*self.id)
    }
}

/// A thread as a file has it, which may stand for a GPU's stream. Or else a lane: a track for async slices that do not
/// overlap each other.
#[derive(Clone)]
pub struct Track {
    pub process: u32,
    /// As the file spells it.
    pub id: Box<str>,
    pub name: Option<Box<str>>,
    /// A lane has the id and the name of the thread on which its slices began.
    pub is_lane: bool,
}

impl Track {
    pub fn name_or_id(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }
}

/// The properties that many spans have in common, stored once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label {
    pub recording: u32,
    /// For GPU work, the path that launched it.
    pub path: u32,
    /// The name of its row or its kernel. It differs from the path's name where rows are split, or the tree is full.
    pub name: u32,
    /// How it counts. It is `None` for GPU work, and for what is only drawn.
    pub kind: Option<Kind>,
    pub role: Role,
    pub drawn: Drawn,
    pub is_unfinished: bool,
    /// Whether the code that it came from is known to block until it has ended.
    pub blocks_origin: bool,
    /// For GPU work: the device and the stream.
    pub stream: (u64, u64),
}

impl Label {
    /// For a span that is in no row.
    pub fn uncounted(recording: u32, name: u32, role: Role, drawn: Drawn) -> Self {
        let (is_unfinished, blocks_origin) = (false, false);
        Self {
            recording,
            path: ROOT,
            name,
            kind: None,
            role,
            drawn,
            is_unfinished,
            blocks_origin,
            stream: (0, 0),
        }
    }

    pub fn on_path(recording: u32, path: u32, name: u32, kind: Kind) -> Self {
        let uncounted = Self::uncounted(recording, name, Role::of(kind), Drawn::OnTrack);
        Self { path, kind: Some(kind), blocks_origin: kind == Kind::Bound, ..uncounted }
    }
}

impl Tables {
    pub fn add_process(&mut self, id: &str, namespace: u32) -> u32 {
        let whole = self.processes.len() as u32;
        self.processes.push(Process { id: id.to_owned(), namespace, whole, ..Process::default() });
        whole
    }

    /// The track of a thread, which is added if it is new.
    #[inline]
    pub fn thread(&mut self, process: u32, id: &str) -> Result<u32> {
        let known = &mut self.processes[process as usize].tracks;
        if let Some(&track) = known.get(id) {
            return Ok(track);
        }
        ensure!(
            self.tracks.len() < limits::NAMES,
            "threads are over the limit of {}",
            limits::NAMES
        );
        known.insert(id.into(), self.tracks.len() as u32);
        self.tracks.push(Track { process, id: id.into(), name: None, is_lane: false });
        Ok(self.tracks.len() as u32 - 1)
    }

    pub fn process_of(&self, track: u32) -> &Process {
        &self.processes[self.tracks[track as usize].process as usize]
    }

    #[inline]
    pub fn label_id(&mut self, label: Label) -> u32 {
        self.labels.insert_full(label).0 as u32
    }

    #[inline]
    pub fn label(&self, id: u32) -> &Label {
        &self.labels[id as usize]
    }

    /// The label of a span on a path that the file has defined.
    pub fn on_stored_path(&self, recording: u32, path: u32, kind: Kind) -> Label {
        let name = self.recordings[recording as usize].dictionary.path(path).name;
        let path = if name == 0 && path != ROOT { UNDEFINED_PATH } else { path };
        Label::on_path(recording, path, name, kind)
    }

    pub fn dictionary(&self, label: &Label) -> &Dictionary {
        &self.recordings[label.recording as usize].dictionary
    }

    /// Whether a recording's spans are on their stored paths, and so match its stored report. In a process that another
    /// tool has traced too, they have gone to the importer.
    pub fn uses_own_paths(&self, recording: &Recording) -> bool {
        self.processes.get(recording.process as usize).is_some_and(|process| !process.is_shared)
    }

    pub fn count(&mut self, what: Counted, more: u64) {
        if more > 0 {
            let count = self.counts.entry(what).or_default();
            *count = count.saturating_add(more);
        }
    }

    /// The warnings, and then the counts.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        let counts = std::mem::take(&mut self.counts).into_iter();
        self.warnings
            .drain(..)
            .chain(counts.map(|(what, count)| Warning::Count(what, count)))
            .collect()
    }

    /// Notes that a recording began at `zero` on the timeline, and at `unix_ns` by the wall clock.
    pub fn note_start(&mut self, zero: i64, unix_ns: u64) {
        let unix_ns = i64::try_from(unix_ns).ok().filter(|&ns| ns > 0);
        self.zero_unix_ns = self.zero_unix_ns.or(unix_ns.and_then(|ns| ns.checked_sub(zero)));
        self.note_origin(zero);
    }

    pub fn note_origin(&mut self, time: i64) {
        self.origin = Some(self.origin.map_or(time, |known| known.min(time)));
    }
}
