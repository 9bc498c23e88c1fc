//! Measures one function: warm-up, repeats, and collectors of metrics.
//!
//! ```
//! use opscope::measure::{self, Comparison, Options};
//! use std::hint::black_box;
//!
//! let mut collectors = measure::collectors(["cpu_time", "page_faults", "ipc"])?;
//! let mut table = Comparison::default();
//! for n in [1_000, 100_000] {
//!     let x = vec![1.0_f32; n];
//!     let sum = || black_box(&x).iter().sum::<f32>();
//!     let options = Options::new().name(format!("sum {n}"));
//!     table.push(opscope::profile_function(sum, &mut collectors, &options)?);
//! }
//! println!("{table}");
//! # Ok::<(), opscope::Error>(())
//! ```
//!
//! It is an explicit call, so it works without the `enable` feature. [`Allocations`] and
//! [`GpuTime`] need that, and say so.

mod attach;
mod collector;
mod collector_group;
mod collectors;
mod options;
mod run;

pub use collector::MetricCollector;
#[cfg(feature = "cudarc")]
pub use collectors::CudaEvents;
pub use collectors::{Allocations, GpuTime, PerfCounters, Usage, collectors, metric_names};
pub use opscope_format::measure::{Comparison, Measurement, Metric, Statistics};
pub use options::Options;
pub use run::{profile_function, profile_with_setup};

pub use crate::device::Device;
pub use crate::metric::{Covers, Reading, Unavailable, Value};

/// The metric that every measurement has.
const WALL_TIME: &str = "wall_time";
