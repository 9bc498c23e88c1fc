//! Keeps the ids of different files apart.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use crate::read::Tables;

/// Past Linux's greatest process id, so that no made-up id is a real one.
const FIRST_MADE_UP: u32 = (1 << 22) + 1;

pub struct Ids {
    /// Greater ids are not kept, and new ones count up from here.
    first_made_up: u32,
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

impl Default for Ids {
    fn default() -> Self {
        Self::below(FIRST_MADE_UP)
    }
}

impl Ids {
    pub fn below(first_made_up: u32) -> Self {
        let (taken, tasks, links) = Default::default();
        Self { first_made_up, taken, made_up: first_made_up, tasks, links, is_continued: false }
    }

    /// The ids of a trace's processes, and those of its tracks. Thread 0 stands for its process, and stays 0.
    pub fn of_trace(&mut self, tables: &Tables) -> (Vec<u32>, Vec<u32>) {
        let mut tracks_of = vec![Vec::new(); tables.processes.len()];
        for (index, track) in
            tables.tracks.iter().enumerate().filter(|(_, it)| !matches!(&*it.id, "0" | ""))
        {
            tracks_of[track.process as usize].push(index);
        }
        let mut pids = Vec::new();
        let mut tids = vec![0; tables.tracks.len()];
        let mut namespace = None;
        for (process, tracks) in tables.processes.iter().zip(tracks_of) {
            self.next_file(namespace.replace(process.namespace) == Some(process.namespace));
            pids.push(self.task(&process.id));
            for track in tracks {
                tids[track] = self.task(&tables.tracks[track].id);
            }
        }
        (pids, tids)
    }

    pub fn next_file(&mut self, is_continued: bool) {
        self.is_continued = is_continued;
        if !is_continued {
            self.tasks.clear();
        }
        self.links.clear();
    }

    fn make_up(made_up: &mut u32) -> u32 {
        *made_up = made_up.wrapping_add(1);
        *made_up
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
        let kept = id.parse().ok().filter(|&id| id < self.first_made_up && self.taken.insert(id));
        let new = kept.unwrap_or_else(|| Self::make_up(&mut self.made_up));
        self.tasks.insert(id.into(), new);
        new
    }

    pub fn link(&mut self, id: &str) -> u32 {
        let key = FixedState::default().hash_one(id);
        *self.links.entry(key).or_insert_with(|| Self::make_up(&mut self.made_up))
    }
}
