//! Which module made each autograd node.
//!
//! A thread numbers its nodes as it makes them, so each call of a module has a range of numbers. The calls lie in one ring
//! for each thread. A small allocation for each would outlive the tensors round it, and fragment the program's heap.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::LazyLock;

use opscope::{Domain, Event};
use opscope_bindings::PerProcess;
use smallvec::SmallVec;

use super::abi::Symbols;

/// A thread's older calls are forgotten, and so are all those of the thread that has been quiet for longest.
const MOST_CALLS: usize = 1 << 15;
const MOST_THREADS: usize = 64;
/// The serial number of no call.
const OUTSIDE: u64 = 0;

/// One call of a module. A module that is called twice has two, and so two calls in the backward pass.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    /// The thread, and the call's serial number there.
    pub(super) id: (u64, u64),
    /// Python's id of the module.
    pub(super) module: usize,
    pub(super) backward: Event,
}

/// The calls that were open when a node was made, from the outermost.
pub(super) type Place = SmallVec<[Visit; 8]>;

/// It stands for the calls that have been forgotten.
static FORGOTTEN: LazyLock<Visit> = LazyLock::new(|| Visit {
    id: (0, OUTSIDE),
    module: 0,
    backward: Domain::new("torch").event("[overflow: modules] (backward)"),
});

struct Call {
    /// The numbers of its nodes, with those of the calls inside it.
    nodes: Range<u64>,
    caller: u64,
    module: usize,
    backward: Event,
}

#[derive(Default)]
struct Calls {
    /// In the order in which they began, with serial numbers that count up from `first`.
    ring: VecDeque<Call>,
    first: u64,
    /// Those that have left the ring while calls inside them are still in it, with their serial numbers.
    older_callers: Vec<(u64, Call)>,
    innermost: u64,
    has_forgotten: bool,
    /// When the last one began, by the count of all threads' calls.
    last_began: u64,
}

impl Calls {
    fn index_of(&self, serial: u64) -> Option<usize> {
        usize::try_from(serial.checked_sub(self.first)?).ok().filter(|&it| it < self.ring.len())
    }

    fn get(&mut self, serial: u64) -> Option<&mut Call> {
        match self.index_of(serial) {
            Some(index) => self.ring.get_mut(index),
            None => self.older_callers.iter_mut().find(|it| it.0 == serial).map(|it| &mut it.1),
        }
    }

    fn forget_oldest(&mut self) {
        self.older_callers.extend(self.ring.pop_front().map(|oldest| (self.first, oldest)));
        self.first += 1;
        self.has_forgotten = true;
        let first_node = self.ring.front().map_or(u64::MAX, |call| call.nodes.start);
        self.older_callers.retain(|(_, call)| call.nodes.end > first_node);
    }
}

#[derive(Default)]
struct Threads {
    by_number: BTreeMap<u64, Calls>,
    calls_begun: u64,
    /// The highest number of a thread that has been forgotten. PyTorch counts its threads from 1.
    last_forgotten: u64,
}

static THREADS: PerProcess<Threads> = PerProcess::new(|_| Threads::default());

/// Gives the function that ends the call, on the same thread.
pub(super) fn enter(
    symbols: &'static Symbols,
    module: usize,
    backward: Event,
) -> impl FnOnce() + Send + Sync {
    let thread = (symbols.this_thread)();
    let Threads { by_number, calls_begun, last_forgotten } = &mut *THREADS.lock();
    *calls_begun += 1;
    // A thread that has been forgotten does not use its serial numbers again.
    let calls = by_number
        .entry(thread)
        .or_insert_with(|| Calls { first: *calls_begun, ..Calls::default() });
    calls.last_began = *calls_begun;
    if calls.ring.len() == MOST_CALLS {
        calls.forget_oldest();
    }
    let serial = calls.first + calls.ring.len() as u64;
    let caller = std::mem::replace(&mut calls.innermost, serial);
    calls.ring.push_back(Call { nodes: (symbols.next_node)()..u64::MAX, caller, module, backward });
    if by_number.len() > MOST_THREADS
        && let Some((&oldest, _)) = by_number.iter().min_by_key(|(_, it)| it.last_began)
    {
        by_number.remove(&oldest);
        *last_forgotten = oldest.max(*last_forgotten);
    }
    move || leave(thread, serial, caller, (symbols.next_node)())
}

fn leave(thread: u64, serial: u64, caller: u64, next_node: u64) {
    let mut threads = THREADS.lock();
    let Some(calls) = threads.by_number.get_mut(&thread) else { return };
    // Under greenlets the caller may have ended first.
    let is_caller_open = calls.get(caller).is_some_and(|call| call.nodes.end == u64::MAX);
    calls.innermost = if is_caller_open { caller } else { OUTSIDE };
    let Some(call) = calls.get(serial) else { return };
    call.nodes.end = next_node;
    // A call with no node is not kept, so a loop without gradients pushes nothing out.
    if call.nodes.is_empty() && serial + 1 == calls.first + calls.ring.len() as u64 {
        calls.ring.pop_back();
    }
}

/// The place of the node with this number, among those that a thread has made.
pub(super) fn of_node(thread: u64, number: u64) -> Place {
    let forgotten = *FORGOTTEN;
    let threads = &mut *THREADS.lock();
    let Some(calls) = threads.by_number.get_mut(&thread) else {
        return (thread <= threads.last_forgotten).then_some(forgotten).into_iter().collect();
    };
    let mut place = Place::new();
    // The node is inside the last call that began before it, or inside one of that call's callers.
    let earlier = calls.ring.partition_point(|it| it.nodes.start <= number) as u64;
    if earlier == 0 && calls.has_forgotten {
        place.push(forgotten);
    }
    let mut serial = calls.first + earlier.saturating_sub(1);
    while let Some(&mut Call { ref nodes, caller, module, backward }) = calls.get(serial) {
        if nodes.contains(&number) {
            place.push(Visit { id: (thread, serial), module, backward });
        }
        // A caller began earlier. Anything else is left over from before a fork.
        serial = if caller < serial { caller } else { OUTSIDE };
    }
    place.reverse();
    place
}
