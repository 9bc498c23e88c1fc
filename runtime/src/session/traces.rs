//! A session's traces, of which one runs at a time: the program's own, and those that the `opscope` command asks for.
//!
//! The command's traces must not change how the program behaves. So the program's `begin_trace` ends them, and the
//! program's other calls act as if there were no trace.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use opscope_format::clock::Rate;
use opscope_format::folder::{MOST_CAPTURE_MS, Request};

use super::folder::{Demand, Folder};
use super::plan::check_trace;
use super::running::Session;
use crate::catalog::NameId;
use crate::output::{LockedOutput, Overwrite};
use crate::record::{Recording, counters};
use crate::trace::{Beginning, Ending, TraceFile, Writer};
use crate::{Error, Number, ledger, os};

/// Whose trace is being recorded.
#[derive(Clone, Copy)]
pub(super) enum Tracing {
    Off,
    Own,
    /// That of `opscope run --trace`, in a recording to which the program has given no trace.
    Launch,
    Capture {
        request: Request,
        until: Instant,
    },
}

impl Session {
    /// The writer, while the program's own trace is being recorded.
    pub(super) fn own_writer(&self) -> Option<&Writer> {
        self.writer.get().filter(|_| self.has_own_trace.load(Relaxed))
    }

    pub(super) fn trace_path(&self) -> Option<PathBuf> {
        self.own_writer().map(Writer::path)
    }

    fn open_trace(&self, path: &Path) -> Result<TraceFile, Error> {
        let (path, mut warnings) = (self.identity.fill("trace", path)?, Vec::new());
        check_trace(&path, self.config.layout, self.config.report.as_deref())?;
        let claimed = LockedOutput::open(&path, Overwrite::Any, &mut warnings)?;
        let room = self.folder.as_ref().map(|folder| &folder.room);
        let file = TraceFile::named(claimed, self.config.layout, room, &mut warnings);
        os::lock(&self.warnings).extend(warnings);
        file
    }

    /// Begins the trace that the recording starts with. Without one, it joins any capture that is under way.
    pub(super) fn begin_first_trace(&self, file: Option<TraceFile>) -> Result<(), Error> {
        let mut tracing = os::lock(&self.tracing);
        let start = Some(self.recording.start.ticks);
        match file {
            Some(file) if self.for_command.trace => {
                *os::lock(&self.latest_own_trace) = file.absolute_path();
                self.begin_in(file, start).map(|()| *tracing = Tracing::Launch)
            }
            Some(file) => self.begin_own(&mut tracing, file, start),
            None => {
                if let Some(request) = self.folder.as_ref().and_then(Folder::standing_request) {
                    self.serve_request(&mut tracing, request);
                }
                Ok(())
            }
        }
    }

    pub(super) fn begin_trace(&self, path: &Path) -> Result<(), Error> {
        let mut tracing = os::lock(&self.tracing);
        if matches!(*tracing, Tracing::Own) {
            return Err(Error::AlreadyTracing);
        }
        let file = self.open_trace(path)?;
        self.end_commands_trace(&mut tracing);
        self.begin_own(&mut tracing, file, None)
    }

    fn begin_own(
        &self,
        tracing: &mut Tracing,
        file: TraceFile,
        start: Option<u64>,
    ) -> Result<(), Error> {
        let path = file.absolute_path();
        self.begin_in(file, start)?;
        (*tracing, *os::lock(&self.latest_own_trace)) = (Tracing::Own, path);
        self.has_own_trace.store(true, Relaxed);
        Ok(())
    }

    /// Begins a trace in `file`. `start` is the recording's first tick if the trace begins with the recording, and
    /// otherwise `None`.
    fn begin_in(&self, file: TraceFile, start: Option<u64>) -> Result<(), Error> {
        self.devices.flush();
        let beginning =
            beginning(&self.recording, file, start.unwrap_or_else(|| self.recording.clock.now()));
        match self.writer.get() {
            Some(writer) => writer.begin(beginning)?,
            None => {
                let writer = Writer::spawn(
                    &self.recording,
                    self.start.clone(),
                    self.config.flush_period,
                    beginning,
                )?;
                self.writer.get_or_init(|| writer);
            }
        }
        let mut periods = os::lock(&self.periods);
        self.recording.set_has_trace(true);
        // The period of the file's report begins here, as close as possible to the file's first events.
        if start.is_none() {
            periods.add(&self.totals(true));
            periods
                .trace
                .get_or_insert_default()
                .end(self.recording.anchor().ns, self.recording.lost());
        }
        Ok(())
    }

    pub(super) fn switch_trace(&self, path: &Path) -> Result<(), Error> {
        // Held for the whole switch, so that files end in the order of their periods.
        let _tracing = os::lock(&self.tracing);
        let writer = self.own_writer().ok_or(Error::NoTrace)?;
        let file = self.open_trace(path)?;
        *os::lock(&self.latest_own_trace) = file.absolute_path();
        self.devices.flush();
        // A failure is ignored here, because the switch reports it again.
        let _ = writer.flush();
        let ending = Ending { open: Vec::new(), ..self.end_trace_period() };
        let beginning = beginning(&self.recording, file, ending.time);
        self.note_if_incomplete(writer.switch(ending, beginning))
    }

    pub(super) fn end_trace(&self) -> Result<(), Error> {
        let mut tracing = os::lock(&self.tracing);
        self.own_writer().ok_or(Error::NoTrace)?;
        self.has_own_trace.store(false, Relaxed);
        self.note_if_incomplete(self.end_any(&mut tracing))
    }

    fn note_if_incomplete(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        outcome.inspect_err(|error| {
            os::lock(&self.warnings).push(format!("an earlier trace is incomplete: {error}"))
        })
    }

    fn end_any(&self, tracing: &mut Tracing) -> Result<(), Error> {
        let writer = self.writer.get().ok_or(Error::NoTrace)?;
        self.devices.flush();
        self.recording.set_has_trace(false);
        *tracing = Tracing::Off;
        let ending = self.end_trace_period();
        os::lock(&self.periods).trace = None;
        writer.end(ending)
    }

    /// Ends the period of the current trace file, and returns the report and the open scopes that the file ends
    /// with.
    fn end_trace_period(&self) -> Ending {
        let mut periods = os::lock(&self.periods);
        periods.add(&self.totals(true));
        let open = self.recording.open_scopes();
        let (at, lost) = (self.moment(&open), self.recording.lost());
        let period = periods.trace.as_mut().map(|trace| trace.end(at.now.ns, lost.clone()));
        drop(periods);
        let report = self.assemble(&period.unwrap_or_default(), at, lost);
        Ending { time: at.now.ticks, rate: at.rate, report, open }
    }

    /// Gives the black box its heartbeat, and begins or ends a capture.
    pub(super) fn serve_folder(&self) {
        let Some(folder) = &self.folder else { return };
        if let Some(black_box) = &self.recording.black_box {
            black_box.keep_lock();
            let now = self.recording.anchor();
            black_box.beat(now.ticks, Rate::between(self.recording.start, now));
        }
        // `switch_trace` may hold this lock for long while it opens its file, and the heartbeat must go on
        // meanwhile.
        let Some(mut tracing) = os::try_lock(&self.tracing) else { return };
        if let Tracing::Capture { request, until } = *tracing {
            match folder.demand_for(request) {
                Demand::Standing if Instant::now() < until => {}
                Demand::Standing | Demand::Withdrawn => self.end_commands_trace(&mut tracing),
                Demand::Abandoned => {
                    // Nobody is left to take the trace, or to hear of a failure.
                    let _ = self.end_any(&mut tracing);
                    let _ = std::fs::remove_file(folder.file(&request.trace_suffix()));
                }
            }
        }
        if let Some(request) = folder.take_request() {
            self.serve_request(&mut tracing, request);
        }
    }

    fn serve_request(&self, tracing: &mut Tracing, request: Request) {
        let Some(folder) = &self.folder else { return };
        let refusal = match *tracing {
            Tracing::Off if folder.demand_for(request) == Demand::Abandoned => return,
            Tracing::Off => {
                let path = folder.file(&request.trace_suffix());
                let file = TraceFile::in_folder(&path, &folder.room);
                match file.and_then(|file| self.begin_in(file, None)) {
                    Ok(()) => {
                        let time = Duration::from_millis(request.ms.min(MOST_CAPTURE_MS));
                        *tracing = Tracing::Capture { request, until: Instant::now() + time };
                        return;
                    }
                    Err(error) => error.to_string(),
                }
            }
            // It has joined this capture at its start, and the command has asked it as well.
            Tracing::Capture { request: running, .. } if running.id == request.id => return,
            Tracing::Capture { .. } => "another capture is running".to_owned(),
            Tracing::Own | Tracing::Launch => {
                "it is writing a trace already: take that with `opscope export`".to_owned()
            }
        };
        self.answer(request, Err(refusal));
    }

    /// Does nothing unless the trace is one that the command has asked for.
    pub(super) fn end_commands_trace(&self, tracing: &mut Tracing) {
        match *tracing {
            Tracing::Capture { request, .. } => {
                self.answer(request, self.end_any(tracing).map_err(|error| error.to_string()));
            }
            Tracing::Launch => self.end_any(tracing).unwrap_or_else(os::say),
            Tracing::Off | Tracing::Own => {}
        }
    }

    fn answer(&self, request: Request, outcome: Result<(), String>) {
        let _turn = os::lock(&self.outputs);
        self.folder.iter().for_each(|folder| folder.answer(request, outcome.clone()));
    }
}

/// What a new trace file begins with: the counters' values and the live memory.
fn beginning(recording: &Recording, file: TraceFile, time: u64) -> Beginning {
    let is_shown = |&(name, value): &(NameId, Number)| {
        value.as_f64().is_finite()
            && value.as_f64() != 0.0
            && name.lasting().passes(&recording.filter)
    };
    let counters = counters::all().map(|(name, counter)| (name, counter.value()));
    Beginning {
        file,
        time,
        counters: counters.filter(is_shown).collect(),
        memory: ledger::live_bytes(),
    }
}
