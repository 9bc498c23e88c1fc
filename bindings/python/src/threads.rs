//! Python's names for its threads, which it does not give to the system before 3.14.

use std::cell::Cell;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::callbacks::Callback;
use crate::convert::Text;
use crate::foreign;

/// Call this before anything that may be the thread's first record.
#[inline]
pub(crate) fn introduce() {
    thread_local!(static IS_KNOWN: Cell<bool> = const { Cell::new(false) });
    if !IS_KNOWN.replace(true) {
        Python::try_attach(name_this_thread);
    }
}

#[cold]
fn name_this_thread(py: Python<'_>) {
    match Callback::ThreadName.call(py, None).and_then(|name| name.extract::<Option<Text>>()) {
        Ok(Some(name)) => opscope::__bindings::name_this_thread(&name),
        Err(error) if error.is_instance_of::<PyKeyboardInterrupt>(py) => foreign::interrupt_again(),
        // With no name from Python, the system's stands.
        _ => {}
    }
}
