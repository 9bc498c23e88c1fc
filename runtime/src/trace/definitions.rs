//! Puts the names, paths and clock segments that a record needs before it, once in each file.

use std::collections::HashMap;

use opscope_format::names::Catalog as _;
use opscope_format::record::{Record, Sink, Span};

use super::calibration::Calibration;
use crate::catalog::{Interned, NameId, PathId, names, sites};

pub(super) struct Definitions {
    pub(super) calibration: Calibration,
    /// By id: whether the current file has the definition.
    names: Vec<bool>,
    paths: Vec<bool>,
    /// For each (domain, name): the first module seen, and whether there has been another.
    modules: HashMap<(&'static str, &'static str), (Option<&'static str>, bool)>,
    /// The last name that `modules` has taken in.
    surveyed: NameId,
}

/// Marks an id as defined, and says whether it was not before.
fn is_new(defined: &mut Vec<bool>, id: u32) -> bool {
    defined.resize(defined.len().max(id as usize + 1), false);
    !std::mem::replace(&mut defined[id as usize], true)
}

impl Definitions {
    pub(super) fn new(calibration: Calibration) -> Self {
        let (names, paths, modules) = Default::default();
        Self { calibration, names, paths, modules, surveyed: NameId::NONE }
    }

    /// To be called after a new file's start record.
    pub(super) fn begin_file(&mut self, sink: &mut dyn Sink) {
        // Zero stands for no name, and for the root.
        (self.names, self.paths) = (vec![true], vec![true]);
        self.calibration.segments().for_each(|&segment| sink.record(&Record::Clock(segment)));
    }

    /// For a span's thread, path and times.
    #[inline(always)]
    pub(super) fn before_span(&mut self, span: &Span<'_>, sink: &mut dyn Sink) {
        self.time(span.end, sink);
        self.name(span.thread.name, sink);
        self.path(span.path, sink);
    }

    pub(super) fn before(&mut self, record: &Record<'_>, sink: &mut dyn Sink) {
        let (thread, name, time) = match *record {
            Record::Span(span) => {
                let queued = span.details.and_then(|details| details.queued);
                self.name(queued.map_or(0, |queued| queued.pusher.name), sink);
                return self.before_span(&span, sink);
            }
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
        self.calibration.reach(ticks, |segment| sink.record(&Record::Clock(segment)));
    }

    #[inline(always)]
    fn name(&mut self, id: u32, sink: &mut dyn Sink) {
        if self.names.get(id as usize) != Some(&true) {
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
        is_new(&mut self.names, id);
        let name = NameId(id).get();
        let is_ambiguous = name.module.is_some() && self.is_ambiguous(name.domain, name.name);
        sink.record(&Record::Name { id, name: Interned.name(id), is_ambiguous });
    }

    #[cold]
    fn define_path(&mut self, id: u32, sink: &mut dyn Sink) {
        let ancestry = PathId(id).ancestry().map(|path| path.0);
        let new = Vec::from_iter(ancestry.take_while(|&id| is_new(&mut self.paths, id)));
        for id in new.into_iter().rev() {
            let path = Interned.path(id);
            self.name(path.name, sink);
            sink.record(&Record::Path(id, path));
        }
    }

    fn is_ambiguous(&mut self, domain: &'static str, name: &'static str) -> bool {
        if self.surveyed == NameId::NONE {
            // A definition cannot change once written, so sites not yet reached count too.
            sites::listed().filter(|site| site.is_scope()).for_each(|site| _ = site.intern());
        }
        for id in names::after(self.surveyed) {
            let other = id.get();
            let seen =
                self.modules.entry((other.domain, other.name)).or_insert((other.module, false));
            seen.1 |= seen.0 != other.module;
            self.surveyed = id;
        }
        self.modules.get(&(domain, name)).is_some_and(|&(_, collides)| collides)
    }
}
