//! Carries out the program's requests on the running recording, from any thread.

use std::path::PathBuf;
use std::sync::Arc;

use super::empty::empty_report;
use super::lifecycle::{self, LifecycleTurn, TURN_TIMEOUT, UnclaimedReport};
use super::running::Session;
use super::schedule::Stepper;
use crate::record::counters;
use crate::record::mode::{self, Epoch, Flag};
use crate::record::{Busy, Call};
use crate::{Error, Report, os, vendor};

pub(super) fn finish(epoch: Epoch) -> Result<Report, Error> {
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

pub(crate) fn failure_of_last_finish() -> Option<Error> {
    let call = Call::enter()?;
    lifecycle::lock(call.may_lock()).unclaimed.as_ref()?.failure.as_ref().map(copy_of)
}

/// Runs `action` on the running recording, without the lock that `step` and `fork` need.
pub(super) fn with_session<R>(action: impl FnOnce(Option<Arc<Session>>) -> R) -> R {
    let call = Call::enter();
    let session = call.as_ref().and_then(|call| {
        call.busy.iter().for_each(|busy| lifecycle::start_from_environment(busy.may_lock()));
        lifecycle::session(call.may_lock())
    });
    action(session)
}

pub(crate) fn note_child() -> Option<(PathBuf, String)> {
    let call = Call::enter()?;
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

pub(crate) fn add_warning(warning: &str) {
    with_session(|session| session.map(|it| os::lock(&it.warnings).push(warning.to_owned())));
}

#[inline]
pub(crate) fn pause() {
    mode::set(Flag::Paused, true);
    vendor::set_paused(true);
}

#[inline]
pub(crate) fn resume() {
    vendor::set_paused(false);
    mode::set(Flag::Paused, false);
    if counters::has_undrawn() {
        draw_undrawn_counters();
    }
}

/// It records as a counter's site does, so it is as safe in a signal handler.
#[cold]
fn draw_undrawn_counters() {
    if let Some(recorder) = Busy::enter().as_mut().and_then(Busy::recorder) {
        recorder.draw_undrawn_counters();
    }
}

pub(crate) fn step(stepper: Stepper) {
    if let Some(mut call) = Call::enter() {
        if let Some(session) = &lifecycle::lock(call.may_lock()).session {
            if !session.steps.end_one(stepper) {
                return;
            }
            mode::set(Flag::Skipping, session.is_skipping());
        }
        if let Some(recorder) = call.busy.as_mut().and_then(Busy::recorder) {
            recorder.follow_steps();
            recorder.draw_undrawn_counters();
        }
    }
}

pub(crate) fn memory() -> crate::report::Memory {
    let mut warnings = Vec::new();
    let memory = with_session(|session| session?.devices.memory(&mut warnings));
    let mut memory = memory.unwrap_or_default();
    memory.warnings = warnings;
    memory
}

pub(super) fn snapshot(reset: bool) -> Report {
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
