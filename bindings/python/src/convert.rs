//! Values and errors between Python and Rust.

use std::ffi::OsString;
use std::ops::Deref;

use opscope::report::Number;
use opscope_bindings::{Details, Error, Value};
use pyo3::exceptions::{PyException, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::callbacks::Callback;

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
    use opscope::Error::{AlreadyRunning, InvalidReport, InvalidSetting, Output};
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
        Error::Runtime(AlreadyRunning) => PyRuntimeError::new_err(format!(
            "{message}; opscope.stop() does that, and gives its report"
        )),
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

/// A number of this type, from anything that Python takes for one.
pub(crate) struct Plain<T>(pub(crate) T);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Plain<T> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        with_plain_number(&object, |number| number.extract().map(Self).map_err(Into::into))
    }
}

/// PyO3's own conversions would run `__index__` and `__float__` outside `foreign`.
#[inline]
fn with_plain_number<'py, R>(
    object: &Bound<'py, PyAny>,
    read: impl FnOnce(&Bound<'py, PyAny>) -> PyResult<R>,
) -> PyResult<R> {
    if object.is_exact_instance_of::<PyInt>() || object.is_exact_instance_of::<PyFloat>() {
        return read(object);
    }
    read(&*Callback::PlainNumber.call(object.py(), Some(object))?)
}

/// A counter's operand. An integer beyond 64 signed bits is an `OverflowError`.
pub(crate) struct Amount(pub(crate) Number);

impl FromPyObject<'_, '_> for Amount {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        with_plain_number(&object, |number| match number.is_instance_of::<PyInt>() {
            true => number.extract().map(Number::Int),
            false => number.extract().map(Number::Float),
        })
        .map(Self)
    }
}

/// Options that are text already. A path keeps its bytes.
pub(crate) fn options(given: &Bound<'_, PyDict>) -> PyResult<Vec<(String, OsString)>> {
    given.iter().map(|(key, value)| Ok((key.extract::<Text>()?.0, value.extract()?))).collect()
}

/// Arguments are read only while recording, since that may run their `__str__`.
pub(crate) fn details(
    args: Option<&Bound<'_, PyDict>>,
    flops: f64,
    bytes: f64,
) -> PyResult<Details> {
    let arguments = args.filter(|_| opscope::is_recording()).map(arguments).transpose()?;
    Details::new(flops, bytes, arguments.unwrap_or_default()).or_raise()
}

fn arguments(args: &Bound<'_, PyDict>) -> PyResult<Vec<(String, Value)>> {
    if let Some(all) = with_critical_section(args, || args.iter().map(argument).collect()) {
        return Ok(all);
    }
    match Callback::PlainArguments.call(args.py(), Some(args)) {
        Ok(pairs) => Ok(pairs
            .cast::<PyList>()?
            .iter()
            .filter_map(|it| argument(it.extract().ok()?))
            .collect()),
        // At the recursion limit, or while the interpreter ends.
        Err(error) if error.is_instance_of::<PyException>(args.py()) => {
            Ok(vec![("args".into(), Value::Text("<unprintable>".into()))])
        }
        Err(interrupt) => Err(interrupt),
    }
}

/// Gives nothing where that would take Python code.
fn argument((key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)) -> Option<(String, Value)> {
    let text = |it: &Bound<'_, PyAny>| {
        it.cast_exact::<PyString>().ok().map(|text| text.to_string_lossy().into_owned())
    };
    let value = if let Ok(value) = value.cast::<PyBool>() {
        Value::Bool(value.is_true())
    } else if let Ok(value) = value.cast::<PyFloat>() {
        Value::Float(value.value())
    } else if let Ok(value) = value.cast::<PyInt>() {
        Value::Int(value.extract().ok()?)
    } else {
        Value::Text(text(&value)?)
    };
    Some((text(&key)?, value))
}
