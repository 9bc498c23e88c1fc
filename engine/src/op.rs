//! Describing an operator: its name, its variables and its code.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::panic::Location;

use crate::access::{Access, Accesses, Mode};
use crate::description::{Description, Label};
use crate::execute::{run_immediate, start_deferred};
use crate::scheduler::Code;
use crate::{AnyVar, Completion, Context, Operator, Outcome};

/// Builds an [`Operator`].
///
/// ```
/// use opscope_engine::{Engine, Naive, Op, Var};
///
/// let (engine, total) = (Naive::new(), Var::new(0));
/// let sum = total.clone();
/// engine.push(Op::named("add_one").writes(&total).flops(1).run(move |cx| {
///     *cx.write(&sum)? += 1;
///     Ok(())
/// }));
/// assert_eq!(total.get(&engine)?, 1);
/// # Ok::<(), opscope_engine::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "finish it with `run` or `deferred`, and push it"]
pub struct Op(Description);

impl Op {
    fn labelled(label: Label) -> Self {
        Self(Description { label, accesses: Accesses::new(), flops: 0, bytes: 0 })
    }

    /// An operator with no row of its own, for code that is annotated already. A `#[profile_op]` function that runs
    /// inside it is counted once, under the path that pushed it.
    #[track_caller]
    pub fn unnamed() -> Self {
        Self::labelled(Label::Unnamed(Location::caller()))
    }

    /// An operator that is timed as `name`, in the domain `operator`.
    pub fn named(name: impl Into<Cow<'static, str>>) -> Self {
        Self::labelled(Label::Named(name.into()))
    }

    /// A custom operator `T`, which gives the rows `T`, `T::body`, and `T::sub` for each
    /// sub-operator `sub` that it pushes.
    pub fn custom(name: impl Into<Cow<'static, str>>) -> Self {
        Self::labelled(Label::Custom(name.into()))
    }

    /// The backward pass of the custom operator `T`: the custom operator `_backward_T`.
    pub fn custom_backward(name: &str) -> Self {
        Self::custom(format!("_backward_{name}"))
    }

    /// Declares that the operator reads `var`. Declaring a variable again is harmless.
    pub fn reads(self, var: &dyn AnyVar) -> Self {
        self.declare(var, Mode::Read)
    }

    /// Declares that the operator writes `var`, which lets it read `var` too.
    pub fn writes(self, var: &dyn AnyVar) -> Self {
        self.declare(var, Mode::Write)
    }

    fn declare(mut self, var: &dyn AnyVar, mode: Mode) -> Self {
        self.0.accesses.push(Access { var: var.key(), mode });
        self
    }

    /// The floating-point operations of this call, for the GFLOP/s of its row if it has one.
    pub fn flops(self, flops: u64) -> Self {
        Self(Description { flops, ..self.0 })
    }

    /// The bytes that this call moves, for the GB/s of its row if it has one.
    pub fn bytes(self, bytes: u64) -> Self {
        Self(Description { bytes, ..self.0 })
    }

    /// Gives the operator its code. It is finished when `code` has returned and all its
    /// sub-operators are finished.
    pub fn run(self, code: impl FnOnce(&Context) -> Outcome + Send + 'static) -> Operator {
        self.with(Box::new(|scheduler, claim| run_immediate(scheduler, claim, code)))
    }

    /// Gives the operator code that only starts its work. It keeps its variables, but no worker,
    /// until the [`Completion`] has been used as well.
    pub fn deferred(
        self,
        start: impl FnOnce(&Context, Completion) -> Outcome + Send + 'static,
    ) -> Operator {
        self.with(Box::new(|scheduler, claim| start_deferred(scheduler, claim, start)))
    }

    fn with(mut self, code: Code) -> Operator {
        // If a variable is declared several times, a write sorts before a read, and is the one kept.
        self.0.accesses.sort_unstable_by_key(|access| (access.var.id, Reverse(access.mode)));
        self.0.accesses.dedup_by_key(|access| access.var.id);
        Operator { op: self.0, code }
    }
}
