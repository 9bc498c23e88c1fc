//! Keeps the tasks and threads that a coroutine starts under that coroutine.
//!
//! asyncio gives a new task, and the function in `to_thread`, a copy of its maker's context variables. So a timed
//! coroutine puts itself in one, and a scope that finds no path on its thread takes the path from there.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use opscope::{Entered, Scope, Ticket};
use opscope_bindings::guards::{self, Guard};
use opscope_bindings::lock;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
/// How many lineages have a ticket. While none has, a scope looks no further.
static LIVING: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let make =
        || py.import("contextvars")?.call_method1("ContextVar", ("opscope",)).map(Bound::unbind);
    module.add("lineage", VARIABLE.get_or_try_init(py, make)?)?;
    module.add_class::<Lineage>()
}

/// The path of a coroutine, from its first stretch to its end. Work that outlives it is no longer its own.
#[pyclass(module = "opscope", frozen)]
#[derive(Default)]
pub(crate) struct Lineage(Mutex<Option<Ticket>>);

impl Lineage {
    /// To be called in each of the coroutine's stretches.
    pub(crate) fn begin(&self) {
        lock(&self.0).get_or_insert_with(|| {
            LIVING.fetch_add(1, Relaxed);
            Ticket::for_binding()
        });
    }

    pub(crate) fn end(&self) {
        if lock(&self.0).take().is_some() {
            LIVING.fetch_sub(1, Relaxed);
        }
    }
}

/// Enters the path of the coroutine that started the running code, unless the thread has been given one.
#[inline]
pub(crate) fn inherit(py: Python<'_>) -> Option<Entered> {
    #[cold]
    fn look_up(py: Python<'_>) -> Option<Entered> {
        let variable = VARIABLE.get(py).filter(|_| !guards::has_brought_path())?;
        let value = variable.bind(py).call_method1(intern!(py, "get"), (py.None(),)).ok()?;
        let ticket = lock(&value.cast::<Lineage>().ok()?.get().0).as_ref()?.repeat();
        Some(ticket.enter())
    }
    if LIVING.load(Relaxed) == 0 { None } else { look_up(py) }
}

/// Opens a scope under any path that it inherits, and gives its guard's number.
#[inline]
pub(crate) fn hold_scope(
    py: Python<'_>,
    enter: impl FnOnce() -> Scope,
) -> opscope_bindings::Result<u64> {
    match inherit(py) {
        None => guards::hold_scope(enter()),
        Some(path) => guards::hold(Guard::Inheriting(enter(), path)),
    }
}
