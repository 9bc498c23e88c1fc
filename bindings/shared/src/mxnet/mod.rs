//! MXNet's profiler, as states of one opscope recording.
//!
//! `run` starts a recording or resumes it, `stop` pauses it, and a final dump or new settings
//! finish it. The aggregates outlive recordings.

mod aggregates;
mod layout;
mod settings;

use std::cell::Cell;
use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use layout::Layout;
use opscope::memory::{self, Tag};
use opscope::report::Memory;
use opscope::{Config, Profiler, Report};
pub use settings::check_process;

use self::aggregates::Aggregates;
use self::settings::Settings;
use crate::error::choose;
use crate::guards::{self, Guard};
use crate::options::Options;
use crate::{Error, PerProcess, Result, objects, reports};

#[derive(Default)]
struct State {
    settings: Settings,
    profiler: Option<Profiler>,
    is_running: bool,
    /// Whether `profiler` writes the trace. After a final dump it only counts.
    has_output: bool,
    /// Whether these settings have written a trace.
    has_written: bool,
    /// From the recordings that have finished.
    earlier: Aggregates,
    /// When the last of those began, which tells its report from another's.
    finished_start: Option<u64>,
    /// The same for a recording that was reset after its end, when the runtime no longer can.
    reset_start: Option<u64>,
    /// The running recording's memory at the last reset.
    memory_at_reset: Memory,
    said: HashSet<String>,
}

/// A forked child keeps the settings, and is stopped.
static STATE: PerProcess<State> =
    PerProcess::new(|parent| State { settings: parent.settings.clone(), ..State::default() });

/// Lets a pause outlast a change of recording, whose start unpauses.
static IS_PAUSED: AtomicBool = AtomicBool::new(false);

impl State {
    fn start(&mut self, has_output: bool) -> Result {
        let settings = &self.settings;
        let config =
            if has_output { settings.traced(self.has_written) } else { settings.untraced() };
        self.is_running = false;
        self.profiler = Some(config.start()?);
        (self.is_running, self.has_output) = (true, has_output);
        let is_sequel = has_output && self.has_written;
        if is_sequel && settings.extends(true) && settings.report.is_some() {
            self.say(
                "the trace has several runs, and the report has only the last: call dump(False) \
                 between runs to keep them in one report",
            );
        }
        self.has_written |= has_output;
        Ok(())
    }

    /// Goes on in a new recording, paused if the last one was.
    fn restart(&mut self, has_output: bool) -> Result {
        self.start(has_output)?;
        if IS_PAUSED.load(Relaxed) {
            opscope::pause();
        }
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let Some(profiler) = self.profiler.take() else { return Ok(()) };
        let (report, outcome) = match profiler.finish() {
            Ok(report) => (report, Ok(())),
            Err(error) => (opscope::report(), Err(error.into())),
        };
        let sum = self.with_earlier(&report);
        if self.settings.aggregate && !began_at(&report, self.reset_start) {
            self.earlier = sum;
        }
        self.finished_start = start_of(&report);
        reports::keep(report);
        (self.has_output, self.memory_at_reset) = (false, Memory::default());
        outcome
    }

    /// The report of a recording that the end of the process has finished, for later exit handlers.
    fn left_at_exit(&self) -> Option<Report> {
        let report = (!opscope::is_recording()).then(opscope::report)?;
        (report.process.is_some() && !began_at(&report, self.finished_start)).then_some(report)
    }

    fn with_earlier(&mut self, report: &Report) -> Aggregates {
        self.say_cautions(report);
        for category in objects::take_marked().filter(|_| self.settings.aggregate) {
            self.earlier.section(category);
        }
        let mut sum = self.earlier.clone();
        sum.add_times_and_counters(report);
        if let Some(memory) = report.memory.as_ref().filter(|_| self.settings.memory) {
            sum.add_memory(memory, &self.memory_at_reset);
        }
        sum
    }

    /// The layouts have no place for a report's warnings, so each goes to stderr once.
    fn say_cautions(&mut self, report: &Report) {
        let lost = &report.lost;
        let losses = [
            (lost.events, "the trace lacks events, which the statistics include: raise buffer_mb"),
            (lost.gpu_records + lost.invalid_gpu_records, "records of GPU work were lost"),
        ];
        let losses = losses.into_iter().filter(|loss| loss.0 > 0).map(|loss| loss.1);
        let wants_gpu = self.settings.wants_gpu;
        let matters = |text: &&str| wants_gpu || !text.starts_with("GPU data is missing");
        for caution in losses.chain(report.warnings.iter().map(String::as_str).filter(matters)) {
            self.say(caution);
        }
    }

    fn say(&mut self, caution: &str) {
        const MOST_SAID: usize = 64;
        if self.said.len() < MOST_SAID && self.said.insert(caution.to_owned()) {
            // There is nowhere to report that stderr is closed.
            let _ = writeln!(std::io::stderr(), "opscope: {}", layout::printable(caution));
        }
    }

    /// A process that has had no GPU memory gets no file.
    fn write_gpu_memory(&self) -> Result {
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

fn start_of(report: &Report) -> Option<u64> {
    report.process.as_ref().map(|process| process.start_unix_ns)
}

fn began_at(report: &Report, start: Option<u64>) -> bool {
    start.is_some() && start == start_of(report)
}

/// Replaces all the settings. A running trace is completed, and goes on under the new ones.
pub fn set_config(options: &Options) -> Result {
    let settings = Settings::parse(options)?;
    let mut state = STATE.lock();
    let finished = state.finish();
    if !settings.aggregate {
        state.earlier = Aggregates::default();
    }
    (state.settings, state.has_written) = (settings, false);
    finished.and(if state.is_running { state.restart(true) } else { Ok(()) })
}

/// Sets the period of the next trace's dumps, and whether it extends the last one.
pub fn set_continuous_dump(on: bool, seconds: f64) -> Result {
    STATE.lock().settings.set_continuous(on, &seconds.to_string())
}

/// Makes the next traces extend the file that is there.
pub fn set_append_mode(on: bool) {
    STATE.lock().settings.append = on;
}

/// Whether a state's name is `run`.
pub fn is_run(state: &str) -> Result<bool> {
    choose("state", state, &[("run", true), ("stop", false)])
}

/// Runs or stops.
pub fn set_running(run: bool) -> Result {
    let mut state = STATE.lock();
    if run && !state.has_output {
        state.finish()?;
        state.start(true)?;
    }
    state.is_running = run;
    set_paused(!run);
    Ok(())
}

/// Runs if `MXNET_PROFILER_AUTOSTART` is 1 and nothing is being recorded.
pub fn start_if_asked() -> Result {
    let is_asked = std::env::var_os("MXNET_PROFILER_AUTOSTART").is_some_and(|value| value == "1");
    if is_asked && !opscope::is_recording() { set_running(true) } else { Ok(()) }
}

/// Pauses or resumes. It takes no lock, and starts nothing.
#[inline]
pub fn set_paused(paused: bool) {
    IS_PAUSED.store(paused, Relaxed);
    if paused { opscope::pause() } else { opscope::resume() }
}

/// Brings the trace up to date, and completes it if `finished`. A recording that something else
/// started is never finished here.
pub fn dump(finished: bool) -> Result {
    let mut state = STATE.lock();
    if state.left_at_exit().is_some() {
        return Ok(());
    }
    let is_another = state.profiler.is_none() && opscope::is_recording();
    if !state.has_output && !is_another {
        return Err(Error::State(
            "there is no trace to dump: set the state to run first, and again after a final dump",
        ));
    }
    let listed = state.write_gpu_memory();
    if !finished || is_another {
        drop(state);
        return opscope::dump().map_err(Error::from).and(listed);
    }
    let mut outcome = state.finish().and(listed);
    if state.is_running && state.settings.aggregate {
        outcome = outcome.and(state.restart(false));
    }
    outcome
}

/// The aggregates as text, which is empty if they are off.
pub fn dumps(reset: bool, layout: Layout) -> Result<String> {
    // Without the lock, so that a slow disk holds up no other call.
    opscope::dump()?;
    let mut state = STATE.lock();
    let left = state.left_at_exit();
    let is_another = state.profiler.is_none() && (opscope::is_recording() || left.is_some());
    if !state.settings.aggregate && !is_another {
        return Ok(String::new());
    }
    let report = match (opscope::is_recording(), reset) {
        (false, _) => left.filter(|it| !began_at(it, state.reset_start)).unwrap_or_default(),
        (true, false) => opscope::report(),
        (true, true) => opscope::take_report(),
    };
    let text = layout.render(&state.with_earlier(&report));
    if reset {
        memory::reset_peak();
        state.earlier = Aggregates::default();
        if !opscope::is_recording() {
            state.reset_start = start_of(&report).or(state.reset_start);
        }
        state.memory_at_reset = report.memory.unwrap_or_default();
    }
    Ok(text)
}

/// Starts a recording that is not this layer's, unless this layer is writing a trace.
pub(crate) fn start_other(config: Config) -> Result<Profiler> {
    let mut state = STATE.lock();
    if !(state.is_running && state.has_output) {
        state.is_running = false;
        state.finish()?;
    }
    Ok(config.start()?)
}

const NO_SCOPE: &str = "<unk>:";

/// The memory tag of MXNet's `scope`, and its full name with a colon at the end.
pub fn scope(name: &str, append: bool) -> (Tag, String) {
    let name = name.strip_suffix(':').unwrap_or(name);
    let whole = match memory::current_tag().filter(|_| append) {
        Some(outer) => format!("{outer}:{name}:"),
        None => format!("{name}:"),
    };
    (memory::whole_tag(if whole == NO_SCOPE { "" } else { &whole }), whole)
}

/// Gives this thread a tag that stays until the next call.
pub fn set_scope(whole: &str) -> Result {
    thread_local!(static GUARD: Cell<u64> = const { Cell::new(0) });
    // First, so that the new tag takes its place on the stack. There may be none.
    let _ = guards::end(GUARD.get());
    guards::hold(Guard::Tag(scope(whole, false).0)).map(|guard| GUARD.set(guard))
}
