//! Runs one operator's code under the right path and scope.
//!
//! Every ticket and guard is dropped before the scheduler hears that the code has ended, so a
//! report taken after a wait holds all that was waited for.

use std::sync::{Arc, Mutex};

use opscope::{Ticket, async_scope, enter_scope};

use crate::error::capture;
use crate::op::{Code, Label, Start};
use crate::running::Running;
use crate::scheduler::Scheduler;
use crate::tasks::Claim;
use crate::{Completion, Context, Error, Op, Operator, Outcome, lock};

const DOMAIN: &str = "operator";

/// An operator that has been pushed.
pub(crate) struct Job {
    pub(crate) operator: Operator,
    pub(crate) ticket: Ticket,
    /// Why its parent may not push it. It fails with this in its turn, like any other failure.
    pub(crate) refusal: Option<Box<Error>>,
}

pub(crate) fn execute(scheduler: &Arc<Scheduler>, claim: Claim) -> Result<(), Error> {
    let Job { operator: Operator { op, code }, ticket, refusal } = claim.job;
    let context = Context(Running::new(scheduler, claim.task, op));
    let op = &context.0.op;
    let _entered = ticket.enter();
    let _inside = context.0.enter();
    // Dropping unused code runs the user's destructors, so that is inside `capture` too.
    capture(&op.label, || match (code, refusal) {
        _ if claim.skipped => Ok(()),
        (_, Some(refusal)) => Err(refusal as _),
        (Code::Immediate(code), None) => {
            let _scope = open_scope(op);
            code(&context)
        }
        (Code::Deferred(start), None) => start_deferred(&context, start),
    })
}

fn open_scope(&Op { ref label, flops, bytes, .. }: &Op) -> Option<opscope::Scope> {
    match label {
        Label::Unnamed(_) => None,
        Label::Named(name) => {
            Some(enter_scope!(&**name, domain = DOMAIN, flops = flops, bytes = bytes))
        }
        Label::Custom(name) => Some(enter_scope!(&**name, custom, flops = flops, bytes = bytes)),
    }
}

fn start_deferred(context: &Context, start: Start) -> Outcome {
    let op = &context.0.op;
    let Label::Named(name) = &op.label else {
        // The completion's ticket keeps a custom operator's row open.
        let _scope = open_scope(op);
        return start(context, Completion::new(context, None));
    };
    let call = async_scope!(&**name, domain = DOMAIN, flops = op.flops, bytes = op.bytes);
    // Only this thread locks it. The completion shares it so that the later of the two ends it.
    let shared = Arc::new(Mutex::new(call));
    let mut call = lock(&shared);
    let _busy = call.enter();
    start(context, Completion::new(context, Some(Arc::clone(&shared))))
}
