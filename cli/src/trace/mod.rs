//! The one model of a trace, which every command uses.
//!
//! - `inputs` decides which recordings are read, and puts them on one timeline.
//! - `builder` takes their records. `nesting` then gives each span its self time, and `parents` its parent.
//! - `samples` gives each stack sample to the span that it fell in.
//! - The result is a [`Trace`]: sums for a report, or a table of calls for `explain` and the exports.

mod arrows;
mod builder;
mod call;
mod counters;
mod duplicates;
mod inputs;
mod lifetimes;
mod load;
mod memory;
mod model;
mod moment;
mod nesting;
mod parents;
mod periodic;
mod profile;
pub mod ranks;
mod report;
pub mod samples;
mod sums;
mod tally;
mod within;

pub use arrows::{Arrow, arrows_within};
pub use call::{Call, SHARED_ORIGIN};
pub use inputs::{Inputs, Needs};
pub use load::Analysis;
pub use model::{Chart, ChartKind, Point, Trace};
pub use moment::{WindowOptions, seconds, time_of_day};
pub use profile::{Profile, Series, unify_module_names};
pub use within::Pattern;
