//! Hooks inside PyTorch, for what its Python functions do not show. `_torch_hooks.py` drives them.
//!
//! - `abi` calls the `observers` for each operator, autograd node and label, and `tensors` for each block of memory.
//! - `places` notes which module made each autograd node, and `backward` opens that module's scope when the node runs.
//! - `flops` and `shapes` describe an operator's inputs.

mod abi;
mod backward;
mod flops;
mod observers;
mod places;
mod shapes;
mod tensors;

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;

use opscope::memory::Device;
use opscope_bindings::{lock, options};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::convert::OrRaise;
use crate::foreign;
use crate::scopes::Site;
use crate::threads::introduce;
use abi::{Blocks, Known, Layout, Subscription, Symbols};

pub(crate) fn add(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<TorchHooks>()?;
    module.add_class::<Undo>()
}

/// A process makes one.
#[pyclass(module = "opscope", frozen)]
struct TorchHooks {
    symbols: &'static Symbols,
    layout: Layout,
    subscriptions: Mutex<Vec<Subscription>>,
}

#[pymethods]
impl TorchHooks {
    /// `module` is the file of `torch._C`, and `call` makes the calls that `known` describes.
    #[new]
    fn new(module: OsString, known: &Bound<'_, PyAny>, call: &Bound<'_, PyAny>) -> PyResult<Self> {
        let symbols =
            Symbols::load(&CString::new(module.into_vec())?).map_err(PyRuntimeError::new_err)?;
        let mut called = Ok(());
        let layout = Layout::check(symbols, known.extract::<Known>()?, || {
            called = foreign::call(call, None).map(drop)
        });
        called?;
        observers::set_layout(layout);
        Ok(Self { symbols, layout, subscriptions: Mutex::default() })
    }

    #[getter]
    fn reads_nodes(&self) -> bool {
        self.layout.nodes.is_some()
    }

    #[getter]
    fn reads_inputs(&self) -> bool {
        self.layout.values.is_some()
    }

    /// Observes autograd's nodes and collectives if `is_on`, and everything else too with `operators`.
    fn observe(&self, is_on: bool, operators: bool) {
        let mut subscriptions = lock(&self.subscriptions);
        subscriptions.clear();
        if is_on {
            *subscriptions = observers::subscribe(self.symbols, operators);
        }
    }

    /// Gives false for each of the allocators, the CPU's and CUDA's, that cannot be watched.
    fn track_tensors(&self, is_on: bool) -> (bool, bool) {
        tensors::track(self.symbols, is_on)
    }

    /// Keeps the blocks that are live now in the report, whatever is freed from now on.
    fn freeze_tensors(&self) {
        tensors::freeze();
    }

    /// Enters a block that is older than the recording. Gives false if it is there already.
    fn add_block(&self, device: &str, address: u64, size: u64) -> PyResult<bool> {
        Ok(tensors::add_older(options::device(device).or_raise()?, address, size))
    }

    fn free_host_block(&self, address: u64) {
        tensors::Ledger::freeing(Device::Host, address);
    }

    /// The nodes that this thread makes, until the result ends, stand under `backward` when they run.
    fn enter_module(&self, module: usize, backward: &Site) -> Undo {
        Undo::with(places::enter(self.symbols, module, backward.event))
    }

    /// Until the result ends, the backward pass's scopes inside that of the module `caller` count no time.
    fn begin_recomputing(&self, caller: Option<usize>) -> Undo {
        backward::set_aside_inside(caller);
        Undo::with(backward::resume)
    }

    /// Has a device's thread join the caller of `backward` until the result ends, while nothing else is observed.
    fn follow_device_threads(&self) -> Undo {
        let subscription = observers::subscribe_to_device_threads(self.symbols);
        Undo::with(|| drop(subscription))
    }

    /// Nodes get their modules' scopes until the result ends. A device's thread works for the caller meanwhile.
    fn begin_backward(&self, is_nested: bool) -> Undo {
        introduce();
        backward::begin_pass(is_nested);
        Undo::with(backward::end_pass)
    }

    /// Closes the scopes of the modules whose nodes this thread has just run.
    fn close_modules(&self) {
        backward::close_modules();
    }

    /// Ends a device thread's work for the caller of `backward`.
    fn leave_backward(&self) {
        backward::leave_run();
    }

    /// This thread's operators are not recorded until the result ends.
    fn mute(&self) -> Undo {
        observers::mute();
        Undo::with(observers::unmute)
    }
}

/// Undoes a change to its thread's state, at `end` or when it is dropped there. `blocks` says why both are needed.
#[pyclass(module = "opscope")]
struct Undo(Option<(usize, Box<dyn FnOnce() + Send + Sync>)>);

impl Undo {
    fn with(action: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some((opscope_bindings::objects::this_thread(), Box::new(action))))
    }
}

#[pymethods]
impl Undo {
    fn end(&mut self) {
        if let Some((thread, action)) = self.0.take()
            && thread == opscope_bindings::objects::this_thread()
        {
            action();
        }
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.end();
    }
}
