//! What opscope stores: the records of a recording, the two kinds of trace, the report, and the
//! files of a live folder.
//!
//! This crate has no threads and no globals, and records nothing. The runtime writes through it,
//! and the `opscope` command reads through it.
//!
//! The files are stable: see `docs/formats.md`. The Rust interface is stable only where the manual
//! shows it through the `opscope` crate, which is why that crate pins this one's exact version.

// A report has parts that only a recording fills.
#![cfg_attr(not(feature = "recording"), allow(dead_code, unused_imports))]

// Each layer uses only those below it.
#[cfg(feature = "recording")]
pub mod folder;

#[cfg(feature = "recording")]
pub mod live;

#[cfg(feature = "recording")]
pub mod chrome;
#[cfg(feature = "recording")]
pub mod native;

#[cfg(feature = "recording")]
pub mod totals;

#[cfg(feature = "recording")]
pub mod record;

#[cfg(feature = "report")]
pub mod measure;
#[cfg(feature = "report")]
pub mod report;

#[cfg(feature = "recording")]
pub mod clock;
#[cfg(feature = "report")]
pub mod extension;
#[cfg(feature = "report")]
pub mod filter;

#[cfg(feature = "report")]
pub mod backports;
#[cfg(feature = "report")]
pub mod buckets;
#[cfg(feature = "report")]
pub mod limits;
#[cfg(feature = "report")]
pub mod metric;
#[cfg(feature = "report")]
pub mod names;
#[cfg(feature = "report")]
pub mod sorting;
#[cfg(feature = "report")]
mod terminal;
#[cfg(feature = "report")]
pub mod text;

mod error;
mod number;
mod vocabulary;

pub use error::Error;
pub use number::Number;
#[cfg(feature = "report")]
pub use report::Report;
pub use vocabulary::{MarkerScope, TraceForm, Value};
