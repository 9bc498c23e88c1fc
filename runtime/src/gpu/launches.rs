//! Recent launches, by correlation id.
//!
//! A launch is not removed when its record arrives, because a graph's launch has many records and a captured launch
//! has none. Instead there are two tables, and when the newer is full the older is dropped whole.

use crate::catalog::{IdMap, PathId};
use opscope_format::record::Thread;

/// What a table of 2^17 slots holds without growing.
const GENERATION: usize = 114_688;

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub(super) path: PathId,
    /// The id of the call that the launching thread was working for, or `NO_CALL`.
    pub(super) call: u64,
    pub(super) thread: Thread,
    pub(super) ticks: u64,
    pub(super) ns: u64,
}

#[derive(Default)]
pub(super) struct Launches {
    /// None for a launch made while paused.
    newer: IdMap<u32, Option<Launch>>,
    older: IdMap<u32, Option<Launch>>,
}

impl Launches {
    pub(super) fn insert(&mut self, correlation: u32, launch: Option<Launch>) {
        if self.newer.len() >= GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(correlation, launch);
    }

    pub(super) fn get(&self, correlation: u32) -> Option<Option<Launch>> {
        self.newer.get(&correlation).or_else(|| self.older.get(&correlation)).copied()
    }
}
