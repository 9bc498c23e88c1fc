//! One recording with its outputs, from their opening to their close.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use opscope_format::clock::Anchor;
use opscope_format::folder::{self, Status};
use opscope_format::live::layout::Entry;
use opscope_format::record::Start;

use super::devices::{self, Devices};
use super::folder::{Folder, Parent};
use super::period::{Period, Periods};
use super::periodic::{self, PeriodicThread};
use super::plan::{ForCommand, Plan};
use super::report_file::{ReportFile, ReportOccasion};
use super::reports::{ReportOutputs, warn_of_incomplete_trace};
use super::schedule::Steps;
use super::traces::Tracing;
use super::{Config, environment};
use crate::black_box::BlackBox;
use crate::catalog::names;
use crate::output::{Identity, LockedOutput, Overwrite};
use crate::record::budget::Budget;
use crate::record::buffer::Pool;
use crate::record::clock::Clock;
use crate::record::{Recording, Settings};
use crate::trace::{Ending, TraceFile, Writer};
use crate::{Error, OnFull, Report, os};

/// A recording with its outputs. Its locks are taken in this order: `is_finished`, `tracing`, `outputs`, `periods`.
pub(super) struct Session {
    pub(super) recording: Arc<Recording>,
    /// Started by the variables or by a fork, not by the program.
    pub(super) is_automatic: bool,
    /// The configuration, with the placeholders in its paths filled in.
    pub(super) config: Config,
    pub(super) for_command: ForCommand,
    /// What a worker records with.
    pub(super) for_children: Option<Config>,
    /// Whether the process has started a child whose calls its own report cannot show.
    pub(super) has_unrecorded_child: AtomicBool,
    /// A rank that the program has set since the start, as Lightning's first process does.
    pub(super) later_rank: OnceLock<u32>,
    pub(super) steps: Steps,
    pub(super) identity: Identity,
    pub(super) start: Start,
    pub(super) devices: Devices,
    pub(super) folder: Option<Folder>,
    /// The writer thread. It is started for the first trace, and runs until the finish.
    pub(super) writer: OnceLock<Writer>,
    pub(super) tracing: Mutex<Tracing>,
    /// Whether `tracing` is `Own`. It is for callers that must not wait for that lock, which `switch_trace` may
    /// hold for long.
    pub(super) has_own_trace: AtomicBool,
    pub(super) latest_own_trace: Mutex<Option<PathBuf>>,
    pub(super) outputs: Mutex<Option<ReportOutputs>>,
    pub(super) warnings: Mutex<Vec<String>>,
    /// Locked while the statistics are read, so that when two resets race, each call is counted in exactly one.
    pub(super) periods: Mutex<Periods>,
    periodic_thread: Mutex<Option<PeriodicThread>>,
    is_finished: RwLock<bool>,
}

/// A recording's files, which are open and hold nothing of an earlier run.
struct Files {
    folder: Option<Folder>,
    trace: Option<TraceFile>,
    report: Option<ReportFile>,
    warnings: Vec<String>,
}

impl Files {
    fn open(
        config: &Config,
        is_automatic: bool,
        for_command: ForCommand,
        start: &Start,
    ) -> Result<Self, Error> {
        let (overwrite, mut warnings) =
            (if is_automatic { Overwrite::Older } else { Overwrite::Any }, Vec::new());
        let folder =
            match config.dir.as_ref().map(|path| Folder::open(path, &start.process)).transpose() {
                // An automatic start has no caller to fix the error, and the other outputs are better than none.
                Err(error)
                    if for_command.folder
                        || is_automatic && (config.trace.is_some() || config.report.is_some()) =>
                {
                    warnings
                        .push(format!("{error}; the recording goes on without its live folder"));
                    warnings.iter().for_each(os::say);
                    None
                }
                opened => opened?,
            };
        // The trace and the report are both opened before either is emptied, so that a bad path destroys no earlier
        // result.
        let named =
            config.trace.as_ref().map(|it| LockedOutput::open(it, overwrite, &mut warnings));
        let named = named.transpose()?;
        let report = config
            .report
            .as_ref()
            .map(|path| ReportFile::open(path, overwrite, &mut warnings))
            .transpose()?;
        let has_ring_in_dir = config.on_full == OnFull::Ring && !for_command.folder;
        let trace = match (named, &folder) {
            (Some(claimed), _) => {
                let room = folder.as_ref().map(|folder| &folder.room);
                Some(TraceFile::named(claimed, config.layout, room, &mut warnings)?)
            }
            (None, Some(folder))
                if has_ring_in_dir || config.has_trace_in_dir || for_command.trace =>
            {
                Some(TraceFile::in_folder(&folder.file(folder::TRACE), &folder.room)?)
            }
            _ => None,
        };
        Ok(Self { folder, trace, report, warnings })
    }

    /// Makes the live folder's black box. If that fails, it warns, and the recording goes on without one.
    fn create_black_box(
        &mut self,
        config: &Config,
        start: &Start,
        clock: Clock,
        at: Anchor,
    ) -> Option<Arc<BlackBox>> {
        let (folder, Start { process, program, .. }) = (self.folder.as_ref()?, start.clone());
        let entry = Entry::Start { process, program, min_duration_ns: config.min_duration_ns() };
        let path = folder.file(folder::BLACK_BOX);
        let created = BlackBox::create(&path, &folder.room, &entry, at.ticks, clock.rough_rate());
        let warn = |cause| {
            let warning = format!(
                "the live folder {:?} has no black box: {cause}; it gets only the reports, so a sudden end loses what came after the last one",
                folder.path
            );
            // There may be thousands of workers, and the folder's report has their warning.
            if config.parent.is_none() {
                os::say(&warning);
            }
            self.warnings.push(warning);
        };
        created.map_err(warn).ok()
    }
}

impl Session {
    pub(super) fn open(plan: Plan, is_automatic: bool) -> Result<Arc<Self>, Error> {
        let Plan { config, as_given, filter, rules, identity, for_command, follows } = plan;
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut start = Start { process: identity.process(os::unix_ns()), program, from_ns: 0 };
        let mut files = Files::open(&config, is_automatic, for_command, &start)?;

        let clock = config.clock.map_or_else(Clock::best, Clock::Called);
        // The start time is taken only now, since opening a pipe may have taken seconds.
        let anchor = clock.anchor();
        // Stack samples find their spans by this time, so it must be the anchor's, and not some microseconds later.
        let lead_ns = opscope_format::clock::wall_lead_ns(|| clock.ns(), os::unix_ns);
        start.process.start_unix_ns = anchor.ns.wrapping_add_signed(lead_ns);
        let mut empty = Report::default();
        (empty.process, empty.unfinished) = (Some(start.process.clone()), true);
        files.report.iter_mut().try_for_each(|file| file.begin(&empty))?;
        let black_box = files.create_black_box(&config, &start, clock, anchor);
        names::set_black_box(black_box.as_ref());
        let budget = config.overhead.map(|share| Budget::new(share, clock, config.clock.is_some()));
        if let Some(Err(cause)) =
            budget.as_ref().filter(|_| config.clock.is_none()).map(|it| it.pulse.spawn(clock))
        {
            files.warnings.push(format!(
                "every call is timed, because no thread could be started for the budget: {cause}"
            ));
        }
        let recording = Arc::new(Recording::new(Settings {
            budget,
            clock,
            start: anchor,
            filter,
            rules,
            pool: Pool::new(config.buffer_mb << 20, config.on_full, black_box.clone()),
            black_box,
            min_duration_ns: config.min_duration_ns(),
            has_schedule: config.schedule.is_some(),
        }));
        let Files { folder, trace, report, mut warnings } = files;
        recording.set_has_trace(trace.is_some());
        let mut status = Status {
            program: start.program.clone(),
            period_ns: periodic::PERIOD.as_nanos() as u64,
            progress_unix_ns: start.process.start_unix_ns,
            has_ring: config.on_full == OnFull::Ring,
            together_since_unix_ns: follows,
            ..Status::default()
        };
        let for_children = folder.as_ref().map(|folder| {
            status.is_locked = folder.is_local;
            status.launch = environment::launch().map(|launch| launch.name);
            status.launch.iter().for_each(|launch| folder.announce_to(launch.as_ref()));
            let parent = folder.relate(&mut status, &start.process, config.parent.as_ref());
            // A worker's workers count for the recording that the program has started, however deep they are.
            let name = parent.filter(|_| is_automatic).map_or(folder.name.clone(), |it| it.name);
            as_given.for_worker(Parent { folder: folder.path.clone(), name })
        });
        let session = Arc::new(Self {
            devices: Devices::start(&recording, &config, &mut warnings),
            periods: Mutex::new(Periods::new(anchor.ns, trace.is_some(), folder.is_some())),
            for_children,
            for_command,
            has_unrecorded_child: AtomicBool::new(false),
            outputs: Mutex::new(Some(ReportOutputs {
                file: report,
                status,
                calls: 0,
                is_failing: false,
            })),
            warnings: Mutex::new(warnings),
            recording,
            is_automatic,
            config,
            identity,
            start,
            folder,
            later_rank: OnceLock::new(),
            steps: Steps::default(),
            writer: OnceLock::new(),
            tracing: Mutex::new(Tracing::Off),
            has_own_trace: AtomicBool::new(false),
            latest_own_trace: Mutex::default(),
            periodic_thread: Mutex::default(),
            is_finished: RwLock::new(false),
        });
        session.begin_outputs(trace, empty).inspect_err(|_| session.abandon()).map(|()| session)
    }

    fn begin_outputs(
        self: &Arc<Self>,
        trace: Option<TraceFile>,
        mut empty: Report,
    ) -> Result<(), Error> {
        self.begin_first_trace(trace)?;
        let mut outputs = os::lock(&self.outputs);
        let Some(outputs) = outputs.as_mut() else { return Ok(()) };
        empty.warnings.clone_from(&os::lock(&self.warnings));
        // The first periodic report says so if this fails.
        let _ = self.write_to_folder(outputs, &empty);
        // The reserve of address space is useful only with `TrackingAllocator`, which sees an allocation fail and
        // releases the reserve.
        let has_outputs =
            self.folder.is_some() || outputs.file.is_some() || self.recording.has_trace();
        if has_outputs && crate::ledger::installed::is_installed() {
            os::keep_reserve();
        }
        if self.folder.is_some() || outputs.file.is_some() {
            match PeriodicThread::spawn(self) {
                Ok(thread) => *os::lock(&self.periodic_thread) = Some(thread),
                Err(cause) => self.warn_once(&format!(
                    "reports are written only at a dump and at the finish, because no thread could be started: {cause}"
                )),
            }
        }
        Ok(())
    }

    /// Undoes a start that has failed half way.
    fn abandon(&self) {
        self.devices.finish();
        self.release(true);
    }

    fn release(&self, removes_black_box: bool) {
        os::release_reserve();
        names::set_black_box(None);
        self.recording.black_box.iter().for_each(|it| it.close(removes_black_box));
        self.folder.iter().for_each(Folder::close);
        self.recording.release();
        devices::set_ledger_open(false);
        self.devices.tear_down();
    }

    pub(super) fn is_finished(&self) -> bool {
        self.unless_finished(|_| ()).is_none()
    }

    /// Runs `action` wholly before the finish, or not at all.
    pub(super) fn unless_finished<R>(&self, action: impl FnOnce(&Self) -> R) -> Option<R> {
        let is_finished = self.is_finished.read().unwrap_or_else(PoisonError::into_inner);
        (!*is_finished).then(|| action(self))
    }

    /// Whether the schedule leaves out the step that is under way.
    pub(super) fn is_skipping(&self) -> bool {
        self.config.schedule.is_some_and(|schedule| schedule.skips(self.steps.ended()))
    }

    /// Whether the program's own trace waits in a ring.
    pub(super) fn is_ring(&self) -> bool {
        self.own_writer().is_some() && self.config.on_full == OnFull::Ring
    }

    /// To be called once no site opens scopes any more.
    pub(super) fn finish(&self) -> (Report, Result<(), Error>) {
        *self.is_finished.write().unwrap_or_else(PoisonError::into_inner) = true;
        let periodic_thread = os::lock(&self.periodic_thread).take();
        periodic_thread.into_iter().for_each(PeriodicThread::stop);
        self.note_rank();
        self.end_commands_trace(&mut os::lock(&self.tracing));
        if self.devices.begin_finish() {
            // The host's data is saved before CUPTI is called. A failure here is reported by the writes below.
            let _ = self.dump();
        }
        self.devices.finish();
        self.check_folder();
        // Other threads may still close scopes. Each must end up as finished or as open, in the
        // trace and in the report alike, so read until none has closed meanwhile.
        let mut open = self.recording.open_scopes();
        let mut attempts = 0..100;
        let totals = loop {
            // A failure is ignored here, because closing the writer reports it again.
            let _ = self.own_writer().map(Writer::flush);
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
        let [stored, mut whole] = [&periods.trace, &periods.whole].map(|period| {
            period.as_ref().filter(|_| periods.have_parted).map(|it| assemble(it, totals.clone()))
        });
        let mut report = assemble(&periods.report, totals);
        let ending = self.own_writer().map(|_| {
            let report = stored.unwrap_or_else(|| report.clone());
            Ending { time: at.now.ticks, rate: at.rate, report, open: open.clone() }
        });
        let traced = self.writer.get().map_or(Ok(()), |writer| writer.close(ending));
        // Closing the trace may have lost more events.
        report.lost = periods.report.share_of(self.recording.lost());
        whole.iter_mut().for_each(|whole| whole.lost = self.recording.lost());
        drop(periods);
        for report in whole.iter_mut().chain([&mut report]) {
            warn_of_incomplete_trace(report, traced.as_ref().err());
        }
        let (mut in_folder, mut in_file) = (Ok(()), Ok(()));
        let outputs = os::lock(&self.outputs).take();
        if let Some(mut outputs) = outputs {
            // The workers are read first. Once this recording is folded, their figures are no longer kept apart.
            let with_workers = self.with_workers(report.clone());
            in_folder = self.write_to_folder(&mut outputs, whole.as_ref().unwrap_or(&report));
            report = with_workers;
            in_file =
                outputs.file.map_or(Ok(()), |mut file| file.write(&report, ReportOccasion::Asked));
        }
        self.release(in_folder.is_ok());
        (report, traced.and(in_file).and(self.as_programs_failure(in_folder)))
    }
}
