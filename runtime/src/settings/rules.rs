//! The options that single out some operators. `record::rules` applies them.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use opscope_format::Error;
use opscope_format::filter::{Filter, prefix_hint};
use opscope_format::metric::RowMetric;

/// The variant of the calls that come after the limit.
pub(crate) const OVERFLOW: &str = "overflow";

/// Collectors for one call at a time, on one thread. No method unwinds.
pub(crate) trait Probe {
    fn start(&mut self);
    fn synchronize(&mut self);
    fn stop(&mut self);
    fn read(&mut self) -> Vec<RowMetric>;
}

pub(crate) trait ProbeMaker: Send + Sync + RefUnwindSafe + Debug {
    /// Called before a recording starts.
    fn check(&self) -> Result<(), Error>;
    fn make(&self) -> Box<dyn Probe>;
}

pub(crate) struct Rule<T> {
    pub(crate) globs: String,
    pub(crate) filter: Filter,
    pub(crate) what: T,
    pub(crate) was_applied: AtomicBool,
    /// Whether the rule's argument was given to a call after the call had begun, too late to split its row.
    pub(crate) came_late: AtomicBool,
}

/// One bit for each rule of a list.
pub(crate) type RuleBits = u64;

fn rules<T: Clone>(setting: &str, given: &[(String, T)]) -> Result<Vec<Rule<T>>, Error> {
    if given.len() > RuleBits::BITS as usize {
        return Err(Error::setting(
            setting,
            given.len(),
            format!("{} rules or fewer", RuleBits::BITS),
        ));
    }
    let rule = |(globs, what): &(String, T)| {
        let filter = Filter::parse(globs).map_err(|error| error.in_variable(setting))?;
        Ok(Rule {
            globs: globs.clone(),
            filter,
            what: what.clone(),
            was_applied: false.into(),
            came_late: false.into(),
        })
    };
    given.iter().map(rule).collect()
}

/// What a recording's options ask for.
pub(crate) struct OperatorRules {
    /// The `split_by` rules, each with the key of an argument.
    pub(crate) splits: Vec<Rule<String>>,
    pub(crate) probes: Vec<Rule<Arc<dyn ProbeMaker>>>,
    /// The `dump_on` rules, each with the time past which a call is slow.
    pub(crate) time_limits: Vec<Rule<Duration>>,
    pub(crate) has_too_many_variants: AtomicBool,
}

impl OperatorRules {
    /// Gives nothing if nothing is asked for.
    pub(crate) fn new(
        splits: &[(String, String)],
        probes: &[(String, Arc<dyn ProbeMaker>)],
        time_limits: &[(String, Duration)],
    ) -> Result<Option<Arc<Self>>, Error> {
        if splits.iter().any(|(_, key)| key.is_empty()) {
            return Err(Error::setting("split_by", "", "the name of an argument"));
        }
        probes.iter().try_for_each(|(_, maker)| maker.check())?;
        let (splits, probes) = (rules("split_by", splits)?, rules("collect", probes)?);
        let time_limits = rules("dump_on", time_limits)?;
        let is_used = splits.len() + probes.len() + time_limits.len() > 0;
        Ok(is_used.then(|| {
            Arc::new(Self { splits, probes, time_limits, has_too_many_variants: false.into() })
        }))
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let late = self.splits.iter().filter(|rule| rule.came_late.load(Relaxed));
        let late = late.map(|Rule { globs, what, .. }| {
            format!(
                "calls of `{globs}` got their `{what}` after they began, too late to be split by it"
            )
        });
        let splits = self
            .splits
            .iter()
            .filter(|rule| !rule.was_applied.load(Relaxed) && !rule.came_late.load(Relaxed));
        let splits = splits.map(|Rule { globs, what, .. }| {
            format!(
                "no row is split by `{what}`: no call of `{globs}` has had that argument{}",
                prefix_hint(globs)
            )
        });
        let probes = self.probes.iter().filter(|rule| !rule.was_applied.load(Relaxed));
        let probes = probes.map(|Rule { globs, .. }| {
            format!("nothing is collected for `{globs}`: no scope of such a name has been timed")
        });
        let unseen = self.time_limits.iter().filter(|rule| !rule.was_applied.load(Relaxed));
        let unseen = unseen.map(|Rule { globs, .. }| {
            format!("`dump_on` has watched no call: no operator that matches `{globs}` has run")
        });
        let overflow = self.has_too_many_variants.load(Relaxed).then(|| {
            format!(
                "arguments have had too many values: later ones are in the variant `{OVERFLOW}`"
            )
        });
        splits.chain(late).chain(probes).chain(unseen).chain(overflow)
    }
}
