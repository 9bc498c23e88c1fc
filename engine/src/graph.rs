//! The order and the errors among siblings: an engine's top-level operators, or the
//! sub-operators of one operator.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;

use crate::Error;
use crate::access::{Access, Mode};

/// Sorts in push order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskId {
    pub(crate) serial: u64,
    pub(crate) slot: usize,
}

/// One failure, shared by every variable that it has poisoned.
pub(crate) struct Fault {
    error: Error,
    /// The serial of the operator that failed.
    pub(crate) origin: u64,
    /// The serial of the last wait that raised it. Atomic only so that it can change behind the
    /// `Arc`: the scheduler's lock orders every use.
    raised_at: AtomicU64,
}

pub(crate) type Poison = Option<Arc<Fault>>;

/// The tasks that hold one variable, and those that wait for it.
#[derive(Default)]
struct Queue {
    holders: usize,
    /// Whether the holder is a writer. Stale while there is none.
    exclusive: bool,
    waiting: VecDeque<(TaskId, Mode)>,
    poison: Poison,
}

impl Queue {
    fn admit(&mut self, mode: Mode) -> bool {
        let free = self.holders == 0 || (mode == Mode::Read && !self.exclusive);
        if free {
            self.holders += 1;
            self.exclusive = mode == Mode::Write;
        }
        free
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    /// Only the variables that are in use or poisoned.
    queues: HashMap<u64, Queue>,
    unreported: BTreeMap<u64, Arc<Fault>>,
    /// Tasks that are not finished.
    pub(crate) live: usize,
    /// Tasks that wait for all those before them.
    pub(crate) barriers: Vec<TaskId>,
    /// Operators that a worker could start now, here or in any graph below.
    pub(crate) ready: BTreeSet<TaskId>,
    /// The number of sleeping waiters that would run one of the `ready` operators.
    pub(crate) helpers: usize,
}

impl Graph {
    /// Gives the variable to `task` now, with its poison, or queues the task for it.
    pub(crate) fn request(&mut self, task: TaskId, access: &Access) -> Option<&Poison> {
        let queue = self.queues.entry(access.var.id).or_default();
        if queue.waiting.is_empty() && queue.admit(access.mode) {
            return Some(&queue.poison);
        }
        queue.waiting.push_back((task, access.mode));
        None
    }

    /// Takes the variable back from a task that ended with `fault`, and calls `grant` for each
    /// task that gets it next.
    pub(crate) fn release(
        &mut self,
        access: &Access,
        fault: &Poison,
        mut grant: impl FnMut(TaskId, &Poison),
    ) {
        let Entry::Occupied(mut entry) = self.queues.entry(access.var.id) else {
            unreachable!("a held variable has a queue");
        };
        let queue = entry.get_mut();
        queue.holders -= 1;
        if access.mode == Mode::Write && fault.is_some() {
            queue.poison.clone_from(fault);
        }
        while let Some(&(next, mode)) = queue.waiting.front()
            && queue.admit(mode)
        {
            queue.waiting.pop_front();
            grant(next, &queue.poison);
        }
        if queue.holders == 0 && queue.poison.is_none() {
            entry.remove();
        }
    }

    pub(crate) fn note_failure(&mut self, task: TaskId, error: Error) -> Arc<Fault> {
        let raised_at = AtomicU64::new(u64::MAX);
        let fault = Arc::new(Fault { error, origin: task.serial, raised_at });
        self.unreported.insert(fault.origin, Arc::clone(&fault));
        fault
    }

    /// Notes that `task` was skipped because of `fault`. If the task was pushed after a wait had raised the fault, the
    /// fault must be reported again. Serials are compared, so that the outcome does not depend on timing.
    pub(crate) fn note_skip(&mut self, task: TaskId, fault: &Arc<Fault>) {
        if task.serial > fault.raised_at.load(Relaxed) {
            self.unreported.insert(fault.origin, Arc::clone(fault));
        }
    }

    /// Clears the poison of a variable that `wait` holds, and gives its error.
    pub(crate) fn raise(&mut self, wait: TaskId, access: &Access) -> Result<(), Error> {
        let queue = self.queues.get_mut(&access.var.id);
        let Some(fault) = queue.and_then(|queue| queue.poison.take()) else { return Ok(()) };
        fault.raised_at.store(wait.serial, Relaxed);
        self.unreported.remove(&fault.origin);
        Err(fault.error.clone())
    }

    /// Clears the failures of the operators pushed before `wait`, and returns the first of them that was never raised.
    /// Failures of operators that another thread has pushed since are left for that thread's wait.
    pub(crate) fn raise_all(&mut self, wait: TaskId) -> Result<(), Error> {
        self.queues.retain(|_, queue| {
            queue.poison.take_if(|fault| fault.origin < wait.serial);
            queue.holders > 0 || queue.poison.is_some()
        });
        let later = self.unreported.split_off(&wait.serial);
        let earlier = std::mem::replace(&mut self.unreported, later);
        earlier.into_values().next().map_or(Ok(()), |fault| Err(fault.error.clone()))
    }

    /// What the operator that owns this graph left unhandled: a failure that it never saw, or
    /// poison on one of its own variables.
    pub(crate) fn leftover(&self, declared: &[Access]) -> Option<Error> {
        let written = declared.iter().filter(|access| access.mode == Mode::Write);
        let poisons = written.filter_map(|access| self.queues.get(&access.var.id)?.poison.as_ref());
        let first = self.unreported.values().chain(poisons).min_by_key(|fault| fault.origin);
        first.map(|fault| fault.error.clone())
    }
}
