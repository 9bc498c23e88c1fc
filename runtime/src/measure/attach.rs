//! Collectors in a recording.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use super::collector_group::{CollectorGroup, ReadingWithSource};
use super::{Covers, MetricCollector, Unavailable, collectors};
use crate::metric::RowMetric;
use crate::settings::rules::{Probe, ProbeMaker};
use crate::{Config, Error};

type Collectors = Vec<Box<dyn MetricCollector>>;

impl Config {
    /// Runs collectors around each call of the operators that match `globs`, which are as in a
    /// [filter](Self::filter). Their metrics become columns of the report. Other sites keep their
    /// fast path.
    ///
    /// ```
    /// use opscope::measure::Usage;
    ///
    /// let config = opscope::Config::new().collect("blas:*", || vec![Box::new(Usage::calling_thread())]);
    /// ```
    ///
    /// Each thread calls `make` for collectors of its own, and again where measured calls are
    /// inside each other. They are finished when the thread ends or joins another recording. One
    /// that panics is dropped, and the report says so.
    pub fn collect(
        self,
        globs: impl Into<String>,
        make: impl Fn() -> Vec<Box<dyn MetricCollector>> + Send + Sync + 'static,
    ) -> Self {
        self.probe(globs.into(), Arc::new(Custom(AssertUnwindSafe(make))))
    }

    /// As [`collect`](Self::collect), for built-in [metrics](super::metric_names). The system's
    /// counts and the CPU's counters cover the thread that makes the call.
    ///
    /// ```
    /// let profiler = opscope::Config::new().metrics("gemm*", ["cpu_time", "ipc"]).start()?;
    /// # Ok::<(), opscope::Error>(())
    /// ```
    pub fn metrics(
        self,
        globs: impl Into<String>,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.probe(globs.into(), Arc::new(Named(names.into_iter().map(Into::into).collect())))
    }
}

struct Custom<F>(AssertUnwindSafe<F>);

impl<F> fmt::Debug for Custom<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<F>())
    }
}

impl<F: Fn() -> Collectors + Send + Sync> ProbeMaker for Custom<F> {
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    fn make(&self) -> Box<dyn Probe> {
        RuleCollectors::of(&*self.0)
    }
}

#[derive(Debug)]
struct Named(Vec<String>);

impl ProbeMaker for Named {
    fn check(&self) -> Result<(), Error> {
        collectors::checked(&self.0, collectors::metric_names).map(drop)
    }

    fn make(&self) -> Box<dyn Probe> {
        let names = collectors::checked(&self.0, collectors::metric_names).unwrap_or_default();
        RuleCollectors::of(&|| collectors::covering(&names, Covers::CallingThread))
    }
}

/// The collectors of one rule on one thread. It holds `None` once a collector has panicked, because the profiler
/// never panics in its host.
struct RuleCollectors(Option<CollectorGroup<'static>>);

fn contained<R>(action: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(action)).ok()
}

impl RuleCollectors {
    fn of(make: &dyn Fn() -> Collectors) -> Box<dyn Probe> {
        Box::new(Self(contained(|| CollectorGroup::new(make(), &[]))))
    }

    fn with<R>(&mut self, action: impl FnOnce(&mut CollectorGroup<'static>) -> R) -> Option<R> {
        let group = self.0.as_mut()?;
        let outcome = contained(|| action(group));
        if outcome.is_none() {
            drop(Self(self.0.take()));
        }
        outcome
    }
}

impl Probe for RuleCollectors {
    fn start(&mut self) {
        self.with(CollectorGroup::start);
    }

    fn synchronize(&mut self) {
        self.with(CollectorGroup::synchronize);
    }

    fn stop(&mut self) {
        self.with(CollectorGroup::stop);
    }

    fn read(&mut self) -> Vec<RowMetric> {
        let read = |group: &mut CollectorGroup<'static>| {
            let mut readings = Vec::new();
            group.read(&mut readings);
            let metrics =
                readings.into_iter().map(|ReadingWithSource { reading, device, covers }| {
                    RowMetric::of(reading, device.to_string(), covers)
                });
            let idle = group.idle().map(|reason| Unavailable::new(reason, "check its `start`"));
            metrics.chain(idle.map(RowMetric::failed)).collect()
        };
        self.with(read).unwrap_or_else(|| {
            vec![RowMetric::failed(Unavailable::new("one panicked", "see its message on stderr"))]
        })
    }
}

impl Drop for RuleCollectors {
    fn drop(&mut self) {
        let group = self.0.take();
        contained(|| drop(group));
    }
}
