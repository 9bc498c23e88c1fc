//! The tree of functions under a path.
//!
//! A sample's stack begins at the start of its thread, but the tree should go on from the function that opened the scope.
//! Nothing records which one that is. It is in all of the path's stacks. Of such functions, one with the operator's name
//! is taken, or else the outermost that is in no other operator's stacks, or else the innermost. A wrong choice changes no
//! time: it only shows more or fewer of the callers.

use foldhash::HashSet;
use opscope_format::names::IdMap;
use opscope_format::record::samples::CUT_STACK;
use opscope_format::report::sampled::StackFrame;

use super::libraries::{Shown, shown};
use crate::read::StackSet;

/// For each function, the operators that all its samples were in or under. An operator is any number that stands for it.
#[derive(Default)]
pub struct Exclusive(IdMap<(u32, u32), Vec<usize>>);

impl Exclusive {
    /// Notes stacks that were sampled in or under each of `operators`.
    pub fn add(&mut self, stacks: &StackSet, counts: &IdMap<u32, u64>, operators: &[usize]) {
        let frames = counts.keys().flat_map(|&stack| stacks.frames(stack));
        for function in HashSet::from_iter(frames.map(|frame| (frame.function, frame.binary))) {
            let known = self.0.entry(function).or_insert_with(|| operators.to_vec());
            known.retain(|operator| operators.contains(operator));
        }
    }

    /// The function that seems to have opened the scopes of `operator` which these stacks were sampled in.
    pub fn opener(
        &self,
        stacks: &StackSet,
        counts: &IdMap<u32, u64>,
        (operator, name): (usize, &str),
    ) -> Option<(u32, u32)> {
        let is_whole = |stack: u32| {
            stacks.frames(stack).last().is_some_and(|it| stacks.text(it.function) != CUT_STACK)
        };
        let whole = Vec::from_iter(counts.iter().filter(|&(&stack, _)| is_whole(stack)));
        let mut totals = IdMap::<(u32, u32), u64>::default();
        for &(&stack, &count) in &whole {
            for function in
                HashSet::from_iter(stacks.frames(stack).map(|it| (it.function, it.binary)))
            {
                *totals.entry(function).or_default() += count;
            }
        }
        // A few samples fall just outside their scope's function, since the two clocks differ by a little.
        let least = whole.iter().map(|&(_, count)| count).sum::<u64>() as f64 * 0.98;
        let (&commonest, _) = whole.into_iter().max_by_key(|&(stack, count)| (count, stack))?;
        let mut common = shown(stacks, commonest);
        common.retain(|it| !it.is_library && totals[&it.function()] as f64 >= least);
        let is_own =
            |it: &&Shown<'_>| self.0.get(&it.function()).is_some_and(|it| it.contains(&operator));
        let is_named = |it: &&Shown<'_>| {
            let rest = stacks.text(it.frame.function).strip_suffix(name);
            rest.is_some_and(|module| module.is_empty() || module.ends_with("::"))
        };
        let innermost = || common.iter().rfind(|it| !it.frame.is_inlined);
        common
            .iter()
            .find(is_named)
            .or_else(|| common.iter().find(is_own))
            .or_else(innermost)
            .map(Shown::function)
    }
}

/// The tree of these stacks, each from `opener` on. A stack that lacks it loses only the libraries that start its thread.
pub fn tree(
    stacks: &StackSet,
    counts: &IdMap<u32, u64>,
    opener: Option<(u32, u32)>,
    each_ns: f64,
) -> Vec<StackFrame> {
    let mut nodes = Vec::<StackFrame>::new();
    let mut places = IdMap::default();
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable();
    for (&stack, &count) in counts {
        let frames = shown(stacks, stack);
        let is_cut = frames.first().is_some_and(|it| stacks.text(it.frame.function) == CUT_STACK);
        let first = frames.iter().position(|it| Some(it.function()) == opener);
        let first =
            first.or_else(|| frames.iter().position(|it| !it.is_library).filter(|_| !is_cut));
        let mut parent = None;
        for Shown { frame, .. } in &frames[first.unwrap_or(0)..] {
            let place = *places.entry((parent, frame.function)).or_insert(nodes.len());
            if place == nodes.len() {
                let name = stacks.text(frame.function).to_owned();
                nodes.push(StackFrame { parent, name, ..StackFrame::default() });
            }
            parent = Some(place);
        }
        if let Some(innermost) = parent {
            nodes[innermost].samples += count;
        }
    }
    for node in &mut nodes {
        node.self_ns = (node.samples as f64 * each_ns) as u64;
    }
    nodes
}
