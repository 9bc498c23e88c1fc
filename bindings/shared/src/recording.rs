//! The owner of the process's recording. Every recording of the bindings starts and finishes here.
//!
//! A native recording is one of Python's `profile` or C's `opscope_start`. A layer on top, such as
//! MXNet's profiler, has recordings too, and may let a native start take over from them.
//!
//! Locks are taken in this order: the owner's, a layer's, the runtime's. The first two are
//! [`PerProcess`], so a forked child finds them free, and owns no recording.

use std::path::PathBuf;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use opscope::{Config, Profiler, Report};

use crate::{PerProcess, Result};

/// Names one native recording. A forked child never reuses an id that it has inherited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordingId(u64);

/// A native recording that has just started.
pub struct Started {
    /// What [`finish`] and [`discard`] take.
    pub id: RecordingId,
    /// The trace's file, with its placeholders filled in.
    pub trace_path: Option<PathBuf>,
}

/// What a layer tells the owner about itself.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    /// Whether a native start finishes the layer's recording. If not, that start is refused.
    pub(crate) allows_takeover: bool,
    /// Called after a takeover with the report of the layer's recording, if it had one. The
    /// owner's lock is held meanwhile.
    pub(crate) on_takeover: fn(Option<&Report>),
}

/// A recording's report, which is there even if its files could not be written.
pub(crate) struct Finished {
    pub(crate) report: Report,
    pub(crate) written: Result,
}

/// The profilers that the bindings have started. The runtime runs one recording at a time, but both kinds may be
/// present here, because the end of the process finishes a recording without telling the owner.
#[derive(Default)]
pub(crate) struct Owner {
    native_recording: Option<(RecordingId, Profiler)>,
    layer_recording: Option<Profiler>,
    layer: Option<Layer>,
    /// The report of the recording that was last finished here.
    last_report: Option<Report>,
}

static OWNER: PerProcess<Owner> = PerProcess::new(|_| Owner::default());

/// The state that `set_paused` was last given. It is outside the owner's lock, so that a pause never waits.
static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Locks the owner for a layer, so that no native start or finish can come between the layer's steps.
pub(crate) fn lock_owner() -> MutexGuard<'static, Owner> {
    OWNER.lock()
}

impl Owner {
    pub(crate) fn set_layer(&mut self, layer: Layer) {
        self.layer = Some(layer);
    }

    pub(crate) fn has_layer_recording(&self) -> bool {
        self.layer_recording.is_some()
    }

    pub(crate) fn start_layer_recording(&mut self, config: Config) -> Result {
        self.layer_recording = Some(config.start()?);
        Ok(())
    }

    /// Gives nothing if the layer has no recording.
    pub(crate) fn finish_layer_recording(&mut self) -> Option<Finished> {
        self.layer_recording.take().map(|profiler| self.finish(profiler))
    }

    /// Finishes the layer's recording on its behalf, and tells it so.
    fn take_over_from(&mut self, layer: Layer) -> Result {
        let finished = self.finish_layer_recording();
        (layer.on_takeover)(finished.as_ref().map(|finished| &finished.report));
        finished.map_or(Ok(()), |finished| finished.written)
    }

    fn take_native_recording(&mut self, id: RecordingId) -> Option<Profiler> {
        self.native_recording.take_if(|(its_id, _)| *its_id == id).map(|(_, profiler)| profiler)
    }

    fn finish(&mut self, profiler: Profiler) -> Finished {
        let (report, written) = match profiler.finish() {
            Ok(report) => (report, Ok(())),
            Err(error) => (opscope::report(), Err(error.into())),
        };
        self.last_report = Some(report.clone());
        Finished { report, written }
    }
}

/// Starts a native recording. It first finishes a layer's recording, if the layer allows that.
pub fn start(config: Config) -> Result<Started> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let mut owner = OWNER.lock();
    if let Some(layer) = owner.layer.filter(|layer| layer.allows_takeover) {
        owner.take_over_from(layer)?;
    }
    let profiler = config.start()?;
    let (id, trace_path) = (RecordingId(NEXT_ID.fetch_add(1, Relaxed)), profiler.trace_path());
    owner.native_recording = Some((id, profiler));
    Ok(Started { id, trace_path })
}

/// Finishes this recording. If the process does not own it, the report is empty and says why.
pub fn finish(id: RecordingId) -> Result<Report> {
    let mut owner = OWNER.lock();
    let Some(profiler) = owner.take_native_recording(id) else { return Ok(unowned_report()) };
    let Finished { report, written } = owner.finish(profiler);
    written.map(|()| report)
}

/// Finishes the native recording, for a caller that holds no id. Gives nothing if there is none.
pub fn finish_native() -> Option<Result> {
    let mut owner = OWNER.lock();
    let (_, profiler) = owner.native_recording.take()?;
    Some(owner.finish(profiler).written)
}

/// Finishes whichever recording is running: a native one, a layer's, or the one that the variables started.
pub fn finish_any() -> Result<Report> {
    let mut owner = OWNER.lock();
    if let Some((_, profiler)) = owner.native_recording.take() {
        let Finished { report, written } = owner.finish(profiler);
        return written.map(|()| report);
    }
    if let Some(layer) = owner.layer.filter(|_| owner.has_layer_recording()) {
        owner.take_over_from(layer)?;
        return Ok(owner.last_report.clone().unwrap_or_default());
    }
    if !opscope::is_recording() {
        return Err(opscope::Error::NoRecording.into());
    }
    opscope::__bindings::finish_unattended();
    opscope::__bindings::failure_of_last_finish()
        .map_or_else(|| Ok(opscope::report()), |it| Err(it.into()))
}

/// Finishes this recording with no caller to take its report. An error goes to stderr.
pub fn discard(id: RecordingId) {
    let mut owner = OWNER.lock();
    drop(owner.take_native_recording(id));
}

fn unowned_report() -> Report {
    // With profiling compiled out no start is refused, so each displaces the one before it.
    if !opscope::ENABLED {
        return opscope::report();
    }
    let mut report = Report::default();
    report.warnings.push("this recording belongs to the parent process".to_owned());
    report
}

/// The running recording's report, or else the last finished one's.
pub fn latest_report(reset: bool) -> Report {
    let report = if reset { opscope::take_report() } else { opscope::report() };
    // If the runtime still has a recording's report, that recording is the newest.
    if report.process.is_some() {
        return report;
    }
    OWNER.lock().last_report.clone().unwrap_or(report)
}

/// Pauses or resumes, whoever started the recording. It takes no lock, and starts nothing.
#[inline]
pub fn set_paused(paused: bool) {
    IS_PAUSED.store(paused, Relaxed);
    if paused { opscope::pause() } else { opscope::resume() }
}

/// What [`set_paused`] was last given. The start of a recording resumes without changing it.
pub(crate) fn is_pause_requested() -> bool {
    IS_PAUSED.load(Relaxed)
}
