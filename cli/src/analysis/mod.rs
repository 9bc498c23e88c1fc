//! From a trace's events to a report.
//!
//! `collect` keeps a few bytes of each event. Once all are in, `pairs` joins begins to ends,
//! `sweep` walks the spans in order of time, and `gpu` charges the kernels to their paths.

mod collect;
mod counters;
mod finish;
mod gpu;
mod memory;
mod names;
mod own;
mod pairs;
mod recordings;
mod span;
mod sweep;
mod tree;

pub use collect::Collector;
pub use memory::Series;
