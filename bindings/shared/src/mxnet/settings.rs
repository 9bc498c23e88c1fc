//! The keys of MXNet's `set_config`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use opscope::__bindings::{parse_switch as switch, parse_time, set_option};
use opscope::{Config, TraceForm};

use crate::options::Options;
use crate::{Error, Result};

const KEYS: &str = "filename, aggregate_stats, continuous_dump, dump_period, profile_all, \
    profile_symbolic, profile_imperative, profile_api, profile_memory, profile_process, \
    gpu_memory_profile_filename_prefix, report";
/// opscope's own options, for settings that MXNet has no key for.
const OWN_KEYS: [&str; 8] = [
    "filter",
    "buffer_mb",
    "on_full",
    "min_duration",
    "metrics",
    "gpu",
    "gpu_kernels",
    "gpu_memory",
];

#[derive(Clone)]
pub(super) struct Settings {
    /// Has what [`OWN_KEYS`] gave.
    base: Config,
    filename: OsString,
    /// The report's path. It is kept out of `base`, since a recording with no trace would otherwise empty the file.
    report: Option<OsString>,
    pub(super) csv_prefix: OsString,
    pub(super) aggregate: bool,
    pub(super) memory: bool,
    /// The period of continuous dumps, if they are on.
    period: Option<Duration>,
    pub(super) append: bool,
}

/// The settings of a program that never calls `set_config`.
impl Default for Settings {
    fn default() -> Self {
        Self {
            base: Config::new(),
            filename: "profile.json".into(),
            report: None,
            csv_prefix: "gpu_memory_profile".into(),
            aggregate: false,
            memory: true,
            period: Some(Duration::from_secs(1)),
            append: false,
        }
    }
}

/// Checks MXNet's `profile_process`. Only `worker`, which means this process, is supported.
pub fn check_process(process: &str) -> Result {
    if process == "worker" {
        return Ok(());
    }
    let expected = "\"worker\": opscope has no parameter server, so profile each server from \
        inside its own process";
    Err(Error::invalid("profile_process", process, expected))
}

impl Settings {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        let mut settings = Self::default();
        let (mut all, mut continuous, mut period) = (false, true, "1".to_owned());
        for (key, value) in options {
            let (key, text) = (key.as_str(), &*value.to_string_lossy());
            match key {
                "filename" if value.is_empty() => return Err(Error::invalid(key, text, "a path")),
                "filename" => settings.filename = value.clone(),
                "report" => settings.report = Some(value.clone()),
                "gpu_memory_profile_filename_prefix" => settings.csv_prefix = value.clone(),
                "aggregate_stats" => settings.aggregate = switch(key, text)?,
                "continuous_dump" => continuous = switch(key, text)?,
                "dump_period" => period = text.to_owned(),
                "profile_all" => all = switch(key, text)?,
                "profile_memory" => settings.memory = switch(key, text)?,
                "profile_symbolic" | "profile_imperative" | "profile_api" => {
                    switch(key, text)?;
                }
                "profile_process" => check_process(text)?,
                _ if OWN_KEYS.contains(&key) => {
                    settings.base = set_option(settings.base, key, value)?;
                }
                _ => {
                    let expected = format_args!("one of {KEYS}, {}", OWN_KEYS.join(", "));
                    return Err(Error::invalid("key", key, expected));
                }
            }
        }
        settings.memory |= all;
        settings.set_continuous(continuous, &period)?;
        Ok(settings)
    }

    pub(super) fn set_continuous(&mut self, on: bool, period: &str) -> Result {
        let positive = || {
            let period_above_zero =
                parse_time("dump_period", period).ok().filter(|it| !it.is_zero());
            period_above_zero
                .ok_or_else(|| Error::invalid("dump_period", period, "seconds above zero"))
        };
        self.period = on.then(positive).transpose()?;
        Ok(())
    }

    /// The configuration for a recording that keeps statistics and no trace.
    pub(super) fn untraced(&self) -> Config {
        if self.memory { self.base.clone() } else { self.base.clone().gpu_memory(false) }
    }

    /// Whether a run adds to the trace of the runs before it, in place of replacing it.
    fn keeps_earlier_runs(&self) -> bool {
        self.append || self.period.is_some()
    }

    /// A native trace cannot be extended, so a run that would extend one gets a file of its own: `a.opscope` is
    /// followed by `a.run2.opscope`. An explicit `append` is passed on, and the runtime refuses it.
    pub(super) fn separate_file(&self, earlier_runs: u64) -> Option<PathBuf> {
        let path = Path::new(&self.filename);
        let is_native = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("opscope"));
        (is_native && earlier_runs > 0 && self.period.is_some() && !self.append)
            .then(|| path.with_extension(format!("run{}.opscope", earlier_runs + 1)))
    }

    /// A report is of one recording. So while the trace keeps earlier runs, a later run's report gets a file of its own:
    /// `a.json` is followed by `a.run2.json`. A stream takes one report after another.
    pub(super) fn separate_report(&self, earlier_runs: u64) -> Option<PathBuf> {
        let path = Path::new(self.report.as_ref()?);
        let extension = path.extension()?.to_str()?;
        let is_stream = path.metadata().is_ok_and(|file| !file.is_file());
        (earlier_runs > 0 && self.keeps_earlier_runs() && !is_stream)
            .then(|| path.with_extension(format!("run{}.{extension}", earlier_runs + 1)))
    }

    /// For a run with a trace, after `earlier_runs` others under these settings.
    pub(super) fn traced(&self, earlier_runs: u64) -> Config {
        let config = self.untraced().trace_form(TraceForm::Object);
        let config = match self.separate_file(earlier_runs) {
            Some(path) => config.trace(path),
            None => {
                let extends = self.append || (earlier_runs > 0 && self.period.is_some());
                config.trace(&self.filename).append(extends)
            }
        };
        let config = match self.separate_report(earlier_runs) {
            Some(path) => config.report(path),
            None => self.report.iter().fold(config, Config::report),
        };
        self.period.into_iter().fold(config, Config::flush_period)
    }
}
