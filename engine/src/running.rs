//! An operator while it runs: what it may touch, and which threads are inside it.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use crate::Error;
use crate::access::{Access, Accesses, CURRENT_OPERATOR, Mode, unique_id};
use crate::description::Description;
use crate::graph::TaskId;
use crate::lock::lock;
use crate::scheduler::Scheduler;

pub(crate) struct Running {
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) task: TaskId,
    pub(crate) op: Description,
    /// The id that the operator's local variables have as their `maker`.
    pub(crate) id: u64,
    /// Whether the operator has pushed a sub-operator. Until it does, its accesses have nothing to wait for and skip
    /// the scheduler's lock. Relaxed ordering is enough: an access only has to see a push that happened before it.
    pub(crate) has_pushed: AtomicBool,
    borrows: Mutex<Accesses>,
}

thread_local! {
    /// The operators that this thread is inside, outermost first.
    static STACK: RefCell<Vec<Arc<Running>>> = const { RefCell::new(Vec::new()) };
}

/// The operator that this thread's calls to an engine belong to.
pub(crate) fn innermost_of(scheduler: &Arc<Scheduler>) -> Option<Arc<Running>> {
    let belongs = |running: &&Arc<Running>| Arc::ptr_eq(&running.scheduler, scheduler);
    STACK.try_with(|stack| stack.borrow().iter().rfind(belongs).cloned()).unwrap_or(None)
}

impl Running {
    pub(crate) fn new(scheduler: &Arc<Scheduler>, task: TaskId, op: Description) -> Arc<Self> {
        Arc::new(Self {
            scheduler: Arc::clone(scheduler),
            task,
            op,
            id: unique_id(),
            has_pushed: AtomicBool::new(false),
            borrows: Mutex::default(),
        })
    }

    /// Puts this thread inside the operator until the guard is dropped.
    pub(crate) fn enter(self: &Arc<Self>) -> Inside {
        // This fails only while the thread is being torn down, when the pop fails too.
        let _ = STACK.try_with(|stack| stack.borrow_mut().push(Arc::clone(self)));
        Inside { outer_id: CURRENT_OPERATOR.replace(self.id) }
    }

    pub(crate) fn check_declared(&self, access: &Access) -> Result<(), Error> {
        let declared = &self.op.accesses;
        let found = declared.binary_search_by_key(&access.var.id, |declared| declared.var.id);
        if access.var.maker == self.id || found.is_ok_and(|at| declared[at].mode >= access.mode) {
            return Ok(());
        }
        Err(Error::Undeclared {
            operator: self.op.label.to_string(),
            variable: access.var.made_at,
            write: access.mode == Mode::Write,
        })
    }

    /// Checks that a sub-operator may use these variables. Borrows are checked here, at the push, because by the time
    /// that the sub-operator runs, the result would depend on the engine and on timing.
    pub(crate) fn check_sub_operator(&self, accesses: &[Access]) -> Result<(), Error> {
        let borrows = lock(&self.borrows);
        accesses.iter().try_for_each(|access| {
            self.check_declared(access)?;
            if borrows.iter().any(|borrow| borrow.conflicts_with(access)) {
                return Err(Error::Borrowed { variable: access.var.made_at });
            }
            Ok(())
        })
    }

    pub(crate) fn note_borrow(&self, access: Access) -> Borrow<'_> {
        lock(&self.borrows).push(access);
        Borrow { running: self, var: access.var.id }
    }
}

pub(crate) struct Inside {
    outer_id: u64,
}

impl Drop for Inside {
    fn drop(&mut self) {
        CURRENT_OPERATOR.set(self.outer_id);
        let _ = STACK.try_with(|stack| stack.borrow_mut().pop());
    }
}

pub(crate) struct Borrow<'a> {
    running: &'a Running,
    var: u64,
}

impl Drop for Borrow<'_> {
    fn drop(&mut self) {
        let mut borrows = lock(&self.running.borrows);
        if let Some(at) = borrows.iter().rposition(|borrow| borrow.var.id == self.var) {
            borrows.swap_remove(at);
        }
    }
}
