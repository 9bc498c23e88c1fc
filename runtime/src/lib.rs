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

// Compiled out, the API keeps its parameters and does nothing with them.
#![cfg_attr(not(recording), allow(dead_code, unused_imports, unused_mut, unused_variables))]

/// The first expression if the recorder is compiled in. Otherwise the second, or nothing.
macro_rules! if_recording {
    ($recording:expr $(, $compiled_out:expr)? $(,)?) => {{
        #[cfg(recording)]
        {
            $recording
        }
        $(#[cfg(not(recording))]
        {
            $compiled_out
        })?
    }};
}

#[doc(hidden)]
#[cfg(feature = "report")]
#[path = "hidden/for_bindings.rs"]
pub mod __bindings;
#[doc(hidden)]
#[path = "hidden/for_macros.rs"]
pub mod __macros;
#[doc(hidden)]
#[cfg(recording)]
#[path = "hidden/for_tests.rs"]
pub mod __tests;

// Each layer uses only those below it.
#[cfg(feature = "wgpu")]
pub mod wgpu;

#[cfg(feature = "cudarc")]
pub mod cudarc;
pub mod gpu;
#[cfg(feature = "report")]
pub mod measure;
pub mod memory;
mod objects;
#[cfg(feature = "tracing")]
pub mod tracing;

mod annotate;
mod steering;

#[cfg(feature = "report")]
mod session;

#[cfg(feature = "report")]
mod output;
#[cfg(recording)]
mod trace;

#[cfg(all(recording, feature = "cuda"))]
mod cuda;

#[cfg(recording)]
mod ledger;

#[cfg(feature = "report")]
pub mod report;

#[cfg(recording)]
mod record;

#[cfg(recording)]
mod vendor;

#[cfg(recording)]
mod catalog;

#[cfg(recording)]
mod black_box;

#[cfg(recording)]
mod room;

#[cfg(feature = "report")]
mod settings;

#[cfg(recording)]
mod limits;
#[cfg(feature = "report")]
mod os;

mod device;

pub use annotate::amend::amend;
pub use annotate::async_scope::{AsyncScope, Stretch};
pub use annotate::details::Details;
pub use annotate::future::Profiled;
pub use annotate::scope::{Scope, waiting};
pub use annotate::ticket::{Entered, EnteredAll, Ticket, bind, bind_each};
pub use annotate::values::{Argument, Quantity};
#[cfg(feature = "report")]
pub use measure::profile_function;
pub use objects::{Counter, Domain, Event, Frame, Marker, Running, Task, Timer};
pub(crate) use opscope_format::Number;
pub use opscope_format::{Error, MarkerScope};
#[cfg(feature = "report")]
pub(crate) use opscope_format::{backports, metric, text};
#[doc = include_str!("annotate/profile_op.md")]
#[cfg(recording)]
pub use opscope_macros::profile_op;
#[doc = include_str!("annotate/profile_op.md")]
#[cfg(not(recording))]
pub use opscope_macros::profile_op_off as profile_op;
pub use steering::{is_recording, pause, resume, step};
#[cfg(feature = "report")]
pub use {
    opscope_format::TraceForm,
    report::Report,
    session::{Config, Profiler, begin_trace, dump, end_trace, report, switch_trace, take_report},
    settings::OnFull,
};

/// Whether annotations are compiled in: the `enable` feature is on, and `--cfg opscope_off` is not.
pub const ENABLED: bool = cfg!(recording);
