//! The `OPSCOPE_*` variables.

use std::ffi::OsString;

use super::Config;
use super::options::{self, Given, OPTIONS};
use super::plan::Plan;
use crate::{Error, os};

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty() && !os::is_privileged())
}

pub(super) fn asks_for_recording() -> bool {
    ["OPSCOPE_TRACE", "OPSCOPE_REPORT", "OPSCOPE_DIR"]
        .into_iter()
        .any(|name| variable(name).is_some())
}

pub(super) fn read() -> Result<Config, Error> {
    let mut config = Config::new();
    for (name, apply) in OPTIONS {
        if let Some(value) = &variable(name) {
            config =
                apply(config, Given { name, value }).map_err(|error| error.in_variable(name))?;
        }
    }
    // The program may yet add the trace that `dump_on` needs.
    match Plan::check_each_option(&config) {
        Ok(_) => Ok(config),
        Err(error) => Err(blame_variable(error)),
    }
}

/// Makes an error that names an option name its variable.
pub(super) fn blame_variable(error: Error) -> Error {
    let Error::InvalidSetting { setting, .. } = &error else { return error };
    // Only `metrics` adds collectors here, and its own errors call each a metric.
    let key = if ["collect", "metric"].contains(&&**setting) { "metrics" } else { setting };
    match options::variable_of(key) {
        Some(variable) => error.in_variable(variable),
        None => error,
    }
}
