//! The life of a recording: configuration, start, control and every way of ending.

mod config;
mod control;
mod empty;
mod options;
mod plan;
mod schedule;

#[cfg(recording)]
mod devices;
#[cfg(recording)]
mod end_signals;
#[cfg(recording)]
mod endings;
#[cfg(recording)]
mod environment;
#[cfg(recording)]
mod folder;
#[cfg(recording)]
mod lifecycle;
#[cfg(recording)]
mod period;
#[cfg(recording)]
mod periodic;
#[cfg(recording)]
mod recording_in_use;
#[cfg(recording)]
mod report_file;
#[cfg(recording)]
mod reports;
#[cfg(recording)]
mod requests;
#[cfg(recording)]
mod running;
#[cfg(recording)]
mod snapshot;
#[cfg(recording)]
mod traces;

pub use config::{Config, counting_workers};
pub use control::{Profiler, begin_trace, dump, end_trace, report, switch_trace, take_report};
pub use options::{parse_switch, parse_time, set_option};
#[cfg(recording)]
pub(crate) use {
    devices::driver_usage,
    endings::{finish_now, watch_forks},
    environment::keep_working_directory,
    lifecycle::{become_worker, first_use, may_record, start_from_environment},
    recording_in_use::RecordingInUse,
    requests::{add_warning, failure_of_last_finish, memory, note_child, pause, resume, step},
    schedule::Stepper,
};
