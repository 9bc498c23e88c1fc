//! Puts the sums of samples into a report.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use opscope_format::names::{Catalog, IdMap, Name};
use opscope_format::record::samples::CUT_STACK;
use opscope_format::report::sampled::{
    Function, RowSamples, SampledThreads, Sampling, Sleep, StackFrame, add_unscoped_row,
    set_samples,
};
use opscope_format::report::{Column, Order, Report};

use super::claims::Owner;
use super::functions;
use super::rates::{Pauses, all_on_cpu_ns};
use super::stacks::{Exclusive, tree};
use super::store::{SampledThread, Samples};
use super::sums::{Holder, Sums, pool_name};
use crate::read::{Tables, unnamed_function};

/// How some self time divides.
struct Division {
    on_cpu_ns: u64,
    asleep_ns: u64,
    preempted_ns: u64,
    /// The time that each sample stands for, and the time on a core that none does.
    each_ns: f64,
    unsampled_ns: u64,
}

impl Division {
    fn of(samples: &Samples, sums: &Sums, self_ns: u64) -> Self {
        let asleep_ns = sums.asleep_ns.min(self_ns);
        let preempted_ns = sums.preempted_ns.min(self_ns - asleep_ns);
        let on_cpu_ns = self_ns - asleep_ns - preempted_ns;
        // Chance makes the samples a few more or fewer than the time on a core predicts, and they then share that time.
        // Far fewer mean that some of it could not be sampled, which must not be charged to the functions that were.
        let period_ns = samples.sampling.as_ref().map_or(0, |it| it.period_ns) as f64;
        let shortfall_ns = on_cpu_ns.saturating_sub(sums.sampled_ns);
        let chance_ns = (3.0 * (on_cpu_ns as f64 * period_ns).sqrt()).max(on_cpu_ns as f64 * 0.03);
        let unsampled_ns = if shortfall_ns as f64 > chance_ns { shortfall_ns } else { 0 };
        let each_ns = (on_cpu_ns - unsampled_ns) as f64 / sums.samples.max(1) as f64;
        Self { on_cpu_ns, asleep_ns, preempted_ns, each_ns, unsampled_ns }
    }
}

fn unsampled_name(samples: &Samples) -> &'static str {
    let has_kernel = samples.sampling.as_ref().is_some_and(|it| it.has_kernel);
    if has_kernel { "[not sampled]" } else { "[kernel, or not sampled]" }
}

/// The figures of a row that has this much self time.
pub fn row_samples(samples: &Samples, sums: &Sums, self_ns: u64) -> RowSamples {
    let Division { on_cpu_ns, asleep_ns, preempted_ns, each_ns, unsampled_ns } =
        Division::of(samples, sums, self_ns);
    let mut functions = functions::list(&samples.stacks, &sums.stacks, each_ns);
    if unsampled_ns > 0 {
        let name = unsampled_name(samples).to_owned();
        let rest =
            Function { name, self_ns: unsampled_ns, total_ns: unsampled_ns, ..Function::default() };
        functions.insert(functions.partition_point(|it| it.self_ns >= unsampled_ns), rest);
    }
    let all_weight = sums.sleeps.values().map(|&weight| weight as f64).sum::<f64>();
    // One or two short sleeps say little of all the others, so the rest of the time asleep is then left with no kind.
    let scale =
        (asleep_ns as f64 / all_weight).min(if sums.sleeps_seen > 2 { f64::MAX } else { 3.0 });
    let sleep = |(on, &weight): (&String, &u64)| Sleep {
        on: on.clone(),
        ns: (weight as f64 * scale) as u64,
    };
    let mut sleeps = Vec::from_iter(sums.sleeps.iter().map(sleep));
    sleeps.sort_by_key(|sleep| std::cmp::Reverse(sleep.ns));
    RowSamples {
        on_cpu_ns,
        asleep_ns,
        preempted_ns,
        samples: sums.samples,
        unscoped_meanwhile_ns: sums.unscoped_meanwhile_ns,
        sleeps,
        functions,
        ..RowSamples::default()
    }
}

fn name_of<'a>(
    domain: &'a str,
    name: &'a str,
    module: &'a Option<String>,
    variant: &'a Option<String>,
) -> Name<'a> {
    Name { domain, name, module: module.as_deref(), variant: variant.as_deref() }
}

/// One recording's sums, by the indices of its report's rows and paths.
struct Placed {
    by_row: Vec<Sums>,
    by_path: IdMap<usize, Sums>,
    /// The marked waits on each path.
    waits: IdMap<usize, Sums>,
    /// For each path: the index of its row, or a greater number if it has none.
    operators: Vec<usize>,
}

pub struct Figures<'a> {
    pub samples: &'a Samples,
    pub tables: &'a Tables,
    pub sums: BTreeMap<Holder, Sums>,
}

impl Figures<'_> {
    /// Divides the self time of each row and each path of one recording's report.
    pub fn add_to_rows(&self, report: &mut Report, recording: u32) {
        if !self
            .samples
            .has_process(self.tables, self.tables.recordings[recording as usize].process)
        {
            return;
        }
        let Placed { by_row, by_path, waits, operators } = self.place(report, recording);
        let callers = |path: usize| {
            let above = std::iter::successors(Some(path), |&it| report.paths[it].parent);
            Vec::from_iter(BTreeSet::from_iter(above.map(|it| operators[it])))
        };
        let stacks = &self.samples.stacks;
        let mut exclusive = Exclusive::default();
        for (&path, sums) in &by_path {
            exclusive.add(stacks, &sums.stacks, &callers(path));
        }
        let mut under = vec![Pauses::default(); report.rows.len()];
        for (all, is_wait) in [(&by_path, false), (&waits, true)] {
            for (&path, sums) in all {
                for row in callers(path).into_iter().filter(|&row| row < report.rows.len()) {
                    under[row].add(sums, is_wait);
                }
            }
        }
        for (_, sums) in self.sums.iter().filter(|(holder, _)| matches!(holder, Holder::NoScope(_)))
        {
            exclusive.add(stacks, &sums.stacks, &[]);
        }
        for (&path, sums) in &by_path {
            let opener =
                exclusive.opener(stacks, &sums.stacks, (operators[path], &report.paths[path].name));
            let path = &mut report.paths[path];
            path.stacks = self.stacks(sums, path.self_ns, opener);
        }
        for ((row, sums), under) in report.rows.iter_mut().zip(&by_row).zip(under) {
            let mut sampled = row_samples(self.samples, sums, row.self_ns);
            sampled.all_on_cpu_ns = all_on_cpu_ns(row, sums, under);
            set_samples(row, sampled);
        }
    }

    fn place(&self, report: &Report, recording: u32) -> Placed {
        let names =
            report.rows.iter().map(|it| name_of(&it.domain, &it.name, &it.module, &it.variant));
        let mut rows = HashMap::from_iter(names.zip(0..));
        let mut paths = HashMap::default();
        let mut operators = Vec::new();
        for (index, path) in report.paths.iter().enumerate() {
            let name = name_of(&path.domain, &path.name, &path.module, &path.variant);
            paths.insert((path.parent, name), index);
            operators.push(*rows.entry(name).or_insert(report.rows.len() + index));
        }
        let mut by_row = vec![Sums::default(); report.rows.len()];
        let mut by_path = IdMap::<usize, Sums>::default();
        let mut waits = IdMap::<usize, Sums>::default();
        for (holder, sums) in &self.sums {
            let (&Holder::Label(label) | &Holder::Wait(label)) = holder else { break };
            let is_wait = matches!(holder, Holder::Wait(_));
            let label = self.tables.label(label);
            if label.recording != recording {
                continue;
            }
            let dictionary = self.tables.dictionary(label);
            if let Some(row) =
                rows.get(&dictionary.name(label.name)).and_then(|&it| by_row.get_mut(it))
                && !is_wait
            {
                row.add(sums);
            }
            let steps = Vec::from_iter(dictionary.ancestry(label.path));
            let down = |parent, &step| {
                paths.get(&(parent, dictionary.name(dictionary.path(step).name))).copied().map(Some)
            };
            if let Some(path) = steps.iter().rev().try_fold(None, down).flatten() {
                let all = if is_wait { &mut waits } else { &mut by_path };
                all.entry(path).or_default().add(sums);
            }
        }
        Placed { by_row, by_path, waits, operators }
    }

    /// The functions under a path, and beside them the rest of its self time.
    fn stacks(&self, sums: &Sums, self_ns: u64, opener: Option<(u32, u32)>) -> Vec<StackFrame> {
        let division = Division::of(self.samples, sums, self_ns);
        let mut frames = tree(&self.samples.stacks, &sums.stacks, opener, division.each_ns);
        let rest = [
            (unsampled_name(self.samples), division.unsampled_ns),
            ("[asleep]", division.asleep_ns),
            ("[preempted]", division.preempted_ns),
        ];
        for (name, self_ns) in rest.into_iter().filter(|&(_, ns)| ns > 0) {
            frames.push(StackFrame { parent: None, name: name.to_owned(), self_ns, samples: 0 });
        }
        frames
    }

    /// Adds a row for each holder of samples that is no operator.
    pub fn add_other_rows(&self, report: &mut Report) {
        for (holder, sums, self_ns) in self.samples.other_rows(&self.sums) {
            let name = holder.row_name().unwrap_or_default();
            let stacks = self.stacks(&sums, self_ns, None);
            add_unscoped_row(report, &name, row_samples(self.samples, &sums, self_ns), stacks);
        }
        report.sort(Column::Total, Order::Descending);
    }

    /// The figures that belong to no row, if the trace has samples.
    pub fn sampling(&self) -> Option<Sampling> {
        let mut sampling = self.samples.sampling.clone()?;
        let stacks = &self.samples.stacks;
        let mut all = Sums::default();
        let mut unscoped = Sums::default();
        for (holder, sums) in &self.sums {
            all.add(sums);
            if holder.is_unannotated() {
                unscoped.add(sums);
            }
        }
        sampling.samples = all.samples;
        for (&stack, &count) in &all.stacks {
            let mut frames = stacks.frames(stack);
            let is_unnamed = frames.clone().next().is_some_and(|innermost| {
                let binary = stacks.text(innermost.binary);
                binary.starts_with('/')
                    && stacks.text(innermost.function) == unnamed_function(binary)
            });
            sampling.unnamed += if is_unnamed { count } else { 0 };
            let is_cut = frames.any(|frame| stacks.text(frame.function) == CUT_STACK);
            sampling.cut_stacks += if is_cut { count } else { 0 };
        }
        let each_ns = unscoped.sampled_ns as f64 / unscoped.samples.max(1) as f64;
        sampling.worth_annotating =
            functions::worth_annotating(stacks, &unscoped.stacks, all.samples, each_ns);
        let describe = |thread: &SampledThread| {
            let (asleep_ns, preempted_ns) = thread.paused_ns();
            let unscoped = thread.samples.iter().filter(|sample| sample.owner == Owner::NOBODY);
            SampledThreads {
                name: pool_name(stacks.text(thread.name)),
                process: stacks.text(thread.process_name).to_owned(),
                count: 1,
                on_cpu_ns: thread.on_cpu_ns(),
                asleep_ns,
                preempted_ns,
                samples: thread.samples.len() as u64,
                unscoped_samples: unscoped.count() as u64,
            }
        };
        let unsampled = self.samples.threads.iter().filter(|thread| thread.samples.is_empty());
        let times = unsampled.map(|thread| (thread.on_cpu_ns(), thread.period_ns));
        sampling.short_threads_ns = times
            .filter(|(ns, period_ns)| ns < period_ns)
            .map(|(ns, _)| ns)
            .fold(0, u64::saturating_add);
        let watched = self.samples.threads.iter().filter(|thread| thread.watched_ns() > 0);
        sampling.add_threads(&Vec::from_iter(watched.map(describe)));
        Some(sampling)
    }
}
