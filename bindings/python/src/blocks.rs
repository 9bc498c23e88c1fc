//! What is open, kept so that a Ctrl-C cannot lose it.
//!
//! Python raises `KeyboardInterrupt` as a Python function starts and after a native call, but not
//! around an assignment. So whatever a call opens ends if its result is dropped, a block takes it
//! over by an assignment, and `__exit__` is native.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opscope::Running;
use opscope_bindings::objects::this_thread;
use opscope_bindings::{Error, guards, lock};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use crate::cache::address;
use crate::convert::OrRaise;
use crate::foreign;

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<GuardSlot>()?;
    module.add_class::<Block>()
}

/// One of this thread's guards.
#[pyclass(module = "opscope", frozen)]
pub(crate) struct GuardSlot(AtomicU64);

impl GuardSlot {
    #[inline]
    pub(crate) fn new(number: opscope_bindings::Result<u64>) -> PyResult<Self> {
        number.map(|number| Self(number.into())).or_raise()
    }

    /// Zero is no guard's number. Only one thread has the object, so this needs no exchange.
    #[inline]
    fn take(&self) -> u64 {
        let number = self.0.load(Relaxed);
        self.0.store(0, Relaxed);
        number
    }
}

#[pymethods]
impl GuardSlot {
    fn end(&self) -> PyResult<()> {
        guards::end(self.take()).or_raise()
    }
}

impl Drop for GuardSlot {
    #[inline]
    fn drop(&mut self) {
        if let number @ 1.. = self.take() {
            // On another thread it stays open until its own ends.
            let _ = guards::end(number);
        }
    }
}

/// A context manager that may be re-entered, and shared between threads.
#[pyclass(module = "opscope", frozen, subclass)]
#[derive(Default)]
pub(crate) struct Block(Mutex<Open>);

/// Innermost last.
#[derive(Default)]
struct Open {
    /// Most blocks are entered once, which then allocates nothing.
    guards: SmallVec<[OpenGuard; 1]>,
    /// The blocks that can be suspended, each under the frame that entered it.
    runs: Vec<(usize, Running)>,
}

struct OpenGuard {
    thread: usize,
    fiber: usize,
    number: u64,
}

impl Open {
    /// The index of this fiber's innermost guard, or else of this thread's.
    #[inline]
    fn own_guard(&self) -> Option<usize> {
        let thread = this_thread();
        let last = self.guards.iter().rposition(|guard| guard.thread == thread)?;
        if last == 0 {
            return Some(last);
        }
        let fiber = guards::this_fiber();
        let is_own = |guard: &OpenGuard| guard.thread == thread && guard.fiber == fiber;
        self.guards.iter().rposition(is_own).or(Some(last))
    }
}

const NOT_OPEN: Error = Error::State(
    "this block is not open on this thread: it has ended already, or it began on another thread, \
     where it stays open. Use a Task for work that ends elsewhere",
);

type Any<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

impl Block {
    #[inline]
    pub(crate) fn keep_guard(&self, number: u64) {
        let guard = OpenGuard { thread: this_thread(), fiber: guards::this_fiber(), number };
        lock(&self.0).guards.push(guard);
    }

    pub(crate) fn keep_run(&self, frame: usize, run: Running) {
        lock(&self.0).runs.push((frame, run));
    }
}

#[pymethods]
impl Block {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    /// A copy is not open.
    fn __getnewargs__<'py>(&self, py: Python<'py>) -> Bound<'py, PyTuple> {
        PyTuple::empty(py)
    }

    #[setter(_held)]
    fn hold(&self, held: &Bound<'_, GuardSlot>) {
        self.keep_guard(held.get().take());
    }

    #[pyo3(signature = (_kind=None, _error=None, _traceback=None, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        _kind: Any<'_, '_>,
        _error: Any<'_, '_>,
        _traceback: Any<'_, '_>,
    ) -> PyResult<()> {
        let mut open = lock(&self.0);
        let mut frame = None;
        if !open.runs.is_empty() {
            // Not under the lock, since making a frame object may start a garbage collection.
            drop(open);
            frame = Some(address(foreign::calling_frame(py).as_ref()));
            open = lock(&self.0);
        }
        let own_run = open.runs.iter().rposition(|run| Some(run.0) == frame);
        match (own_run, open.own_guard()) {
            (Some(index), _) => drop(open.runs.remove(index)),
            (None, Some(index)) => guards::end(open.guards.remove(index).number).or_raise()?,
            // It was entered through another context manager.
            (None, None) if !open.runs.is_empty() => drop(open.runs.remove(0)),
            (None, None) => return Err(NOT_OPEN).or_raise(),
        }
        Ok(())
    }
}
