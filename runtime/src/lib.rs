//! An operator profiler for ML and compute engines, cheap enough to leave on.
//!
//! ```
//! use opscope::{counter, profile_op, profile_scope};
//!
//! #[profile_op(flops = 2 * x.len())]
//! fn dot(x: &[f32], y: &[f32]) -> f32 {
//!     x.iter().zip(y).map(|(x, y)| x * y).sum()
//! }
//!
//! let profiler = opscope::Config::new().start()?;
//! for _ in 0..10 {
//!     profile_scope!("step");
//!     let loss = dot(&[1.0; 64], &[0.5; 64]);
//!     counter!("loss", loss);
//! }
//! println!("{}", profiler.finish()?);
//! # Ok::<(), opscope::Error>(())
//! ```
//!
//! Annotations compile to nothing unless the application turns on the `enable` feature. With it,
//! `OPSCOPE_TRACE=trace.json` or `OPSCOPE_REPORT=-` records a program whose `main` is unchanged.

// Each layer uses only those below it.
#[cfg(feature = "cudarc")]
pub mod cudarc;
pub mod measure;
pub mod memory;
mod objects;
#[cfg(feature = "tracing")]
pub mod tracing;

mod annotate;
mod session;

mod output;
mod trace;

#[cfg(feature = "cuda")]
mod gpu;

mod ledger;

pub mod report;

mod record;

mod vendor;

mod catalog;

mod black_box;

mod room;

mod limits;
mod os;

mod optional_crates;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use annotate::amend::amend;
pub use annotate::async_scope::{AsyncScope, Stretch};
pub use annotate::details::Details;
pub use annotate::future::Profiled;
pub use annotate::scope::{Scope, waiting};
pub use annotate::ticket::{Entered, EnteredAll, Ticket, bind, bind_each};
pub use annotate::values::{Argument, Quantity};
pub use measure::profile_function;
pub use objects::{Counter, Domain, Event, Frame, Marker, Running, Task, Timer};
pub use opscope_format::Error;
pub use opscope_format::chrome::TraceForm;
pub use opscope_format::record::MarkerScope;
pub(crate) use opscope_format::{Number, backports, metric, text};
#[doc = include_str!("annotate/profile_op.md")]
#[cfg(all(feature = "enable", not(opscope_off)))]
pub use opscope_macros::profile_op;
#[doc = include_str!("annotate/profile_op.md")]
#[cfg(not(all(feature = "enable", not(opscope_off))))]
pub use opscope_macros::profile_op_off as profile_op;
pub use record::buffer::OnFull;
pub use report::Report;
pub use session::{
    Config, Profiler, begin_trace, dump, end_trace, is_recording, pause, report, resume, step,
    switch_trace, take_report,
};

/// Whether annotations are compiled in: the `enable` feature is on, and `--cfg opscope_off` is not.
pub const ENABLED: bool = cfg!(all(feature = "enable", not(opscope_off)));
