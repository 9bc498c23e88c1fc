//! Rules that single out some operators: to split their rows, to run collectors around them, or to write the ring
//! out when a call is slow.
//!
//! No rule slows another site's plain scope. Splitting needs arguments, which plain scopes do not have. The path of
//! an operator with collectors or a time limit is cached under a key that the fast path never asks for.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use opscope_format::record::{MarkerScope, Value};

use super::Recorder;
use super::slow_calls::CaughtCall;
use super::statistics::Node;
use crate::catalog::{Budget, Catalog, IdMap, Name, NameId, PathId, Role, names};
use crate::metric::{RowMetric, Unavailable};
use crate::settings::rules::{OVERFLOW, OperatorRules, Probe, ProbeMaker, Rule, RuleBits};
use crate::{limits, os};

fn matching<T>(rules: &[Rule<T>], name: Name<'_>) -> RuleBits {
    let accepted = rules.iter().enumerate().filter(|(_, rule)| name.passes(&rule.filter));
    accepted.fold(0, |all, (index, _)| all | 1 << index)
}

fn among<T>(rules: &[Rule<T>], bits: RuleBits) -> impl Iterator<Item = (usize, &Rule<T>)> {
    rules.iter().enumerate().filter(move |(index, _)| bits >> index & 1 == 1)
}

/// One thread's state for the rules: which of them match each name and path, and its collectors.
pub(super) struct ThreadRules {
    given: Arc<OperatorRules>,
    splits: IdMap<NameId, RuleBits>,
    paths: IdMap<PathId, PathRules>,
    /// For each rule, the collectors that are not in use. Nested calls each need their own.
    idle: Vec<Vec<Box<dyn Probe>>>,
    /// The arena offsets of the rows that have a call being measured now.
    measured: Vec<u32>,
    variant: String,
}

/// What the rules ask for on one path.
#[derive(Clone, Copy)]
struct PathRules {
    probes: RuleBits,
    time_limit: Option<Duration>,
}

/// The collectors around one call, each with its rule.
pub(super) struct Probes(Vec<(usize, Box<dyn Probe>)>);

impl ThreadRules {
    pub(super) fn new(given: &Arc<OperatorRules>) -> Box<Self> {
        Box::new(Self {
            given: Arc::clone(given),
            splits: IdMap::default(),
            paths: IdMap::default(),
            idle: given.probes.iter().map(|_| Vec::new()).collect(),
            measured: Vec::new(),
            variant: String::new(),
        })
    }

    fn splits(&mut self, catalog: &Catalog, name: NameId) -> RuleBits {
        *self.splits.entry(name).or_insert_with(|| matching(&self.given.splits, catalog.name(name)))
    }

    /// The rules that match a path. A glob may match the site's name or the row's. A custom operator's rules apply
    /// to its body.
    fn on_path(&mut self, catalog: &Catalog, path: PathId) -> PathRules {
        *self.paths.entry(path).or_insert_with(|| {
            let (path, OperatorRules { probes, time_limits, .. }) =
                (catalog.path(path), &*self.given);
            let is_body = catalog.name(path.source).role == Role::Body;
            let site = if is_body { catalog.path(path.owner).source } else { path.source };
            let [site, row] = [site, path.row].map(|name| catalog.name(name));
            let limits =
                among(time_limits, matching(time_limits, site) | matching(time_limits, row));
            PathRules {
                probes: matching(probes, site) | matching(probes, row),
                time_limit: limits
                    .inspect(|(_, rule)| raise(&rule.was_applied))
                    .map(|(_, it)| it.what)
                    .min(),
            }
        })
    }
}

impl Recorder {
    #[inline]
    pub(super) fn has_splits(&self) -> bool {
        self.thread_rules.as_ref().is_some_and(|it| !it.given.splits.is_empty())
    }

    /// Whether the arguments of `name` are needed even with no trace.
    #[inline]
    pub(crate) fn is_split(&mut self, name: NameId) -> bool {
        self.has_splits()
            && self
                .thread_rules
                .as_mut()
                .is_some_and(|it| it.splits(&self.recording.catalog, name) != 0)
    }

    /// The name of the row for a call of `name`, split by the arguments in `self.payload`.
    pub(crate) fn variant_of(&mut self, name: NameId) -> NameId {
        let has_trace = self.has_trace();
        let Some(thread_rules) = self.thread_rules.as_deref_mut() else {
            return name;
        };
        let rules = thread_rules.splits(&self.recording.catalog, name);
        let ThreadRules { given, variant, .. } = thread_rules;
        variant.clear();
        // The variant lists the arguments in the rules' order, because their own order may differ from call to
        // call.
        for (index, rule) in among(&given.splits, rules) {
            let mut arguments = self.payload.args.args().into_iter();
            let Some((key, value)) = arguments.find(|&(key, _)| key == rule.what) else {
                continue;
            };
            raise(&rule.was_applied);
            if !among(&given.splits[..index], rules).any(|(_, earlier)| earlier.what == key) {
                write_argument(variant, key, value);
            }
        }
        if !has_trace {
            self.payload.args.clear();
        }
        if variant.is_empty() {
            return name;
        }
        // The cache's other askers are sites' addresses, which are even, so an odd number cannot clash with them.
        let (catalog, asker) = (&self.recording.catalog, 2 * name.0 as usize + 1);
        if let Some(Some(id)) = self.names.get(asker, variant) {
            return id;
        }
        let whole = Name { variant: Some(variant), ..catalog.name(name) };
        let Some(id) = catalog.intern(whole, Budget::Variants) else {
            raise(&given.has_too_many_variants);
            let overflow = Name { variant: Some(OVERFLOW), ..whole };
            return catalog.intern(overflow, Budget::OverflowVariant).unwrap_or(name);
        };
        self.names.insert(asker, variant, Some(id));
        id
    }

    /// Flags the rules that would have split a call of `name`, had the arguments in `self.payload` come before it
    /// began.
    pub(super) fn note_late_arguments(&mut self, name: NameId) {
        let late = &self.payload.args;
        if let Some(thread_rules) = self.thread_rules.as_deref_mut() {
            let rules = thread_rules.splits(&self.recording.catalog, name);
            among(&thread_rules.given.splits, rules)
                .filter(|(_, rule)| late.args().into_iter().any(|(key, _)| key == rule.what))
                .for_each(|(_, rule)| raise(&rule.came_late));
        }
    }

    #[inline]
    fn rules_on(&mut self, node: Node) -> Option<PathRules> {
        self.thread_rules.as_mut().map(|it| it.on_path(&self.recording.catalog, node.path))
    }

    #[inline]
    pub(super) fn is_probed(&mut self, node: Node) -> bool {
        self.rules_on(node).is_some_and(|it| it.probes != 0)
    }

    /// Whether a rule gives the node collectors or a time limit, so that its calls must take the general path.
    #[inline]
    pub(super) fn is_singled_out(&mut self, node: Node) -> bool {
        self.rules_on(node).is_some_and(|it| it.probes != 0 || it.time_limit.is_some())
    }

    /// Asks for the ring to be written if the call passed its time limit. The call's span must already be in the
    /// buffer.
    #[inline]
    pub(super) fn check_if_slow(&mut self, node: Node, ticks: u64) {
        if let Some(limit) = self.rules_on(node).and_then(|it| it.time_limit) {
            let time = Duration::from_nanos(self.clock().rough_rate().ns(ticks));
            if time > limit && self.has_trace() {
                let row = self.recording.catalog.path(node.path).row;
                let end = self.clock().now();
                self.recording.slow_calls.note(CaughtCall { row, end, duration: ticks });
                self.mark_slow_call(node, time);
            }
        }
    }

    #[cold]
    fn mark_slow_call(&mut self, node: Node, time: Duration) {
        let catalog = &self.recording.catalog;
        self.payload.clear();
        self.payload.args.push("name", Value::Text(catalog.name(catalog.path(node.path).row).name));
        self.payload.args.push("ms", Value::Float(time.as_secs_f64() * 1e3));
        self.mark(
            names::constant(Name::plain(names::OWN_DOMAIN, "slow call")),
            MarkerScope::Thread,
        );
        self.recording.note_slow_call();
    }

    /// Starts the collectors for a call. A recursive call of the same row is not measured, just as its time is not
    /// counted twice.
    #[cold]
    pub(super) fn start_probes(&mut self, node: Node) -> Option<Probes> {
        let thread_rules =
            self.thread_rules.as_deref_mut().filter(|it| !it.measured.contains(&node.row_at))?;
        if thread_rules.measured.len() >= limits::MEASURED_DEPTH {
            let reason = format!("over {} measured calls were open", limits::MEASURED_DEPTH);
            let why = Unavailable::new(reason, "attach collectors to fewer operators");
            self.add_metrics(node, &[RowMetric::failed(why)]);
            return None;
        }
        thread_rules.measured.push(node.row_at);
        let rules = thread_rules.on_path(&self.recording.catalog, node.path).probes;
        let take = |(index, rule): (usize, &Rule<Arc<dyn ProbeMaker>>)| {
            raise(&rule.was_applied);
            (index, thread_rules.idle[index].pop().unwrap_or_else(|| rule.what.make()))
        };
        let mut probes: Vec<_> = among(&thread_rules.given.probes, rules).map(take).collect();
        probes.iter_mut().for_each(|(_, probe)| probe.start());
        Some(Probes(probes))
    }

    fn add_metrics(&self, node: Node, metrics: &[RowMetric]) {
        let row = self.recording.catalog.path(node.path).row;
        RowMetric::add_all(os::lock(&self.storage.metrics).entry(row).or_default(), metrics);
    }

    /// Stops the collectors, and adds their metrics to the row. Where two rules give a metric of one name, the
    /// first counts.
    #[cold]
    pub(super) fn stop_probes(&mut self, node: Node, Probes(mut probes): Probes) {
        probes.iter_mut().rev().for_each(|(_, probe)| probe.synchronize());
        probes.iter_mut().rev().for_each(|(_, probe)| probe.stop());
        let mut metrics: Vec<RowMetric> = Vec::new();
        for metric in probes.iter_mut().flat_map(|(_, probe)| probe.read()) {
            if !metrics.iter().any(|known| known.is_like(&metric)) {
                metrics.push(metric);
            }
        }
        self.add_metrics(node, &metrics);
        if let Some(thread_rules) = &mut self.thread_rules {
            thread_rules.measured.retain(|&row| row != node.row_at);
            probes.into_iter().for_each(|(rule, probe)| thread_rules.idle[rule].push(probe));
        }
    }
}

/// Sets a flag. It stores only if the flag is clear, so that threads go on sharing the cache line.
fn raise(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

fn write_argument(variant: &mut String, key: &str, value: Value<'_>) {
    let comma = if variant.is_empty() { "" } else { ", " };
    // Writing to a string cannot fail.
    let _ = write!(variant, "{comma}{key}={value}");
}
