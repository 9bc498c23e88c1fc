//! What programs call while they run: scopes, futures, tickets, counters and markers.
//!
//! Each entry point tests [`ENABLED`](crate::ENABLED), so that a compiled-out build keeps nothing.

pub(crate) mod amend;
pub(crate) mod async_scope;
pub(crate) mod details;
pub(crate) mod future;
mod if_enabled;
mod macros;
pub(crate) mod point;
pub(crate) mod returned;
pub(crate) mod scope;
pub(crate) mod ticket;
pub(crate) mod values;

pub(crate) use if_enabled::IfEnabled;
