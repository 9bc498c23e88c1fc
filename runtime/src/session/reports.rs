//! A session's reports: those that the program asks for, and those that go to files.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opscope_format::clock::Rate;
use opscope_format::folder::Status;
use opscope_format::live::frames::Open;
use opscope_format::totals::Totals;

use super::period::Period;
use super::periodic::PeriodicThread;
use super::report_file::{ReportFile, ReportOccasion};
use super::running::Session;
use super::schedule::Schedule;
use super::snapshot::{self, Moment};
use crate::output::Identity;
use crate::record::Busy;
use crate::report::Lost;
use crate::{Error, Report, os};

const UNRECORDED_CHILDREN: &str = "the process has forked or spawned workers, and its children were not recorded here; to count them, give the recording a live folder (`dir` or OPSCOPE_DIR), and read that folder";

/// What is needed to write reports. The finish takes it out of the session, so that nothing can replace the final
/// reports.
pub(super) struct ReportOutputs {
    pub(super) file: Option<ReportFile>,
    pub(super) status: Status,
    /// The number of calls in the folder's last report.
    pub(super) calls: u64,
    /// Whether the last periodic report failed, and has said so.
    pub(super) is_failing: bool,
}

/// The program's report, and the report of the whole recording if a reset may have made the two differ.
pub(super) struct Reports {
    pub(super) own: Report,
    pub(super) whole: Option<Report>,
}

impl Session {
    pub(super) fn report(&self, reset: bool) -> Report {
        if !reset {
            return self.with_workers(self.reports(false).own);
        }
        self.devices.flush();
        let mut periods = os::lock(&self.periods);
        periods.add(&self.totals(true));
        let open = self.recording.open_scopes();
        let (at, lost) = (self.moment(&open), self.recording.lost());
        let period = periods.report.end(at.now.ns, lost.clone());
        drop(periods);
        self.with_trace_failure(self.assemble(&period, at, lost))
    }

    /// Adds the calls of the process's workers, if the program has asked for that.
    pub(super) fn with_workers(&self, mut report: Report) -> Report {
        let is_wanted = self.config.counts_workers && !self.for_command.folder;
        if let Some(folder) = self.folder.as_ref().filter(|_| is_wanted) {
            folder.add_workers_to(&mut report);
        }
        report
    }

    fn reports(&self, wants_whole: bool) -> Reports {
        self.devices.flush();
        let periods = os::lock(&self.periods);
        let (totals, open) = (self.totals(false), self.recording.open_scopes());
        let (at, lost) = (self.moment(&open), self.recording.lost());
        let whole = periods.whole.as_ref().filter(|_| wants_whole && periods.have_parted);
        let whole = whole.map(|whole| whole.with(totals.clone()));
        let own = periods.report.with(totals);
        drop(periods);
        let assemble =
            |period: Period| self.with_trace_failure(self.assemble(&period, at, lost.clone()));
        Reports { own: assemble(own), whole: whole.map(assemble) }
    }

    fn with_trace_failure(&self, mut report: Report) -> Report {
        warn_of_incomplete_trace(
            &mut report,
            self.own_writer().and_then(|it| it.failure()).as_ref(),
        );
        report
    }

    /// What has been counted since the last reset.
    pub(super) fn totals(&self, reset: bool) -> Totals {
        Totals { gpu: self.devices.gpu_totals(reset), ..self.recording.totals(reset) }
    }

    pub(super) fn moment<'a>(&self, open: &'a [Open]) -> Moment<'a> {
        let now = self.recording.anchor();
        Moment { now, rate: Rate::between(self.recording.start, now), open }
    }

    pub(super) fn assemble(&self, period: &Period, at: Moment<'_>, lost: Lost) -> Report {
        let wall_ns = at.now.ns.saturating_sub(period.since_ns);
        let mut report = snapshot::report(&self.recording, &period.totals, wall_ns, at);
        (report.process, report.lost) = (Some(self.start.process.clone()), period.share_of(lost));
        report.from_ns = Some(period.since_ns.saturating_sub(self.recording.start.ns));
        report.slow_calls = snapshot::slow_calls(&self.recording, &self.start.process, wall_ns, at);
        report.warnings.extend(os::lock(&self.warnings).iter().cloned());
        report.warnings.extend(self.writer.get().and_then(|writer| writer.restart_warning()));
        let steps = self.steps.ended();
        if let Some(Schedule { skip, .. }) = self.config.schedule.filter(|it| steps < it.skip) {
            report.warnings.push(format!(
                "the schedule skips {skip} steps, and `step` has been called {steps} times"
            ));
        }
        if self.has_unrecorded_child.load(Relaxed) {
            report.warnings.push(UNRECORDED_CHILDREN.to_owned());
        }
        self.devices.add_to(&mut report);
        report
    }

    /// Called in the parent of a new child. It takes no lock, and does not allocate.
    pub(super) fn note_child(&self) {
        self.note_rank();
        self.has_unrecorded_child.store(self.folder.is_none() || self.for_command.folder, Relaxed);
    }

    /// Looks for a rank, if the process had none at the start. It does nothing on the profiler's own threads.
    pub(super) fn note_rank(&self) {
        let may_look = self.start.process.rank.is_none() && !Busy::is_for_good();
        if let Some(rank) = may_look.then(Identity::rank_now).flatten() {
            let _ = self.later_rank.set(rank);
        }
    }

    /// Prints a warning on stderr and adds it to later reports, unless it has been given before.
    pub(super) fn warn_once(&self, warning: &str) {
        let mut warnings = os::lock(&self.warnings);
        if !warnings.iter().any(|known| known == warning) {
            warnings.push(warning.to_owned());
            drop(warnings);
            os::say(warning);
        }
    }

    pub(super) fn dump(&self) -> Result<(), Error> {
        self.devices.flush();
        let traced = self.own_writer().map_or(Ok(()), |writer| writer.flush());
        let mut outputs = os::lock(&self.outputs);
        traced.and(
            outputs.as_mut().map_or(Ok(()), |it| self.write_unfinished(it, ReportOccasion::Asked)),
        )
    }

    /// `period` is roughly how long it will be until the next periodic report.
    pub(super) fn write_periodic_reports(&self, period: Duration) {
        if let Some(outputs) = &mut *os::lock(&self.outputs) {
            outputs.status.period_ns = period.as_nanos() as u64;
            let failure = self.write_unfinished(outputs, ReportOccasion::Periodic).err();
            if !std::mem::replace(&mut outputs.is_failing, failure.is_some()) {
                failure
                    .iter()
                    .for_each(|error| os::say(format_args!("{error}; the recording goes on")));
            }
        }
    }

    fn write_unfinished(
        &self,
        outputs: &mut ReportOutputs,
        occasion: ReportOccasion,
    ) -> Result<(), Error> {
        let has_file = outputs.file.as_ref().is_some_and(ReportFile::is_rewritable);
        if !has_file && self.folder.is_none() {
            return Ok(());
        }
        self.check_folder();
        let mut reports = self.reports(true);
        reports.whole.iter_mut().chain([&mut reports.own]).for_each(|it| it.unfinished = true);
        let file = outputs.file.as_mut().filter(|_| has_file);
        let written = file.map_or(Ok(()), |file| file.write(&reports.own, occasion));
        let in_folder =
            self.write_to_folder(outputs, reports.whole.as_ref().unwrap_or(&reports.own));
        written.and(self.as_programs_failure(in_folder))
    }

    /// A folder that the program did not ask for must not make its calls fail.
    pub(super) fn as_programs_failure(&self, in_folder: Result<(), Error>) -> Result<(), Error> {
        if self.for_command.folder { Ok(()) } else { in_folder }
    }

    /// Whether the report goes where it cannot be replaced, and a thread is there to write it after a signal.
    pub(super) fn has_report_only_at_finish(&self) -> bool {
        let outputs = os::lock(&self.outputs);
        let file = outputs.as_ref().and_then(|it| it.file.as_ref());
        file.is_some_and(|file| !file.is_rewritable()) && PeriodicThread::is_running()
    }

    /// Makes the live folder again if it was removed, and notes any failure of the black box, so that the next
    /// report warns of both.
    pub(super) fn check_folder(&self) {
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.restore()) {
            self.warn_once(&format!(
                "the live folder {:?} was removed; it has been made again, and now gets only the reports",
                folder.path
            ));
        }
        self.recording
            .black_box
            .iter()
            .flat_map(|it| it.failures())
            .for_each(|it| self.warn_once(it));
    }

    pub(super) fn write_to_folder(
        &self,
        outputs: &mut ReportOutputs,
        report: &Report,
    ) -> Result<(), Error> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let (status, calls) = (&mut outputs.status, report.rows.iter().map(|row| row.count).sum());
        status.written_unix_ns = os::unix_ns();
        status.later_rank = self.later_rank.get().copied();
        if std::mem::replace(&mut outputs.calls, calls) != calls {
            status.progress_unix_ns = status.written_unix_ns;
        }
        status.trace =
            os::lock(&self.latest_own_trace).as_ref().map(|it| it.to_string_lossy().into_owned());
        let mut report = Cow::Borrowed(report);
        // The folder has the children, even where the program's own report lacks them.
        if self.has_unrecorded_child.load(Relaxed) {
            report.to_mut().warnings.retain(|it| it != UNRECORDED_CHILDREN);
        }
        folder.write_report(&report, status)
    }
}

pub(super) fn warn_of_incomplete_trace(report: &mut Report, failure: Option<&Error>) {
    report.warnings.extend(failure.map(|error| format!("the trace is incomplete: {error}")));
}
