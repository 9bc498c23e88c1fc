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

use crate::os::{FileId, MAPPING_BYTES, Mapping, OwnFile};

/// A mapping is an eighth of the file, within these bounds. Making one holds a recording thread up.
const LEAST_WORDS: usize = (256 << 10) / 8;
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
    /// The file is opened anew to grow it. So there is no descriptor for the program to close.
    path: PathBuf,
    id: FileId,
    mappings: Vec<Arc<Mapping>>,
    /// What is left of the last of them.
    rest: Place,
    /// The words in all of them.
    file_words: usize,
    /// Chunks that have been given back, by size.
    unused: BTreeMap<usize, Vec<Place>>,
    /// Why the file could not grow. It is not tried again, since that would slow every later block.
    failure: Option<String>,
}

impl Space {
    /// Also gives the first mapping, which begins with room for the header.
    pub(super) fn new(file: &File, path: &Path) -> io::Result<(Self, Arc<Mapping>)> {
        let first = Arc::new(Mapping::append(file, 0, LEAST_WORDS * 8)?);
        let space = Self {
            path: path.to_owned(),
            id: FileId::of(&file.metadata()?),
            mappings: vec![Arc::clone(&first)],
            rest: Place(Arc::clone(&first), header::WORDS..LEAST_WORDS),
            file_words: LEAST_WORDS,
            unused: BTreeMap::new(),
            failure: None,
        };
        Ok((space, first))
    }

    /// `end` is the header's word for where the last block ends.
    pub(super) fn take(
        &mut self,
        kind: Kind,
        words: usize,
        end: &AtomicU64,
    ) -> Result<Place, String> {
        let mut words = words;
        if kind == Kind::Chunk {
            // Few sizes, so that a chunk which is given back is soon used again.
            words = (words - block::HEAD_WORDS).next_power_of_two() + block::HEAD_WORDS;
            if let Some(place) = self.unused.get_mut(&words).and_then(Vec::pop) {
                return Ok(place);
            }
        }
        if self.rest.1.len() < words {
            self.failure.clone().map_or(Ok(()), Err)?;
            let mapping =
                self.grow(words).map_err(|cause| self.failure.insert(cause.to_string()).clone())?;
            if !self.rest.1.is_empty() {
                self.cut(self.rest.1.len(), end);
            }
            self.file_words += mapping.words().len();
            self.rest = Place(Arc::clone(&mapping), 0..mapping.words().len());
            self.mappings.push(mapping);
        }
        Ok(self.cut(words, end))
    }

    /// Makes the start of what is left a block. A reader can step over it from the moment that `end` moves.
    fn cut(&mut self, words: usize, end: &AtomicU64) -> Place {
        let Place(mapping, rest) = &mut self.rest;
        let place = Place(Arc::clone(mapping), rest.start..rest.start + words);
        rest.start += words;
        place.words()[block::SIZE].store(words as u64, Relaxed);
        end.store((self.file_words - rest.len()) as u64, Release);
        place
    }

    fn grow(&self, least_words: usize) -> io::Result<Arc<Mapping>> {
        let is_ours =
            |status: io::Result<Metadata>| status.is_ok_and(|it| FileId::of(&it) == self.id);
        let open = || File::options().read(true).write(true).open(&self.path).map(OwnFile::new);
        let opened = is_ours(self.path.symlink_metadata()).then(open).transpose()?;
        let file = opened.as_ref().and_then(OwnFile::get).filter(|file| is_ours(file.metadata()));
        let file = file.ok_or_else(|| io::Error::other("it has been removed"))?;
        let words = (self.file_words / 8).clamp(LEAST_WORDS, MOST_WORDS).max(least_words);
        let bytes = (words * 8).next_multiple_of(MAPPING_BYTES);
        Mapping::append(file, self.file_words as u64 * 8, bytes).map(Arc::new)
    }

    pub(super) fn give_back(&mut self, place: Place) {
        self.unused.entry(place.1.len()).or_default().push(place);
    }

    pub(super) fn detach(&mut self) {
        self.failure = Some("it is closed".to_owned());
        self.mappings.drain(..).for_each(|mapping| mapping.detach());
        self.unused.clear();
    }
}
