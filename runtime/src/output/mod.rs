//! Output files: their names, and the claim that keeps two writers out of one.

mod claim;
mod identity;

pub(crate) use claim::{Claimed, Overwrite, close_inherited};
pub(crate) use identity::Identity;
