//! Remembers what a stream of records has defined.

use super::Record;
use crate::clock::Timeline;
use crate::limits::PATH_DEPTH;
use crate::names::{Catalog, IdMap, Name, OWN_DOMAIN, Path, ROOT};
use crate::text;

/// Stands for a name that a damaged or hand-made file uses and does not define.
const UNDEFINED: Name<'static> = Name::plain(OWN_DOMAIN, "[undefined]");

#[derive(Debug)]
struct OwnedName {
    domain: Box<str>,
    name: Box<str>,
    module: Option<Box<str>>,
    variant: Option<Box<str>>,
    is_ambiguous: bool,
}

/// The names, paths and clock of one recording. The first definition of an id stands.
#[derive(Debug, Default)]
pub struct Dictionary {
    names: IdMap<u32, OwnedName>,
    /// Each path, with its depth.
    paths: IdMap<u32, (Path, u16)>,
    /// The map from ticks to nanoseconds.
    pub timeline: Timeline,
}

impl Dictionary {
    /// Takes note of a record if it is a definition, and ignores any other.
    pub fn learn(&mut self, record: &Record<'_>) {
        match *record {
            Record::Clock(segment) => self.timeline.add(segment),
            Record::Name { id, name, is_ambiguous } => {
                self.names.entry(id).or_insert_with(|| OwnedName {
                    domain: name.domain.into(),
                    name: name.name.into(),
                    module: name.module.map(Box::from),
                    variant: name.variant.map(Box::from),
                    is_ambiguous,
                });
            }
            Record::Path(id, path) if id != ROOT => {
                // A path whose parent is undefined, too deep or has no smaller id is put under the root. So every walk
                // up the tree is short and ends, whatever the file says.
                let above = self.paths.get(&path.parent).map(|&(_, steps)| steps);
                let entry = match above.filter(|&steps| path.parent < id && steps < PATH_DEPTH) {
                    Some(steps) => (path, steps + 1),
                    None => (Path { parent: ROOT, ..path }, 1),
                };
                self.paths.entry(id).or_insert(entry);
            }
            _ => {}
        }
    }

    /// The record that defines a name.
    pub fn name_record(&self, id: u32) -> Record<'_> {
        let is_ambiguous = self.names.get(&id).is_some_and(|name| name.is_ambiguous);
        Record::Name { id, name: self.name(id), is_ambiguous }
    }

    /// The name, with its module if another row has that name too.
    pub fn shown(&self, id: u32) -> String {
        match self.names.get(&id) {
            Some(OwnedName { name, module: Some(module), is_ambiguous: true, .. }) => {
                text::with_module(name, module)
            }
            _ => self.name(id).name.to_owned(),
        }
    }
}

impl Catalog for Dictionary {
    fn name(&self, id: u32) -> Name<'_> {
        self.names.get(&id).map_or(UNDEFINED, |name| Name {
            domain: &name.domain,
            name: &name.name,
            module: name.module.as_deref(),
            variant: name.variant.as_deref(),
        })
    }

    fn path(&self, id: u32) -> Path {
        self.paths.get(&id).map(|&(path, _)| path).unwrap_or_default()
    }
}
