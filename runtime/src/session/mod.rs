//! The life of a recording: configuration, start, control and every way of ending.

mod config;
mod control;
mod devices;
mod end_signals;
mod endings;
mod environment;
mod folder;
mod lifecycle;
mod options;
mod period;
mod periodic;
mod plan;
mod recording_in_use;
mod report_file;
mod reports;
mod running;
mod schedule;
mod snapshot;
mod traces;

pub use config::{Config, counting_workers};
pub(crate) use control::memory;
pub use control::{
    Profiler, add_warning, begin_trace, dump, end_trace, failure_of_last_finish, is_recording,
    note_child, pause, report, resume, step, switch_trace, take_report,
};
pub(crate) use devices::driver_usage;
pub(crate) use endings::{finish_now, watch_forks};
pub use environment::keep_working_directory;
pub use lifecycle::become_worker;
pub(crate) use lifecycle::{first_use, may_record, start_from_environment};
pub use options::{parse_switch, parse_time, set_option};
pub(crate) use recording_in_use::RecordingInUse;
