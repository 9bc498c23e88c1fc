//! Values and errors between Python and Rust.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::PathBuf;

use opscope::report::Number;
use opscope_bindings::{Details, Error, Value};
use pyo3::exceptions::{PyException, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// Raises an error as the exception that Python code expects for it.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(error.into()))
    }
}

#[cold]
fn exception(error: Error) -> PyErr {
    use opscope::Error::{InvalidReport, InvalidSetting, Output};
    let message = error.to_string();
    match error {
        Error::Value(_) | Error::Runtime(InvalidSetting { .. } | InvalidReport { .. }) => {
            PyValueError::new_err(message)
        }
        Error::Output(_, cause) | Error::Runtime(Output { cause, .. }) => {
            match cause.raw_os_error() {
                Some(number) if cfg!(unix) => PyOSError::new_err((number, message)),
                _ => PyOSError::new_err(message),
            }
        }
        _ => PyRuntimeError::new_err(message),
    }
}

/// A `str`, with any lone surrogate replaced.
pub(crate) struct Text(pub(crate) String);

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(object.cast::<PyString>()?.to_string_lossy().into_owned()))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A counter's operand. An integer beyond 64 signed bits is an `OverflowError`.
pub(crate) struct Amount(pub(crate) Number);

impl FromPyObject<'_, '_> for Amount {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(if object.is_instance_of::<PyInt>() {
            Number::Int(object.extract()?)
        } else if object.is_instance_of::<PyFloat>() {
            Number::Float(object.extract()?)
        } else {
            // NumPy's scalars, and the like.
            object.extract().map(Number::Int).or_else(|_| object.extract().map(Number::Float))?
        }))
    }
}

/// Keyword arguments as the text that the shared parser reads. A path keeps its bytes.
pub(crate) fn options(given: &Bound<'_, PyDict>) -> PyResult<Vec<(String, OsString)>> {
    let option = |(key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        let key = key.extract::<Text>()?.0;
        option_text(&key, &value).map(|text| (key, text))
    };
    given.iter().map(option).collect()
}

fn option_text(key: &str, value: &Bound<'_, PyAny>) -> PyResult<OsString> {
    let is_list = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
    if let Ok(path) = value.extract::<PathBuf>() {
        Ok(path.into())
    } else if value.extract::<f64>().is_ok() {
        value.str()?.extract()
    } else if let ("filter", true, Ok(globs)) = (key, is_list, value.extract::<Vec<String>>()) {
        Ok(globs.join(",").into())
    } else {
        let expected =
            if key == "filter" { "a str or a list of str" } else { "a str, path, bool or number" };
        Err(PyTypeError::new_err(format!("invalid {key} {}: expected {expected}", value.repr()?)))
    }
}

/// Arguments are read only while recording, since that runs their `__str__`.
pub(crate) fn details(
    args: Option<&Bound<'_, PyDict>>,
    flops: f64,
    bytes: f64,
) -> PyResult<Details> {
    let mut details = Details { flops, bytes, arguments: Vec::new() };
    if let Some(args) = args.filter(|_| opscope::is_recording()) {
        // A copy, which no `__str__` can change under the loop.
        for (key, value) in args.copy()? {
            details.arguments.push((shown(&key)?, argument(&value)?));
        }
    }
    Ok(details)
}

fn argument(value: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(if let Ok(value) = value.cast::<PyBool>() {
        Value::Bool(value.is_true())
    } else if let Ok(value) = value.cast::<PyFloat>() {
        Value::Float(value.value())
    } else if let Some(value) = value.cast::<PyInt>().ok().and_then(|it| it.extract().ok()) {
        Value::Int(value)
    } else {
        Value::Text(shown(value)?)
    })
}

/// A broken `__str__` must not break the program only while it is profiled.
fn shown(value: &Bound<'_, PyAny>) -> PyResult<String> {
    match value.str() {
        Ok(text) => Ok(text.to_string_lossy().into_owned()),
        Err(error) if error.is_instance_of::<PyException>(value.py()) => Ok("<unprintable>".into()),
        Err(interrupt) => Err(interrupt),
    }
}
