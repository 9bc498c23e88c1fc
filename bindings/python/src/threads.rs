//! What Python must do on each thread that records: give its name, which it does not give to the system before 3.14,
//! and have its greenlets followed.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::callbacks::Callback;
use crate::convert::Text;
use crate::{add_functions, foreign};

/// Each thread is introduced once for each value of this, and once in each recording.
static ROUND: AtomicU32 = AtomicU32::new(1);

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, introduce_threads_again);
    Ok(())
}

#[pyfunction]
fn introduce_threads_again() {
    ROUND.fetch_add(1, Relaxed);
}

/// Call this before anything that may be the thread's first record.
#[inline]
pub(crate) fn introduce() {
    thread_local!(static LAST: Cell<(u32, u64)> = const { Cell::new((0, 0)) });
    let last = LAST.get();
    let now = (ROUND.load(Relaxed), opscope::__bindings::recording_number().unwrap_or(last.1));
    if now != last {
        LAST.set(now);
        Python::try_attach(introduce_this_thread);
    }
}

#[cold]
fn introduce_this_thread(py: Python<'_>) {
    match Callback::IntroduceThread.call(py, None).and_then(|name| name.extract::<Option<Text>>()) {
        Ok(Some(name)) => opscope::__bindings::name_this_thread(&name),
        Err(error) if error.is_instance_of::<PyKeyboardInterrupt>(py) => foreign::interrupt_again(),
        // With no name from Python, the system's stands.
        _ => {}
    }
}
