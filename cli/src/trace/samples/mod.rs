//! Stack samples and switches, joined to the spans that they fell in.
//!
//! - `store` holds each thread's samples and pauses. `claims` gives each to the span whose self time it is in.
//! - `sums` adds them up by owner, and `figures` puts the sums into a report. `rates` says which rows get a rate on a core.
//! - `functions` and `stacks` make the lists and the trees of functions, by the rules in `libraries`.

mod claims;
mod figures;
mod functions;
mod libraries;
mod rates;
mod stacks;
mod store;
mod sums;

pub use claims::{Claimant, Owner};
pub use figures::{Figures, row_samples};
pub use store::{Pause, SampledThread, Samples};
pub use sums::{Holder, Sums, sleep_kind};
