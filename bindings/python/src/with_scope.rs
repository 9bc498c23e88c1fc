//! `opscope.scope`. Making, entering and leaving one runs no Python code, once its line has been seen.

use std::sync::Mutex;

use opscope::Event;
use opscope_bindings::{Details, Error, lock};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::blocks::Block;
use crate::cache::{Cache, address};
use crate::callbacks::Callback;
use crate::convert::{OrRaise, Plain, Text, details};
use crate::foreign::{self, OwnedObject};
use crate::lineage;
use crate::objects::Domain;
use crate::scopes::event_of;
use crate::threads::introduce;

/// Times a block. Scopes, GPU kernels and allocations inside it stand under it.
///
///     with opscope.scope("gemm", domain="blas", args={"n": n}, flops=2 * n**3):
///         ...
///
/// With `custom=True` it is a custom operator T, with the rows T, T::pure_python and T::subop.
///
/// A block with an `await` or a `yield` in it is timed as a Task is: from start to end, with no
/// self time and nothing under it. `profile_op` times such a function's own work.
#[pyclass(name = "scope", module = "opscope", extends = Block, frozen, subclass)]
pub(crate) struct Scope(Mutex<Option<Given>>);

/// What `__init__` was given.
struct Given {
    event: Event,
    name: OwnedObject,
    domain: Option<OwnedObject>,
    custom: bool,
    /// The arguments, the FLOPs and the bytes. They are read at each entry.
    details: [Option<OwnedObject>; 3],
}

impl Given {
    #[inline]
    fn details<'py>(&self, py: Python<'py>) -> [Owned<'py>; 3] {
        self.details.each_ref().map(|kept| kept.as_ref().map(|it| it.bind(py).clone()))
    }
}

type Any<'a, 'py> = Option<&'a Bound<'py, PyAny>>;
type Owned<'py> = Option<Bound<'py, PyAny>>;
/// Those of `__init__`.
type Arguments<'py> = (Bound<'py, PyAny>, Owned<'py>, bool, (Owned<'py>, Owned<'py>, Owned<'py>));

#[pymethods]
impl Scope {
    /// It takes anything, since a subclass may have parameters of its own.
    #[new]
    #[pyo3(
        signature = (*_args, **_kwargs),
        text_signature = "(name, *, domain='', custom=False, args=None, flops=0, bytes=0)"
    )]
    fn new(
        _args: &Bound<'_, PyTuple>,
        _kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Block::default()).add_subclass(Self(Mutex::new(None)))
    }

    #[pyo3(signature = (name, *, domain=None, custom=false, args=None, flops=None, bytes=None))]
    fn __init__(
        &self,
        name: &Bound<'_, PyAny>,
        domain: Any<'_, '_>,
        custom: bool,
        args: Any<'_, '_>,
        flops: Any<'_, '_>,
        bytes: Any<'_, '_>,
    ) -> PyResult<()> {
        let given = Given {
            event: find_event(name, domain, custom)?,
            name: OwnedObject::new(name),
            domain: domain.map(OwnedObject::new),
            custom,
            details: [args, flops, bytes].map(|it| it.map(OwnedObject::new)),
        };
        let _earlier = lock(&self.0).replace(given);
        Ok(())
    }

    fn __enter__(this: &Bound<'_, Self>) -> PyResult<()> {
        Self::enter(this, foreign::calling_frame(this.py()))
    }

    /// Assigning a frame to this enters the scope for that frame. `_scopes.py` says why.
    #[setter(_entered_by)]
    fn enter(this: &Bound<'_, Self>, frame: Option<Bound<'_, PyAny>>) -> PyResult<()> {
        let py = this.py();
        introduce();
        let (event, objects) = this.get().with_given(|given| (given.event, given.details(py)))?;
        // Most scopes have only a name, and for those the recorder has a shorter path.
        let has_details = objects.iter().any(Option::is_some);
        let details = has_details.then(|| read_details(objects)).transpose()?;
        let block = this.as_super().get();
        if let Some(frame) = frame.as_ref().map(if_it_may_suspend).transpose()?.flatten() {
            let details = details.unwrap_or_default();
            let _path = lineage::inherit(py);
            block.keep_run(frame, event.start_with(|call| details.describe(call)));
            return Ok(());
        }
        let enter = || match details {
            Some(details) => event.enter_with(|call| details.describe(call)),
            None => event.enter(),
        };
        block.keep_guard(lineage::hold_scope(py, enter).or_raise()?);
        Ok(())
    }

    fn __call__(&self, _function: &Bound<'_, PyAny>) -> PyResult<()> {
        Err(PyTypeError::new_err(
            "scope is for `with` blocks: decorate a function with @opscope.profile_op",
        ))
    }

    /// `copy` and `pickle` keep whatever is named here, beside the slots and attributes of a subclass.
    #[classattr]
    fn __slots__() -> (&'static str,) {
        ("_given",)
    }

    #[getter(_given)]
    fn arguments<'py>(&self, py: Python<'py>) -> Option<Arguments<'py>> {
        lock(&self.0).as_ref().map(|it| {
            let domain = it.domain.as_ref().map(|domain| domain.bind(py).clone());
            (it.name.bind(py).clone(), domain, it.custom, it.details(py).into())
        })
    }

    #[setter(_given)]
    fn set_arguments(&self, arguments: Option<Arguments<'_>>) -> PyResult<()> {
        let Some((name, domain, custom, (args, flops, bytes))) = arguments else { return Ok(()) };
        self.__init__(&name, domain.as_ref(), custom, args.as_ref(), flops.as_ref(), bytes.as_ref())
    }

    /// An argument may refer to the object that holds this scope.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(given) = self.0.try_lock() else { return Ok(()) };
        given.iter().flat_map(|it| &it.details).flatten().try_for_each(|it| visit.call(&**it))
    }
}

impl Scope {
    /// `read` must run no Python code.
    #[inline]
    fn with_given<R>(&self, read: impl FnOnce(&Given) -> R) -> PyResult<R> {
        let missing = || Error::State("this subclass of scope has not called scope.__init__");
        let result = lock(&self.0).as_ref().map(read);
        result.ok_or_else(missing).or_raise()
    }
}

fn read_details([args, flops, bytes]: [Owned<'_>; 3]) -> PyResult<Details> {
    let work = |amount: Owned<'_>| amount.map_or(Ok(0.0), |it| it.extract().map(|Plain(it)| it));
    let args = args.map(Bound::cast_into::<PyDict>).transpose()?;
    details(args.as_ref(), work(flops)?, work(bytes)?)
}

#[inline]
fn find_event(name: &Bound<'_, PyAny>, domain: Any<'_, '_>, custom: bool) -> PyResult<Event> {
    static EVENTS: Cache<Event> = Cache::new();
    // No object lies at an odd address.
    let key = [address(Some(name)), address(domain) | usize::from(custom)];
    if let Some(event) = EVENTS.get(key) {
        return Ok(event);
    }
    let domain_name = match domain.map(|it| (it, it.cast::<Domain>())) {
        None => String::new(),
        Some((_, Ok(domain))) => domain.get().name().to_owned(),
        Some((text, Err(_))) => text.extract::<Text>()?.0,
    };
    let event = event_of(&name.extract::<Text>()?, &domain_name, custom);
    EVENTS.insert(key, [Some(name), domain], event);
    Ok(event)
}

/// The id of the frame, if an `await` or a `yield` can suspend the block that it is entering.
#[inline]
fn if_it_may_suspend(frame: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    /// By the code, and the offset in it. Where the answer is no, it depends on the callers too.
    static NEVER_SUSPENDS: Cache<bool> = Cache::new();
    let py = frame.py();
    let code = frame.getattr(intern!(py, "f_code"))?;
    let key =
        [address(Some(&code)), frame.getattr(intern!(py, "f_lasti"))?.extract::<isize>()? as usize];
    let ask = |callback: Callback| callback.call(py, Some(frame))?.extract::<bool>();
    let never = match NEVER_SUSPENDS.get(key) {
        Some(known) => known,
        None => ask(Callback::NeverSuspends)
            .inspect(|&it| NEVER_SUSPENDS.insert(key, [Some(&code), None], it))?,
    };
    Ok((!never && ask(Callback::MaySuspend)?).then(|| address(Some(frame))))
}
