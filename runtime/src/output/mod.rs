//! Output files: their names, and the claim that keeps two writers out of one.

mod claim;
mod identity;
mod stall;

pub(crate) use claim::{LockedOutput, Overwrite};
pub(crate) use identity::Identity;
pub(crate) use stall::{StallTimer, stalled};
