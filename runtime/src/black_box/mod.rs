//! The recorder's memory: blocks of words, which lie on the heap or in a mapped file.
//!
//! That file is the black box. The system keeps it however the process ends, and the `opscope`
//! command reads it. `opscope_format::live::layout` says what lies where.

mod block;
mod journal;
mod space;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use block::Block;
use opscope_format::clock::Rate;
use opscope_format::folder::DRAFT;
use opscope_format::live::layout::{self, Commit, Entry, header};

use crate::os::{self, Mapping, OwnFile};
use crate::room::Room;
use journal::Journal;
use space::Space;

pub(crate) struct BlackBox {
    /// The mapping that begins with the file's header.
    first_mapping: Arc<Mapping>,
    /// Locked before `space`.
    journal: Mutex<Journal>,
    space: Mutex<Space>,
    /// The process that made the box. A forked child must leave both locks alone, since threads that are gone may
    /// hold them.
    pid: u32,
    is_closed: AtomicBool,
    path: PathBuf,
    /// Why the file could not grow, if it could not. Later blocks are then on the heap.
    failure: OnceLock<String>,
    /// Why a ring has had to be smaller than its budget, if it has.
    ring_failure: OnceLock<String>,
    /// Whether a ring has found no room for a chunk since the last `retry`. It is only a hint, and orders no memory.
    is_ring_at_limit: AtomicBool,
}

impl BlackBox {
    /// `start` is the journal's first entry, and `ticks` the moment of it.
    pub(crate) fn create(
        path: &Path,
        room: &Room,
        start: &Entry,
        ticks: u64,
        rate: Rate,
    ) -> io::Result<Arc<Self>> {
        // The file is made under another name, so that readers find it only once it is locked and has its header.
        let mut draft = path.to_owned();
        draft.as_mut_os_string().push(DRAFT);
        let created = Self::create_as(&draft, path, room, start, ticks, rate);
        created.inspect_err(|_| _ = std::fs::remove_file(&draft))
    }

    fn create_as(
        draft: &Path,
        path: &Path,
        room: &Room,
        start: &Entry,
        ticks: u64,
        rate: Rate,
    ) -> io::Result<Arc<Self>> {
        let (space, first_mapping) =
            Space::new(OwnFile::new(os::create_private_file(draft)?), path, room.clone())?;
        let black_box = Arc::new(Self {
            first_mapping,
            journal: Mutex::default(),
            space: Mutex::new(space),
            pid: std::process::id(),
            is_closed: AtomicBool::new(false),
            path: path.to_owned(),
            failure: OnceLock::new(),
            ring_failure: OnceLock::new(),
            is_ring_at_limit: AtomicBool::new(false),
        });
        let words = [
            (header::MAGIC, layout::MAGIC),
            (header::VERSION, layout::VERSION),
            (header::START, ticks),
        ];
        words.into_iter().for_each(|(word, value)| black_box.word(word).store(value, Relaxed));
        black_box.beat(ticks, rate);
        black_box.note(start);
        std::fs::rename(draft, path).map(|()| black_box)
    }

    fn word(&self, word: usize) -> &AtomicU64 {
        &self.first_mapping.words()[word]
    }

    fn is_usable(&self) -> bool {
        self.pid == std::process::id() && !self.is_closed.load(Relaxed)
    }

    /// Stores the heartbeat, which shows that the process was running at `ticks`.
    pub(crate) fn beat(&self, ticks: u64, rate: Rate) {
        self.word(header::RATE).store(rate.0, Relaxed);
        self.word(header::HEARTBEAT).store(ticks, Relaxed);
        self.word(header::HEARTBEAT_UNIX_NS).store(os::unix_ns(), Relaxed);
    }

    /// Takes the file's lock again if the program has closed the descriptor that held it.
    pub(crate) fn keep_lock(&self) {
        if self.is_usable() {
            let _ = os::lock(&self.space).file();
        }
    }

    pub(crate) fn set_overwritten(&self, events: u64) {
        self.word(header::OVERWRITTEN).store(events, Relaxed);
    }

    /// The number that the next commit will have. Only the writer thread makes commits.
    pub(crate) fn next_commit(&self) -> u64 {
        self.word(header::COMMIT).load(Relaxed) + 1
    }

    /// Records how much of the trace file is written. The final store of the commit's number puts it in force,
    /// together with the chunks' read positions that carry the same number.
    pub(crate) fn commit(&self, commit: Commit) {
        let number = self.next_commit();
        let places = header::commit_at(number)..;
        places
            .zip(commit.to_words())
            .for_each(|(word, value)| self.word(word).store(value, Release));
        self.word(header::COMMIT).store(number, Release);
    }

    /// What keeps the box from holding everything, as sentences.
    pub(crate) fn failures(&self) -> impl Iterator<Item = &str> {
        [&self.failure, &self.ring_failure].into_iter().filter_map(|it| Some(it.get()?.as_str()))
    }

    pub(crate) fn is_ring_at_limit(&self) -> bool {
        self.is_ring_at_limit.load(Relaxed)
    }

    /// Lets the file try again to grow for chunks, since room may have come free.
    pub(crate) fn retry(&self) {
        if self.is_usable() {
            os::lock(&self.space).retry_chunks();
            self.is_ring_at_limit.store(false, Relaxed);
        }
    }

    /// Lets go of the file, and removes it if `remove` is set. The caller keeps a file that is the only record of
    /// the calls. Threads that still close scopes then write to private memory.
    pub(crate) fn close(&self, remove: bool) {
        self.is_closed.store(true, Relaxed);
        if remove {
            let _ = std::fs::remove_file(&self.path);
        }
        os::lock(&self.space).detach();
    }
}
