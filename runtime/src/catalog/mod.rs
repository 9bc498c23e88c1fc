//! Names and paths. The names of sites and objects last as long as the process. All other names,
//! and all paths, belong to one recording's [`Catalog`].

mod collisions;
mod function_name;
pub(crate) mod names;
mod paths;
mod recorded;
pub(crate) mod sites;
mod table;

pub(crate) use names::{Name, NameId, Role};
pub(crate) use opscope_format::filter::Filter;
pub(crate) use opscope_format::names::IdMap;
pub(crate) use paths::PathId;
pub(crate) use recorded::{Budget, Catalog};
pub(crate) use table::Table;

/// Scatters keys that differ in any bits, over 24 bits.
#[inline(always)]
pub(crate) fn spread(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}
