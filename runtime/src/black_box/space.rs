//! Hands out the room in a black box's file, which grows by one mapping at a time.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use opscope_format::live::layout::{Kind, block, header};

use crate::os::{self, FileId, MAPPING_BYTES, Mapping, OwnFile};
use crate::room::{Purpose, Room};

/// A new mapping is an eighth of the file's size, within these bounds. Making one holds a recording thread up.
const LEAST_WORDS: usize = MAPPING_BYTES / 8;
const MOST_WORDS: usize = (4 << 20) / 8;

/// A block's words in a mapping.
#[derive(Clone)]
pub(super) struct Place(Arc<Mapping>, Range<usize>);

impl Place {
    pub(super) fn words(&self) -> &[AtomicU64] {
        &self.0.words()[self.1.clone()]
    }
}

pub(super) struct Space {
    /// The lock on this file tells readers that the process is alive.
    file: Option<OwnFile>,
    path: PathBuf,
    id: FileId,
    room: Room,
    mappings: Vec<Arc<Mapping>>,
    /// The unused end of the last mapping.
    rest: Place,
    /// The words in all the mappings.
    file_words: usize,
    /// Chunks that have been given back, by size.
    unused: BTreeMap<usize, Vec<Place>>,
    /// Why the file could not grow: for a block of another kind, and for a chunk. Growing is not tried again for
    /// that kind, since it would slow every later block, until `retry_chunks` is called.
    failures: [Option<io::Error>; 2],
}

impl Space {
    /// Also gives the first mapping, which begins with room for the header.
    pub(super) fn new(own: OwnFile, path: &Path, room: Room) -> io::Result<(Self, Arc<Mapping>)> {
        let file = own.get().ok_or(io::ErrorKind::Interrupted)?;
        os::check_file_system(file)?;
        os::try_lock_file(file)?;
        let first = Arc::new(append(file, &room, Kind::Journal, 0, LEAST_WORDS)?);
        let space = Self {
            path: path.to_owned(),
            id: FileId::of(&file.metadata()?),
            file: Some(own),
            room,
            mappings: vec![Arc::clone(&first)],
            rest: Place(Arc::clone(&first), header::WORDS..LEAST_WORDS),
            file_words: LEAST_WORDS,
            unused: BTreeMap::new(),
            failures: [None, None],
        };
        Ok((space, first))
    }

    /// Finds room for a block of `words` words. `end` is the header's word for where the last block ends.
    pub(super) fn take(&mut self, kind: Kind, words: usize, end: &AtomicU64) -> io::Result<Place> {
        let mut words = words;
        if kind == Kind::Chunk {
            // Sizes are rounded to a few values, so that a chunk which is given back is soon used again.
            words = (words - block::HEAD_WORDS).next_power_of_two() + block::HEAD_WORDS;
            if let Some(place) = self.unused.get_mut(&words).and_then(Vec::pop) {
                return Ok(place);
            }
        }
        if self.rest.1.len() < words {
            let which = usize::from(kind == Kind::Chunk);
            let copy = |cause: &io::Error| io::Error::new(cause.kind(), cause.to_string());
            if let Some(cause) = &self.failures[which] {
                return Err(copy(cause));
            }
            let mapping =
                self.grow(kind, words).map_err(|cause| copy(self.failures[which].insert(cause)))?;
            if !self.rest.1.is_empty() {
                self.cut(self.rest.1.len(), end);
            }
            self.file_words += mapping.words().len();
            self.rest = Place(Arc::clone(&mapping), 0..mapping.words().len());
            self.mappings.push(mapping);
        }
        Ok(self.cut(words, end))
    }

    pub(super) fn retry_chunks(&mut self) {
        self.failures[1] = None;
    }

    /// Takes a block from the start of `rest`. Its size is stored before `end` moves, so a reader can always step
    /// over it.
    fn cut(&mut self, words: usize, end: &AtomicU64) -> Place {
        let Place(mapping, rest) = &mut self.rest;
        let place = Place(Arc::clone(mapping), rest.start..rest.start + words);
        rest.start += words;
        place.words()[block::SIZE].store(words as u64, Relaxed);
        end.store((self.file_words - rest.len()) as u64, Release);
        place
    }

    /// The file, which is opened again if the program has closed its descriptor.
    pub(super) fn file(&mut self) -> io::Result<&File> {
        let removed = || io::Error::other("it has been removed");
        if self.file.as_ref().ok_or_else(removed)?.get().is_none() {
            let is_ours =
                |status: io::Result<Metadata>| status.map(|it| FileId::of(&it) == self.id);
            is_ours(self.path.symlink_metadata())?.then_some(()).ok_or_else(removed)?;
            let file = File::options().read(true).write(true).open(&self.path)?;
            is_ours(file.metadata())?.then_some(()).ok_or_else(removed)?;
            // On most file systems the mappings still hold the first lock, and this fails.
            let _ = os::try_lock_file(&file);
            self.file = Some(OwnFile::new(file));
        }
        self.file.as_ref().and_then(OwnFile::get).ok_or_else(removed)
    }

    fn grow(&mut self, kind: Kind, least_words: usize) -> io::Result<Arc<Mapping>> {
        let (at, words) = (self.file_words, (self.file_words / 8).clamp(LEAST_WORDS, MOST_WORDS));
        let room = self.room.clone();
        let file = self.file()?;
        if !os::has_name(&file.metadata()?) {
            return Err(io::Error::other("it has been removed"));
        }
        // Room is made for several chunks at a time, or most of each mapping would be left over.
        let least_words = if kind == Kind::Chunk && least_words < LEAST_WORDS {
            7 * least_words
        } else {
            least_words
        };
        append(file, &room, kind, at, words.max(least_words)).map(Arc::new)
    }

    pub(super) fn give_back(&mut self, place: Place) {
        self.unused.entry(place.1.len()).or_default().push(place);
    }

    pub(super) fn detach(&mut self) {
        self.file = None;
        self.mappings.drain(..).for_each(|mapping| mapping.detach());
        self.unused.clear();
    }
}

/// Adds a mapping to the file.
fn append(
    file: &File,
    room: &Room,
    kind: Kind,
    at_word: usize,
    words: usize,
) -> io::Result<Mapping> {
    let bytes = (words * 8).next_multiple_of(MAPPING_BYTES);
    let purpose = if kind == Kind::Chunk { Purpose::Buffer } else { Purpose::Statistics };
    room.claim(file, purpose, bytes as u64)?;
    Mapping::append(file, at_word as u64 * 8, bytes)
}
