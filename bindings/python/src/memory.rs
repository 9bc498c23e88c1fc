//! Memory tags, and the hooks of a caching pool.

use opscope::memory;
use opscope_bindings::guards::{self, Guard};
use opscope_bindings::options;
use pyo3::prelude::*;

use crate::add_functions;
use crate::blocks::GuardSlot;
use crate::convert::{OrRaise, Plain, Text};
use crate::foreign;
use crate::threads::introduce;

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module, begin_tag, name_block, reset_peak, mxnet_csv);
    module.add_class::<Snapshot>()?;
    module.add_class::<Pool>()
}

/// A tag that `replaces` does not nest in the present one.
#[pyfunction]
fn begin_tag(name: Text, replaces: bool) -> PyResult<GuardSlot> {
    introduce();
    let tag = if replaces { memory::whole_tag(&name) } else { memory::tag(&name) };
    GuardSlot::new(guards::hold(Guard::Tag(tag)))
}

#[pyfunction]
fn name_block(device: &str, address: Plain<u64>, name: Text) -> PyResult<bool> {
    Ok(memory::name(options::device(device).or_raise()?, address.0, &name))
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

/// Who held memory at one moment.
#[pyclass(module = "opscope", frozen)]
struct Snapshot(opscope::report::Memory);

/// A device, a path, a tag and a name, and then bytes and blocks.
type Holding = (String, String, Option<String>, Option<String>, i64, i64);

#[pymethods]
impl Snapshot {
    #[new]
    fn new(py: Python<'_>) -> Self {
        Self(py.detach(memory::snapshot))
    }

    /// The holders with live blocks, and the tables.
    fn now(&self) -> (Vec<Holding>, String) {
        (self.since(&Self(Default::default())).0, self.0.to_string())
    }

    /// The holders that have changed, and the table of those.
    fn since(&self, earlier: &Self) -> (Vec<Holding>, String) {
        let growth = self.0.since(&earlier.0);
        let table = growth.to_string();
        let holdings = growth.changes.into_iter().map(|it| {
            (it.device, it.holder.path, it.holder.tag, it.holder.name, it.bytes, it.blocks)
        });
        (holdings.collect(), table)
    }
}

/// Tells the profiler what a caching pool does on a device: "host", "pinned" or "cuda:N".
#[pyclass(module = "opscope", frozen)]
struct Pool {
    pool: memory::Pool,
    device: String,
}

#[pymethods]
impl Pool {
    #[new]
    fn new(device: String) -> PyResult<Self> {
        Ok(Self { pool: memory::Pool::new(options::device(&device).or_raise()?), device })
    }

    fn __getnewargs__(&self) -> (&str,) {
        (&self.device,)
    }

    /// The pool has handed out `actual` bytes for a request of `requested`.
    #[pyo3(signature = (address, requested, actual=None, reused=false))]
    fn allocated(
        &self,
        address: Plain<u64>,
        requested: Plain<u64>,
        actual: Option<Plain<u64>>,
        reused: bool,
    ) {
        introduce();
        self.pool.allocated(address.0, requested.0, actual.map_or(requested.0, |it| it.0), reused);
    }

    /// Those bytes have come back.
    fn freed(&self, address: Plain<u64>) {
        introduce();
        self.pool.freed(address.0);
    }

    /// The pool is giving a block back to the driver.
    fn released(&self, address: Plain<u64>) {
        self.pool.released(address.0);
    }

    /// The pool could not meet a request.
    fn failed(&self, requested: Plain<u64>) {
        self.pool.failed(requested.0);
    }

    /// Calls `allocate(size)`, which takes a block from the driver and returns its address.
    ///
    /// The block counts as pooled, and not as live.
    fn grow(&self, allocate: &Bound<'_, PyAny>, size: Plain<u64>) -> PyResult<u64> {
        let argument = size.0.into_pyobject(allocate.py())?;
        let growing = self.pool.grow();
        let Plain(address) = foreign::call(allocate, Some(&argument))?.extract()?;
        growing.reserved(address, size.0);
        Ok(address)
    }
}
