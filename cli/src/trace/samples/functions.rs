//! Lists the functions in some samples.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use opscope_format::names::IdMap;
use opscope_format::report::sampled::{Function, SourceLine};

use super::libraries::{Shown, shown};
use crate::read::{StackSet, file_name};

/// The most functions that are said to be worth annotating, and the least that each has of all samples.
const MOST_ADVISED: usize = 8;
const LEAST_ADVISED_SHARE: f64 = 0.03;
const LEAST_ADVISED_SAMPLES: f64 = 5.0;

#[derive(Default)]
struct Counts {
    own: u64,
    total: u64,
    was_called: bool,
    /// Its own samples, by the texts of a function and a file, and a line.
    places: IdMap<(u32, u32, u32), u64>,
}

/// By descending self time. `counts` has the samples of each stack, and each sample stands for `each_ns`.
///
/// Self time goes to the innermost function that was not inlined, as in `perf report`.
pub fn list(stacks: &StackSet, counts: &IdMap<u32, u64>, each_ns: f64) -> Vec<Function> {
    let mut all = IdMap::<(u32, u32), Counts>::default();
    for (&stack, &count) in counts {
        let frames = shown(stacks, stack);
        for function in HashSet::from_iter(frames.iter().map(Shown::function)) {
            all.entry(function).or_default().total += count;
        }
        for called in frames.iter().filter(|it| !it.frame.is_inlined) {
            all.entry(called.function()).or_default().was_called = true;
        }
        let Some(innermost) = frames.iter().rfind(|it| !it.frame.is_inlined) else { continue };
        let own = all.entry(innermost.function()).or_default();
        own.own += count;
        let place = frames.iter().rfind(|it| !it.is_library).unwrap_or(innermost).frame;
        if place.file != 0 || place.function != innermost.frame.function {
            *own.places.entry((place.function, place.file, place.line)).or_default() += count;
        }
    }
    let ns = |samples: u64| (samples as f64 * each_ns) as u64;
    let line = |((function, file, line), samples): ((u32, u32, u32), u64)| SourceLine {
        function: stacks.text(function).to_owned(),
        file: stacks.text(file).to_owned(),
        line: line.into(),
        self_ns: ns(samples),
    };
    let mut functions = Vec::from_iter(all.into_iter().map(|((name, binary), counts)| {
        let mut lines = Vec::from_iter(counts.places.into_iter().map(line));
        lines.sort_by(|a, b| {
            (b.self_ns, &a.function, a.line).cmp(&(a.self_ns, &b.function, b.line))
        });
        Function {
            name: stacks.text(name).to_owned(),
            binary: file_name(stacks.text(binary)).to_owned(),
            self_ns: ns(counts.own),
            total_ns: ns(counts.total),
            samples: counts.own,
            total_samples: counts.total,
            inlined: !counts.was_called,
            lines,
        }
    }));
    functions.sort_by_cached_key(|it| (Reverse((it.samples, it.total_samples)), it.name.clone()));
    functions
}

/// The program's own functions at which its time divides, and those that do its work themselves. A function that only
/// passes its caller's time on to one callee would give a row that says nothing new.
pub fn worth_annotating(
    stacks: &StackSet,
    counts: &IdMap<u32, u64>,
    all_samples: u64,
    each_ns: f64,
) -> Vec<Function> {
    #[derive(Default)]
    struct Candidate {
        total: u64,
        /// The samples in which it calls no other candidate.
        own: u64,
        by_caller: IdMap<(u32, u32), u64>,
    }
    let is_candidate = |it: &Shown<'_>| {
        let name = stacks.text(it.frame.function);
        !it.is_library
            && !it.frame.is_inlined
            && !name.contains("{closure")
            && !name.contains("{lambda")
    };
    let mut all = HashMap::<(u32, u32), Candidate>::default();
    for (&stack, &count) in counts {
        let mut seen = HashSet::default();
        let mut caller = None;
        for function in
            shown(stacks, stack).iter().filter(|it| is_candidate(it)).map(Shown::function)
        {
            if seen.insert(function) {
                let candidate = all.entry(function).or_default();
                candidate.total += count;
                if let Some(caller) = caller {
                    *candidate.by_caller.entry(caller).or_default() += count;
                }
            }
            caller = Some(function);
        }
        if let Some(innermost) = caller {
            all.entry(innermost).or_default().own += count;
        }
    }
    // A function's main caller, and whether nearly all of that caller's time is in it.
    let main_caller = |it: &Candidate| {
        let most = it.by_caller.iter().max_by_key(|&(caller, count)| (count, caller));
        most.map(|(caller, &count)| (&all[caller], count * 10 >= all[caller].total * 9))
    };
    let divides = |it: &Candidate| main_caller(it).is_some_and(|(_, is_whole)| !is_whole);
    let is_advised = |it: &Candidate| {
        let repeats_caller =
            main_caller(it).is_some_and(|(caller, is_whole)| is_whole && divides(caller));
        let is_large = it.total as f64
            >= (all_samples as f64 * LEAST_ADVISED_SHARE).max(LEAST_ADVISED_SAMPLES);
        is_large && (divides(it) || it.own * 2 >= it.total && !repeats_caller)
    };
    let mut advised = Vec::from_iter(all.iter().filter(|(_, it)| is_advised(it)));
    advised.sort_by_key(|&(&function, it)| (Reverse(it.total), it.own, function));
    let describe = |(&(name, binary), it): (&(u32, u32), &Candidate)| Function {
        name: stacks.text(name).to_owned(),
        binary: file_name(stacks.text(binary)).to_owned(),
        self_ns: (it.own as f64 * each_ns) as u64,
        total_ns: (it.total as f64 * each_ns) as u64,
        samples: it.own,
        total_samples: it.total,
        ..Function::default()
    };
    advised.into_iter().take(MOST_ADVISED).map(describe).collect()
}
