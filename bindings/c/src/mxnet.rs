//! MXNet's configuration, states and aggregates.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use opscope_bindings::Error;
use opscope_bindings::mxnet::{self, Layout};

use crate::boundary::{self, call, give_text, opscope_string};

/// Sets `count` of MXNet's keys, and gives the others their defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opscope_mx_set_config(
    count: c_int,
    keys: *const opscope_string,
    values: *const opscope_string,
) -> c_int {
    // SAFETY: the caller passes `count` of each.
    call(|| mxnet::set_config(&unsafe { boundary::options(count, keys, values) }?))
}

/// Runs with 1, and stops with 0.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_mx_set_state(state: c_int) -> c_int {
    call(|| match state {
        0 | 1 => mxnet::set_running(state == 1),
        _ => Err(Error::invalid("state", state, "0 (stop) or 1 (run)")),
    })
}

/// Brings the trace up to date, and completes it unless `finished` is 0.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_mx_dump(finished: c_int) -> c_int {
    call(|| mxnet::dump(finished != 0))
}

/// The aggregates as MXNet's table (`format` 0) or JSON (1), by total (`sort_by` 0), average (1),
/// minimum (2), maximum (3) or count (4). The text stays valid as that of `opscope_report` does.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_mx_print(
    text: Option<&mut MaybeUninit<*const c_char>>,
    reset: c_int,
    format: c_int,
    sort_by: c_int,
    ascending: c_int,
) -> c_int {
    give_text(text, || mxnet::dumps(reset != 0, Layout::numbered(format, sort_by, ascending != 0)?))
}

/// Sets this thread's whole memory tag, such as "net:layer1:", until the next call. "<unk>:"
/// stands for none.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_mx_set_scope(scope: opscope_string) -> c_int {
    call(|| mxnet::set_scope(&scope.text("scope")?))
}

/// Internal, for opscope_mxnet.h. Fails unless `process` is 0: there is no parameter server.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_mx_check_process(process: c_int) -> c_int {
    call(|| match process {
        0 => Ok(()),
        1 => mxnet::check_process("server"),
        _ => Err(Error::invalid("profile_process", process, "0 (worker)")),
    })
}

/// Internal, for opscope_mxnet.h. Always fails, as MXNet's calls to CUDA's profiler do without it.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_mx_cuda_profiler() -> c_int {
    call(|| {
        Err(Error::State(
            "opscope does not steer CUDA's profiler: call cudaProfilerStart and cudaProfilerStop",
        ))
    })
}
