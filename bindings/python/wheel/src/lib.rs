//! The module `opscope._native`.

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    opscope_pyo3::add_native(module)
}
