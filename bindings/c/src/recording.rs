//! Starting, steering and finishing a recording.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use opscope::Report;
use opscope_bindings::{Error, options, recording};

use crate::boundary::{self, call, give, give_text, opscope_string};

/// Starts a recording with `count` options, such as "trace" and "trace.json". With none, it keeps
/// statistics only. The end of the process finishes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opscope_start(
    count: c_int,
    keys: *const opscope_string,
    values: *const opscope_string,
) -> c_int {
    call(|| {
        // SAFETY: the caller passes `count` of each.
        let options = unsafe { boundary::options(count, keys, values) }?;
        recording::start(options::to_config(&options)?)?;
        Ok(())
    })
}

/// Ends the recording of `opscope_start` and completes its files. `opscope_report` then gives its
/// report, even if a file could not be written.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_finish() -> c_int {
    call(|| {
        recording::finish_native().ok_or(Error::State("opscope_start has started no recording"))?
    })
}

/// The statistics so far as a "table", a "tree", "json" or "csv", which are then reset if `reset`
/// is not 0. The text stays valid until this thread's next call that gives text.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_report(
    format: opscope_string,
    reset: c_int,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> c_int {
    give_text(text, || {
        let format = format.text("format")?;
        // First, so that a wrong format resets nothing.
        options::render(&Report::default(), &format)?;
        options::render(&recording::latest_report(reset != 0), &format)
    })
}

/// Puts all that has ended in the trace. The recording goes on.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_dump() -> c_int {
    call(|| Ok(opscope::dump()?))
}

/// Completes the trace file and goes on in a new one.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_switch_trace(path: opscope_string) -> c_int {
    call(|| Ok(opscope::switch_trace(path.path("path")?)?))
}

/// Begins a trace in a recording that keeps only statistics.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_begin_trace(path: opscope_string) -> c_int {
    call(|| Ok(opscope::begin_trace(path.path("path")?)?))
}

/// Completes the trace file. The statistics go on.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_end_trace() -> c_int {
    call(|| Ok(opscope::end_trace()?))
}

/// Stops timing new scopes on all threads, or with 0 goes on. It does not nest or take a lock.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_pause(paused: c_int) -> c_int {
    call(|| {
        recording::set_paused(paused != 0);
        Ok(())
    })
}

/// Ends one step of the "schedule".
#[unsafe(no_mangle)]
pub extern "C" fn opscope_step() -> c_int {
    call(|| {
        opscope::step();
        Ok(())
    })
}

/// Gives 1 if a recording is running, paused or not, and else 0.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_is_recording(is_recording: Option<&mut MaybeUninit<c_int>>) -> c_int {
    give(is_recording, 0, || Ok(opscope::is_recording().into()))
}
