//! Which module made each autograd node.
//!
//! A thread numbers its nodes as it makes them. The nodes between one module's entry or exit and the next form a
//! *stretch*, and all belong to one *place*: the modules that were then being called.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use opscope::Event;
use opscope_bindings::PerProcess;

use super::abi::Symbols;

/// A thread's older stretches are forgotten, and so are all those of the thread that has been quiet for longest.
const MOST_STRETCHES: usize = 1 << 16;
const MOST_THREADS: usize = 64;

/// One call of a module. A module that is called twice has two, and so two calls in the backward pass.
pub(super) struct Visit {
    pub(super) caller: Place,
    pub(super) backward: Event,
}

/// The innermost call, or none outside all modules.
pub(super) type Place = Option<Arc<Visit>>;

#[derive(Default)]
struct Stretches {
    /// The number of each one's first node, and its place.
    all: VecDeque<(u64, Place)>,
    /// When it last changed, by the count of all threads' changes.
    changed: u64,
}

#[derive(Default)]
struct Threads {
    by_number: BTreeMap<u64, Stretches>,
    changes: u64,
}

static THREADS: PerProcess<Threads> = PerProcess::new(|_| Threads::default());

thread_local!(static CURRENT: Cell<Place> = const { Cell::new(None) });

pub(super) fn enter(symbols: &Symbols, backward: Event) {
    move_to(symbols, Some(Arc::new(Visit { caller: CURRENT.take(), backward })));
}

pub(super) fn leave() {
    if let Some((symbols, visit)) = Symbols::get().zip(CURRENT.try_with(Cell::take).ok().flatten())
    {
        move_to(symbols, visit.caller.clone());
    }
}

fn move_to(symbols: &Symbols, place: Place) {
    CURRENT.set(place.clone());
    let (thread, first) = ((symbols.this_thread)(), (symbols.next_node)());
    let Threads { by_number, changes } = &mut *THREADS.lock();
    *changes += 1;
    let Stretches { all, changed } = by_number.entry(thread).or_default();
    *changed = *changes;
    // An empty stretch is not kept, so a loop without gradients takes no memory.
    if all.back().is_some_and(|last| last.0 == first) {
        all.pop_back();
    } else if all.len() == MOST_STRETCHES {
        all.pop_front();
    }
    all.push_back((first, place));
    if by_number.len() > MOST_THREADS {
        let oldest = by_number.values().map(|it| it.changed).min();
        by_number.retain(|_, it| Some(it.changed) != oldest);
    }
}

/// The place of the node with this number, among those that a thread has made.
pub(super) fn of_node(thread: u64, number: u64) -> Place {
    let threads = THREADS.lock();
    let all = &threads.by_number.get(&thread)?.all;
    all[all.partition_point(|&(first, _)| first <= number).checked_sub(1)?].1.clone()
}
