//! The one table of options by name, for the environment, C and Python.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use opscope_format::filter::Filter;
use opscope_format::report::units;

use super::Config;
use super::plan::{Plan, check_buffer_mb, check_overhead};
use crate::output::Identity;
use crate::settings::files::Format;
use crate::{Error, TraceForm};

/// A value as it was given, and the name that it was given under.
#[derive(Clone, Copy)]
struct GivenOption<'a> {
    name: &'a str,
    value: &'a OsStr,
}

type Apply = fn(Config, GivenOption<'_>) -> Result<Config, Error>;

/// The options, each under the name of its variable. An option's key is that name without `OPSCOPE_`, in lower
/// case.
const OPTIONS: [(&str, Apply); 20] = [
    ("OPSCOPE_TRACE", |config, it| Ok(config.trace(it.path()?))),
    ("OPSCOPE_TRACE_FORM", |config, it| Ok(config.trace_form(it.trace_form()?))),
    ("OPSCOPE_APPEND", |config, it| Ok(config.append(it.switch()?))),
    ("OPSCOPE_REPORT", |config, it| {
        Format::of(it.path()?.as_ref()).map(|_| config.report(it.value))
    }),
    ("OPSCOPE_DIR", |config, it| Ok(config.dir(it.path()?))),
    ("OPSCOPE_FILTER", |config, it| Ok(config.filter(globs(it.text()?)?))),
    ("OPSCOPE_BUFFER_MB", |config, it| Ok(config.buffer_mb(it.megabytes()?))),
    ("OPSCOPE_ON_FULL", |config, it| Ok(config.on_full(it.text()?.parse()?))),
    ("OPSCOPE_DUMP_ON", |config, it| it.time_limits(config)),
    ("OPSCOPE_MIN_DURATION", |config, it| Ok(config.min_duration(it.time(it.text()?)?))),
    ("OPSCOPE_OVERHEAD", |config, it| Ok(Config { overhead: it.budget()?, ..config })),
    ("OPSCOPE_FLUSH_PERIOD", |config, it| Ok(config.flush_period(it.time(it.text()?)?))),
    ("OPSCOPE_SCHEDULE", |config, it| it.schedule(config)),
    ("OPSCOPE_SPLIT_BY", |config, it| {
        it.rules(config, |config, globs, keys| config.split_by(globs, keys))
    }),
    ("OPSCOPE_METRICS", |config, it| {
        it.rules(config, |config, globs, names| {
            config.metrics(globs, names.split(',').map(str::trim))
        })
    }),
    ("OPSCOPE_GPU", |config, it| Ok(config.gpu(it.switch()?))),
    ("OPSCOPE_GPU_KERNELS", |config, it| Ok(config.gpu_kernels(it.switch()?))),
    ("OPSCOPE_GPU_MEMORY", |config, it| Ok(config.gpu_memory(it.switch()?))),
    ("OPSCOPE_GPU_RECORD_LIMIT", |config, it| Ok(config.gpu_record_limit(it.count()?))),
    ("OPSCOPE_GPU_TEARDOWN", |config, it| Ok(config.gpu_teardown(it.switch()?))),
];

fn key_of(variable: &str) -> String {
    variable.trim_start_matches("OPSCOPE_").to_ascii_lowercase()
}

/// The variable of the option that an error names.
fn variable_of(key: &str) -> Option<&'static str> {
    OPTIONS.iter().map(|option| option.0).find(|variable| key_of(variable) == key)
}

/// The defaults, with what the variables change. `variable` gives the value of each that is set.
pub(super) fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Config, Error> {
    let mut config = Config::new();
    for (name, apply) in OPTIONS {
        if let Some(value) = &variable(name) {
            config = apply(config, GivenOption { name, value })
                .map_err(|error| error.in_variable(name))?;
        }
    }
    // Options are not checked against each other yet, since the program may still add the trace that `dump_on`
    // needs.
    Plan::check_each_option(&config).map_err(blame_variable)?;
    Ok(config)
}

/// Rewrites an error about an option so that it names the option's environment variable.
pub(super) fn blame_variable(error: Error) -> Error {
    let Error::InvalidSetting { setting, .. } = &error else { return error };
    // `OPSCOPE_METRICS` is the only variable that adds collectors, and its errors name the setting `collect` or
    // `metric`.
    let key = if ["collect", "metric"].contains(&&**setting) { "metrics" } else { setting };
    match variable_of(key) {
        Some(variable) => error.in_variable(variable),
        None => error,
    }
}

/// Sets the option that has this key.
///
/// # Errors
/// If there is none, or the value is malformed.
pub fn set_option(config: Config, key: &str, value: &OsStr) -> Result<Config, Error> {
    let Some((_, apply)) = OPTIONS.iter().find(|option| key_of(option.0) == key) else {
        let keys = OPTIONS.map(|option| key_of(option.0)).join(", ");
        return Err(Error::setting("option", key, format_args!("one of {keys}")));
    };
    apply(config, GivenOption { name: key, value })
}

/// Reads a switch, as options do.
///
/// # Errors
/// If the text is not a switch.
pub fn parse_switch(name: &str, text: &str) -> Result<bool, Error> {
    GivenOption { name, value: text.as_ref() }.switch()
}

/// Reads a time, as options do.
///
/// # Errors
/// If the text is not a time.
pub fn parse_time(name: &str, text: &str) -> Result<Duration, Error> {
    GivenOption { name, value: text.as_ref() }.time(text)
}

fn globs(text: &str) -> Result<&str, Error> {
    Filter::parse(text).map(|_| text)
}

impl<'a> GivenOption<'a> {
    fn refuse(self, expected: &str) -> Error {
        Error::setting(self.name, self.value.display(), expected)
    }

    fn text(self) -> Result<&'a str, Error> {
        self.value.to_str().ok_or_else(|| self.refuse("UTF-8 text"))
    }

    fn path(self) -> Result<&'a OsStr, Error> {
        Identity::of_this_process().fill(self.name, self.value.as_ref()).map(|_| self.value)
    }

    fn switch(self) -> Result<bool, Error> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "1" | "true" | "on" => Ok(true),
            "0" | "false" | "off" => Ok(false),
            _ => Err(self.refuse("true or false, 1 or 0, on or off")),
        }
    }

    fn trace_form(self) -> Result<TraceForm, Error> {
        match self.text()? {
            "array" => Ok(TraceForm::Array),
            "object" => Ok(TraceForm::Object),
            _ => Err(self.refuse("one of array, object")),
        }
    }

    fn count(self) -> Result<u64, Error> {
        self.text()?.trim().parse().map_err(|_| self.refuse("a whole number"))
    }

    fn megabytes(self) -> Result<usize, Error> {
        let megabytes = self.text()?.trim().parse().unwrap_or(0);
        check_buffer_mb(megabytes, self.text()?).map(|()| megabytes)
    }

    /// A share such as `1%` or `0.01`, or `off`.
    fn budget(self) -> Result<Option<f64>, Error> {
        let text = self.text()?.trim();
        if text.eq_ignore_ascii_case("off") {
            return Ok(None);
        }
        let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
        let share = number.trim().parse().unwrap_or(f64::NAN) / whole;
        check_overhead(share, text).map(|()| Some(share))
    }

    /// `text` is the value, or a part of it.
    fn time(self, text: &str) -> Result<Duration, Error> {
        let time = units::parse_time(text).or_else(|| units::parse_time(&format!("{text} s")));
        time.ok_or_else(|| {
            self.refuse("a number of seconds that is not negative, or a time such as 200ms")
        })
    }

    fn schedule(self, config: Config) -> Result<Config, Error> {
        match Vec::from_iter(self.text()?.split(',').map(|steps| steps.trim().parse().ok()))[..] {
            [Some(skip), Some(record), Some(repeat)] => Ok(config.schedule(skip, record, repeat)),
            _ => Err(self.refuse("three whole numbers: skip, record, repeat")),
        }
    }

    /// The two sides of each rule in `left=right; left=right`, where `=` is `sign`.
    fn pairs(self, sign: char, expected: &str) -> Result<Vec<(&'a str, &'a str)>, Error> {
        let rules = self.text()?.split(';').filter(|rule| !rule.trim().is_empty());
        let pair = |rule: &'a str| {
            rule.trim().rsplit_once(sign).ok_or_else(|| Error::setting(self.name, rule, expected))
        };
        rules.map(pair).collect()
    }

    fn rules(self, config: Config, add: fn(Config, &str, &str) -> Config) -> Result<Config, Error> {
        let pairs =
            self.pairs('=', "globs=names, with commas between names and semicolons between rules")?;
        Ok(pairs.into_iter().fold(config, |config, (globs, names)| add(config, globs, names)))
    }

    fn time_limits(self, config: Config) -> Result<Config, Error> {
        let pairs = self
            .pairs('>', "globs > time, such as `request > 200ms`, with semicolons between rules")?;
        pairs.into_iter().try_fold(config, |config, (globs, time)| {
            Ok(config.dump_on(globs.trim(), self.time(time)?))
        })
    }
}
