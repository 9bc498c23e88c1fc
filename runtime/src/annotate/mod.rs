//! What programs call while they run: scopes, futures, tickets, counters and markers.
//!
//! The public types are in every build. The modules that take them to the recorder are compiled only with that.

pub(crate) mod amend;
pub(crate) mod async_scope;
pub(crate) mod details;
#[cfg(feature = "report")]
pub(crate) mod fiber;
pub(crate) mod future;
mod macros;
pub(crate) mod numbers;
pub(crate) mod scope;
pub(crate) mod ticket;
pub(crate) mod values;

#[cfg(recording)]
pub(crate) mod async_call;
#[cfg(recording)]
pub(crate) mod gathering;
#[cfg(recording)]
pub(crate) mod opening;
#[cfg(recording)]
pub(crate) mod point;
#[cfg(recording)]
pub(crate) mod polling;
#[cfg(recording)]
pub(crate) mod returned;
