//! An engine whose Rust operators and whose users' Python scopes share one recording.

use opscope::{profile_op, profile_scope};
use pyo3::prelude::*;

/// The dot product, over the shorter of two vectors.
#[pyfunction]
#[profile_op(flops = 2 * x.len().min(y.len()))]
fn dot(x: Vec<f64>, y: Vec<f64>) -> f64 {
    x.iter().zip(&y).map(|(x, y)| x * y).sum()
}

/// The logistic function of each value, worked out on another thread and without the GIL.
#[pyfunction]
fn sigmoid(py: Python<'_>, x: Vec<f64>) -> Vec<f64> {
    let work = opscope::bind(move || {
        profile_scope!("sigmoid");
        x.iter().map(|x| 1.0 / (1.0 + (-x).exp())).collect()
    });
    let _waiting = opscope::waiting();
    py.detach(|| std::thread::spawn(work).join()).unwrap_or_else(|it| std::panic::resume_unwind(it))
}

#[pymodule]
fn tiny_engine(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(dot, module)?)?;
    module.add_function(wrap_pyfunction!(sigmoid, module)?)?;
    opscope_pyo3::add_to(module, "tiny_engine.opscope")
}
