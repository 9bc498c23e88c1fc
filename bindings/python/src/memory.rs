//! Memory tags, and the hooks of a caching pool.

use opscope::memory;
use opscope_bindings::guards::{self, Guard};
use opscope_bindings::options;
use pyo3::prelude::*;

use crate::add_functions;
use crate::convert::{OrRaise, Text};
use crate::threads::introduce;

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, begin_tag, name_block, reset_peak, mxnet_csv);
    module.add_class::<Pool>()
}

#[pyfunction]
fn begin_tag(name: Text) -> PyResult<u64> {
    introduce();
    guards::hold(Guard::Tag(memory::tag(&name))).or_raise()
}

#[pyfunction]
fn name_block(device: &str, address: u64, name: Text) -> PyResult<bool> {
    Ok(memory::name(options::device(device).or_raise()?, address, &name))
}

/// Makes each device's peak what is live now.
#[pyfunction]
fn reset_peak() {
    memory::reset_peak();
}

/// The GPUs' live blocks, in the columns of MXNet's GPU memory profile.
#[pyfunction]
fn mxnet_csv(py: Python<'_>) -> String {
    py.detach(memory::mxnet_csv)
}

/// Tells the profiler what a caching pool does on a device: "host", "pinned" or "cuda:N".
#[pyclass(module = "opscope", frozen)]
struct Pool(memory::Pool);

#[pymethods]
impl Pool {
    #[new]
    fn new(device: &str) -> PyResult<Self> {
        Ok(Self(memory::Pool::new(options::device(device).or_raise()?)))
    }

    /// The pool has handed out `actual` bytes for a request of `requested`.
    #[pyo3(signature = (address, requested, actual=None, reused=false))]
    fn allocated(&self, address: u64, requested: u64, actual: Option<u64>, reused: bool) {
        introduce();
        self.0.allocated(address, requested, actual.unwrap_or(requested), reused);
    }

    /// Those bytes have come back.
    fn freed(&self, address: u64) {
        introduce();
        self.0.freed(address);
    }

    /// The pool is giving a block back to the driver.
    fn released(&self, address: u64) {
        self.0.released(address);
    }

    /// The pool could not meet a request.
    fn failed(&self, requested: u64) {
        self.0.failed(requested);
    }

    /// Calls `allocate(size)`, which takes a block from the driver and returns its address.
    ///
    /// The block counts as pooled, and not as live.
    fn grow(&self, allocate: &Bound<'_, PyAny>, size: u64) -> PyResult<u64> {
        let growing = self.0.grow();
        let address = allocate.call1((size,))?.extract()?;
        growing.reserved(address, size);
        Ok(address)
    }
}
