//! Output files: their names, and the lock that keeps two recordings from writing one file.

mod aside;
mod claim;
mod identity;
mod stall;

pub(crate) use aside::keep_if_unfinished;
pub(crate) use claim::{LockedOutput, Overwrite};
pub(crate) use identity::Identity;
pub(crate) use stall::{StallTimer, stalled};
