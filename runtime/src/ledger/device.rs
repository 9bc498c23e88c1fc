//! The names of devices in a trace.

use crate::catalog::{Name, NameId, Table, names};
use crate::device::Device;

/// The trace's category for memory.
pub(super) const DOMAIN: &str = "memory";

impl Device {
    /// Its name, interned.
    #[inline]
    pub(super) fn name(self) -> NameId {
        static NAMES: Table<NameId> = Table::new();
        let index = match self {
            Self::Host => 0,
            Self::Pinned => 1,
            Self::Cuda(ordinal) => 2 + 2 * u32::from(ordinal),
            Self::Gpu(number) => 3 + 2 * u32::from(number),
        };
        let intern = || names::constant(Name::plain(DOMAIN, &self.to_string()));
        *NAMES.get(index).unwrap_or_else(|| NAMES.insert(index, intern()))
    }
}
