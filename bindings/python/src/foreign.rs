//! Raw calls of the interpreter, among them the one way in which Rust runs Python code.
//!
//! Before 3.14, Python ends a daemon thread with `pthread_exit` if it asks for the GIL while the
//! interpreter shuts down, and any Python code may ask. That unwinding aborts the process when it
//! reaches PyO3's frames. Here it parks the thread for good, as 3.14 does.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::mem::{ManuallyDrop, forget, transmute};
use std::ops::Deref;
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

type Object = *mut PyObject;

#[cfg(panic = "unwind")]
macro_rules! unwinding {
    ($($signature:tt)*) => { unsafe extern "C-unwind" fn $($signature)* };
}

/// With `panic = "abort"`, "C-unwind" aborts, while frames with no cleanup let the thread end.
#[cfg(not(panic = "unwind"))]
macro_rules! unwinding {
    ($($signature:tt)*) => { unsafe extern "C" fn $($signature)* };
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
    type Declared = unsafe extern "C" fn(Object, ...) -> Object;
    type Unwinding = unwinding!((Object, ...) -> Object);
    let argument = argument.map_or(null_mut(), Bound::as_ptr);
    // SAFETY: the two ABIs differ only in whether the call may unwind, and `black_box` hides the
    // declaration that says it cannot. The thread is attached, the objects are live, a null ends
    // the arguments, and the result is a new reference or null.
    let result = unsafe {
        let call = black_box(transmute::<Declared, Unwinding>(ffi::PyObject_CallFunctionObjArgs));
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
        type Declared = unsafe extern "C" fn(Object);
        type Unwinding = unwinding!((Object));
        // SAFETY: the ABIs are as in `call`. This owns the reference, which is not used again.
        unsafe {
            let release = black_box(transmute::<Declared, Unwinding>(ffi::Py_DecRef));
            park_if_unwound(|| release(self.0.as_ptr()));
        }
    }
}

/// Makes the main thread raise `KeyboardInterrupt`, for one that could not be passed on.
pub(crate) fn interrupt_again() {
    // SAFETY: it may be called at any time.
    unsafe { ffi::PyErr_SetInterrupt() }
}

/// What `id` gives for the frame of the Python code that is calling.
pub(crate) fn frame_id(_attached: Python<'_>) -> usize {
    // SAFETY: the thread is attached, and the result is only compared.
    unsafe { ffi::PyEval_GetFrame() }.addr()
}
