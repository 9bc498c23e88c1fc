//! A recording's options, and other choices, by name.

use std::ffi::OsString;

use opscope::__bindings::set_option;
use opscope::memory::Device;
use opscope::{Config, MarkerScope, Report};

use crate::error::choose;
use crate::{Error, Result};

/// Keys and their values, as text. A value may be a path, which need not be UTF-8.
pub type Options = [(String, OsString)];

/// The configuration that these options describe. An unknown key is an error.
pub fn to_config(options: &Options) -> Result<Config> {
    options
        .iter()
        .try_fold(Config::new(), |config, (key, value)| Ok(set_option(config, key, value)?))
}

/// A marker's reach, by MXNet's words.
#[inline]
pub fn marker_scope(word: &str) -> Result<MarkerScope> {
    use MarkerScope::{Global, Process, Thread};
    let scopes = [
        ("process", Process),
        ("thread", Thread),
        ("global", Global),
        ("task", Process),
        ("marker", Process),
    ];
    choose("marker scope", word, &scopes)
}

/// A device, by its name in a report.
pub fn device(name: &str) -> Result<Device> {
    let cuda = || name.strip_prefix("cuda:")?.parse().ok().map(Device::Cuda);
    match name {
        "host" => Ok(Device::Host),
        "pinned" => Ok(Device::Pinned),
        _ => cuda().ok_or_else(|| Error::invalid("device", name, "host, pinned or cuda:N")),
    }
}

/// A report in the form of this name.
pub fn render(report: &Report, form: &str) -> Result<String> {
    type Render = fn(&Report) -> String;
    let forms: [(_, Render); _] = [
        ("table", |report| format!("{report:#}")),
        ("tree", |report| report.tree().to_string()),
        ("json", Report::to_json),
        ("csv", Report::to_csv),
    ];
    Ok(choose("format", form, &forms)?(report))
}
