//! Raw calls of the interpreter, among them the one way in which Rust runs Python code.
//!
//! Before 3.14, Python ends a daemon thread with `pthread_exit` if it asks for the GIL while the
//! interpreter shuts down, and any Python code may ask. That unwinding aborts the process when it
//! reaches PyO3's frames. Here it parks the thread for good, as 3.14 does.
#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, forget};
use std::ops::Deref;
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

type Object = *mut PyObject;

/// Declares the two functions that may run Python code, with an ABI that says what they can do.
macro_rules! declare {
    ($abi:literal) => {
        unsafe extern $abi {
            fn PyObject_CallFunctionObjArgs(function: Object, ...) -> Object;
            fn Py_DecRef(object: Object);
        }
        static CALL: unsafe extern $abi fn(Object, ...) -> Object = PyObject_CallFunctionObjArgs;
        static RELEASE: unsafe extern $abi fn(Object) = Py_DecRef;
    };
}

#[cfg(panic = "unwind")]
declare!("C-unwind");
// With `panic = "abort"`, "C-unwind" aborts, while frames with no cleanup let the thread end.
#[cfg(not(panic = "unwind"))]
declare!("C");

/// PyO3 declares the same symbols as never unwinding, and link-time optimisation merges declarations.
/// The compiler must take a volatile read's value as unknown, so it cannot apply that one to the call.
fn opaque<F: Copy>(function: &'static F) -> F {
    // SAFETY: a reference is valid for reads.
    unsafe { std::ptr::read_volatile(function) }
}

fn park_if_unwound<R>(call: impl FnOnce() -> R) -> R {
    struct Park;
    impl Drop for Park {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }
    let park = Park;
    let result = call();
    forget(park);
    result
}

/// Calls a Python function with one argument, or with none.
pub(crate) fn call<'py>(
    function: &Bound<'py, PyAny>,
    argument: Option<&Bound<'py, PyAny>>,
) -> PyResult<Returned<'py>> {
    let argument = argument.map_or(null_mut(), Bound::as_ptr);
    // SAFETY: the thread is attached, the objects are live, a null ends the arguments, and the
    // result is a new reference or null.
    let result = unsafe {
        let call = opaque(&CALL);
        let result = park_if_unwound(|| call(function.as_ptr(), argument, null_mut::<PyObject>()));
        Bound::from_owned_ptr_or_err(function.py(), result)?
    };
    Ok(Returned(ManuallyDrop::new(result)))
}

/// What a call gave. Letting go of it may run a `__del__`.
pub(crate) struct Returned<'py>(ManuallyDrop<Bound<'py, PyAny>>);

impl<'py> Deref for Returned<'py> {
    type Target = Bound<'py, PyAny>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Returned<'_> {
    fn drop(&mut self) {
        // SAFETY: this owns the reference, which is not used again.
        park_if_unwound(|| unsafe { opaque(&RELEASE)(self.0.as_ptr()) });
    }
}

/// A reference that Rust keeps beyond a call, and lets go of as [`Returned`] does. It must be dropped
/// only by a thread that is attached to the interpreter, as a Python object's fields are.
pub(crate) struct OwnedObject(ManuallyDrop<Py<PyAny>>);

impl OwnedObject {
    #[inline]
    pub(crate) fn new(object: &Bound<'_, PyAny>) -> Self {
        Self(ManuallyDrop::new(object.clone().unbind()))
    }
}

impl Deref for OwnedObject {
    type Target = Py<PyAny>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for OwnedObject {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the thread is attached, and this owns the reference, which is not used again.
        park_if_unwound(|| unsafe { opaque(&RELEASE)(self.0.as_ptr()) });
    }
}

/// Has `function` called when the interpreter has shut down. Gives false if Python has no room for it.
pub(crate) fn after_python(_attached: Python<'_>, function: extern "C" fn()) -> bool {
    // SAFETY: the thread is attached, and extension modules are never unloaded.
    unsafe { ffi::Py_AtExit(Some(function)) == 0 }
}

/// The frame of the Python code that is calling.
#[inline]
pub(crate) fn calling_frame(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    // SAFETY: the thread is attached, and the call gives a borrowed reference to a frame, or null.
    unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }
}

/// Makes the main thread raise `KeyboardInterrupt`, for one that could not be passed on.
pub(crate) fn interrupt_again() {
    // SAFETY: it may be called at any time.
    unsafe { ffi::PyErr_SetInterrupt() }
}
