//! Keeps the ids of different files apart.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

/// Past Linux's greatest process id, so that no made-up id is a real one.
const FIRST_MADE_UP: u32 = (1 << 22) + 1;

#[derive(Default)]
pub struct Ids {
    /// The process and thread ids that some file has kept unchanged.
    taken: HashSet<u32>,
    made_up: u32,
    /// This file's processes and threads, which share one space as they do on Linux.
    tasks: HashMap<Box<str>, u32>,
    /// This file's arrows, async slices and launches, by a hash of their ids.
    links: HashMap<u64, u32>,
    /// Whether this file continues the previous file's recording, and so shares its processes and threads.
    pub is_continued: bool,
}

impl Ids {
    pub fn next_file(&mut self, is_continued: bool) {
        self.is_continued = is_continued;
        if !is_continued {
            self.tasks.clear();
        }
        self.links.clear();
    }

    fn make_up(made_up: &mut u32) -> u32 {
        *made_up = made_up.wrapping_add(1);
        FIRST_MADE_UP.wrapping_add(*made_up)
    }

    /// The merged id of a process or a thread. The id is kept if it is free and viewers can show it: they read 32 bits,
    /// and no strings. Otherwise a new one is made up.
    pub fn task(&mut self, id: &str) -> u32 {
        // MXNet uses a thread's long id as the async id of its duplicate slices, which is how those are recognised. So
        // a long id must become the same number whether it appears as a thread or as a link.
        if id.len() > 10 {
            return self.link(id);
        }
        if let Some(&known) = self.tasks.get(id) {
            return known;
        }
        let kept = id.parse().ok().filter(|&id| id < FIRST_MADE_UP && self.taken.insert(id));
        let new = kept.unwrap_or_else(|| Self::make_up(&mut self.made_up));
        self.tasks.insert(id.into(), new);
        new
    }

    pub fn link(&mut self, id: &str) -> u32 {
        let key = FixedState::default().hash_one(id);
        *self.links.entry(key).or_insert_with(|| Self::make_up(&mut self.made_up))
    }
}
