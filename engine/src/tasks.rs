//! Every unfinished task of one engine, as a tree of graphs. Nothing here blocks or runs an
//! operator: the scheduler calls it under its lock.

use opscope::Ticket;
use slab::Slab;
use smallvec::SmallVec;

use crate::Error;
use crate::access::{Access, Accesses};
use crate::description::Description;
use crate::graph::{Graph, Poison, TaskId};

/// An operator that has been pushed, without its code.
pub(crate) struct Job {
    pub(crate) op: Description,
    pub(crate) ticket: Ticket,
    /// The error if its parent was not allowed to push it. The operator fails with this error when its turn comes, like
    /// any other failure.
    pub(crate) refusal: Option<Box<Error>>,
}

/// What a task is for, and so who acts when its turn comes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// An operator that any worker may run.
    Pooled,
    /// An operator that its pusher runs.
    Inline,
    /// A wait for one variable.
    Wait,
    /// A wait for all earlier siblings.
    Barrier,
}

/// Which part of an operator has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Code,
    Completion,
}

struct Task<Code> {
    role: Role,
    parent: Option<TaskId>,
    accesses: Accesses,
    /// The number of variables that the task still waits for. For a barrier, the number of earlier siblings.
    unmet: usize,
    /// How many of the task's parts have not ended: its code, and its completion if it has one.
    open_parts: u8,
    /// The earliest poison on its variables, for which it is skipped.
    inherited: Poison,
    failure: Option<Error>,
    /// The work of a pooled operator, until it is claimed.
    job: Option<(Job, Code)>,
    children: Option<Box<Graph>>,
}

impl<Code> Task<Code> {
    fn grant(&mut self, poison: &Poison) {
        self.unmet -= 1;
        if let Some(fault) = poison
            && self.inherited.as_ref().is_none_or(|known| fault.origin < known.origin)
        {
            self.inherited.clone_from(poison);
        }
    }
}

/// An operator that a thread has taken in order to run it.
pub(crate) struct Claim {
    pub(crate) task: TaskId,
    pub(crate) job: Job,
    pub(crate) skipped: bool,
}

/// The unfinished tasks of one engine. It is generic over `Code`, because it only stores each operator's code.
pub(crate) struct Tasks<Code> {
    slab: Slab<Task<Code>>,
    root: Graph,
    pushed: u64,
    /// Set when a sleeping waiter has something to do.
    pub(crate) wake_waiters: bool,
}

impl<Code> Default for Tasks<Code> {
    fn default() -> Self {
        Self { slab: Slab::new(), root: Graph::default(), pushed: 0, wake_waiters: false }
    }
}

impl<Code> Tasks<Code> {
    /// The graph of `parent`'s sub-operators, or the top-level one.
    pub(crate) fn graph(&mut self, parent: Option<TaskId>) -> &mut Graph {
        match parent {
            Some(parent) => self.slab[parent.slot].children.get_or_insert_default(),
            None => &mut self.root,
        }
    }

    pub(crate) fn add(
        &mut self,
        parent: Option<TaskId>,
        role: Role,
        accesses: &[Access],
    ) -> TaskId {
        self.pushed += 1;
        let id = TaskId { serial: self.pushed, slot: self.slab.vacant_key() };
        let mut task = Task {
            role,
            parent,
            accesses: Accesses::from_slice(accesses),
            unmet: accesses.len(),
            open_parts: 1,
            inherited: None,
            failure: None,
            job: None,
            children: None,
        };
        let graph = self.graph(parent);
        for access in accesses {
            if let Some(poison) = graph.request(id, access) {
                task.grant(poison);
            }
        }
        if role == Role::Barrier {
            task.unmet = graph.live;
            graph.barriers.push(id);
        }
        graph.live += 1;
        self.slab.insert(task);
        id
    }

    pub(crate) fn add_pooled(&mut self, parent: Option<TaskId>, job: Job, code: Code) {
        let id = self.add(parent, Role::Pooled, &job.op.accesses);
        self.slab[id.slot].job = Some((job, code));
        if self.has_turn(id) {
            self.announce(id);
        }
    }

    pub(crate) fn has_turn(&self, id: TaskId) -> bool {
        self.slab[id.slot].unmet == 0
    }

    /// Tells whoever acts on a task that its turn has come.
    fn announce(&mut self, id: TaskId) {
        let Some((job, _)) = &mut self.slab[id.slot].job else {
            self.wake_waiters = true;
            return;
        };
        job.ticket.ready();
        let mut helpers = 0;
        self.each_graph_above(id, |graph| {
            graph.ready.insert(id);
            helpers += graph.helpers;
        });
        self.wake_waiters |= helpers > 0;
    }

    fn each_graph_above(&mut self, id: TaskId, mut visit: impl FnMut(&mut Graph)) {
        let mut below = Some(id);
        while let Some(task) = below {
            below = self.slab[task.slot].parent;
            visit(self.graph(below));
        }
    }

    /// Takes the oldest ready operator among the descendants of `ancestor`, or among all.
    pub(crate) fn claim_ready(&mut self, ancestor: Option<TaskId>) -> Option<(Claim, Code)> {
        let id = *self.graph(ancestor).ready.first()?;
        self.each_graph_above(id, |graph| {
            graph.ready.remove(&id);
        });
        let (job, code) = self.slab[id.slot].job.take().expect("a ready operator has its job");
        Some((self.claim(id, job), code))
    }

    pub(crate) fn claim(&self, task: TaskId, job: Job) -> Claim {
        Claim { task, job, skipped: self.slab[task.slot].inherited.is_some() }
    }

    /// Keeps a running operator unfinished until its completion has ended too.
    pub(crate) fn expect_completion(&mut self, id: TaskId) {
        self.slab[id.slot].open_parts += 1;
    }

    /// Ends one part of a task, and finishes it and the operators above it if nothing else keeps
    /// them open.
    pub(crate) fn end(&mut self, id: TaskId, part: Part, result: Result<(), Error>) {
        let task = &mut self.slab[id.slot];
        task.open_parts -= 1;
        // Code that fails also drops its completion, which reports `Abandoned`. The code's own error is more useful, so
        // it wins.
        if result.is_err() && (part == Part::Code || task.failure.is_none()) {
            task.failure = result.err();
        }
        let mut next = Some(id);
        while let Some(id) = next.filter(|&id| self.is_done(id)) {
            next = self.finish(id);
        }
    }

    fn is_done(&self, id: TaskId) -> bool {
        let task = &self.slab[id.slot];
        task.open_parts == 0 && task.children.as_ref().is_none_or(|graph| graph.live == 0)
    }

    /// Removes a task, hands its variables on, and gives its parent.
    fn finish(&mut self, id: TaskId) -> Option<TaskId> {
        let Task { role, parent, accesses, inherited, failure, children, .. } =
            self.slab.remove(id.slot);
        let graph = self.graph(parent);
        let fault = match (role, inherited) {
            (Role::Wait | Role::Barrier, _) => None,
            (_, Some(fault)) => {
                graph.note_skip(id, &fault);
                Some(fault)
            }
            (_, None) => failure
                .or_else(|| children?.leftover(&accesses))
                .map(|error| graph.note_failure(id, error)),
        };

        let mut granted = SmallVec::<[(TaskId, Poison); 4]>::new();
        for access in &accesses {
            graph.release(access, &fault, |next, poison| granted.push((next, poison.clone())));
        }
        graph.live -= 1;
        graph.barriers.retain(|&barrier| barrier != id);
        let later_barriers = graph.barriers.iter().filter(|&&barrier| barrier > id);
        granted.extend(later_barriers.map(|&barrier| (barrier, None)));

        for (next, poison) in granted {
            self.slab[next.slot].grant(&poison);
            if self.has_turn(next) {
                self.announce(next);
            }
        }
        parent
    }
}
