//! From a trace's events to a report.
//!
//! `collect` takes the events one by one, and `finish` makes the report once all are in.
//!
//! - opscope's recordings say which path each span is on. They go to a `replay` as typed records:
//!   straight from a native file, or from JSON through `own_json`.
//! - Other tools' traces, and opscope's older ones, go to `guess`, which works out what stands
//!   under what from the times.
//! - For `opscope explain`, both kinds go to an `execution`, which keeps each span.

mod calls;
mod collect;
mod counters;
pub mod execution;
mod finish;
mod guess;
mod memory;
mod names;
mod native;
mod own_json;
mod recordings;
mod replay;
mod split;

pub use calls::{CallRow, for_each_call};
pub use collect::{Collector, Options};
pub use finish::{warns_of_loss, warns_of_missing_end};
pub use guess::tools::{
    CRITICAL_PATH, anchor_unix_ns, grouped_name, is_bookkeeping, is_named_as_collective,
};
pub use split::for_each_argument;

/// Adds without wrapping.
#[inline]
fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}
