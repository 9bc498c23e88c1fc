//! The life of a recording: configuration, start, control and every way of ending.

mod config;
mod control;
mod devices;
mod endings;
mod environment;
mod lease;
mod lifecycle;
mod period;
mod report_file;
mod running;
mod schedule;
mod snapshot;

pub use config::Config;
pub(crate) use control::memory;
pub use control::{
    Profiler, dump, is_recording, pause, report, resume, step, switch_trace, take_report,
};
pub(crate) use devices::driver_usage;
pub(crate) use lease::Lease;
pub(crate) use lifecycle::{first_use, may_record, start_from_environment};
