//! Output files: their names, and the lock that keeps two recordings from writing one file.

#[cfg(recording)]
mod aside;
#[cfg(recording)]
mod claim;
mod identity;
#[cfg(recording)]
mod stall;

#[cfg(recording)]
pub(crate) use aside::keep_if_unfinished;
#[cfg(recording)]
pub(crate) use claim::{LockedOutput, Overwrite};
pub(crate) use identity::Identity;
#[cfg(recording)]
pub(crate) use stall::{StallTimer, stalled};
