//! What the `opscope` command does for the package: it reads any profile, and makes the HTML page.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::add_functions;
use crate::recording::Report;

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, run_command, load, to_html);
    Ok(())
}

/// Gives the exit status. `this_command` is the program and the arguments that start it again.
#[pyfunction]
fn run_command(py: Python<'_>, this_command: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| opscope_cli::run_with(&this_command, arguments))
}

#[pyfunction]
fn load(py: Python<'_>, path: PathBuf) -> PyResult<Report> {
    py.detach(|| opscope_cli::load(&path)).map(Report).map_err(|error| {
        let system_error =
            error.chain().find_map(|it| it.downcast_ref::<std::io::Error>()?.raw_os_error());
        match system_error {
            Some(number) => PyOSError::new_err((number, format!("{error:#}"))),
            None => PyValueError::new_err(format!("{error:#}")),
        }
    })
}

#[pyfunction]
fn to_html(py: Python<'_>, report: &Bound<'_, Report>) -> PyResult<String> {
    let report = &report.get().0;
    py.detach(|| opscope_cli::html_page(report))
        .map_err(|error| PyValueError::new_err(format!("{error:#}")))
}
