//! Checks a configuration, before any file is touched.

use std::path::Path;
use std::sync::Arc;

use opscope_format::filter::Filter;

use super::Config;
use crate::output::Identity;
use crate::settings::files::{Format, Layout};
use crate::settings::rules::OperatorRules;
use crate::{Error, OnFull};

const MOST_BUFFER_MB: usize = if usize::BITS > 32 { 1 << 20 } else { 1 << 10 };

pub(super) fn check_buffer_mb(megabytes: usize, as_given: impl ToString) -> Result<(), Error> {
    if (1..=MOST_BUFFER_MB).contains(&megabytes) {
        return Ok(());
    }
    Err(Error::setting(
        "buffer_mb",
        as_given,
        format!("a whole number of MiB from 1 to {MOST_BUFFER_MB}"),
    ))
}

pub(super) fn check_overhead(share: f64, as_given: impl ToString) -> Result<(), Error> {
    if share > 0.0 && share < 1.0 {
        return Ok(());
    }
    Err(Error::setting("overhead", as_given, "a share above 0 and below 100%, such as 1% or 0.01"))
}

pub(super) fn check_trace(
    trace: &Path,
    layout: Layout,
    report: Option<&Path>,
) -> Result<(), Error> {
    if trace == Path::new("-") || report == Some(trace) {
        return Err(Error::setting(
            "trace",
            trace.display(),
            "a path of its own, such as trace.json",
        ));
    }
    layout.check(trace)
}

/// A configuration that has been checked, and has touched no file.
pub(super) struct Plan {
    /// The configuration, with the placeholders in its paths filled in.
    pub(super) config: Config,
    pub(super) as_given: Config,
    pub(super) filter: Filter,
    pub(super) rules: Option<Arc<OperatorRules>>,
    pub(super) identity: Identity,
    pub(super) for_command: ForCommand,
    /// The start of the recording that the variables started, if this one takes over from it.
    pub(super) follows: Option<u64>,
}

/// What a recording has only because `opscope run` asks for it. The program must not notice either.
#[derive(Clone, Copy, Default)]
pub(super) struct ForCommand {
    pub(super) folder: bool,
    pub(super) trace: bool,
}

impl Plan {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let has_ring =
            config.on_full == OnFull::Ring && (config.trace.is_some() || config.dir.is_some());
        if let Some((globs, _)) = config.time_limits.first().filter(|_| !has_ring) {
            let expected =
                "a ring to write out: set `on_full` to `ring`, and give a `trace` or a `dir`";
            return Err(Error::setting("dump_on", globs, expected));
        }
        Self::check_each_option(config)
    }

    pub(super) fn check_each_option(config: &Config) -> Result<Self, Error> {
        let identity = Identity::of_this_process();
        let fill = |setting, path: &Option<_>| {
            path.as_deref().map(|path| identity.fill(setting, path)).transpose()
        };
        let (trace, report) = (fill("trace", &config.trace)?, fill("report", &config.report)?);
        if let Some(trace) = &trace {
            check_trace(trace, config.layout, report.as_deref())?;
        }
        report.as_deref().map(Format::of).transpose()?;
        check_buffer_mb(config.buffer_mb, config.buffer_mb)?;
        config.overhead.map(|share| check_overhead(share, share)).transpose()?;
        if config.flush_period.is_zero() {
            return Err(Error::setting("flush_period", "0", "a time above zero"));
        }
        if config.schedule.is_some_and(|schedule| schedule.record == 0) {
            return Err(Error::setting("schedule", "0 steps to record", "at least one"));
        }
        let filter = Filter::parse(&config.filter)?;
        let rules = OperatorRules::new(&config.splits, &config.probes, &config.time_limits)?;
        let filled = Config { trace, report, dir: fill("dir", &config.dir)?, ..config.clone() };
        Ok(Self {
            config: filled,
            as_given: config.clone(),
            filter,
            rules,
            identity,
            for_command: ForCommand::default(),
            follows: None,
        })
    }

    /// Lets the `opscope run` that has started the program see a recording that the program starts itself.
    #[cfg(recording)]
    pub(super) fn join_launch(&mut self) {
        let Some(launch) = super::environment::launch() else { return };
        let config = &mut self.config;
        let has_ring_in_dir = config.dir.is_some() && config.on_full == OnFull::Ring;
        let has_trace = config.trace.is_some() || config.has_trace_in_dir || has_ring_in_dir;
        self.for_command =
            ForCommand { folder: config.dir.is_none(), trace: launch.wants_trace && !has_trace };
        config.dir.get_or_insert(launch.folder);
        self.as_given.has_trace_in_dir |= launch.wants_trace;
    }
}
