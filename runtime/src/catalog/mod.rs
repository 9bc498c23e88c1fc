//! Names and paths. Their ids hold for the life of the process, across recordings.

mod function_name;
pub(crate) mod names;
pub(crate) mod paths;
pub(crate) mod sites;
mod table;

use opscope_format::names as stored;

pub(crate) use names::{Name, NameId, Role};
pub(crate) use opscope_format::filter::{Filter, prefix_hint};
pub(crate) use opscope_format::names::IdMap;
pub(crate) use paths::PathId;
pub(crate) use table::Table;

/// The process's names and paths, as the stored forms look them up.
pub(crate) struct Interned;

impl stored::Catalog for Interned {
    fn name(&self, id: u32) -> stored::Name<'_> {
        let &Name { domain, name, module, variant, .. } = NameId(id).get();
        stored::Name { domain, name, module, variant }
    }

    fn path(&self, id: u32) -> stored::Path {
        let path = PathId(id).get();
        stored::Path { parent: path.parent.0, name: path.row.0 }
    }
}

/// Scatters keys that differ in any bits, over 24 bits.
#[inline(always)]
pub(crate) fn spread(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}
