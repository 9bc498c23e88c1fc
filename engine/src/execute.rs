//! Runs one operator's code under the right path and scope.
//!
//! Every ticket and guard is dropped before the scheduler hears that the code has ended, so a
//! report taken after a wait holds all that was waited for.

use std::sync::{Arc, Mutex};

use opscope::{AsyncScope, async_scope, enter_scope};

use crate::description::{Description, Label};
use crate::error::capture;
use crate::lock::lock;
use crate::running::Running;
use crate::scheduler::Scheduler;
use crate::tasks::{Claim, Job};
use crate::{Completion, Context, Error, Outcome};

const DOMAIN: &str = "operator";

pub(crate) fn run_immediate(
    scheduler: &Arc<Scheduler>,
    claim: Claim,
    code: impl FnOnce(&Context) -> Outcome,
) -> Result<(), Error> {
    execute(scheduler, claim, |context| {
        let _scope = open_scope(&context.0.op);
        code(context)
    })
}

pub(crate) fn start_deferred(
    scheduler: &Arc<Scheduler>,
    claim: Claim,
    start: impl FnOnce(&Context, Completion) -> Outcome,
) -> Result<(), Error> {
    execute(scheduler, claim, |context| {
        let Some(call) = begin_async_scope(&context.0.op) else {
            // The completion's ticket keeps a custom operator's row open.
            let _scope = open_scope(&context.0.op);
            return start(context, Completion::new(context, None));
        };
        // Only this thread locks the scope. The completion shares it, so that the scope ends when both this code and
        // the completion are done.
        let shared = Arc::new(Mutex::new(call));
        let mut call = lock(&shared);
        let _busy = call.enter();
        start(context, Completion::new(context, Some(Arc::clone(&shared))))
    })
}

fn execute(
    scheduler: &Arc<Scheduler>,
    claim: Claim,
    code: impl FnOnce(&Context) -> Outcome,
) -> Result<(), Error> {
    let Job { op, ticket, refusal } = claim.job;
    let context = Context(Running::new(scheduler, claim.task, op));
    let _entered = ticket.enter();
    let _inside = context.0.enter();
    // Code that is skipped is still dropped, which runs the user's destructors. So that happens inside `capture` too.
    capture(&context.0.op.label, || match refusal {
        _ if claim.skipped => Ok(()),
        Some(refusal) => Err(refusal as _),
        None => code(&context),
    })
}

// These two are not generic, so that all operators share their sites.

fn open_scope(
    &Description { ref label, flops, bytes, .. }: &Description,
) -> Option<opscope::Scope> {
    match label {
        Label::Unnamed(_) => None,
        Label::Named(name) => {
            Some(enter_scope!(&**name, domain = DOMAIN, flops = flops, bytes = bytes))
        }
        Label::Custom(name) => Some(enter_scope!(&**name, custom, flops = flops, bytes = bytes)),
    }
}

fn begin_async_scope(op: &Description) -> Option<AsyncScope> {
    let Label::Named(name) = &op.label else { return None };
    Some(async_scope!(&**name, domain = DOMAIN, flops = op.flops, bytes = op.bytes))
}
