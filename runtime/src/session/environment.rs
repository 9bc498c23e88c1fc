//! The `OPSCOPE_*` variables.

use std::ffi::OsString;
use std::path::Path;

use super::Config;
use super::report_file::Format;
use super::running::{Plan, check_buffer_mb};
use crate::catalog::Filter;
use crate::output::Identity;
use crate::{Error, os};

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty() && !os::is_privileged())
}

pub(super) fn asks_for_recording() -> bool {
    variable("OPSCOPE_TRACE").is_some() || variable("OPSCOPE_REPORT").is_some()
}

fn parsed<T>(name: &str, parse: impl Fn(&str) -> Result<T, Error>) -> Result<Option<T>, Error> {
    let parse = |value: OsString| match value.to_str() {
        Some(text) => parse(text),
        None => Err(Error::setting(name, value.display(), "UTF-8 text")),
    };
    variable(name).map(parse).transpose().map_err(|error| error.in_variable(name))
}

pub(super) fn read() -> Result<Config, Error> {
    let defaults = Config::new();
    let path = |name: &str| {
        let path = variable(name).map(std::path::PathBuf::from);
        path.iter().try_for_each(|path| Identity::of_this_process().fill(name, path).map(drop))?;
        Ok::<_, Error>(path)
    };
    let report = path("OPSCOPE_REPORT")?;
    report
        .as_deref()
        .map(|path: &Path| Format::of(path))
        .transpose()
        .map_err(|error| error.in_variable("OPSCOPE_REPORT"))?;
    let megabytes = |text: &str| {
        let megabytes = text.trim().parse().unwrap_or(0);
        check_buffer_mb(megabytes, text).map(|()| megabytes)
    };
    let config = Config {
        trace: path("OPSCOPE_TRACE")?,
        report,
        filter: parsed("OPSCOPE_FILTER", |text| Filter::parse(text).map(|_| text.to_owned()))?
            .unwrap_or_default(),
        buffer_mb: parsed("OPSCOPE_BUFFER_MB", megabytes)?.unwrap_or(defaults.buffer_mb),
        on_full: parsed("OPSCOPE_ON_FULL", str::parse)?.unwrap_or(defaults.on_full),
        gpu: parsed("OPSCOPE_GPU", switch)?,
        ..defaults
    };
    // The others have been checked one by one, so what is left to object to is the trace's path.
    Plan::new(&config).map_err(|error| error.in_variable("OPSCOPE_TRACE"))?;
    Ok(config)
}

fn switch(text: &str) -> Result<bool, Error> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "on" => Ok(true),
        "0" | "false" | "off" => Ok(false),
        _ => Err(Error::setting("switch", text, "1 or 0, true or false, on or off")),
    }
}
