//! The aggregate results of a recording, and their forms: table, tree, JSON and CSV.

mod all_threads;
mod collected;
mod csv;
mod device_tables;
pub mod editing;
mod estimate;
mod fitting;
mod gpu;
pub mod grid;
pub mod groups;
mod histogram;
mod importance;
mod json;
mod labels;
mod latency;
mod memory;
mod merge;
mod model;
pub mod open;
pub(crate) mod overflow;
mod row;
#[cfg(feature = "samples")]
pub mod sampled;
#[cfg(feature = "samples")]
mod sampled_tables;
pub mod selecting;
pub mod sheet;
mod sort;
mod split;
mod table;
mod tree;
pub mod units;
pub(crate) mod values;

pub use estimate::{Estimate, mark_self, mark_total};
pub use gpu::{Gpu, GpuDevice, Kernel, Launcher};
pub(crate) use json::read_versioned;
pub use json::with_groups;
pub use labels::{cautions, labeller};
pub use latency::Latency;
pub use memory::{Change, DeviceMemory, FailedAllocation, Growth, Holder, Memory};
use merge::merge_by_key;
#[cfg(feature = "recording")]
pub(crate) use merge::merge_cows_by_key;
pub use model::{
    CounterRow, Lost, OpenScope, PathRow, Process, Report, Runs, SlowCall, UnreachedSite,
};
pub use row::{QueueWaits, Row};
pub use sort::{Column, Order, column_names};
pub use table::{all_calls, all_gpu_ns, all_self_ns, sheet_of};

pub use crate::metric::RowMetric;
pub use crate::number::Number;
