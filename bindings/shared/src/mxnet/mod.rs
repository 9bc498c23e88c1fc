//! MXNet's profiler, as a layer on top of `recording`, which owns the process's recording.
//!
//! `run` starts a recording or resumes it, `stop` pauses it, and a final dump or new settings finish it. Starting a
//! recording through opscope's own interface also finishes it, unless this layer is running and writing a trace. The
//! aggregates outlive recordings.

mod aggregates;
mod layout;
mod memory_scope;
mod settings;
mod state;

pub use layout::Layout;
pub use memory_scope::{scope, set_scope};
pub use settings::check_process;

use self::settings::Settings;
use self::state::with_state;
use crate::error::choose;
use crate::options::Options;
use crate::{Error, Result};

/// Replaces all the settings. A running trace is completed, and goes on under the new ones.
pub fn set_config(options: &Options) -> Result {
    let settings = Settings::parse(options)?;
    with_state(|state, owner| state.replace_settings(owner, settings))
}

/// Sets the period of the next trace's dumps, and whether it extends the last one.
pub fn set_continuous_dump(on: bool, seconds: f64) -> Result {
    state::with_settings(|settings| settings.set_continuous(on, &seconds.to_string()))
}

/// Makes the next traces extend the file that is there.
pub fn set_append_mode(on: bool) {
    state::with_settings(|settings| settings.append = on);
}

/// Whether a state's name is `run`.
pub fn is_run(state: &str) -> Result<bool> {
    choose("state", state, &[("run", true), ("stop", false)])
}

/// Runs or stops.
pub fn set_running(run: bool) -> Result {
    with_state(|state, owner| state.set_running(owner, run))
}

/// Runs if `MXNET_PROFILER_AUTOSTART` is 1 and nothing is being recorded.
pub fn start_if_asked() -> Result {
    let is_asked = std::env::var_os("MXNET_PROFILER_AUTOSTART").is_some_and(|value| value == "1");
    if is_asked && !opscope::is_recording() { set_running(true) } else { Ok(()) }
}

/// Brings the trace up to date, and completes it if `finished`. A recording that something else
/// started is never finished here.
pub fn dump(finished: bool) -> Result {
    let mut needs_flush = false;
    let outcome = with_state(|state, owner| {
        if state.report_left_at_exit().is_some() {
            return opscope::__bindings::failure_of_last_finish()
                .map_or(Ok(()), |it| Err(it.into()));
        }
        let is_foreign = !owner.has_layer_recording() && opscope::is_recording();
        if !state.has_trace() && !is_foreign {
            return Err(Error::State(
                "there is no trace to dump: set the state to run first, and again after a final dump",
            ));
        }
        let listed = state.write_gpu_memory();
        needs_flush = !finished || is_foreign;
        if needs_flush {
            return listed;
        }
        let written = state.finish(owner);
        written.and(listed).and(state.keep_counting(owner))
    });
    // The flush happens after the locks are released, so that a slow disk holds up no other call.
    if needs_flush {
        opscope::dump()?;
    }
    outcome
}

/// The aggregates as text, which is empty if they are off.
pub fn dumps(reset: bool, layout: Layout) -> Result<String> {
    // The flush happens before the locks are taken, so that a slow disk holds up no other call.
    opscope::dump()?;
    let aggregates = with_state(|state, owner| state.aggregates(owner, reset));
    Ok(aggregates.map(|aggregates| layout.render(&aggregates)).unwrap_or_default())
}
