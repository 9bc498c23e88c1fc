//! What MXNet's profiler remembers between calls, and the recordings that it asks the owner for.

use std::collections::HashSet;
use std::path::PathBuf;

use opscope::report::Memory;
use opscope::{Report, memory};

use super::aggregates::Aggregates;
use super::settings::Settings;
use crate::recording::{self, Finished, Layer, Owner};
use crate::{Error, PerProcess, Result, objects};

#[derive(Default)]
pub(super) struct State {
    settings: Settings,
    /// Whether MXNet's state is `run`.
    is_running: bool,
    /// Whether this layer's recording writes the trace. After a final dump it only counts.
    has_trace: bool,
    /// How many traces have been started under these settings.
    traces_started: u64,
    /// The aggregates of the recordings that have finished.
    finished_aggregates: Aggregates,
    /// The start time of the last finished recording. It tells that recording's report from another's.
    last_finished_start_ns: Option<u64>,
    /// The start time of a recording whose aggregates were reset after it had finished. The runtime cannot reset a
    /// finished recording, so its report is ignored from then on.
    late_reset_start_ns: Option<u64>,
    /// The running recording's memory at the last reset.
    memory_at_reset: Memory,
    printed_warnings: HashSet<String>,
}

/// A forked child keeps the settings, and is stopped.
static STATE: PerProcess<State> =
    PerProcess::new(|parent| State { settings: parent.settings.clone(), ..State::default() });

/// Runs `action` under both locks, and then tells the owner whether a native start may take over.
pub(super) fn with_state<R>(action: impl FnOnce(&mut State, &mut Owner) -> R) -> R {
    let mut owner = recording::lock_owner();
    let mut state = STATE.lock();
    let result = action(&mut state, &mut owner);
    owner.set_layer(Layer { allows_takeover: !(state.is_running && state.has_trace), on_takeover });
    result
}

/// For a change that applies from the next recording on, and so does not concern the owner.
pub(super) fn with_settings<R>(action: impl FnOnce(&mut Settings) -> R) -> R {
    action(&mut STATE.lock().settings)
}

fn on_takeover(report: Option<&Report>) {
    let mut state = STATE.lock();
    state.is_running = false;
    if let Some(report) = report {
        state.add_finished(report);
    }
}

impl State {
    pub(super) fn has_trace(&self) -> bool {
        self.has_trace
    }

    pub(super) fn replace_settings(&mut self, owner: &mut Owner, settings: Settings) -> Result {
        let written = self.finish(owner);
        if !settings.aggregate {
            self.finished_aggregates = Aggregates::default();
        }
        (self.settings, self.traces_started) = (settings, 0);
        written.and(if self.is_running { self.restart(owner, true) } else { Ok(()) })
    }

    pub(super) fn set_running(&mut self, owner: &mut Owner, run: bool) -> Result {
        if run && !self.has_trace {
            self.finish(owner)?;
            self.start(owner, true)?;
        }
        self.is_running = run;
        recording::set_paused(!run);
        Ok(())
    }

    /// After a final dump, a profiler that is still running goes on adding to its aggregates.
    pub(super) fn keep_counting(&mut self, owner: &mut Owner) -> Result {
        if self.is_running && self.settings.aggregate { self.restart(owner, false) } else { Ok(()) }
    }

    fn start(&mut self, owner: &mut Owner, with_trace: bool) -> Result {
        let earlier_runs = self.traces_started;
        let config =
            if with_trace { self.settings.traced(earlier_runs) } else { self.settings.untraced() };
        self.is_running = false;
        owner.start_layer_recording(config)?;
        (self.is_running, self.has_trace) = (true, with_trace);
        if with_trace {
            self.traces_started += 1;
            if earlier_runs > 0 {
                self.warn_of_later_run(earlier_runs);
            }
        }
        Ok(())
    }

    fn warn_of_later_run(&mut self, earlier_runs: u64) {
        if self.settings.separate_file(earlier_runs).is_some() {
            self.warn_once(
                "a .opscope trace cannot be extended, so run N goes to NAME.runN.opscope: call \
                 dump(False) between runs to keep them in one file",
            );
        }
        if self.settings.separate_report(earlier_runs).is_some() {
            self.warn_once(
                "a report has one run, so that of run N goes to NAME.runN.EXTENSION: call dump(False) \
                 between runs to keep them in one report",
            );
        }
    }

    /// Goes on in a new recording, paused if the last one was.
    fn restart(&mut self, owner: &mut Owner, with_trace: bool) -> Result {
        self.start(owner, with_trace)?;
        if recording::is_pause_requested() {
            opscope::pause();
        }
        Ok(())
    }

    /// Finishes this layer's recording, if it has one.
    pub(super) fn finish(&mut self, owner: &mut Owner) -> Result {
        let Some(Finished { report, written }) = owner.finish_layer_recording() else {
            return Ok(());
        };
        self.add_finished(&report);
        written
    }

    /// Takes in the report of this layer's recording, whoever has finished it.
    fn add_finished(&mut self, report: &Report) {
        let sum = self.aggregates_with(report);
        if self.settings.aggregate && !began_at(report, self.late_reset_start_ns) {
            self.finished_aggregates = sum;
        }
        self.last_finished_start_ns = start_ns(report);
        (self.has_trace, self.memory_at_reset) = (false, Memory::default());
    }

    /// The report of a recording that the end of the process has finished, for later exit handlers.
    pub(super) fn report_left_at_exit(&self) -> Option<Report> {
        let report = (!opscope::is_recording()).then(opscope::report)?;
        (report.process.is_some() && !began_at(&report, self.last_finished_start_ns))
            .then_some(report)
    }

    /// The aggregates so far, including those of a recording that was started outside this layer. Returns `None` if
    /// aggregates are off and there is no such recording.
    pub(super) fn aggregates(&mut self, owner: &Owner, reset: bool) -> Option<Aggregates> {
        let left_at_exit = self.report_left_at_exit();
        let is_foreign =
            !owner.has_layer_recording() && (opscope::is_recording() || left_at_exit.is_some());
        if !self.settings.aggregate && !is_foreign {
            return None;
        }
        let report = match (opscope::is_recording(), reset) {
            (false, _) => left_at_exit
                .filter(|report| !began_at(report, self.late_reset_start_ns))
                .unwrap_or_default(),
            (true, false) => opscope::report(),
            (true, true) => opscope::take_report(),
        };
        let sum = self.aggregates_with(&report);
        if reset {
            memory::reset_peak();
            self.finished_aggregates = Aggregates::default();
            if !opscope::is_recording() {
                self.late_reset_start_ns = start_ns(&report).or(self.late_reset_start_ns);
            }
            self.memory_at_reset = report.memory.unwrap_or_default();
        }
        Some(sum)
    }

    /// The finished recordings' aggregates, with this report added.
    fn aggregates_with(&mut self, report: &Report) -> Aggregates {
        self.print_warnings(report);
        for category in objects::take_marked().filter(|_| self.settings.aggregate) {
            self.finished_aggregates.section(category);
        }
        let mut sum = self.finished_aggregates.clone();
        sum.add_times_and_counters(report);
        if let Some(memory) = report.memory.as_ref().filter(|_| self.settings.memory) {
            sum.add_memory(memory, &self.memory_at_reset);
        }
        sum
    }

    /// The layouts have no place for a report's warnings, so each goes to stderr once.
    fn print_warnings(&mut self, report: &Report) {
        let lost = &report.lost;
        let losses = [
            (lost.events, "the trace lacks events, which the statistics include: raise buffer_mb"),
            (lost.gpu_records + lost.invalid_gpu_records, "records of GPU work were lost"),
        ];
        let losses = losses.into_iter().filter(|loss| loss.0 > 0).map(|loss| loss.1);
        for warning in losses.chain(report.warnings.iter().map(String::as_str)) {
            self.warn_once(warning);
        }
    }

    fn warn_once(&mut self, warning: &str) {
        const MOST_WARNINGS: usize = 64;
        let printed = &mut self.printed_warnings;
        if printed.len() < MOST_WARNINGS && printed.insert(warning.to_owned()) {
            opscope::__bindings::say(warning);
        }
    }

    /// Writes MXNet's CSV of GPU memory. A process that has had no GPU memory gets no file.
    pub(super) fn write_gpu_memory(&self) -> Result {
        if !self.settings.memory {
            return Ok(());
        }
        let mut path = self.settings.csv_prefix.clone();
        path.push(format!("-pid_{}.csv", std::process::id()));
        let (path, csv) = (PathBuf::from(path), memory::mxnet_csv());
        if csv.lines().count() > 1 || path.exists() {
            std::fs::write(&path, csv).map_err(|cause| Error::Output(path, cause))?;
        }
        Ok(())
    }
}

fn start_ns(report: &Report) -> Option<u64> {
    report.process.as_ref().map(|process| process.start_unix_ns)
}

fn began_at(report: &Report, unix_ns: Option<u64>) -> bool {
    unix_ns.is_some() && unix_ns == start_ns(report)
}
