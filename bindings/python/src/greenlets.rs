//! Gives each greenlet its own scopes and tags.

use std::cell::RefCell;

use foldhash::HashMap;
use opscope::__bindings::Fiber;
use opscope_bindings::guards;
use pyo3::prelude::*;

use crate::cache::address;
use crate::foreign::{self, OwnedObject};

#[derive(Default)]
struct Greenlets {
    /// None while the thread's main greenlet runs.
    running: Option<Fiber>,
    /// Those that have something open, by their addresses.
    waiting: HashMap<usize, Fiber>,
    has_tracer: bool,
}

thread_local!(static GREENLETS: RefCell<Greenlets> = RefCell::default());

/// The function for `greenlet.settrace`, on one thread. It is native because greenlet drops a function that raises, and
/// a Ctrl-C can make any Python function do so.
#[pyclass(module = "opscope", frozen)]
pub(crate) struct GreenletTracer {
    main: usize,
    is_alive: OwnedObject,
}

#[pymethods]
impl GreenletTracer {
    #[new]
    fn new(
        main: &Bound<'_, PyAny>,
        current: &Bound<'_, PyAny>,
        is_alive: &Bound<'_, PyAny>,
    ) -> Self {
        let tracer = Self { main: address(Some(main)), is_alive: OwnedObject::new(is_alive) };
        tracer.switch_to(current, || false);
        tracer
    }

    /// Whether this thread has made one.
    #[staticmethod]
    fn exists() -> bool {
        GREENLETS.try_with(|it| it.try_borrow().is_ok_and(|it| it.has_tracer)).unwrap_or(true)
    }

    fn __call__(&self, _event: &Bound<'_, PyAny>, greenlets: (Bound<'_, PyAny>, Bound<'_, PyAny>)) {
        let (origin, target) = greenlets;
        self.switch_to(&target, || {
            let answer = foreign::call(self.is_alive.bind(origin.py()), Some(&origin));
            answer.is_ok_and(|it| it.is_truthy().unwrap_or(false))
        });
    }
}

impl GreenletTracer {
    /// A greenlet that has ended takes its scopes with it.
    fn switch_to(&self, target: &Bound<'_, PyAny>, origin_is_alive: impl FnOnce() -> bool) {
        let target = Some(address(Some(target))).filter(|&it| it != self.main);
        let _ = GREENLETS.try_with(|greenlets| {
            let Ok(mut greenlets) = greenlets.try_borrow_mut() else { return };
            greenlets.has_tracer = true;
            if guards::this_fiber() == target.unwrap_or(0) {
                return;
            }
            if let Some(mut origin) = greenlets.running.take()
                && origin.leave()
                && origin_is_alive()
            {
                greenlets.waiting.insert(guards::this_fiber(), origin);
            }
            guards::set_fiber(target.unwrap_or(0));
            if let Some(target) = target {
                let fiber = greenlets.waiting.remove(&target).unwrap_or_default();
                greenlets.running.insert(fiber).enter();
            }
        });
    }
}
