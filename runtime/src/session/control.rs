//! The calls that steer the running recording, from any thread.

use std::path::{Path, PathBuf};

#[cfg(not(recording))]
use super::empty::{COMPILED_OUT, empty_report, hint_compiled_out};
#[cfg(recording)]
use super::{
    lifecycle,
    requests::{finish, snapshot, with_session},
    running::Session,
};
use crate::{Config, Error, Report};

/// A running recording. Dropping it finishes the recording, and so does the end of the process.
#[derive(Debug)]
#[must_use = "dropping the profiler finishes the recording"]
#[non_exhaustive]
pub struct Profiler {
    /// None once it has been finished.
    #[cfg(recording)]
    epoch: Option<crate::record::mode::Epoch>,
}

impl Profiler {
    pub(super) fn start(config: &Config) -> Result<Self, Error> {
        if_recording!(
            Ok(Self { epoch: Some(lifecycle::start(config)?) }),
            super::plan::Plan::new(config).and_then(|_| hint_compiled_out()).map(|()| Self {})
        )
    }

    /// The file that the trace is going to, with its placeholders filled in and any suffix.
    pub fn trace_path(&self) -> Option<PathBuf> {
        if_recording!(
            with_session(|it| it.filter(|it| Some(it.recording.epoch) == self.epoch)?.trace_path()),
            None
        )
    }

    /// Ends the recording, completes its files and gives its report.
    ///
    /// # Errors
    /// If the trace or the report could not be written. [`report`] then still gives the report.
    pub fn finish(mut self) -> Result<Report, Error> {
        if_recording!(
            finish(self.epoch.take().ok_or(Error::NoRecording)?),
            Ok(empty_report(COMPILED_OUT))
        )
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        #[cfg(recording)]
        if let Some(Err(error)) = self.epoch.map(finish) {
            crate::os::say(error);
        }
    }
}

/// Writes every event that has ended to the trace, and brings the report file up to date. The
/// recording goes on.
///
/// # Errors
/// If an output could not be written. The error names its path.
pub fn dump() -> Result<(), Error> {
    if_recording!(
        with_session(|session| session.map_or(Ok(()), |session| session.dump())),
        hint_compiled_out()
    )
}

/// Completes the trace file and goes on in a new one. A span goes to the file in which it ends.
///
/// # Errors
/// If no trace is being recorded or the new file cannot be opened, and then nothing changes. Or
/// if the old file could not be completed, and then the new one is in use all the same.
pub fn switch_trace(path: impl AsRef<Path>) -> Result<(), Error> {
    if_recording!(
        {
            let switch = |session: &Session| session.switch_trace(path.as_ref());
            with_session(|session| session?.unless_finished(switch)).unwrap_or(Err(Error::NoTrace))
        },
        hint_compiled_out()
    )
}

/// Begins a trace in a recording that keeps only statistics. It takes the recording's options.
///
/// ```no_run
/// let profiler = opscope::Config::new().start()?;
/// // ... warm up ...
/// opscope::begin_trace("step.opscope")?;
/// // ... one step ...
/// opscope::end_trace()?;
/// # Ok::<(), opscope::Error>(())
/// ```
///
/// # Errors
/// If no recording is running, it has a trace already, or the file cannot be opened.
pub fn begin_trace(path: impl AsRef<Path>) -> Result<(), Error> {
    if_recording!(
        {
            let begin = |session: &Session| session.begin_trace(path.as_ref());
            with_session(|session| session?.unless_finished(begin))
                .unwrap_or(Err(Error::NoRecording))
        },
        hint_compiled_out()
    )
}

/// Completes the trace file, with the scopes that are still open. The statistics go on.
///
/// # Errors
/// If no trace is being recorded, or its file could not be completed.
pub fn end_trace() -> Result<(), Error> {
    if_recording!(
        with_session(|session| session?.unless_finished(Session::end_trace))
            .unwrap_or(Err(Error::NoTrace)),
        Ok(())
    )
}

/// The statistics so far, with the scopes that are still open. No thread is stopped for it.
pub fn report() -> Report {
    if_recording!(snapshot(false), empty_report(COMPILED_OUT))
}

/// As [`report`], and resets the statistics: every call is in exactly one of the reports taken.
pub fn take_report() -> Report {
    if_recording!(snapshot(true), empty_report(COMPILED_OUT))
}
