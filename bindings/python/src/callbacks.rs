//! The functions of `_callbacks.py`, which do whatever may run the program's own Python code.

use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::add_functions;
use crate::foreign::{self, Returned};

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, set_callbacks);
    Ok(())
}

/// In the order of `set_callbacks`.
#[derive(Clone, Copy)]
pub(crate) enum Callback {
    IntroduceThread,
    PlainNumber,
    PlainArguments,
    NeverSuspends,
    MaySuspend,
}

static CALLBACKS: OnceLock<[Py<PyAny>; 5]> = OnceLock::new();

#[pyfunction]
fn set_callbacks(callbacks: [Py<PyAny>; 5]) {
    CALLBACKS.get_or_init(|| callbacks);
}

impl Callback {
    pub(crate) fn call<'py>(
        self,
        py: Python<'py>,
        argument: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Returned<'py>> {
        let all = CALLBACKS
            .get()
            .ok_or_else(|| PyRuntimeError::new_err("the package is not imported"))?;
        foreign::call(all[self as usize].bind(py), argument)
    }
}
