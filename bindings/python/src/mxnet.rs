//! MXNet's configuration, states and aggregates. What may wait for a file releases the GIL.

use opscope_bindings::guards::{self, Guard};
use opscope_bindings::mxnet::{self, Layout};
use opscope_bindings::recording;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::add_functions;
use crate::blocks::GuardSlot;
use crate::convert::{OrRaise, Plain, Text, options};

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, mx_set_config, mx_set_state, mx_set_paused, mx_dump, mx_dumps);
    add_functions!(module, mx_set_continuous_dump, mx_set_append_mode, mx_start_if_asked, mx_scope);
    Ok(())
}

#[pyfunction]
fn mx_set_config(py: Python<'_>, keys: &Bound<'_, PyDict>) -> PyResult<()> {
    let keys = options(keys)?;
    py.detach(|| mxnet::set_config(&keys)).or_raise()
}

#[pyfunction]
fn mx_set_state(py: Python<'_>, state: &str, process: &str) -> PyResult<()> {
    let run = mxnet::check_process(process).and(mxnet::is_run(state)).or_raise()?;
    py.detach(|| mxnet::set_running(run)).or_raise()
}

#[pyfunction]
fn mx_set_paused(paused: bool, process: &str) -> PyResult<()> {
    mxnet::check_process(process).map(|()| recording::set_paused(paused)).or_raise()
}

#[pyfunction]
fn mx_dump(py: Python<'_>, finished: bool, process: &str) -> PyResult<()> {
    mxnet::check_process(process).or_raise()?;
    py.detach(|| mxnet::dump(finished)).or_raise()
}

#[pyfunction]
fn mx_dumps(
    py: Python<'_>,
    reset: bool,
    format: &str,
    sort_by: &str,
    ascending: bool,
) -> PyResult<String> {
    let layout = Layout::named(format, sort_by, ascending).or_raise()?;
    py.detach(|| mxnet::dumps(reset, layout)).or_raise()
}

#[pyfunction]
fn mx_set_continuous_dump(py: Python<'_>, on: bool, seconds: Plain<f64>) -> PyResult<()> {
    py.detach(|| mxnet::set_continuous_dump(on, seconds.0)).or_raise()
}

#[pyfunction]
fn mx_set_append_mode(py: Python<'_>, on: bool) {
    py.detach(|| mxnet::set_append_mode(on));
}

#[pyfunction]
fn mx_start_if_asked(py: Python<'_>) -> PyResult<()> {
    py.detach(mxnet::start_if_asked).or_raise()
}

#[pyfunction]
fn mx_scope(name: Text, append: bool) -> PyResult<(GuardSlot, String)> {
    let (tag, whole) = mxnet::scope(&name, append);
    Ok((GuardSlot::new(guards::hold(Guard::Tag(tag)))?, whole))
}
