//! Recent launches, by correlation id.
//!
//! A launch is not removed when its record arrives, because a graph's launch has many records and a captured launch
//! has none. Instead there are two tables, and when the newer is full the older is dropped whole.

use std::sync::Mutex;

use crate::catalog::IdMap;
use crate::os;
use crate::record::gpu_work::Launch;

/// Launches at the same moment have neighbouring ids, and so take different locks. The number is prime, so that ids with a
/// regular step still spread evenly.
const SHARDS: usize = 61;
/// What a table of 2^11 slots holds without growing.
const GENERATION: usize = 1792;

#[derive(Default)]
struct Tables {
    /// None for a launch made while paused.
    newer: IdMap<u32, Option<Launch>>,
    older: IdMap<u32, Option<Launch>>,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Tables>);

pub(super) struct Launches(Box<[Shard; SHARDS]>);

impl Default for Launches {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Shard::default())))
    }
}

impl Launches {
    fn tables(&self, correlation: u32) -> os::Guard<'_, Tables> {
        os::lock(&self.0[correlation as usize % SHARDS].0)
    }

    pub(super) fn insert(&self, correlation: u32, launch: Option<Launch>) {
        let Tables { newer, older } = &mut *self.tables(correlation);
        if newer.len() >= GENERATION {
            std::mem::swap(newer, older);
            newer.clear();
        }
        newer.insert(correlation, launch);
    }

    pub(super) fn get(&self, correlation: u32) -> Option<Option<Launch>> {
        let tables = self.tables(correlation);
        tables.newer.get(&correlation).or_else(|| tables.older.get(&correlation)).copied()
    }

    /// Frees the tables. A thread that has stopped launching may keep its watch for good.
    pub(super) fn clear(&self) {
        for shard in self.0.iter() {
            *os::lock(&shard.0) = Tables::default();
        }
    }
}
