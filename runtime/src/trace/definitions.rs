//! Puts the names, paths and clock segments that a record needs before it, once in each file.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState as QualityState;
use opscope_format::clock::Segment;
use opscope_format::live::layout::Entry;
use opscope_format::names::Catalog as _;
use opscope_format::record::{Record, Sink, Span};

use super::calibration::Calibration;
use crate::catalog::{Name, NameId, PathId, names, sites};
use crate::record::Recording;
use crate::record::clock::Clock;

pub(super) struct Definitions {
    pub(super) calibration: Calibration,
    recording: Arc<Recording>,
    /// The names that the current file has, and the one that was asked for last.
    names: HashSet<u32, QualityState>,
    last_name: u32,
    /// For each path's id: whether the current file has defined it.
    paths: Vec<bool>,
    /// For each (domain, name): the first module seen, and whether there has been another. All texts are stored as
    /// hashes.
    modules: HashMap<u64, (u64, bool), QualityState>,
    /// How far `modules` has got: the last process-wide name that it includes, and the number of the recording's
    /// own names.
    surveyed: (NameId, usize),
}

/// Marks an id as defined, and says whether it was not before.
fn is_new(defined: &mut Vec<bool>, id: u32) -> bool {
    defined.resize(defined.len().max(id as usize + 1), false);
    !std::mem::replace(&mut defined[id as usize], true)
}

fn note_segment(recording: &Recording, Segment { from, rate }: Segment) {
    let entry = Entry::Clock { ticks: from.ticks, ns: from.ns, rate: rate.0 };
    recording.black_box.iter().for_each(|it| it.note(&entry));
}

impl Definitions {
    pub(super) fn new(recording: &Arc<Recording>) -> Self {
        let calibration =
            Calibration::new(recording.start, !matches!(recording.clock, Clock::Counter));
        calibration.segments().for_each(|&segment| note_segment(recording, segment));
        let (recording, (names, paths, modules)) = (Arc::clone(recording), Default::default());
        Self {
            calibration,
            recording,
            names,
            last_name: 0,
            paths,
            modules,
            surveyed: (NameId::NONE, 0),
        }
    }

    /// To be called after a new file's start record.
    pub(super) fn begin_file(&mut self, sink: &mut dyn Sink) {
        // Zero stands for no name, and for the root.
        (self.names, self.last_name, self.paths) = ([0].into_iter().collect(), 0, vec![true]);
        self.calibration.segments().for_each(|&segment| sink.record(&Record::Clock(segment)));
    }

    /// Defines the threads' names, the path and the clock segments that a span needs.
    #[inline(always)]
    pub(super) fn before_span(&mut self, span: &Span<'_>, sink: &mut dyn Sink) {
        if let Some(queued) = span.details.and_then(|details| details.queued.as_ref()) {
            self.name(queued.pusher.name, sink);
        }
        self.time(span.end, sink);
        self.name(span.thread.name, sink);
        self.path(span.path, sink);
    }

    pub(super) fn before(&mut self, record: &Record<'_>, sink: &mut dyn Sink) {
        let (thread, name, time) = match *record {
            Record::Span(span) => return self.before_span(&span, sink),
            Record::Gpu(work) => {
                self.path(work.owner, sink);
                let (thread, time) = work.launch.unwrap_or_default();
                (thread, work.name, time)
            }
            Record::Marker(marker) => (marker.thread, marker.name, marker.time),
            Record::Counter(counter) => (counter.thread, counter.name, counter.time),
            Record::Memory(memory) => (memory.thread, memory.device, memory.time),
            Record::Loss { time, .. } => return self.time(time, sink),
            Record::End(end) => return self.time(end.time, sink),
            _ => return,
        };
        self.time(time, sink);
        self.name(thread.name, sink);
        self.name(name, sink);
    }

    #[inline(always)]
    pub(super) fn time(&mut self, ticks: u64, sink: &mut dyn Sink) {
        self.calibration.reach(
            ticks,
            || self.recording.anchor(),
            |segment| {
                note_segment(&self.recording, segment);
                sink.record(&Record::Clock(segment));
            },
        );
    }

    #[inline(always)]
    fn name(&mut self, id: u32, sink: &mut dyn Sink) {
        if std::mem::replace(&mut self.last_name, id) != id && self.names.insert(id) {
            self.define_name(id, sink);
        }
    }

    #[inline(always)]
    fn path(&mut self, id: u32, sink: &mut dyn Sink) {
        if self.paths.get(id as usize) != Some(&true) {
            self.define_path(id, sink);
        }
    }

    #[cold]
    fn define_name(&mut self, id: u32, sink: &mut dyn Sink) {
        let recording = Arc::clone(&self.recording);
        let name = recording.catalog.name(NameId(id));
        let is_ambiguous = name.module.is_some() && self.is_ambiguous(name);
        sink.record(&Record::Name { id, name: recording.catalog.stored().name(id), is_ambiguous });
    }

    #[cold]
    fn define_path(&mut self, id: u32, sink: &mut dyn Sink) {
        let ancestry = self.recording.catalog.ancestry(PathId(id)).map(|path| path.0);
        let new = Vec::from_iter(ancestry.take_while(|&id| is_new(&mut self.paths, id)));
        for id in new.into_iter().rev() {
            let path = self.recording.catalog.stored().path(id);
            self.name(path.name, sink);
            sink.record(&Record::Path(id, path));
        }
    }

    fn is_ambiguous(&mut self, name: Name<'_>) -> bool {
        if self.surveyed.0 == NameId::NONE {
            // A definition cannot change once written, so sites not yet reached count too.
            sites::listed().filter(|site| site.is_scope()).for_each(|site| _ = site.intern());
        }
        let key = |name: Name<'_>| QualityState::default().hash_one((name.domain, name.name));
        let mut survey = |other: Name<'_>| {
            let module = QualityState::default().hash_one(other.module);
            let seen = self.modules.entry(key(other)).or_insert((module, false));
            seen.1 |= seen.0 != module;
        };
        for id in names::after(self.surveyed.0) {
            survey(*id.lasting());
            self.surveyed.0 = id;
        }
        self.surveyed.1 += self.recording.catalog.names_from(self.surveyed.1).map(survey).count();
        self.modules.get(&key(name)).is_some_and(|&(_, collides)| collides)
    }
}
