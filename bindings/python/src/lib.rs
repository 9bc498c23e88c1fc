//! Adds opscope's Python API to an engine's own PyO3 module, so that its Rust annotations and its
//! users' Python scopes share one recording.
//!
//! ```no_run
//! use pyo3::prelude::*;
//!
//! #[pymodule]
//! fn my_engine(module: &Bound<'_, PyModule>) -> PyResult<()> {
//!     opscope_pyo3::add_to(module, "my_engine.opscope")
//! }
//! ```
//!
//! As with any use of opscope, nothing is recorded unless the build has `opscope/enable`.

mod blocks;
mod cache;
mod callbacks;
#[cfg(feature = "command")]
mod command;
mod convert;
mod foreign;
mod greenlets;
mod lineage;
mod measure;
mod memory;
mod mxnet;
mod objects;
mod recording;
mod scopes;
mod threads;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod torch;
mod with_scope;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyType};

macro_rules! sources {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../opscope/", $name, ".py")))),*]
    };
}

/// The Python package's modules, each after those that it imports.
const SOURCES: &[(&str, &str)] = &sources![
    "_warning",
    "_imports",
    "_torch_hooks",
    "_compiler",
    "_exit",
    "_command_line",
    "_suspension",
    "_greenlets",
    "_callbacks",
    "_options",
    "_stretches",
    "_scopes",
    "_tickets",
    "_stand_in",
    "_decorator",
    "_measure",
    "_report",
    "_workers",
    "_recording",
    "_backward",
    "_layers",
    "_torch_memory",
    "_torch_wrappers",
    "torch",
    "memory",
    "profiler",
    "__init__"
];

/// Adds the whole package `opscope` to `module`, under the last part of `name`. Python then
/// imports it as `name`, which is usually `"your_package.opscope"`.
///
/// # Errors
/// If Python cannot run the package's code.
pub fn add_to(module: &Bound<'_, PyModule>, name: &str) -> PyResult<()> {
    let py = module.py();
    let (builtins, loaded) = (py.import("builtins")?, py.import("sys")?.getattr("modules")?);
    let package = PyModule::new(py, name)?;
    package.setattr("__path__", PyList::empty(py))?;
    package.setattr("__package__", name)?;
    loaded.set_item(name, &package)?;
    let add_module = |part: &str| {
        let whole = format!("{name}.{part}");
        let submodule = PyModule::new(py, &whole)?;
        submodule.setattr("__package__", name)?;
        loaded.set_item(whole, &submodule)?;
        package.setattr(part, &submodule).map(|()| submodule)
    };
    add_native(&add_module("_native")?)?;
    for &(part, source) in SOURCES {
        let target = if part == "__init__" { package.clone() } else { add_module(part)? };
        let code =
            builtins.call_method1("compile", (source, format!("<{name}.{part}>"), "exec"))?;
        let globals: Bound<'_, PyDict> = target.dict();
        builtins.call_method1("exec", (code, globals))?;
    }
    module.add(name.rsplit('.').next().unwrap_or(name), package)
}

/// Fills the module `_native`, on which the package's Python code stands.
#[doc(hidden)]
pub fn add_native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    // The program may change its directory before its first scope reads the variables.
    opscope::__bindings::keep_working_directory();
    blocks::add(module)?;
    module.add_class::<with_scope::Scope>()?;
    #[cfg(feature = "command")]
    command::add(module)?;
    callbacks::add(module)?;
    module.add_class::<greenlets::GreenletTracer>()?;
    lineage::add(module)?;
    measure::add(module)?;
    memory::add(module)?;
    mxnet::add(module)?;
    objects::add(module)?;
    recording::add(module)?;
    scopes::add(module)?;
    threads::add(module)?;
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    torch::add(module)?;
    name_home(module)
}

/// Pickles find a class by its `__module__`, and each engine's copy has a name of its own.
fn name_home(module: &Bound<'_, PyModule>) -> PyResult<()> {
    const PUBLIC: [&str; 7] = ["scope", "Domain", "Task", "Frame", "Event", "Counter", "Marker"];
    let native = module.name()?.to_string();
    let package = native.strip_suffix("._native").unwrap_or(&native);
    for (name, class) in module.dict().iter().filter(|it| it.1.is_instance_of::<PyType>()) {
        let is_public = PUBLIC.contains(&name.to_string().as_str());
        class.setattr("__module__", if is_public { package } else { &native })?;
    }
    Ok(())
}

macro_rules! add_functions {
    ($module:expr, $($function:ident),* $(,)?) => {
        $($module.add_function(wrap_pyfunction!($function, $module)?)?;)*
    };
}
use add_functions;
