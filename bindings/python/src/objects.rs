//! Domains, tasks, frames, events, counters and markers. The doc comments are Python's docstrings.

use opscope::report::Number;
use opscope_bindings::objects::{self, EVENTS, Timer};
use opscope_bindings::options::marker_scope;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, PyClassInitializer};

use crate::convert::{Amount, OrRaise, Text, details};
use crate::threads::introduce;

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Domain>()?;
    module.add_class::<Duration>()?;
    module.add_class::<Task>()?;
    module.add_class::<Frame>()?;
    module.add_class::<Event>()?;
    module.add_class::<Counter>()?;
    module.add_class::<Marker>()
}

/// A group of names, which makes the other objects. Its name must not be empty.
#[pyclass(module = "opscope", frozen, subclass, weakref)]
pub(crate) struct Domain(objects::Domain);

#[pymethods]
impl Domain {
    #[new]
    fn new(name: Text) -> PyResult<Self> {
        objects::Domain::new(&name).or_raise().map(Self)
    }

    fn __getnewargs__(&self) -> (&str,) {
        (self.0.name(),)
    }

    /// Its name.
    #[getter]
    pub(crate) fn name(&self) -> &str {
        self.0.name()
    }

    fn __str__(&self) -> &str {
        self.0.name()
    }

    /// Makes a Task in this domain.
    fn new_task(this: &Bound<'_, Self>, name: Text) -> PyResult<Py<Task>> {
        Py::new(this.py(), Task::new(this, name))
    }

    /// Makes a Frame in this domain.
    fn new_frame(this: &Bound<'_, Self>, name: Text) -> PyResult<Py<Frame>> {
        Py::new(this.py(), Frame::new(this, name))
    }

    /// Makes a Counter in this domain, and sets it if a value is given.
    #[pyo3(signature = (name, value=None))]
    fn new_counter(this: Py<Self>, name: Text, value: Option<Amount>) -> PyResult<Counter> {
        Counter::new(this, name, value)
    }

    /// Makes a Marker in this domain.
    fn new_marker(this: Py<Self>, name: Text) -> Marker {
        Marker::new(this, name)
    }
}

/// What tasks, frames and events share: time from a start to a stop, on no thread's stack.
///
/// It may be re-entered, shared between threads, and used in a `with` block across an `await`.
#[pyclass(module = "opscope", subclass, weakref)]
struct Duration {
    timer: Timer,
    /// Its name.
    #[pyo3(get)]
    name: String,
}

impl Duration {
    fn base(timer: Timer, name: Text) -> PyClassInitializer<Self> {
        Self { timer, name: name.0 }.into()
    }
}

#[pymethods]
impl Duration {
    /// Starts a run. Several may be running.
    fn start(this: &Bound<'_, Self>) -> PyResult<()> {
        // It may release the GIL, so nothing is borrowed until afterwards.
        introduce();
        this.try_borrow_mut()?.timer.start().or_raise()
    }

    /// Stops this thread's newest run, or else the oldest of another thread.
    ///
    /// With none running, it raises RuntimeError.
    fn stop(this: &Bound<'_, Self>) -> PyResult<()> {
        introduce();
        this.try_borrow_mut()?.timer.stop().or_raise()
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        Self::start(&this).map(|()| this)
    }

    fn __exit__(
        this: &Bound<'_, Self>,
        _type: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        Self::stop(this)
    }

    fn __str__(&self) -> &str {
        &self.name
    }
}

/// Work that may overlap other work, and stop on another thread.
#[pyclass(module = "opscope", extends = Duration, subclass)]
struct Task {
    /// Its domain.
    #[pyo3(get)]
    domain: Py<Domain>,
}

#[pymethods]
impl Task {
    #[new]
    fn new(domain: &Bound<'_, Domain>, name: Text) -> PyClassInitializer<Self> {
        Duration::base(domain.get().0.task(&name), name)
            .add_subclass(Self { domain: domain.clone().unbind() })
    }

    fn __getnewargs__(this: PyRef<'_, Self>) -> (Py<Domain>, String) {
        (this.domain.clone_ref(this.py()), this.as_super().name.clone())
    }
}

/// One turn of a loop, in the category "domain,frame".
#[pyclass(module = "opscope", extends = Duration, subclass)]
struct Frame {
    /// Its domain.
    #[pyo3(get)]
    domain: Py<Domain>,
}

#[pymethods]
impl Frame {
    #[new]
    fn new(domain: &Bound<'_, Domain>, name: Text) -> PyClassInitializer<Self> {
        Duration::base(domain.get().0.frame(&name), name)
            .add_subclass(Self { domain: domain.clone().unbind() })
    }

    fn __getnewargs__(this: PyRef<'_, Self>) -> (Py<Domain>, String) {
        (this.domain.clone_ref(this.py()), this.as_super().name.clone())
    }
}

/// A stretch of time in the category "event".
#[pyclass(module = "opscope", extends = Duration, subclass)]
struct Event;

#[pymethods]
impl Event {
    #[new]
    fn new(name: Text) -> PyClassInitializer<Self> {
        Duration::base(opscope::Domain::new(EVENTS).event(&*name).into(), name).add_subclass(Self)
    }

    fn __getnewargs__(this: PyRef<'_, Self>) -> (String,) {
        (this.as_super().name.clone(),)
    }
}

/// A value that changes over time: a 64-bit integer or a float, by its first update.
///
/// An initial value of 0 leaves that open. A fraction for an integer counter raises ValueError.
///
/// Counters with one domain and name are one counter. It also counts while nothing is recorded.
#[pyclass(module = "opscope", frozen, subclass, weakref)]
struct Counter {
    counter: opscope_bindings::Counter,
    /// Its domain.
    #[pyo3(get)]
    domain: Py<Domain>,
    /// Its name.
    #[pyo3(get)]
    name: String,
}

const ONE: Amount = Amount(Number::Int(1));

#[pymethods]
impl Counter {
    #[new]
    #[pyo3(signature = (domain, name, value=None))]
    fn new(domain: Py<Domain>, name: Text, value: Option<Amount>) -> PyResult<Self> {
        let counter = domain.get().0.counter(&name);
        if let Some(value) = value {
            introduce();
            counter.initialize(value.0).or_raise()?;
        }
        Ok(Self { counter, domain, name: name.0 })
    }

    fn __getnewargs__(&self) -> (&Py<Domain>, &str) {
        (&self.domain, &self.name)
    }

    /// Sets it.
    fn set_value(&self, value: Amount) -> PyResult<()> {
        introduce();
        self.counter.set(value.0).or_raise()
    }

    /// Raises it, atomically.
    #[pyo3(signature = (delta=ONE), text_signature = "($self, delta=1)")]
    fn increment(&self, delta: Amount) -> PyResult<()> {
        introduce();
        self.counter.add(delta.0).or_raise()
    }

    /// Lowers it, atomically.
    #[pyo3(signature = (delta=ONE), text_signature = "($self, delta=1)")]
    fn decrement(&self, delta: Amount) -> PyResult<()> {
        introduce();
        self.counter.subtract(delta.0).or_raise()
    }

    /// Its value now.
    #[getter]
    fn value(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.counter.value() {
            Number::Int(value) => value.into_py_any(py),
            Number::Float(value) => value.into_py_any(py),
        }
    }

    // The operand is converted here, so that an overflow is not reported as a wrong type.
    fn __iadd__(&self, delta: &Bound<'_, PyAny>) -> PyResult<()> {
        delta.extract().and_then(|delta| self.increment(delta))
    }

    fn __isub__(&self, delta: &Bound<'_, PyAny>) -> PyResult<()> {
        delta.extract().and_then(|delta| self.decrement(delta))
    }

    fn __str__(&self) -> &str {
        &self.name
    }
}

/// A name for moments in the trace, in the category "domain,instant_marker".
#[pyclass(module = "opscope", frozen, subclass, weakref)]
struct Marker {
    marker: objects::Marker,
    /// Its domain.
    #[pyo3(get)]
    domain: Py<Domain>,
    /// Its name.
    #[pyo3(get)]
    name: String,
}

#[pymethods]
impl Marker {
    #[new]
    fn new(domain: Py<Domain>, name: Text) -> Self {
        Self { marker: domain.get().0.marker(&name), domain, name: name.0 }
    }

    fn __getnewargs__(&self) -> (&Py<Domain>, &str) {
        (&self.domain, &self.name)
    }

    /// Marks this moment for the "thread", the "process" or everything ("global").
    #[pyo3(signature = (scope="process", *, args=None))]
    fn mark(&self, scope: &str, args: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        introduce();
        self.marker.mark(marker_scope(scope).or_raise()?, &details(args, 0.0, 0.0)?);
        Ok(())
    }
}
