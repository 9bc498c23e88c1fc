//! Which module made each autograd node.
//!
//! A thread numbers its nodes as it makes them. The nodes between one module's entry or exit and the next form a
//! *stretch*, and all belong to one *place*: the modules that were then being called.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};

use opscope::{Domain, Event};
use opscope_bindings::PerProcess;

use super::abi::Symbols;

/// A thread's older stretches are forgotten, and so are all those of the thread that has been quiet for longest.
const MOST_STRETCHES: usize = 1 << 16;
const MOST_THREADS: usize = 64;

/// One call of a module. A module that is called twice has two, and so two calls in the backward pass.
pub(super) struct Visit {
    pub(super) caller: Place,
    /// Python's id of the module.
    pub(super) module: usize,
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
    has_forgotten: bool,
}

#[derive(Default)]
struct Threads {
    by_number: BTreeMap<u64, Stretches>,
    changes: u64,
    /// The highest number of a thread that has been forgotten. PyTorch counts its threads from 1.
    last_forgotten: u64,
}

/// The place of the nodes whose stretches have been forgotten.
fn forgotten() -> Place {
    static VISIT: LazyLock<Arc<Visit>> = LazyLock::new(|| {
        let backward = Domain::new("torch").event("[overflow: modules] (backward)");
        Arc::new(Visit { caller: None, module: 0, backward })
    });
    Some(Arc::clone(&VISIT))
}

static THREADS: PerProcess<Threads> = PerProcess::new(|_| Threads::default());

thread_local!(static CURRENT: Cell<Place> = const { Cell::new(None) });

pub(super) fn enter(symbols: &Symbols, module: usize, backward: Event) {
    move_to(symbols, Some(Arc::new(Visit { caller: CURRENT.take(), module, backward })));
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
    let Threads { by_number, changes, last_forgotten } = &mut *THREADS.lock();
    *changes += 1;
    let Stretches { all, changed, has_forgotten } = by_number.entry(thread).or_default();
    *changed = *changes;
    // An empty stretch is not kept, so a loop without gradients takes no memory.
    if all.back().is_some_and(|last| last.0 == first) {
        all.pop_back();
    } else if all.len() == MOST_STRETCHES {
        all.pop_front();
        *has_forgotten = true;
    }
    all.push_back((first, place));
    if by_number.len() > MOST_THREADS
        && let Some((&oldest, _)) = by_number.iter().min_by_key(|(_, it)| it.changed)
    {
        by_number.remove(&oldest);
        *last_forgotten = oldest.max(*last_forgotten);
    }
}

/// The place of the node with this number, among those that a thread has made.
pub(super) fn of_node(thread: u64, number: u64) -> Place {
    let threads = THREADS.lock();
    let is_forgotten = match threads.by_number.get(&thread) {
        Some(Stretches { all, has_forgotten, .. }) => {
            let later = all.partition_point(|&(first, _)| first <= number);
            if later > 0 {
                return all[later - 1].1.clone();
            }
            *has_forgotten
        }
        None => thread <= threads.last_forgotten,
    };
    drop(threads);
    if is_forgotten { forgotten() } else { None }
}
