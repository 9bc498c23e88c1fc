//! What opscope stores: the records of a recording, the two kinds of trace, the report, and the
//! files of a live folder.
//!
//! This crate has no threads and no globals, and records nothing. The runtime writes through it,
//! and the `opscope` command reads through it.
//!
//! The files are stable: see `docs/formats.md`. The Rust interface is stable only where the manual
//! shows it through the `opscope` crate, which is why that crate pins this one's exact version.

// Each layer uses only those below it.
pub mod folder;

pub mod live;

pub mod chrome;
#[cfg(feature = "recording")]
pub mod native;

pub mod totals;

pub mod record;

pub mod measure;
pub mod report;

pub mod backports;
pub mod buckets;
pub mod clock;
mod error;
pub mod extension;
pub mod filter;
pub mod limits;
pub mod metric;
pub mod names;
mod number;
mod terminal;
pub mod text;

pub use error::Error;
pub use number::Number;
pub use report::Report;
