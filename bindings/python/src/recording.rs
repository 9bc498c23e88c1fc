//! Recordings and their reports. What may wait for a file or a thread releases the GIL.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opscope::report::{Column, Order};
use opscope_bindings::recording::{self, RecordingId};
use opscope_bindings::{Error, options};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::{self, OrRaise};
use crate::{add_functions, foreign};

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, pause, resume, step, is_recording, dump, switch_trace, report);
    add_functions!(module, begin_trace, end_trace, stop, finish_after_python);
    add_functions!(
        module,
        note_child,
        become_worker,
        add_warning,
        recording_number,
        step_by_default
    );
    module.add_class::<Profiler>()?;
    module.add_class::<Report>()
}

/// Stops timing new scopes, on all threads, until resume(). It does not nest.
#[pyfunction]
fn pause() {
    recording::set_paused(true);
}

/// Undoes pause(). It never starts a recording.
#[pyfunction]
fn resume() {
    recording::set_paused(false);
}

/// Ends one step of the schedule.
#[pyfunction]
fn step() {
    opscope::step();
}

/// Ends a step, unless the program does that itself.
#[pyfunction]
fn step_by_default() {
    opscope::__bindings::step_by_default();
}

#[pyfunction]
fn recording_number() -> Option<u64> {
    opscope::__bindings::recording_number()
}

/// Whether a recording is running, paused or not.
#[pyfunction]
fn is_recording() -> bool {
    opscope::is_recording()
}

/// Puts all that has ended in the trace, without the GIL. The recording goes on.
#[pyfunction]
fn dump(py: Python<'_>) -> PyResult<()> {
    py.detach(opscope::dump).or_raise()
}

#[pyfunction]
fn switch_trace(py: Python<'_>, path: OsString) -> PyResult<()> {
    py.detach(|| opscope::switch_trace(path)).or_raise()
}

#[pyfunction]
fn begin_trace(py: Python<'_>, path: OsString) -> PyResult<()> {
    py.detach(|| opscope::begin_trace(path)).or_raise()
}

/// Completes the trace file. The statistics go on.
#[pyfunction]
fn end_trace(py: Python<'_>) -> PyResult<()> {
    py.detach(opscope::end_trace).or_raise()
}

#[pyfunction]
fn report(py: Python<'_>, reset: bool) -> Report {
    Report(py.detach(if reset { opscope::take_report } else { opscope::report }))
}

/// Finishes the running recording, whoever started it.
#[pyfunction]
fn stop(py: Python<'_>) -> PyResult<Report> {
    py.detach(recording::finish_any).or_raise().map(Report)
}

/// Finishes the recording once Python has shut down, so that the calls in its exit handlers count.
#[pyfunction]
fn finish_after_python(py: Python<'_>) {
    extern "C" fn finish() {
        opscope::__bindings::finish_unattended();
    }
    if !foreign::after_python(py, finish) {
        py.detach(|| finish());
    }
}

/// The live folder, and the name of the recording whose process starts a worker.
type Parent = (OsString, String);

#[pyfunction]
fn note_child() -> Option<Parent> {
    opscope::__bindings::note_child().map(|(folder, name)| (folder.into(), name))
}

#[pyfunction]
fn become_worker(py: Python<'_>, given: &Bound<'_, PyDict>, parent: Parent) -> PyResult<()> {
    let config = options::to_config(&convert::options(given)?).or_raise()?;
    let (folder, name) = parent;
    py.detach(|| opscope::__bindings::become_worker(config, (folder.into(), name)));
    Ok(())
}

#[pyfunction]
fn add_warning(warning: &str) {
    opscope::__bindings::add_warning(warning);
}

/// A recording that `profile` has started. Collecting this object finishes it.
#[pyclass(module = "opscope", frozen)]
struct Profiler {
    id: RecordingId,
    is_finished: AtomicBool,
    #[pyo3(get)]
    trace_path: Option<OsString>,
}

#[pymethods]
impl Profiler {
    #[new]
    fn new(py: Python<'_>, given: &Bound<'_, PyDict>) -> PyResult<Self> {
        let config = options::to_config(&convert::options(given)?).or_raise()?;
        let config = opscope::__bindings::counting_workers(config);
        let started = py.detach(|| recording::start(config)).or_raise()?;
        let trace_path = started.trace_path.map(Into::into);
        Ok(Self { id: started.id, is_finished: AtomicBool::new(false), trace_path })
    }

    fn finish(&self, py: Python<'_>) -> PyResult<Report> {
        if self.is_finished.swap(true, Relaxed) {
            return Err(Error::State("it has finished already")).or_raise();
        }
        py.detach(|| recording::finish(self.id)).or_raise().map(Report)
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        // This runs with the GIL, so it waits for the owner's lock only when it has to.
        if !*self.is_finished.get_mut() {
            recording::discard(self.id);
        }
    }
}

#[pyclass(module = "opscope", frozen)]
pub(crate) struct Report(pub(crate) opscope::Report);

#[pymethods]
impl Report {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        opscope::Report::from_json(json).or_raise().map(Self)
    }

    fn render(&self, form: &str) -> PyResult<String> {
        options::render(&self.0, form).or_raise()
    }

    fn brief(&self) -> String {
        self.0.brief("`print(report.table())`").to_string()
    }

    fn sorted(&self, column: &str, ascending: Option<bool>) -> PyResult<Self> {
        let column = column.parse::<Column>().or_raise()?;
        let ascending = ascending.unwrap_or(matches!(column, Column::Name | Column::Domain));
        let mut report = self.0.clone();
        let order = if ascending { Order::Ascending } else { Order::Descending };
        report.sort(column, order);
        Ok(Self(report))
    }

    fn selected(&self, globs: &str, top: Option<usize>) -> PyResult<Self> {
        let mut report = self.0.clone();
        opscope::__bindings::select(&mut report, globs, top).or_raise()?;
        Ok(Self(report))
    }

    fn merged(&self, other: &Self) -> Self {
        let mut report = self.0.clone();
        report.merge(&other.0);
        Self(report)
    }
}
