//! Two reports into one. With no recorder the larger functions are inline, so that only a program that calls them compiles them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::{Column, CounterRow, Estimate, Memory, Number, Order, PathRow, Report, Row};
use crate::sorting::Arrange;

pub(super) fn add<const N: usize>(pairs: [(&mut u64, u64); N]) {
    pairs.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

/// The sum of `left` and `right`, or whichever of them is present.
pub(super) fn either<T>(left: Option<T>, right: Option<T>, add: impl Fn(T, T) -> T) -> Option<T> {
    left.into_iter().chain(right).reduce(add)
}

impl Report {
    /// Adds the calls of `other`, as if one recording had seen both.
    ///
    /// Counts, times and histograms merge exactly. The wall time is the longer of the two, and a
    /// counter's last value is that of `other`. Devices of one name add up, their peaks too.
    ///
    /// Reports of one recording, from `take_report`, follow each other: their
    /// wall times add up, the memory is the later one's, and the open scopes are those of `other`.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn merge(&mut self, other: &Self) {
        let is_first = self.wall_ns == 0 && self.rows.is_empty() && self.unreached.is_empty();
        let is_same_recording = self.process.is_some() && self.process == other.process;
        if is_same_recording {
            self.follow_with(other);
        } else {
            self.put_beside(other);
        }
        self.process = other.process.clone().filter(|_| is_first || is_same_recording);
        self.from_ns =
            either(self.from_ns, other.from_ns, u64::min).filter(|_| self.process.is_some());
        self.runs = other.runs.filter(|_| is_first);
        self.periodic_at_ns = None;
        merge_by_key(&mut self.rows, &other.rows, Row::key, Row::merge);
        self.sort(Column::Total, Order::Descending);
        let key = |counter: &CounterRow| (counter.domain.clone(), counter.name.clone());
        merge_by_key(&mut self.counters, &other.counters, key, merge_counter);
        self.counters.arrange_by_key(key);
        self.merge_paths(&other.paths);
        self.slow_calls.extend_from_slice(&other.slow_calls);
        self.slow_calls.arrange_by_key(|call| std::cmp::Reverse(call.start_unix_ns));
        self.slow_calls.truncate(crate::limits::SLOW_CALLS);
        if is_first {
            self.unreached.clone_from(&other.unreached);
        }
        let unreached: HashSet<_> = other.unreached.iter().collect();
        self.unreached.retain(|site| unreached.contains(site));
        other.gpu.iter().for_each(|gpu| self.gpu.get_or_insert_default().merge(gpu));
        add([
            (&mut self.lost.events, other.lost.events),
            (&mut self.lost.gpu_records, other.lost.gpu_records),
            (&mut self.lost.invalid_gpu_records, other.lost.invalid_gpu_records),
        ]);
        #[cfg(feature = "samples")]
        if let Some(sampling) = &other.sampling {
            self.sampling.get_or_insert_default().merge(sampling);
        }
        super::editing::withhold_doubtful_rates(self);
        self.left_out.add(other.left_out);
        merge_by_key(&mut self.warnings, &other.warnings, String::clone, |_, _| {});
    }

    #[cfg_attr(not(feature = "recording"), inline)]
    fn follow_with(&mut self, other: &Self) {
        add([(&mut self.wall_ns, other.wall_ns)]);
        self.open.clone_from(&other.open);
        self.unfinished = other.unfinished;
        // Keep the later memory section. A reset does not clear memory's counts, so the later section has the higher
        // counts.
        let changes = |memory: &Memory| {
            let counts =
                memory.devices.iter().flat_map(|device| [device.allocations, device.frees]);
            counts.fold(memory.failed_allocations, u64::saturating_add)
        };
        if other.memory.as_ref().map(changes) >= self.memory.as_ref().map(changes) {
            self.memory.clone_from(&other.memory);
        }
    }

    #[cfg_attr(not(feature = "recording"), inline)]
    fn put_beside(&mut self, other: &Self) {
        self.wall_ns = self.wall_ns.max(other.wall_ns);
        super::open::extend(&mut self.open, &other.open, |_| true);
        self.unfinished |= other.unfinished;
        other.memory.iter().for_each(|memory| self.memory.get_or_insert_default().merge(memory));
    }

    #[cfg_attr(not(feature = "recording"), inline)]
    pub(super) fn merge_paths(&mut self, others: &[PathRow]) {
        let key = |path: &PathRow| {
            let PathRow { parent, domain, name, module, variant, .. } = path.clone();
            (parent, domain, name, module, variant)
        };
        let mut index: HashMap<_, _> = self.paths.iter().map(key).zip(0..).collect();
        let mut moved: Vec<usize> = Vec::with_capacity(others.len());
        for other in others {
            let parent = other.parent.and_then(|parent| moved.get(parent).copied());
            let other = PathRow { parent, ..other.clone() };
            let place = *index.entry(key(&other)).or_insert(self.paths.len());
            match self.paths.get_mut(place) {
                Some(path) => {
                    add([
                        (&mut path.count, other.count),
                        (&mut path.total_ns, other.total_ns),
                        (&mut path.self_ns, other.self_ns),
                        (&mut path.left_out_ns, other.left_out_ns),
                    ]);
                    path.estimate = Estimate::sum(path.estimate, other.estimate);
                    path.gpu_ns = either(path.gpu_ns, other.gpu_ns, u64::saturating_add);
                    path.gpu_self_ns =
                        either(path.gpu_self_ns, other.gpu_self_ns, u64::saturating_add);
                    #[cfg(feature = "samples")]
                    super::sampled::merge_stacks(&mut path.stacks, &other.stacks);
                }
                None => self.paths.push(other),
            }
            moved.push(place);
        }
    }
}

/// Adds each of `others` to the item with its key, or appends it.
pub(crate) fn merge_by_key<T: Clone, K: Hash + Eq>(
    items: &mut Vec<T>,
    others: &[T],
    key: impl Fn(&T) -> K,
    add: impl Fn(&mut T, &T),
) {
    merge_cows_by_key(items, others.iter().map(Cow::Borrowed), key, add);
}

/// The same, where an item that is owned is moved and not copied.
pub(crate) fn merge_cows_by_key<'a, T: Clone + 'a, K: Hash + Eq>(
    items: &mut Vec<T>,
    others: impl Iterator<Item = Cow<'a, T>>,
    key: impl Fn(&T) -> K,
    add: impl Fn(&mut T, &T),
) {
    let mut index: HashMap<K, usize> = items.iter().map(&key).zip(0..).collect();
    for other in others {
        let place = *index.entry(key(&other)).or_insert(items.len());
        match items.get_mut(place) {
            Some(item) => add(item, &other),
            None => items.push(other.into_owned()),
        }
    }
}

pub(super) fn merge_counter(counter: &mut CounterRow, other: &CounterRow) {
    let finite = |counter: &CounterRow| counter.updates.saturating_sub(counter.non_finite) as f64;
    let (own, others) = (finite(counter), finite(other));
    if own == 0.0 {
        (counter.min, counter.max, counter.mean) = (other.min, other.max, other.mean);
    } else if others > 0.0 {
        (counter.min, counter.max) = (counter.min.min(other.min), counter.max.max(other.max));
        let sum = counter.mean.as_f64() * own + other.mean.as_f64() * others;
        counter.mean = Number::Float(sum / (own + others));
    }
    counter.updates = counter.updates.saturating_add(other.updates);
    counter.non_finite = counter.non_finite.saturating_add(other.non_finite);
    counter.last = other.last;
}
