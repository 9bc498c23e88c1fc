//! Runs the tasks on threads: the lock, the waits, and the workers.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rayon_core::ThreadPool;

use crate::Error;
use crate::access::{Access, CURRENT_OPERATOR};
use crate::graph::TaskId;
use crate::lock::lock;
use crate::tasks::{Claim, Job, Part, Role, Tasks};

/// Runs an operator whose turn has come, or only drops its code if it is skipped.
pub(crate) type Code = Box<dyn FnOnce(&Arc<Scheduler>, Claim) -> Result<(), Error> + Send>;

#[derive(Default)]
struct State {
    tasks: Tasks<Code>,
    /// Calls of `work` that were given to the pool and have not returned.
    pool_jobs: usize,
    /// How many of `pool_jobs` have not begun.
    pool_jobs_not_begun: usize,
    /// Whether a thread waits for `pool_jobs` to reach zero.
    closing: bool,
}

type Locked<'a> = MutexGuard<'a, State>;

pub(crate) struct Scheduler {
    state: Mutex<State>,
    changed: Condvar,
    /// Without a pool, each operator runs inside its push.
    pool: Option<ThreadPool>,
}

impl Scheduler {
    pub(crate) fn new(pool: Option<ThreadPool>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), pool })
    }

    pub(crate) fn workers(&self) -> usize {
        self.pool.as_ref().map_or(0, ThreadPool::current_num_threads)
    }

    pub(crate) fn push(self: &Arc<Self>, parent: Option<TaskId>, mut job: Job, code: Code) {
        if self.pool.is_some() {
            let mut state = lock(&self.state);
            state.tasks.add_pooled(parent, job, code);
            return self.unlock(state);
        }
        // While a sub-operator runs inline, its parent is recorded as waiting, just as when it runs on a worker.
        let _waiting = parent.map(|_| opscope::waiting());
        let mut state = lock(&self.state);
        let task = state.tasks.add(parent, Role::Inline, &job.op.accesses);
        if !state.tasks.has_turn(task) {
            state = self.await_turn(state, parent, task);
            job.ticket.ready();
        }
        let claim = state.tasks.claim(task, job);
        drop(state);
        self.run(claim, code);
    }

    /// Waits until the earlier siblings are done with a variable, and raises its poison. The
    /// variable is held until the turn is dropped.
    pub(crate) fn take_turn(
        self: &Arc<Self>,
        parent: Option<TaskId>,
        access: Access,
    ) -> Result<Turn<'_>, Error> {
        let mut state = lock(&self.state);
        let task = state.tasks.add(parent, Role::Wait, &[access]);
        let raised = self.await_turn(state, parent, task).tasks.graph(parent).raise(task, &access);
        let turn = Turn { scheduler: self, task };
        raised.map(|()| turn)
    }

    pub(crate) fn wait_all(self: &Arc<Self>, parent: Option<TaskId>) -> Result<(), Error> {
        let mut state = lock(&self.state);
        let task = state.tasks.add(parent, Role::Barrier, &[]);
        let raised = self.await_turn(state, parent, task).tasks.graph(parent).raise_all(task);
        self.end(task, Part::Code, Ok(()));
        raised
    }

    fn await_turn<'a>(
        self: &'a Arc<Self>,
        state: Locked<'a>,
        parent: Option<TaskId>,
        task: TaskId,
    ) -> Locked<'a> {
        if state.tasks.has_turn(task) {
            return state;
        }
        drop(state);
        self.block_until_turn(parent, task);
        lock(&self.state)
    }

    /// Blocks until it is `task`'s turn. Inside an operator, the waiting thread runs that operator's ready descendants,
    /// so it needs no other worker. It runs nothing else, because an unrelated operator could keep it busy long after
    /// its turn had come.
    fn block_until_turn(self: &Arc<Self>, parent: Option<TaskId>, task: TaskId) {
        let _waiting = opscope::waiting();
        let helps = parent.is_some();
        let mut state = lock(&self.state);
        while !state.tasks.has_turn(task) {
            if helps && let Some((claim, code)) = state.tasks.claim_ready(parent) {
                drop(state);
                self.run(claim, code);
                state = lock(&self.state);
            } else {
                state.tasks.graph(parent).helpers += usize::from(helps);
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.tasks.graph(parent).helpers -= usize::from(helps);
            }
        }
    }

    fn run(self: &Arc<Self>, claim: Claim, code: Code) {
        let task = claim.task;
        self.end(task, Part::Code, code(self, claim));
    }

    pub(crate) fn expect_completion(&self, task: TaskId) {
        lock(&self.state).tasks.expect_completion(task);
    }

    pub(crate) fn end(self: &Arc<Self>, task: TaskId, part: Part, result: Result<(), Error>) {
        let mut state = lock(&self.state);
        state.tasks.end(task, part, result);
        self.unlock(state);
    }

    /// Unlocks, then wakes the waiters and workers that the changes under the lock call for.
    /// While every worker is busy that is nobody, so a push makes no system call.
    fn unlock(self: &Arc<Self>, mut state: Locked<'_>) {
        let wake_waiters = std::mem::take(&mut state.tasks.wake_waiters);
        let unserved =
            state.tasks.graph(None).ready.len().saturating_sub(state.pool_jobs_not_begun);
        let new_jobs = unserved.min(self.workers() - state.pool_jobs);
        state.pool_jobs += new_jobs;
        state.pool_jobs_not_begun += new_jobs;
        drop(state);
        if wake_waiters {
            self.changed.notify_all();
        }
        if let Some(pool) = &self.pool {
            for _ in 0..new_jobs {
                let scheduler = Arc::clone(self);
                pool.spawn(move || scheduler.work());
            }
        }
    }

    /// One job of the pool: it runs ready operators until there are none.
    fn work(self: &Arc<Self>) {
        // rayon may run this job on the thread of an operator that is blocked in rayon. That operator needs its thread
        // back, so the job then runs only one operator.
        let borrowed_thread = CURRENT_OPERATOR.get() != 0;
        let mut state = lock(&self.state);
        state.pool_jobs_not_begun -= 1;
        while let Some((claim, code)) = state.tasks.claim_ready(None) {
            self.unlock(state);
            let task = claim.task;
            let result = code(self, claim);
            state = lock(&self.state);
            state.tasks.end(task, Part::Code, result);
            if borrowed_thread {
                break;
            }
        }
        state.pool_jobs -= 1;
        state.tasks.wake_waiters |= state.closing && state.pool_jobs == 0;
        self.unlock(state);
    }

    /// Waits until the workers have run all that they can. A worker does not wait, nor does a
    /// thread that is panicking.
    pub(crate) fn close(self: &Arc<Self>) {
        let on_worker = self.pool.as_ref().and_then(ThreadPool::current_thread_index).is_some();
        if on_worker || std::thread::panicking() {
            return;
        }
        let mut state = lock(&self.state);
        state.closing = true;
        drop(self.changed.wait_while(state, |state| state.pool_jobs > 0));
    }
}

/// A waiter's hold on a variable.
pub(crate) struct Turn<'a> {
    scheduler: &'a Arc<Scheduler>,
    task: TaskId,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.scheduler.end(self.task, Part::Code, Ok(()));
    }
}
