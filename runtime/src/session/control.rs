//! The calls that steer the running recording, from any thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lifecycle::{self, COMPILED_OUT, LifecycleTurn, TURN_TIMEOUT, UnclaimedReport};
use super::running::Session;
use crate::record::mode::{self, Epoch, Flag, Mode};
use crate::record::{Busy, Call};
use crate::{ENABLED, Error, Report, os, vendor};

/// A running recording. Dropping it finishes the recording, and so does the end of the process.
#[derive(Debug)]
#[must_use = "dropping the profiler finishes the recording"]
pub struct Profiler {
    epoch: Option<Epoch>,
}

impl Profiler {
    pub(super) fn new(epoch: Option<Epoch>) -> Self {
        Self { epoch }
    }

    /// The file that the trace is going to, with its placeholders filled in and any suffix.
    pub fn trace_path(&self) -> Option<PathBuf> {
        let epoch = self.epoch.filter(|_| ENABLED)?;
        with_session(|session| {
            session.filter(|session| session.recording.epoch == epoch)?.trace_path()
        })
    }

    /// Ends the recording, completes its files and gives its report.
    ///
    /// # Errors
    /// If the trace or the report could not be written. [`report`] then still gives the report.
    pub fn finish(mut self) -> Result<Report, Error> {
        match self.epoch.take() {
            Some(epoch) if ENABLED => finish(epoch),
            _ => Ok(empty_report(COMPILED_OUT)),
        }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        if ENABLED && let Some(Err(error)) = self.epoch.map(finish) {
            os::say(error);
        }
    }
}

fn finish(epoch: Epoch) -> Result<Report, Error> {
    let call = Call::enter();
    let Some(turn) =
        call.as_ref().and_then(|call| LifecycleTurn::take(call.may_lock(), TURN_TIMEOUT))
    else {
        return Ok(empty_report("the recording could not be finished from here, and goes on"));
    };
    let Some(mut finished) = turn.finish(|running| running == epoch) else {
        let unclaimed = lifecycle::lock(turn.0).unclaimed.take_if(|it| it.epoch == epoch);
        return Ok(unclaimed.map_or_else(
            || empty_report("this recording belongs to the parent process"),
            |it| it.report,
        ));
    };
    let Some(error) = finished.failure.take() else { return Ok(finished.report) };
    lifecycle::lock(turn.0).unclaimed =
        Some(UnclaimedReport { failure: Some(copy_of(&error)), ..finished });
    Err(error)
}

/// Copies a finish's error, which is always `Error::Output`.
fn copy_of(error: &Error) -> Error {
    let Error::Output { path, cause, .. } = error else { return Error::NoRecording };
    let same = || std::io::Error::new(cause.kind(), cause.to_string());
    Error::output(path, cause.raw_os_error().map_or_else(same, std::io::Error::from_raw_os_error))
}

/// Why the outputs of the last recording are incomplete, until the next one starts.
pub fn failure_of_last_finish() -> Option<Error> {
    let call = ENABLED.then(Call::enter)??;
    lifecycle::lock(call.may_lock()).unclaimed.as_ref()?.failure.as_ref().map(copy_of)
}

fn empty_report(reason: &str) -> Report {
    let mut report = Report::default();
    report.warnings.push(reason.to_owned());
    report
}

/// Runs `action` on the running recording, without the lock that `step` and `fork` need.
fn with_session<R>(action: impl FnOnce(Option<Arc<Session>>) -> R) -> R {
    let call = Call::enter();
    let session = call.as_ref().and_then(|call| {
        call.busy.iter().for_each(|busy| lifecycle::start_from_environment(busy.may_lock()));
        lifecycle::session(call.may_lock())
    });
    action(session)
}

/// Notes that a child is being started in a way that inherits nothing. Gives what the child must pass to
/// [`become_worker`](super::become_worker): the live folder, and the name of its parent. Without a
/// folder it gives nothing, and the report says that a child was not recorded.
pub fn note_child() -> Option<(PathBuf, String)> {
    let call = ENABLED.then(Call::enter)??;
    let parent = match lifecycle::session(call.may_lock()) {
        Some(session) => {
            session.note_child();
            session.for_children.as_ref()?.parent.clone()
        }
        // A worker that has not yet begun its recording hands on what it was given.
        None => lifecycle::lock(call.may_lock()).inherited.as_ref()?.parent.clone(),
    };
    parent.map(|parent| (parent.folder, parent.name))
}

/// Adds a warning to the running recording's reports.
pub fn add_warning(warning: &str) {
    if ENABLED {
        with_session(|session| session.map(|it| os::lock(&it.warnings).push(warning.to_owned())));
    }
}

/// Stops timing new scopes, on all threads, until [`resume`]. It does not nest.
///
/// A scope that is open goes on being timed. The cost is one atomic operation. Under VTune it
/// also pauses the collection.
#[inline]
pub fn pause() {
    if ENABLED {
        mode::set(Flag::Paused, true);
        vendor::set_paused(true);
    }
}

/// Undoes [`pause`]. It never starts a recording.
#[inline]
pub fn resume() {
    if ENABLED {
        vendor::set_paused(false);
        mode::set(Flag::Paused, false);
    }
}

/// Whether a recording is running, paused or not.
#[inline]
pub fn is_recording() -> bool {
    ENABLED && Mode::now().epoch().is_some()
}

/// Ends one step of the [schedule](crate::Config::schedule). With no schedule it does nothing.
#[inline]
pub fn step() {
    if is_recording()
        && let Some(mut call) = Call::enter()
    {
        if let Some(session) = &lifecycle::lock(call.may_lock()).session {
            mode::set(Flag::Skipping, session.advance(1));
        }
        if let Some(recorder) = call.busy.as_mut().and_then(Busy::recorder) {
            recorder.follow_steps();
        }
    }
}

/// Writes every event that has ended to the trace, and brings the report file up to date. The
/// recording goes on.
///
/// # Errors
/// If an output could not be written. The error names its path.
pub fn dump() -> Result<(), Error> {
    if !ENABLED {
        lifecycle::hint_compiled_out();
        return Ok(());
    }
    with_session(|session| session.map_or(Ok(()), |session| session.dump()))
}

/// Completes the trace file and goes on in a new one. A span goes to the file in which it ends.
///
/// # Errors
/// If no trace is being recorded or the new file cannot be opened, and then nothing changes. Or
/// if the old file could not be completed, and then the new one is in use all the same.
pub fn switch_trace(path: impl AsRef<Path>) -> Result<(), Error> {
    if !ENABLED {
        lifecycle::hint_compiled_out();
        return Ok(());
    }
    let switch = |session: &Session| session.switch_trace(path.as_ref());
    with_session(|session| session?.unless_finished(switch)).unwrap_or(Err(Error::NoTrace))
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
    if !ENABLED {
        lifecycle::hint_compiled_out();
        return Ok(());
    }
    let begin = |session: &Session| session.begin_trace(path.as_ref());
    with_session(|session| session?.unless_finished(begin)).unwrap_or(Err(Error::NoRecording))
}

/// Completes the trace file, with the scopes that are still open. The statistics go on.
///
/// # Errors
/// If no trace is being recorded, or its file could not be completed.
pub fn end_trace() -> Result<(), Error> {
    if !ENABLED {
        return Ok(());
    }
    with_session(|session| session?.unless_finished(Session::end_trace))
        .unwrap_or(Err(Error::NoTrace))
}

/// The statistics so far, with the scopes that are still open. No thread is stopped for it.
pub fn report() -> Report {
    snapshot(false)
}

/// As [`report`], and resets the statistics: every call is in exactly one of the reports taken.
pub fn take_report() -> Report {
    snapshot(true)
}

pub(crate) fn memory() -> crate::report::Memory {
    let mut warnings = Vec::new();
    let memory = with_session(|session| session?.devices.memory(&mut warnings));
    let mut memory = memory.unwrap_or_default();
    memory.warnings = warnings;
    memory
}

fn snapshot(reset: bool) -> Report {
    if !ENABLED {
        return empty_report(COMPILED_OUT);
    }
    with_session(|session| {
        let report = session.and_then(|session| session.unless_finished(|it| it.report(reset)));
        let unclaimed = || {
            let call = Call::enter()?;
            Some(lifecycle::lock(call.may_lock()).unclaimed.as_ref()?.report.clone())
        };
        let why = match lifecycle::LifecycleTurn::is_taken() {
            true => "no recording is running: another thread is starting or finishing one",
            false => "no recording is running",
        };
        report.or_else(unclaimed).unwrap_or_else(|| empty_report(why))
    })
}
