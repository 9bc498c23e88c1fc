//! Where a call to an engine goes: to its top level, or into one running operator.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::Error;
use crate::access::Access;
use crate::description::Description;
use crate::graph::TaskId;
use crate::running::{self, Running};
use crate::scheduler::{Code, Scheduler, Turn};
use crate::tasks::Job;

/// An operator that is ready for [`Engine::push`](crate::Engine::push). [`Op`](crate::Op) builds it.
#[must_use = "an operator does nothing until it is pushed"]
pub struct Operator {
    pub(crate) op: Description,
    pub(crate) code: Code,
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(&self.op).finish()
    }
}

/// Seals [`Engine`](crate::Engine).
pub trait Routed {
    fn route(&self) -> Route<'_>;
}

pub struct Route<'a> {
    scheduler: &'a Arc<Scheduler>,
    parent: Option<Arc<Running>>,
}

impl<'a> Route<'a> {
    /// A route into the engine's operator that this thread is running, or to the top level if there is none.
    pub(crate) fn here(scheduler: &'a Arc<Scheduler>) -> Self {
        Self { scheduler, parent: running::innermost_of(scheduler) }
    }

    pub(crate) fn inside(parent: &'a Arc<Running>) -> Self {
        Self { scheduler: &parent.scheduler, parent: Some(Arc::clone(parent)) }
    }

    fn parent_task(&self) -> Option<TaskId> {
        self.parent.as_ref().map(|parent| parent.task)
    }

    pub(crate) fn push(&self, Operator { op, code }: Operator) {
        let refusal = self.parent.as_ref().and_then(|parent| {
            parent.has_pushed.store(true, Relaxed);
            parent.check_sub_operator(&op.accesses).err().map(Box::new)
        });
        let job = Job { op, ticket: opscope::Ticket::new(), refusal };
        self.scheduler.push(self.parent_task(), job, code);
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
