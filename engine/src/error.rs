//! What can go wrong in an operator, or in making an engine.

use std::any::Any;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;

use crate::description::Label;

/// What an operator's code returns. `?` works on any error, and `Err("text".into())` too.
pub type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Why an operator failed, or an engine could not be made.
///
/// `operator` is the name of the operator where the failure began, or the place in the source
/// that built it if it has no name.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Error {
    /// The operator returned `cause`.
    #[error("operator {operator:?} failed: {cause}")]
    #[non_exhaustive]
    Failed { operator: String, cause: Arc<dyn std::error::Error + Send + Sync> },
    /// The operator panicked with `message`.
    #[error("operator {operator:?} panicked: {message}")]
    #[non_exhaustive]
    Panicked { operator: String, message: String },
    /// The operator's [`Completion`](crate::Completion) was dropped unused.
    #[error("operator {operator:?} dropped its completion without completing")]
    #[non_exhaustive]
    Abandoned { operator: String },
    /// The operator, or a sub-operator that it pushed, went beyond what it declared. `variable`
    /// is where the variable was made, and `write` tells a write from a read.
    #[error(
        "operator {operator:?} did not declare that it {} the variable made at {variable}",
        if *.write { "writes" } else { "reads" }
    )]
    #[non_exhaustive]
    Undeclared { operator: String, variable: &'static Location<'static>, write: bool },
    /// A [`Ref`](crate::Ref) or [`RefMut`](crate::RefMut) of the variable made at `variable` was
    /// still alive at an access or a push that conflicts with it.
    #[error("the variable made at {variable} is still borrowed: drop that borrow first")]
    #[non_exhaustive]
    Borrowed { variable: &'static Location<'static> },
    /// The option or environment variable `setting` has a `value` that cannot be used.
    #[error("invalid {setting} {value:?}: expected {expected}")]
    #[non_exhaustive]
    InvalidSetting { setting: String, value: String, expected: String },
    /// The system refused to start the worker threads, and said `cause`.
    #[error("cannot start the engine's workers: {cause}")]
    #[non_exhaustive]
    Workers { cause: String },
}

/// Runs an operator's code, and turns its error or panic into an [`Error`].
pub(crate) fn capture(label: &Label, code: impl FnOnce() -> Outcome) -> Result<(), Error> {
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(Ok(())) => Ok(()),
        // The engine's own errors pass through `?` unchanged, and so keep their type and origin.
        Ok(Err(cause)) => Err(match cause.downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => Error::Failed { operator: label.to_string(), cause: cause.into() },
        }),
        Err(panic) => Err(Error::Panicked { operator: label.to_string(), message: text(&*panic) }),
    }
}

fn text(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("a value that is not text").to_owned()
}
