//! The figures that come from stack samples and switches. They are a part of the stored format.
//!
//! Only the command makes and reads them, so they are not compiled into a program that records.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::merge::{add, merge_by_key};
use super::model::is_zero;
use super::{Column, Order, PathRow, Report, Row, units};
use crate::names::{FUNCTION_DOMAIN, IdMap};
use crate::sorting::Arrange;

/// The domain of the rows that hold the samples which are in no operator's self time.
pub const UNSCOPED_DOMAIN: &str = "sampled";

/// What a report's sampled figures rest on, and those that belong to no row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// A thread was sampled each time that it had run for this long.
    pub period_ns: u64,
    /// Whether threads were also sampled while they ran in the kernel.
    pub has_kernel: bool,
    /// The samples of all threads.
    pub samples: u64,
    /// Those that the kernel dropped.
    pub lost_samples: u64,
    /// Its records of switches, threads and mappings that it dropped.
    pub lost_switches: u64,
    /// The samples whose stacks lack their outer frames.
    pub cut_stacks: u64,
    /// The samples in code that has no symbol.
    pub unnamed: u64,
    /// The time on a core of the threads that ended before their first sample was due.
    pub short_threads_ns: u64,
    /// The busiest first.
    pub threads: Vec<SampledThreads>,
    /// Among the functions that ran in no scope, by descending total.
    pub worth_annotating: Vec<Function>,
}

/// The threads that share a name, in the processes that share one. The times cover their whole lives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SampledThreads {
    /// The threads' name.
    pub name: String,
    /// Their processes' name.
    pub process: String,
    /// How many threads they are.
    pub count: u64,
    /// Their time on a core.
    pub on_cpu_ns: u64,
    /// Their time asleep.
    pub asleep_ns: u64,
    /// The time for which they were ready to run and had no core.
    pub preempted_ns: u64,
    /// Their samples.
    pub samples: u64,
    /// Those that were in no scope.
    pub unscoped_samples: u64,
}

/// What one row's threads did in its self time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowSamples {
    /// The part in which they were on a core.
    pub on_cpu_ns: u64,
    /// The part in which they slept.
    pub asleep_ns: u64,
    /// The part in which they were ready to run and had no core.
    pub preempted_ns: u64,
    /// The samples that `functions` rests on.
    pub samples: u64,
    /// The time on a core of all that ran in it and under it, if that is known to cover its work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_on_cpu_ns: Option<u64>,
    /// For how long code in no scope ran while it slept.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unscoped_meanwhile_ns: u64,
    /// Its FLOPs over `all_on_cpu_ns`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_cpu_flops_per_s: Option<f64>,
    /// Its bytes over the same time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_cpu_bytes_per_s: Option<f64>,
    /// What it was seen to sleep on, the longest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sleeps: Vec<Sleep>,
    /// By descending self time.
    pub functions: Vec<Function>,
}

/// An estimate of the time asleep on one kind of thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sleep {
    /// Such as `a timer`.
    pub on: String,
    /// For how long.
    pub ns: u64,
}

/// One function, in some samples. Its times are estimates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Its name.
    pub name: String,
    /// The file name of its program or library.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub binary: String,
    /// The time in its own code, with what was inlined into that.
    pub self_ns: u64,
    /// The time in it and in all that it calls.
    pub total_ns: u64,
    /// The samples behind `self_ns`.
    pub samples: u64,
    /// The samples behind `total_ns`.
    pub total_samples: u64,
    /// Whether it was only seen inlined. It then has no self time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    /// Where the program was in its self time, the longest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<SourceLine>,
}

/// The innermost place on a stack that is not in a standard library.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceLine {
    /// The function there.
    pub function: String,
    /// Its source file, if the binary says.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub file: String,
    /// Its line there.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub line: u64,
    /// The part of the self time that was there.
    pub self_ns: u64,
}

/// A node in the tree of the functions that a path's self time was in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StackFrame {
    /// Its caller's index in the same list, which is smaller than its own.
    pub parent: Option<usize>,
    /// The function's name.
    pub name: String,
    /// The time in which it was the innermost.
    pub self_ns: u64,
    /// The samples in which it was.
    pub samples: u64,
}

impl Sampling {
    pub(super) fn merge(&mut self, other: &Self) {
        self.has_kernel = other.has_kernel && (self.has_kernel || self.period_ns == 0);
        self.period_ns = self.period_ns.max(other.period_ns);
        add([
            (&mut self.samples, other.samples),
            (&mut self.lost_samples, other.lost_samples),
            (&mut self.lost_switches, other.lost_switches),
            (&mut self.cut_stacks, other.cut_stacks),
            (&mut self.unnamed, other.unnamed),
            (&mut self.short_threads_ns, other.short_threads_ns),
        ]);
        self.add_threads(&other.threads);
        merge_functions(&mut self.worth_annotating, &other.worth_annotating);
        self.worth_annotating.arrange_by_key(|function| Reverse(function.total_ns));
    }

    /// Adds each of `threads` to those with its names.
    pub fn add_threads(&mut self, threads: &[SampledThreads]) {
        let key = |it: &SampledThreads| (it.process.clone(), it.name.clone());
        merge_by_key(&mut self.threads, threads, key, |own, other| {
            add([
                (&mut own.count, other.count),
                (&mut own.on_cpu_ns, other.on_cpu_ns),
                (&mut own.asleep_ns, other.asleep_ns),
                (&mut own.preempted_ns, other.preempted_ns),
                (&mut own.samples, other.samples),
                (&mut own.unscoped_samples, other.unscoped_samples),
            ]);
        });
        self.threads.arrange_by_key(|it| Reverse(it.on_cpu_ns));
    }

    /// Sentences on what is missing.
    pub fn cautions(&self) -> impl Iterator<Item = String> + use<> {
        let Self {
            samples, lost_samples, lost_switches, unnamed, short_threads_ns, period_ns, ..
        } = *self;
        let all = [
            (lost_samples > 0).then(|| format!(
                "{lost_samples} samples were lost, because the command did not keep up: lower --sample-rate"
            )),
            (lost_switches > 0).then(|| format!(
                "{lost_switches} records of switches were lost, so some time asleep, preempted or on a core may be in the wrong one of these"
            )),
            (unnamed > samples / 10).then(|| format!(
                "{unnamed} of {samples} samples are in code with no symbols, which has only its binary's name in brackets: that binary is stripped, or could not be read, or was changed during the run"
            )),
            (short_threads_ns / period_ns.max(1) > (samples / 10).max(10)).then(|| format!(
                "{} on a core has no samples, because it was in threads that each ran for under {}: raise --sample-rate",
                units::time(short_threads_ns),
                units::time(period_ns)
            )),
        ];
        all.into_iter().flatten()
    }
}

impl RowSamples {
    pub(super) fn merge(&mut self, other: &Self) {
        add([
            (&mut self.on_cpu_ns, other.on_cpu_ns),
            (&mut self.asleep_ns, other.asleep_ns),
            (&mut self.preempted_ns, other.preempted_ns),
            (&mut self.samples, other.samples),
            (&mut self.unscoped_meanwhile_ns, other.unscoped_meanwhile_ns),
        ]);
        self.all_on_cpu_ns =
            self.all_on_cpu_ns.zip(other.all_on_cpu_ns).map(|(own, more)| own.saturating_add(more));
        let key = |sleep: &Sleep| sleep.on.clone();
        merge_by_key(&mut self.sleeps, &other.sleeps, key, |own, more| {
            add([(&mut own.ns, more.ns)])
        });
        self.sleeps.arrange_by_key(|sleep| Reverse(sleep.ns));
        merge_functions(&mut self.functions, &other.functions);
    }

    /// The sum of the three states.
    pub fn divided_ns(&self) -> u64 {
        self.on_cpu_ns.saturating_add(self.asleep_ns).saturating_add(self.preempted_ns)
    }

    /// What it slept on for most of its time asleep, if there is such a thing.
    pub fn mostly_asleep_on(&self) -> Option<&str> {
        self.sleeps.first().filter(|sleep| sleep.ns > self.asleep_ns / 2).map(|sleep| &*sleep.on)
    }
}

fn merge_functions(functions: &mut Vec<Function>, others: &[Function]) {
    let key = |it: &Function| (it.name.clone(), it.binary.clone());
    merge_by_key(functions, others, key, |own, other| {
        add([
            (&mut own.self_ns, other.self_ns),
            (&mut own.total_ns, other.total_ns),
            (&mut own.samples, other.samples),
            (&mut own.total_samples, other.total_samples),
        ]);
        own.inlined &= other.inlined;
        let key = |it: &SourceLine| (it.function.clone(), it.file.clone(), it.line);
        merge_by_key(&mut own.lines, &other.lines, key, |own, other| {
            add([(&mut own.self_ns, other.self_ns)]);
        });
        own.lines.arrange_by_key(|line| Reverse(line.self_ns));
    });
    functions.arrange_by_key(|it| Reverse((it.self_ns, it.total_ns)));
}

pub(super) fn merge_stacks(frames: &mut Vec<StackFrame>, others: &[StackFrame]) {
    let keys = frames.iter().map(|frame| (frame.parent, frame.name.clone()));
    let mut places = IdMap::from_iter(keys.zip(0..));
    let mut moved: Vec<usize> = Vec::with_capacity(others.len());
    for other in others {
        let parent = other.parent.and_then(|parent| moved.get(parent).copied());
        let place = *places.entry((parent, other.name.clone())).or_insert(frames.len());
        match frames.get_mut(place) {
            Some(own) => {
                add([(&mut own.self_ns, other.self_ns), (&mut own.samples, other.samples)])
            }
            None => frames.push(StackFrame { parent, ..other.clone() }),
        }
        moved.push(place);
    }
}

impl Row {
    /// Whether it holds samples that are in no operator's self time. It then has no calls.
    pub(super) fn is_unscoped(&self) -> bool {
        self.count == 0 && self.domain == UNSCOPED_DOMAIN
    }

    /// Adds the sampled figures of `other`, before any of its other figures.
    pub(super) fn merge_samples(&mut self, other: &Self) {
        let is_partial = |row: &Row| row.sampled.is_none() && row.count > 0;
        let is_partial = is_partial(self) || is_partial(other);
        match (&mut self.sampled, &other.sampled) {
            (Some(own), Some(more)) => own.merge(more),
            (own @ None, more) => own.clone_from(more),
            (Some(_), None) => {}
        }
        // A rate needs the time on a core of every call whose work it counts.
        if let Some(sampled) = self.sampled.as_mut().filter(|_| is_partial) {
            sampled.all_on_cpu_ns = None;
        }
    }

    pub(super) fn derive_rates_on_cpu(&mut self) {
        let Some(sampled) = &mut self.sampled else { return };
        // Work that a GPU has done would seem to have taken no time.
        let ns = sampled.all_on_cpu_ns.filter(|&ns| ns > 0 && self.gpu_ns.unwrap_or(0) == 0);
        let rate = |amount: Option<u128>| Some(amount? as f64 * 1e9 / ns? as f64);
        sampled.on_cpu_flops_per_s = rate(self.flops);
        sampled.on_cpu_bytes_per_s = rate(self.bytes);
    }
}

/// Sentences on what a report's sampled figures lack.
pub(super) fn cautions(report: &Report) -> Vec<String> {
    let Some(sampling) = &report.sampling else { return Vec::new() };
    let rest = |row: &Row| {
        row.self_ns.saturating_sub(row.sampled.as_ref().map_or(0, |it| it.divided_ns()))
    };
    let rest_ns = report.rows.iter().map(rest).fold(0, u64::saturating_add);
    let partial = (rest_ns as f64 > super::all_self_ns(report) / 20.0).then(|| {
        format!(
            "{} of the self time was not sampled, and so is in no state and no function",
            units::time(rest_ns)
        )
    });
    sampling.cautions().chain(partial).collect()
}

/// Leaves only the operators' rows.
pub fn remove_unscoped_rows(report: &mut Report) {
    report.rows.retain(|row| !row.is_unscoped());
}

/// Gives a row its sampled figures, and works out the rates that follow from them.
pub fn set_samples(row: &mut Row, sampled: RowSamples) {
    row.sampled = Some(Box::new(sampled));
    row.derive_rates_on_cpu();
}

/// Adds a row, with its path, for samples that are in no operator's self time.
pub fn add_unscoped_row(
    report: &mut Report,
    name: &str,
    sampled: RowSamples,
    stacks: Vec<StackFrame>,
) {
    let ns = sampled.divided_ns();
    report.paths.push(PathRow {
        name: name.to_owned(),
        domain: UNSCOPED_DOMAIN.to_owned(),
        total_ns: ns,
        self_ns: ns,
        stacks,
        ..PathRow::default()
    });
    report.rows.push(Row {
        name: name.to_owned(),
        domain: UNSCOPED_DOMAIN.to_owned(),
        total_ns: ns,
        self_ns: ns,
        all_threads_ns: Some(ns),
        sampled: Some(Box::new(sampled)),
        ..Row::default()
    });
}

/// Gives `report` the sampled figures of `from`, which is another report of the same calls, or of some of them.
pub fn copy_samples(report: &mut Report, from: &Report) {
    let places = IdMap::from_iter(report.rows.iter().map(Row::key).zip(0_usize..));
    for other in &from.rows {
        let Some(sampled) = other.sampled.as_deref() else { continue };
        if let Some(row) = places.get(&other.key()).map(|&place| &mut report.rows[place]) {
            let all_on_cpu_ns = sampled.all_on_cpu_ns.filter(|_| row.count == other.count);
            set_samples(row, RowSamples { all_on_cpu_ns, ..sampled.clone() });
        } else if other.is_unscoped() {
            report.rows.push(other.clone());
        }
    }
    report.sort(Column::Total, Order::Descending);
    let stacks_alone = |path: &PathRow| {
        if path.count == 0 && path.domain == UNSCOPED_DOMAIN {
            return path.clone();
        }
        let PathRow { parent, name, domain, module, variant, stacks, .. } = path.clone();
        PathRow { parent, name, domain, module, variant, stacks, ..PathRow::default() }
    };
    report.merge_paths(&Vec::from_iter(from.paths.iter().map(stacks_alone)));
    report.sampling.clone_from(&from.sampling);
}

/// Keeps only so many levels of a path's functions. The time of deeper ones goes to the last level.
pub fn cut_stacks(path: &mut PathRow, levels: usize) {
    // For each old frame: its level, and the new frame that stands for it.
    let mut places: Vec<(usize, usize)> = Vec::new();
    for frame in std::mem::take(&mut path.stacks).into_iter().filter(|_| levels > 0) {
        let above = frame.parent.and_then(|parent| places.get(parent).copied());
        if let Some((level, last)) = above.filter(|&(level, _)| level == levels) {
            let own = &mut path.stacks[last];
            add([(&mut own.self_ns, frame.self_ns), (&mut own.samples, frame.samples)]);
            places.push((level, last));
        } else {
            places.push((above.map_or(1, |(level, _)| level + 1), path.stacks.len()));
            path.stacks.push(StackFrame { parent: above.map(|(_, place)| place), ..frame });
        }
    }
}

/// The call tree, and after it the functions under its paths. A function's count is that of its samples, and its time
/// is taken from its path's self time. One with under `least_share` of all self time leaves its time to its caller.
pub fn paths_with_stacks(report: &Report, least_share: f64) -> Vec<PathRow> {
    let least_ns = (super::all_self_ns(report) * least_share) as u64;
    let mut paths = report.paths.clone();
    for index in 0..paths.len() {
        let frames = std::mem::take(&mut paths[index].stacks);
        let parent_of = |place: usize| frames[place].parent.filter(|&parent| parent < place);
        let mut totals = Vec::from_iter(frames.iter().map(|frame| (frame.self_ns, frame.samples)));
        for place in (0..frames.len()).rev() {
            let (ns, samples) = totals[place];
            if let Some((above_ns, above_samples)) = parent_of(place).map(|it| &mut totals[it]) {
                add([(above_ns, ns), (above_samples, samples)]);
            }
        }
        // A caller's total is no less than its callee's, so a frame that is kept has a caller that is kept.
        let mut places = Vec::with_capacity(frames.len());
        for (place, (frame, (total_ns, count))) in frames.iter().zip(totals).enumerate() {
            places.push(paths.len());
            if total_ns < least_ns {
                continue;
            }
            let parent = parent_of(place).map_or(index, |it| places[it]);
            paths[parent].self_ns = paths[parent].self_ns.saturating_sub(total_ns);
            paths.push(PathRow {
                parent: Some(parent),
                name: frame.name.clone(),
                domain: FUNCTION_DOMAIN.to_owned(),
                count,
                total_ns,
                self_ns: total_ns,
                ..PathRow::default()
            });
        }
    }
    paths
}
