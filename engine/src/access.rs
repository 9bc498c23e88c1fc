//! A variable as the scheduler sees it: a key, and the way in which an operator uses it.

use std::cell::Cell;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

thread_local! {
    /// The id of the operator whose code this thread is running, or zero. New variables are local to it.
    pub(crate) static CURRENT_OPERATOR: Cell<u64> = const { Cell::new(0) };
}

/// A number that no other variable or operator in the process has.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// What an engine knows of a variable.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub(crate) id: u64,
    /// The operator that it is local to, or zero.
    pub(crate) maker: u64,
    pub(crate) made_at: &'static Location<'static>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub(crate) var: Key,
    pub(crate) mode: Mode,
}

pub(crate) type Accesses = SmallVec<[Access; 4]>;

impl Access {
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.var.id == other.var.id && self.mode.max(other.mode) == Mode::Write
    }
}

/// A [`Var`](crate::Var) of any type.
pub trait AnyVar: Keyed {}

/// Seals [`AnyVar`].
pub trait Keyed {
    fn key(&self) -> Key;
}
