//! Names and paths. Their ids hold for the life of the process, across recordings.

mod filter;
mod function_name;
pub(crate) mod names;
pub(crate) mod paths;
pub(crate) mod sites;
mod table;

pub(crate) use filter::{Filter, prefix_hint};
pub(crate) use names::{Name, NameId, Role};
pub(crate) use paths::PathId;
pub(crate) use table::Table;

/// A map for keys that we make ourselves, which need no defence against chosen collisions.
pub(crate) type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// Scatters keys that differ in any bits, over 24 bits.
#[inline(always)]
pub(crate) fn spread(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}
