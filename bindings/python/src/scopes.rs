//! Scopes, calls that suspend, and tickets. Guards stay in Rust, and Python holds their numbers.
//!
//! Nothing here runs the profiled code, which would then use the C stack as it recurses.

use std::sync::Mutex;

use opscope::{AsyncScope, Event};
use opscope_bindings::guards::{self, Guard, Resumed};
use opscope_bindings::{Details, Error, lock};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::add_functions;
use crate::blocks::GuardSlot;
use crate::convert::{OrRaise, Plain, Text, details};
use crate::lineage::{self, Lineage};
use crate::threads::introduce;

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, amend, begin_wait, work);
    module.add_class::<Site>()?;
    module.add_class::<Call>()?;
    module.add_class::<Ticket>()
}

#[pyfunction]
fn amend(name: Text, args: Args<'_, '_>, flops: Work, bytes: Work) -> PyResult<()> {
    let details = details(args, flops.0, bytes.0)?;
    opscope::amend(&name, |call| details.describe(call));
    Ok(())
}

#[pyfunction]
fn begin_wait() -> PyResult<GuardSlot> {
    introduce();
    GuardSlot::new(guards::hold_scope(opscope::waiting()))
}

#[pyfunction]
fn work(what: &str, amount: Work) -> PyResult<f64> {
    Details::work(what, amount.0).or_raise()
}

pub(crate) fn event_of(name: &str, domain: &str, custom: bool) -> Event {
    if custom { Event::custom_in_python(name) } else { opscope::Domain::new(domain).event(name) }
}

/// A name that has been looked up.
#[pyclass(module = "opscope", frozen)]
pub(crate) struct Site {
    pub(crate) event: Event,
    given: (String, String, bool),
}

type Args<'a, 'py> = Option<&'a Bound<'py, PyDict>>;
type Work = Plain<f64>;

#[pymethods]
impl Site {
    #[new]
    fn new(name: Text, domain: Text, custom: bool) -> Self {
        let event = event_of(&name, &domain, custom);
        Self { event, given: (name.0, domain.0, custom) }
    }

    fn __getnewargs__(&self) -> &(String, String, bool) {
        &self.given
    }

    fn enter(&self, py: Python<'_>) -> PyResult<GuardSlot> {
        introduce();
        GuardSlot::new(lineage::hold_scope(py, || self.event.enter()))
    }

    fn enter_with(
        &self,
        py: Python<'_>,
        args: Args<'_, '_>,
        flops: Work,
        bytes: Work,
    ) -> PyResult<GuardSlot> {
        introduce();
        let details = details(args, flops.0, bytes.0)?;
        GuardSlot::new(lineage::hold_scope(py, || {
            self.event.enter_with(|call| details.describe(call))
        }))
    }

    fn call(&self, py: Python<'_>, args: Args<'_, '_>, flops: Work, bytes: Work) -> PyResult<Call> {
        introduce();
        let details = details(args, flops.0, bytes.0)?;
        let _path = lineage::inherit(py);
        let call = self.event.begin_async_with(|call| details.describe(call));
        Ok(Call { suspended: Some(call), stretch: None, lineage: None })
    }
}

/// A call that runs in stretches. During one, the thread's guard has the call.
#[pyclass(module = "opscope")]
struct Call {
    suspended: Option<AsyncScope>,
    stretch: Option<u64>,
    lineage: Option<Py<Lineage>>,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.end();
    }
}

#[pymethods]
impl Call {
    fn resume(&mut self) -> PyResult<()> {
        introduce();
        let call = self.suspended.take().ok_or(Error::State("the call is running, or has ended"));
        let stretch = Guard::Stretch(Resumed::begin(call.or_raise()?));
        self.stretch = Some(guards::hold(stretch).or_raise()?);
        self.lineage.iter().for_each(|lineage| lineage.get().begin());
        Ok(())
    }

    /// Gives the value for the context variable `lineage`.
    fn lead(&mut self, py: Python<'_>) -> PyResult<Py<Lineage>> {
        Ok(self.lineage.insert(Py::new(py, Lineage::default())?).clone_ref(py))
    }

    /// Does nothing outside a stretch, so that it can follow a `resume` that has failed.
    fn suspend(&mut self) -> PyResult<()> {
        let Some(number) = self.stretch.take() else { return Ok(()) };
        let guard = guards::take(number, |guard| matches!(guard, Guard::Stretch(_)));
        if let Guard::Stretch(stretch) = guard.or_raise()? {
            self.suspended = Some(stretch.suspend());
        }
        Ok(())
    }

    fn end(&mut self) {
        self.lineage.take().inspect(|lineage| lineage.get().end());
        self.suspended = None;
    }
}

/// A path and a tag, which may be entered many times. The first has the arrow and the waits.
#[pyclass(module = "opscope", frozen)]
struct Ticket {
    first: Mutex<Option<opscope::Ticket>>,
    later: opscope::Ticket,
}

#[pymethods]
impl Ticket {
    #[new]
    fn new() -> Self {
        introduce();
        let first = opscope::Ticket::for_binding();
        Self { later: first.repeat(), first: Mutex::new(Some(first)) }
    }

    fn enter(&self) -> PyResult<GuardSlot> {
        introduce();
        GuardSlot::new(guards::hold(Guard::Ticket(self.next().enter())))
    }

    #[staticmethod]
    fn enter_all(tickets: Vec<PyRef<'_, Self>>) -> PyResult<GuardSlot> {
        introduce();
        GuardSlot::new(guards::hold(Guard::Batch(opscope::Ticket::enter_all(
            tickets.into_iter().map(|it| it.next()),
        ))))
    }
}

impl Ticket {
    fn next(&self) -> opscope::Ticket {
        lock(&self.first).take().unwrap_or_else(|| self.later.repeat())
    }
}
