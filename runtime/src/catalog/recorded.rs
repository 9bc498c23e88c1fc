//! What one recording has named: its paths, and the names that were made while it ran.
//!
//! Each recording starts with none of its limits used. The catalog is freed once the recording has finished, and
//! each of its threads has ended or has joined another recording.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use foldhash::quality::FixedState as QualityState;
use opscope_format::names as stored;

use super::names::{self, NameLimitsUsed};
use super::paths::Path;
use super::{IdMap, Name, NameId, PathId, Role, Table};
use crate::black_box::BlackBox;
use crate::{limits, os};

/// Added to the index of a recording's own name, which makes it an id that no lasting name has.
const RECORDED: u32 = 1 << 28;

struct OwnedName {
    domain: Box<str>,
    name: Box<str>,
    module: Option<Box<str>>,
    variant: Option<Box<str>>,
    role: Role,
}

/// Which limit a new name counts against.
#[derive(Clone, Copy)]
pub(crate) enum Budget {
    Names,
    Variants,
    /// The variant that stands for those past their limit. There is at most one for each name.
    OverflowVariant,
}

/// One recording's names and paths. They are read without a lock, and added under the lock of `index`.
pub(crate) struct Catalog {
    names: Table<OwnedName>,
    pub(super) paths: Table<Path>,
    pub(super) index: Mutex<Index>,
    /// The recording's black box, which is told of each new name and path.
    pub(super) black_box: Option<Arc<BlackBox>>,
}

#[derive(Default)]
pub(super) struct Index {
    /// The ids, by a hash of the name. If another name has that hash, the key is the next free number.
    names: IdMap<u64, NameId>,
    allowance: NameLimitsUsed,
    variant_bytes: usize,
    pub(super) paths: IdMap<(PathId, NameId), PathId>,
    /// How many paths are under their real callers, and not under an overflow path.
    pub(super) whole_paths: usize,
}

impl Catalog {
    pub(crate) fn new(black_box: Option<Arc<BlackBox>>) -> Self {
        let catalog =
            Self { names: Table::new(), paths: Table::new(), index: Mutex::default(), black_box };
        [PathId::TOO_MANY, PathId::TOO_DEEP].into_iter().for_each(|id| catalog.note_path(id));
        catalog
    }

    /// A name of either kind: lasting, or this recording's.
    #[inline]
    pub(crate) fn name(&self, id: NameId) -> Name<'_> {
        match id.0.checked_sub(RECORDED).and_then(|index| self.names.get(index)) {
            None => *id.lasting(),
            Some(OwnedName { domain, name, module, variant, role }) => Name {
                domain,
                name,
                module: module.as_deref(),
                variant: variant.as_deref(),
                role: *role,
            },
        }
    }

    /// This recording's own names, in order, without the first `skipped`.
    pub(crate) fn names_from(&self, skipped: usize) -> impl Iterator<Item = Name<'_>> {
        let indices = (skipped as u32..).take_while(|&index| self.names.get(index).is_some());
        indices.map(|index| self.name(NameId(RECORDED + index)))
    }

    /// Gives a name an id, unless its budget is spent.
    pub(crate) fn intern(&self, name: Name<'_>, budget: Budget) -> Option<NameId> {
        self.intern_in(&mut os::lock(&self.index), name, budget)
    }

    pub(super) fn intern_in(
        &self,
        index: &mut Index,
        name: Name<'_>,
        budget: Budget,
    ) -> Option<NameId> {
        let key = match self.find(index, &name) {
            Ok(id) => return Some(id),
            Err(free_key) => free_key,
        };
        if let Some(lasting) = names::find(&name) {
            return Some(lasting);
        }
        let fits = match budget {
            Budget::Names => index.allowance.take(&name),
            Budget::Variants => {
                names::take_label(&mut index.variant_bytes, limits::VARIANT_BYTES, &name)
            }
            Budget::OverflowVariant => true,
        };
        let id = fits.then_some(NameId(RECORDED + index.names.len() as u32))?;
        self.black_box.iter().for_each(|it| it.note(&name.to_entry(id)));
        let (module, variant) = (name.module.map(Box::from), name.variant.map(Box::from));
        let (domain, text, role) = (name.domain.into(), name.name.into(), name.role);
        self.names.insert(id.0 - RECORDED, OwnedName { domain, name: text, module, variant, role });
        index.names.insert(key, id);
        Some(id)
    }

    /// The id by which this recording first knew the name. A site may be reached, and make a lasting
    /// name, after the same text has come as a run-time name. The two must still be one row.
    pub(super) fn first_id(&self, id: NameId) -> NameId {
        let is_lasting = id.0 < RECORDED;
        is_lasting
            .then(|| self.find(&os::lock(&self.index), id.lasting()).ok())
            .flatten()
            .unwrap_or(id)
    }

    /// The id of one of this recording's own names, or else the key that it would have.
    fn find(&self, index: &Index, name: &Name<'_>) -> Result<NameId, u64> {
        let mut key = QualityState::default().hash_one(name);
        loop {
            match index.names.get(&key) {
                None => return Err(key),
                Some(&id) if self.name(id) == *name => return Ok(id),
                Some(_) => key = key.wrapping_add(1),
            }
        }
    }

    /// The catalog behind the trait by which `opscope_format` looks up ids.
    pub(crate) fn stored(&self) -> Stored<'_> {
        Stored(self)
    }
}

pub(crate) struct Stored<'a>(&'a Catalog);

impl stored::Catalog for Stored<'_> {
    fn name(&self, id: u32) -> stored::Name<'_> {
        let Name { domain, name, module, variant, .. } = self.0.name(NameId(id));
        stored::Name { domain, name, module, variant }
    }

    fn path(&self, id: u32) -> stored::Path {
        let path = self.0.path(PathId(id));
        stored::Path { parent: path.parent.0, name: path.row.0 }
    }
}
