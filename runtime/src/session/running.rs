//! One recording with its outputs, from their opening to their close.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::SystemTime;

use super::devices::{self, Devices};
use super::report_file::ReportFile;
use super::schedule::Schedule;
use super::{Config, snapshot};
use crate::catalog::Filter;
use crate::output::{Claimed, Identity, Overwrite};
use crate::record::Recording;
use crate::record::buffer::Pool;
use crate::record::chosen::Choices;
use crate::record::clock::Clock;
use crate::record::recording::Open;
use crate::record::totals::Totals;
use crate::report::{Lost, Process};
use crate::trace::{Layout, TraceFile, Writer};
use crate::{Error, OnFull, Report, os};

const MOST_BUFFER_MB: usize = if usize::BITS > 32 { 1 << 20 } else { 1 << 10 };

pub(super) fn check_buffer_mb(megabytes: usize, as_given: impl ToString) -> Result<(), Error> {
    if (1..=MOST_BUFFER_MB).contains(&megabytes) {
        return Ok(());
    }
    Err(Error::setting(
        "buffer_mb",
        as_given,
        format!("a whole number of MiB from 1 to {MOST_BUFFER_MB}"),
    ))
}

fn check_trace(trace: &Path, layout: Layout, report: Option<&Path>) -> Result<(), Error> {
    if trace == Path::new("-") || report == Some(trace) {
        return Err(Error::setting(
            "trace",
            trace.display(),
            "a path of its own, such as trace.json",
        ));
    }
    layout.check(trace)
}

/// A configuration that has been checked, and has touched no file.
pub(super) struct Plan {
    config: Config,
    filter: Filter,
    choices: Option<Arc<Choices>>,
    identity: Identity,
}

impl Plan {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let identity = Identity::of_this_process();
        let fill = |setting, path: &Option<_>| {
            path.as_deref().map(|path| identity.fill(setting, path)).transpose()
        };
        let (trace, report) = (fill("trace", &config.trace)?, fill("report", &config.report)?);
        if let Some(trace) = &trace {
            check_trace(trace, config.layout, report.as_deref())?;
        }
        report.as_deref().map(super::report_file::Format::of).transpose()?;
        check_buffer_mb(config.buffer_mb, config.buffer_mb)?;
        if config.flush_period.is_zero() {
            return Err(Error::setting("flush_period", "0", "a time above zero"));
        }
        if config.schedule.is_some_and(|schedule| schedule.record == 0) {
            return Err(Error::setting("schedule", "0 steps to record", "at least one"));
        }
        let filter = Filter::parse(&config.filter)?;
        let choices = Choices::new(&config.splits, &config.probes)?;
        Ok(Self { config: Config { trace, report, ..config.clone() }, filter, choices, identity })
    }
}

pub(super) struct Session {
    pub(super) recording: Arc<Recording>,
    /// Started by the variables, not by the program.
    pub(super) is_automatic: bool,
    schedule: Option<Schedule>,
    steps: AtomicU64,
    layout: Layout,
    report_path: Option<PathBuf>,
    identity: Identity,
    start_unix_ns: u64,
    writer: Option<Writer>,
    pub(super) devices: Devices,
    /// Taken at the finish, so that a late dump cannot replace the final report.
    report_file: Mutex<Option<ReportFile>>,
    warnings: Mutex<Vec<String>>,
    /// The clock's nanoseconds at the last reset.
    since_ns: AtomicU64,
    lost_at_reset: Mutex<Lost>,
    is_finished: RwLock<bool>,
}

impl Session {
    pub(super) fn open(
        Plan { config, filter, choices, identity }: Plan,
        is_automatic: bool,
    ) -> Result<Self, Error> {
        let overwrite = if is_automatic { Overwrite::Older } else { Overwrite::Any };
        let mut warnings = Vec::new();
        // Both are opened before either is emptied, so that a bad path costs no earlier result.
        let trace = config
            .trace
            .as_ref()
            .map(|path| Claimed::open(path, overwrite, &mut warnings))
            .transpose()?;
        let report_file = config
            .report
            .as_ref()
            .map(|path| ReportFile::open(path, overwrite, &mut warnings))
            .transpose()?;
        let trace = trace.map(|claimed| TraceFile::new(claimed, config.layout)).transpose()?;
        report_file.iter().try_for_each(ReportFile::clear)?;

        let pool = trace.is_some().then(|| Pool::new(config.buffer_mb << 20, config.on_full));
        let clock = config.clock.map_or_else(Clock::best, Clock::Injected);
        let min_duration_ns = config.min_duration.as_nanos().try_into().unwrap_or(u64::MAX);
        let has_schedule = config.schedule.is_some();
        let recording =
            Arc::new(Recording::new(clock, filter, choices, pool, min_duration_ns, has_schedule));
        let start_unix_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let spawn = |file| {
            Writer::spawn(&recording, file, config.flush_period, (identity.clone(), start_unix_ns))
        };
        Ok(Self {
            writer: trace.map(spawn).transpose()?,
            devices: Devices::start(&recording, &config, &mut warnings),
            since_ns: AtomicU64::new(recording.start.ns),
            lost_at_reset: Mutex::default(),
            recording,
            is_automatic,
            schedule: config.schedule,
            steps: AtomicU64::new(0),
            layout: config.layout,
            report_path: config.report.clone(),
            identity,
            start_unix_ns,
            report_file: Mutex::new(report_file),
            warnings: Mutex::new(warnings),
            is_finished: RwLock::new(false),
        })
    }

    /// Runs `action` wholly before the finish, or not at all.
    pub(super) fn unless_finished<R>(&self, action: impl FnOnce(&Self) -> R) -> Option<R> {
        let is_finished = self.is_finished.read().unwrap_or_else(PoisonError::into_inner);
        (!*is_finished).then(|| action(self))
    }

    /// Moves on by `steps`, and says whether the schedule leaves out the step that is then under way.
    pub(super) fn advance(&self, steps: u64) -> bool {
        let step = self.steps.fetch_add(steps, Relaxed) + steps;
        self.schedule.is_some_and(|schedule| schedule.skips(step))
    }

    pub(super) fn trace_path(&self) -> Option<PathBuf> {
        self.writer.as_ref().map(Writer::path)
    }

    pub(super) fn is_ring(&self) -> bool {
        self.recording.pool.as_ref().is_some_and(|pool| pool.on_full() == OnFull::Ring)
    }

    pub(super) fn report(&self, reset: bool) -> Report {
        self.devices.flush();
        let failure = self.writer.as_ref().and_then(Writer::failure);
        self.assemble(
            self.recording.totals(reset),
            &self.recording.open_scopes(),
            reset,
            failure.as_ref(),
        )
    }

    fn assemble(
        &self,
        mut totals: Totals,
        open: &[Open],
        reset: bool,
        failure: Option<&Error>,
    ) -> Report {
        let now = self.recording.clock.anchor();
        let since_ns =
            if reset { self.since_ns.swap(now.ns, Relaxed) } else { self.since_ns.load(Relaxed) };
        let wall_ns = now.ns.saturating_sub(since_ns);
        let devices = self.devices.read(&mut totals, wall_ns, reset);
        // Held while the losses are read, so that each is in one of two racing resets.
        let mut lost_at_reset = os::lock(&self.lost_at_reset);
        let mut report = snapshot::report(&self.recording, totals, open, now);
        let lost = report.lost.since(&lost_at_reset);
        let lost_in_all = std::mem::replace(&mut report.lost, lost);
        if reset {
            *lost_at_reset = lost_in_all;
        }
        drop(lost_at_reset);
        (report.wall_ns, report.gpu, report.memory) = (wall_ns, devices.gpu, devices.memory);
        let Identity { pid, host, rank } = self.identity.clone();
        report.process = Some(Process { pid, host, rank, start_unix_ns: self.start_unix_ns });
        report.warnings.extend(os::lock(&self.warnings).iter().cloned());
        report.warnings.extend(failure.map(|error| format!("the trace is incomplete: {error}")));
        let steps = self.steps.load(Relaxed);
        if let Some(Schedule { skip, .. }) = self.schedule.filter(|schedule| steps < schedule.skip)
        {
            report.warnings.push(format!(
                "the schedule skips {skip} steps, and `step` has been called {steps} times"
            ));
        }
        report.warnings.extend(devices.warnings);
        report
    }

    pub(super) fn dump(&self) -> Result<(), Error> {
        self.devices.flush();
        let traced = self.writer.as_ref().map_or(Ok(()), Writer::flush);
        let report_file = os::lock(&self.report_file);
        let rewritable = report_file.as_ref().filter(|file| file.is_rewritable());
        traced.and(rewritable.map_or(Ok(()), |file| file.write(&self.report(false))))
    }

    pub(super) fn switch_trace(&self, path: &Path) -> Result<(), Error> {
        let writer = self.writer.as_ref().ok_or(Error::NoTrace)?;
        let path = self.identity.fill("trace", path)?;
        check_trace(&path, self.layout, self.report_path.as_deref())?;
        let mut warnings = Vec::new();
        let file =
            TraceFile::new(Claimed::open(&path, Overwrite::Any, &mut warnings)?, self.layout)?;
        let outcome = writer.switch(file);
        warnings.extend(
            outcome.as_ref().err().map(|error| format!("an earlier trace is incomplete: {error}")),
        );
        os::lock(&self.warnings).extend(warnings);
        outcome
    }

    /// To be called once no site opens scopes any more.
    pub(super) fn finish(&self) -> (Report, Result<(), Error>) {
        *self.is_finished.write().unwrap_or_else(PoisonError::into_inner) = true;
        self.devices.finish();
        // Other threads may still close scopes. Each must end up as finished or as open, in the
        // trace and in the report alike, so read until none has closed meanwhile.
        let mut open = self.recording.open_scopes();
        let mut attempts = 0..100;
        let totals = loop {
            // The close reports any failure again.
            let _ = self.writer.as_ref().map(Writer::flush);
            let totals = self.recording.totals(false);
            let before = std::mem::replace(&mut open, self.recording.open_scopes());
            if before == open || attempts.next().is_none() {
                break totals;
            }
        };
        let traced = self.writer.as_ref().map_or(Ok(()), |writer| writer.close(open.clone()));
        let report = self.assemble(totals, &open, false, traced.as_ref().err());
        let written = os::lock(&self.report_file).take().map_or(Ok(()), |file| file.write(&report));
        self.recording.release();
        devices::set_ledger_open(false);
        (report, traced.and(written))
    }
}
