//! Where a call to an engine goes: to its top level, or into one running operator.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::execute::Job;
use crate::graph::TaskId;
use crate::running::{self, Running};
use crate::scheduler::{Scheduler, Turn};
use crate::var::Access;
use crate::{Error, Operator};

/// Seals [`Engine`](crate::Engine).
pub trait Routed {
    fn route(&self) -> Route<'_>;
}

pub struct Route<'a> {
    scheduler: &'a Arc<Scheduler>,
    parent: Option<Arc<Running>>,
}

impl<'a> Route<'a> {
    /// Into the engine's operator that this thread is running, if there is one.
    pub(crate) fn here(scheduler: &'a Arc<Scheduler>) -> Self {
        Self { scheduler, parent: running::innermost_of(scheduler) }
    }

    pub(crate) fn inside(parent: &'a Arc<Running>) -> Self {
        Self { scheduler: &parent.scheduler, parent: Some(Arc::clone(parent)) }
    }

    fn parent_task(&self) -> Option<TaskId> {
        self.parent.as_ref().map(|parent| parent.task)
    }

    pub(crate) fn push(&self, operator: Operator) {
        let refusal = self.parent.as_ref().and_then(|parent| {
            parent.has_pushed.store(true, Relaxed);
            parent.check_sub_operator(&operator.op.accesses).err().map(Box::new)
        });
        let job = Job { operator, ticket: opscope::Ticket::new(), refusal };
        self.scheduler.push(self.parent_task(), job);
    }

    pub(crate) fn take_turn(&self, access: Access) -> Result<Turn<'a>, Error> {
        if let Some(parent) = &self.parent {
            parent.check_declared(&access)?;
        }
        self.scheduler.take_turn(self.parent_task(), access)
    }

    pub(crate) fn wait_all(&self) -> Result<(), Error> {
        self.scheduler.wait_all(self.parent_task())
    }
}
