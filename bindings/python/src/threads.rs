//! Python's names for its threads, which it does not give to the system before 3.14.

use std::cell::Cell;

use pyo3::prelude::*;

use crate::convert::Text;

/// Call this before anything that may be the thread's first record.
#[inline]
pub(crate) fn introduce() {
    thread_local!(static IS_KNOWN: Cell<bool> = const { Cell::new(false) });
    #[cold]
    fn name_this_thread() {
        // With no name from Python, the system's stands.
        if let Ok(Some(name)) = Python::attach(name) {
            opscope::__private::name_this_thread(&name);
        }
    }
    if !IS_KNOWN.replace(true) {
        name_this_thread();
    }
}

/// `current_thread` would register a thread that Python did not start, so the list is searched.
fn name(py: Python<'_>) -> PyResult<Option<Text>> {
    let threading = py.import("threading")?;
    let ident = threading.call_method0("get_ident")?;
    for thread in threading.call_method0("enumerate")?.try_iter()? {
        let thread = thread?;
        if thread.getattr("ident")?.eq(&ident)? {
            return thread.getattr("name")?.extract().map(Some);
        }
    }
    Ok(None)
}
