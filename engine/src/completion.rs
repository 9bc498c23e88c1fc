//! Finishing an operator later, from any thread.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use opscope::{AsyncScope, Ticket};

use crate::error::capture;
use crate::tasks::Part;
use crate::{Context, Error, Outcome};

/// The callback of a [deferred](crate::Op::deferred) operator. Dropping it unused fails the
/// operator with [`Error::Abandoned`], so a lost callback never hangs a waiter.
///
/// ```
/// use opscope_engine::{Engine, Op, Threaded, Var};
///
/// let (engine, line) = (Threaded::new()?, Var::new(String::new()));
/// let output = line.clone();
/// engine.push(Op::named("receive").writes(&line).deferred(|_, completion| {
///     std::thread::spawn(move || {
///         completion.complete_with(|cx| {
///             cx.write(&output)?.push_str("hello");
///             Ok(())
///         });
///     });
///     Ok(())
/// }));
/// assert_eq!(line.get(&engine)?, "hello");
/// # Ok::<(), opscope_engine::Error>(())
/// ```
///
/// It is `Send` but not `Sync`, so it cannot be returned inside its own operator's error, where
/// it would never be dropped. Write `sender.send(completion).map_err(|_| "closed")?`, not:
///
/// ```compile_fail,E0277
/// let (sender, _) = std::sync::mpsc::channel();
/// opscope_engine::Op::unnamed().deferred(move |_, completion| Ok(sender.send(completion)?));
/// ```
#[must_use = "dropping a completion fails its operator"]
pub struct Completion {
    context: Context,
    /// `None` once the completion has been used.
    ticket: Option<Ticket>,
    call: Option<Arc<Mutex<AsyncScope>>>,
    result: Option<Result<(), Error>>,
    not_sync: PhantomData<Cell<()>>,
}

impl Completion {
    pub(crate) fn new(context: &Context, call: Option<Arc<Mutex<AsyncScope>>>) -> Self {
        context.0.scheduler.expect_completion(context.0.task);
        let context = Context(Arc::clone(&context.0));
        Self { context, ticket: Some(Ticket::new()), call, result: None, not_sync: PhantomData }
    }

    /// Completes the operator, or fails it with the error in `outcome`.
    pub fn complete(self, outcome: Outcome) {
        self.complete_with(|_| outcome);
    }

    /// Runs `code` on this thread as the last part of the operator, then completes it. `code`
    /// may use the operator's variables and push sub-operators, and the scopes that it opens
    /// stand under the operator.
    pub fn complete_with(mut self, code: impl FnOnce(&Context) -> Outcome) {
        let _entered = self.ticket.take().map(|mut ticket| {
            ticket.ready();
            ticket.enter()
        });
        let _inside = self.context.0.enter();
        self.result = Some(capture(&self.context.0.op.label, || code(&self.context)));
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        // End the call first, so that the operator is fully recorded before any waiter wakes.
        (self.call, self.ticket) = (None, None);
        let running = &self.context.0;
        let abandoned = || Err(Error::Abandoned { operator: running.op.label.to_string() });
        let result = self.result.take().unwrap_or_else(abandoned);
        running.scheduler.end(running.task, Part::Completion, result);
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Completion").field(&self.context.0.op.label).finish()
    }
}
