//! Turns spans that do not say which path they are on into records that do.
//!
//! A few bytes of each event are kept. Once all are in, `pairs` joins begins to ends, `gpu` finds what launched each
//! kernel, and `sweep` walks the spans in order of time to give them paths. `tools` has every rule that goes by a
//! tool's own words.

pub mod first_release;
mod gpu;
mod importer;
mod pairs;
mod pending;
mod sweep;
pub mod tools;
mod tree;

pub use importer::Importer;
pub use pending::Place;
