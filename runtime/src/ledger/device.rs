//! The places where memory can be.

use std::fmt;

use crate::catalog::{Name, NameId, Table, names};

/// The trace's category for memory.
pub(super) const DOMAIN: &str = "memory";

/// A kind of memory with addresses of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Ordinary host memory: `host`.
    Host,
    /// Host memory that the CUDA driver has pinned: `pinned`.
    Pinned,
    /// A CUDA device, by its ordinal in this process: `cuda:0`.
    Cuda(u16),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Pinned => f.write_str("pinned"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl Device {
    /// Its name, interned.
    #[inline]
    pub(super) fn name(self) -> NameId {
        static NAMES: Table<NameId> = Table::new();
        let index = match self {
            Self::Host => 0,
            Self::Pinned => 1,
            Self::Cuda(ordinal) => 2 + u32::from(ordinal),
        };
        let intern = || names::constant(Name::plain(DOMAIN, &self.to_string()));
        *NAMES.get(index).unwrap_or_else(|| NAMES.insert(index, intern()))
    }
}
