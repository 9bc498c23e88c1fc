//! A recording's options, and other choices, by name.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use opscope::memory::Device;
use opscope::{Config, MarkerScope, Report, TraceForm};

use crate::error::choose;
use crate::{Error, Result};

/// Keys and their values, as text. A value may be a path, which need not be UTF-8.
pub type Options = [(String, OsString)];

pub(crate) const KEYS: &str = "trace, trace_form, append, report, filter, buffer_mb, on_full, \
    min_duration, flush_period, schedule, split_by, metrics, gpu, gpu_kernels, gpu_memory";

/// The configuration that these options describe. An unknown key is an error.
pub fn to_config(options: &Options) -> Result<Config> {
    let mut config = Config::new();
    for (key, value) in options {
        config = apply(config, key, value)?
            .ok_or_else(|| Error::invalid("option", key, format_args!("one of {KEYS}")))?;
    }
    Ok(config)
}

/// Gives nothing for an unknown key.
pub(crate) fn apply(config: Config, key: &str, value: &OsStr) -> Result<Option<Config>> {
    let text = &*value.to_string_lossy();
    let forms = [("array", TraceForm::Array), ("object", TraceForm::Object)];
    let whole = |_| Error::invalid(key, text, "a whole number of MiB");
    Ok(Some(match key {
        "trace" => config.trace(value),
        "trace_form" => config.trace_form(choose(key, text, &forms)?),
        "append" => config.append(switch(key, text)?),
        "report" => config.report(value),
        "filter" => config.filter(text),
        "buffer_mb" => config.buffer_mb(text.trim().parse().map_err(whole)?),
        "on_full" => config.on_full(text.parse()?),
        "min_duration" => config.min_duration(seconds(key, text)?),
        "flush_period" => config.flush_period(seconds(key, text)?),
        "schedule" => {
            let steps = Vec::from_iter(text.split(',').map(|steps| steps.trim().parse().ok()));
            let [Some(skip), Some(record), Some(repeat)] = steps[..] else {
                return Err(Error::invalid(key, text, "three whole numbers: skip, record, repeat"));
            };
            config.schedule(skip, record, repeat)
        }
        "split_by" => {
            rules(key, text)?.into_iter().fold(config, |it, (globs, keys)| it.split_by(globs, keys))
        }
        "metrics" => rules(key, text)?
            .into_iter()
            .fold(config, |it, (globs, names)| it.metrics(globs, names.split(',').map(str::trim))),
        "gpu" => config.gpu(switch(key, text)?),
        "gpu_kernels" => config.gpu_kernels(switch(key, text)?),
        "gpu_memory" => config.gpu_memory(switch(key, text)?),
        _ => return Ok(None),
    }))
}

/// Reads `globs=names; globs=names`.
fn rules<'a>(key: &str, text: &'a str) -> Result<Vec<(&'a str, &'a str)>> {
    let rule = |rule: &'a str| {
        let expected = "globs=names, with commas between names and semicolons between rules";
        rule.trim().rsplit_once('=').ok_or_else(|| Error::invalid(key, rule, expected))
    };
    text.split(';').filter(|rule| !rule.trim().is_empty()).map(rule).collect()
}

pub(crate) fn switch(key: &str, text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "on" => Ok(true),
        "0" | "false" | "off" => Ok(false),
        _ => Err(Error::invalid(key, text, "true or false, 1 or 0, on or off")),
    }
}

pub(crate) fn seconds(key: &str, text: &str) -> Result<Duration> {
    let seconds = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or_else(|| Error::invalid(key, text, "a number of seconds that is not negative"))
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
        ("table", Report::to_string),
        ("tree", |report| report.tree().to_string()),
        ("json", Report::to_json),
        ("csv", Report::to_csv),
    ];
    Ok(choose("format", form, &forms)?(report))
}
