//! Measuring one function.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use opscope::measure::{self, Comparison, Options};
use opscope_bindings::Error;
use pyo3::prelude::*;

use crate::add_functions;
use crate::convert::{OrRaise, Plain, Text};
use crate::foreign::{self, Returned};

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, profile_function, metric_names, compare);
    module.add_class::<Measurement>()
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Given {
    name: Text,
    metrics: Vec<String>,
    warm_up: Plain<u64>,
    calls: Option<Plain<u64>>,
    repeats: Plain<usize>,
    min_time: Option<Plain<f64>>,
    cool_down: Plain<f64>,
    repeats_per_cool_down: Plain<usize>,
    flush_cache: Plain<usize>,
}

impl Given {
    fn options(&self) -> PyResult<Options> {
        let time = |what, seconds| {
            let invalid =
                |_| Error::invalid(what, seconds, "a number of seconds that is not negative");
            Duration::try_from_secs_f64(seconds).map_err(invalid).or_raise()
        };
        let options =
            Options::new().name(&*self.name).warm_up(self.warm_up.0).repeats(self.repeats.0);
        let options = options
            .cool_down(time("cool_down", self.cool_down.0)?, self.repeats_per_cool_down.0)
            .flush_cache(self.flush_cache.0);
        let min_time = self.min_time.as_ref().map(|it| time("min_time", it.0)).transpose()?;
        let options = self.calls.iter().map(|it| it.0).fold(options, Options::calls);
        Ok(min_time.into_iter().fold(options, Options::min_time))
    }
}

/// The first exception ends the measurement, and is raised again.
#[pyfunction]
fn profile_function<'py>(
    function: &Bound<'py, PyAny>,
    setup: Option<&Bound<'py, PyAny>>,
    given: Given,
) -> PyResult<Measurement> {
    let (options, raised) = (given.options()?, RefCell::new(None));
    let mut collectors = measure::collectors(&given.metrics).or_raise()?;
    let attempt = |function: &Bound<'py, PyAny>, input: Option<&Returned<'py>>| {
        if raised.borrow().is_some() {
            return None;
        }
        // A built-in function never looks for a Ctrl-C itself.
        let result = function
            .py()
            .check_signals()
            .and_then(|()| foreign::call(function, input.map(|it| &**it)));
        let result = result.map_err(|error| raised.replace(Some(error))).ok();
        // Unwinding stops the collectors. Where it would abort, the other calls are empty.
        if result.is_none() && cfg!(panic = "unwind") {
            resume_unwind(Box::new(()));
        }
        result
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| match setup {
        None => opscope::profile_function(|| attempt(function, None), &mut collectors, &options),
        Some(setup) => measure::profile_with_setup(
            || attempt(setup, None),
            |input| attempt(function, input.as_ref()),
            &mut collectors,
            &options,
        ),
    }));
    match raised.take() {
        Some(error) => Err(error),
        None => outcome.unwrap_or_else(|panic| resume_unwind(panic)).or_raise().map(Measurement),
    }
}

/// The names that profile_function takes as metrics, besides raw CPU events such as "r01c2".
#[pyfunction]
fn metric_names() -> Vec<&'static str> {
    measure::metric_names().collect()
}

#[pyfunction]
fn compare(measurements: Vec<PyRef<'_, Measurement>>) -> String {
    Comparison::from_iter(measurements.iter().map(|it| it.0.clone())).to_string()
}

#[pyclass(module = "opscope", frozen)]
struct Measurement(measure::Measurement);

#[pymethods]
impl Measurement {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        measure::Measurement::from_json(json).or_raise().map(Self)
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn to_csv(&self) -> String {
        self.0.to_csv()
    }

    fn table(&self) -> String {
        self.0.to_string()
    }
}
