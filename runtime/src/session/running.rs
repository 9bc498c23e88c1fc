//! One recording with its outputs, from their opening to their close.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::SystemTime;

use super::Config;
use super::devices::{self, Devices};
use super::period::{Period, Periods};
use super::report_file::ReportFile;
use super::schedule::Schedule;
use super::snapshot::{self, Moment};
use crate::catalog::Filter;
use crate::output::{Claimed, Identity, Overwrite};
use crate::record::buffer::Pool;
use crate::record::clock::Clock;
use crate::record::recording::Open;
use crate::record::rules::OperatorRules;
use crate::record::{Recording, counters};
use crate::report::{Lost, Process};
use crate::trace::{Ending, Layout, Standing, TraceFile, Writer};
use crate::{Error, OnFull, Report, ledger, os};
use opscope_format::clock::Rate;
use opscope_format::record::Start;
use opscope_format::totals::Totals;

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
    rules: Option<Arc<OperatorRules>>,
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
        let rules = OperatorRules::new(&config.splits, &config.probes)?;
        Ok(Self { config: Config { trace, report, ..config.clone() }, filter, rules, identity })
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
    process: Process,
    writer: Option<Writer>,
    pub(super) devices: Devices,
    /// Taken at the finish, so that a late dump cannot replace the final report.
    report_file: Mutex<Option<ReportFile>>,
    warnings: Mutex<Vec<String>>,
    /// Held while the statistics are read, so that each call is in one of two racing resets.
    periods: Mutex<Periods>,
    /// Held for a whole switch, so that files end in the order of their periods.
    switching: Mutex<()>,
    is_finished: RwLock<bool>,
}

impl Session {
    pub(super) fn open(
        Plan { config, filter, rules, identity }: Plan,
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
        let clock = config.clock.map_or_else(Clock::best, Clock::Called);
        let min_duration_ns = config.min_duration.as_nanos().try_into().unwrap_or(u64::MAX);
        let has_schedule = config.schedule.is_some();
        let recording =
            Arc::new(Recording::new(clock, filter, rules, pool, min_duration_ns, has_schedule));
        let process = identity.process(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let spawn = |file| {
            let program = std::env::current_exe().unwrap_or_default();
            let program = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let start = Start { process: process.clone(), program, from_ns: 0 };
            Writer::spawn(&recording, file, config.flush_period, start, &standing(&recording))
        };
        Ok(Self {
            writer: trace.map(spawn).transpose()?,
            devices: Devices::start(&recording, &config, &mut warnings),
            periods: Mutex::new(Periods::new(recording.start.ns, recording.pool.is_some())),
            switching: Mutex::default(),
            recording,
            is_automatic,
            schedule: config.schedule,
            steps: AtomicU64::new(0),
            layout: config.layout,
            report_path: config.report.clone(),
            identity,
            process,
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
        let mut periods = os::lock(&self.periods);
        let (totals, open) = (self.totals(reset), self.recording.open_scopes());
        let (at, lost) = (self.moment(&open), self.recording.lost());
        let period = if reset {
            periods.add(&totals);
            periods.report.end(at.now.ns, lost.clone())
        } else {
            periods.report.with(totals)
        };
        drop(periods);
        let mut report = self.assemble(&period, at, lost);
        warn_of_incomplete_trace(
            &mut report,
            self.writer.as_ref().and_then(Writer::failure).as_ref(),
        );
        report
    }

    /// What has been counted since the last reset.
    fn totals(&self, reset: bool) -> Totals {
        Totals { gpu: self.devices.gpu_totals(reset), ..self.recording.totals(reset) }
    }

    fn moment<'a>(&self, open: &'a [Open]) -> Moment<'a> {
        let now = self.recording.anchor();
        Moment { now, rate: Rate::between(self.recording.start, now), open }
    }

    fn assemble(&self, period: &Period, at: Moment<'_>, lost: Lost) -> Report {
        let wall_ns = at.now.ns.saturating_sub(period.since_ns);
        let mut report = snapshot::report(&self.recording, &period.totals, wall_ns, at);
        (report.process, report.lost) = (Some(self.process.clone()), period.share_of(lost));
        report.warnings.extend(os::lock(&self.warnings).iter().cloned());
        let steps = self.steps.load(Relaxed);
        if let Some(Schedule { skip, .. }) = self.schedule.filter(|schedule| steps < schedule.skip)
        {
            report.warnings.push(format!(
                "the schedule skips {skip} steps, and `step` has been called {steps} times"
            ));
        }
        self.devices.add_to(&mut report);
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
        let _switching = os::lock(&self.switching);
        self.devices.flush();
        // The switch reports any failure again.
        let _ = writer.flush();
        let outcome = writer.switch(file, self.end_trace_period(), standing(&self.recording));
        warnings.extend(
            outcome.as_ref().err().map(|error| format!("an earlier trace is incomplete: {error}")),
        );
        os::lock(&self.warnings).extend(warnings);
        outcome
    }

    /// The report for the trace file that is being left.
    fn end_trace_period(&self) -> Ending {
        let mut periods = os::lock(&self.periods);
        periods.add(&self.totals(true));
        let open = self.recording.open_scopes();
        let (at, lost) = (self.moment(&open), self.recording.lost());
        let period = periods.trace.as_mut().map(|trace| trace.end(at.now.ns, lost.clone()));
        drop(periods);
        let report = self.assemble(&period.unwrap_or_default(), at, lost);
        Ending { time: at.now.ticks, rate: at.rate, report }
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
            let totals = self.totals(false);
            let before = std::mem::replace(&mut open, self.recording.open_scopes());
            if before == open || attempts.next().is_none() {
                break totals;
            }
        };
        let (at, periods) = (self.moment(&open), os::lock(&self.periods));
        let assemble = |period: &Period, totals| {
            self.assemble(&period.with(totals), at, self.recording.lost())
        };
        let trace_period = periods.trace.as_ref().filter(|_| periods.have_parted);
        let stored = trace_period.map(|period| assemble(period, totals.clone()));
        let mut report = assemble(&periods.report, totals);
        let traced = self.writer.as_ref().map_or(Ok(()), |writer| {
            let report = stored.unwrap_or_else(|| report.clone());
            writer.close(open.clone(), Ending { time: at.now.ticks, rate: at.rate, report })
        });
        // Closing the trace may have lost more.
        report.lost = periods.report.share_of(self.recording.lost());
        drop(periods);
        warn_of_incomplete_trace(&mut report, traced.as_ref().err());
        let written = os::lock(&self.report_file).take().map_or(Ok(()), |file| file.write(&report));
        self.recording.release();
        devices::set_ledger_open(false);
        (report, traced.and(written))
    }
}

fn warn_of_incomplete_trace(report: &mut Report, failure: Option<&Error>) {
    report.warnings.extend(failure.map(|error| format!("the trace is incomplete: {error}")));
}

/// The counters and the live memory that a new trace file begins with.
fn standing(recording: &Recording) -> Standing {
    let is_shown = |&(name, value): &(crate::catalog::NameId, crate::Number)| {
        value.as_f64().is_finite()
            && value.as_f64() != 0.0
            && name.lasting().passes(&recording.filter)
    };
    let counters = counters::all().map(|(name, counter)| (name, counter.value()));
    Standing { counters: counters.filter(is_shown).collect(), memory: ledger::live_bytes() }
}
