//! Finds the blocks of a file, steps over damage, and counts what that cost.

use std::io::{self, Read};

use super::block::{self, Header};
use super::decode::Decoder;
use super::{HEADER_BYTES, MAGIC, VERSION};
use crate::limits;
use crate::record::Sink;

/// How much is read at a time.
const READ_BYTES: usize = 256 << 10;
/// Damaged places that a warning lists. It counts them all.
const PLACES_LISTED: usize = 5;

/// Why a file cannot be read, or not read on.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not begin as a native trace does.
    #[error("it is not a .opscope file, or is cut short within its first {HEADER_BYTES} bytes")]
    NoHeader,
    /// A later opscope wrote it.
    #[error("the trace's format version is {0}, and this opscope reads up to {VERSION}")]
    NewerVersion(u32),
    /// It holds a block twice, as when one file is put twice through a pipe.
    #[error("the block at byte {0} repeats earlier events, which would count twice")]
    Repeated(u64),
    /// It defines more than a reader will remember.
    #[error(
        "its names and paths are over the limit of {}, or of {} MiB in all",
        2 * limits::READ_NAMES,
        limits::READ_NAME_BYTES >> 20
    )]
    TooManyNames,
}

/// What a reader stepped over.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReadWarning {
    /// Blocks are damaged or missing.
    #[error("{what}: {events} events are lost{}", if *.may_be_more { ", and any after the last sound block" } else { "" })]
    Damaged {
        /// Where they are.
        what: String,
        /// The events that they are known to have held.
        events: u64,
        /// Whether no sound block came after the damage to give the count.
        may_be_more: bool,
    },
    /// The file ends inside a block.
    #[error(
        "the file is cut short in the block at byte {offset}{}; what came before was read",
        .events.map(|events| format!(", which held {events} events")).unwrap_or_default()
    )]
    CutShort {
        /// Where that block begins.
        offset: u64,
        /// Its number of events, if its header is whole.
        events: Option<u32>,
    },
    /// The report at the end is not valid, for this reason.
    #[error("the stored report cannot be used: {0}")]
    BadReport(String),
}

/// Reads a `.opscope` file, block by block.
pub struct Reader<R> {
    bytes: R,
    /// Bytes that have been read. The first `used` are done with.
    buffer: Vec<u8>,
    used: usize,
    /// The place in the file of the buffer's first byte.
    buffer_offset: u64,
    records: Vec<u8>,
    decoder: Decoder,
    /// The `events_before` that the next block should have.
    expected_events: u64,
    damage: Damage,
}

#[derive(Default)]
struct Damage {
    /// The first few damaged ranges of bytes.
    listed: Vec<(u64, u64)>,
    places: u64,
    /// The offset at which the last damaged range ends.
    end: u64,
    lost_events: u64,
    /// Whether the reader has found no valid header since the last damage, and so cannot tell how many events that
    /// damage lost.
    is_uncounted: bool,
    /// If the file ends inside a block: the block's offset, and its number of events if its header is complete.
    cut: Option<(u64, Option<u32>)>,
}

impl<R: Read> Reader<R> {
    /// Reads the file's header.
    ///
    /// # Errors
    /// If it is no native trace, or is of a newer version.
    pub fn new(bytes: R) -> Result<Self, ReadError> {
        let (buffer, records, decoder, damage) = Default::default();
        let mut reader = Self {
            bytes,
            buffer,
            used: 0,
            buffer_offset: 0,
            records,
            decoder,
            expected_events: 0,
            damage,
        };
        if !reader.file_header()? {
            return Err(ReadError::NoHeader);
        }
        // Even an empty recording has a block.
        if reader.fill(1)?.is_empty() {
            reader.damage.cut = Some((reader.position(), None));
        }
        Ok(reader)
    }

    /// Says whether the next blocks' spans are kept from the sink, for a caller that needs only the stored report.
    pub fn skip_spans(&mut self, skips: bool) {
        self.decoder.skips_spans = skips;
    }

    /// Gives the records of the next sound block to `sink`. Gives false at the end of the file.
    ///
    /// # Errors
    /// If the system cannot read on, or the file is past a limit or repeats itself. Damage is not an error: see
    /// [`Self::warnings`].
    pub fn next_block(&mut self, sink: &mut impl Sink) -> Result<bool, ReadError> {
        loop {
            if self.fill(block::HEADER_BYTES)?.is_empty() {
                return Ok(false);
            }
            if let Some(header) = Header::read(self.unused()) {
                if self.block(header, sink)? {
                    return Ok(true);
                }
            } else if !self.file_header()? {
                self.no_header_here();
            }
        }
    }

    /// What was cut off or damaged.
    pub fn warnings(&self) -> Vec<ReadWarning> {
        let (damage, mut warnings) = (&self.damage, Vec::new());
        if damage.places > 0 || damage.lost_events > 0 {
            let places = damage.listed.iter().map(|(from, to)| format!("{from} to {}", to - 1));
            let mut places = places.collect::<Vec<_>>().join(", ");
            if let more @ 1.. = damage.places - damage.listed.len() as u64 {
                places += &format!(", and in {more} more places");
            }
            let what = match damage.places {
                0 => "blocks are missing from the file".to_owned(),
                _ => format!("the file is damaged at bytes {places}"),
            };
            let (events, may_be_more) = (damage.lost_events, damage.is_uncounted);
            warnings.push(ReadWarning::Damaged { what, events, may_be_more });
        }
        warnings
            .extend(damage.cut.map(|(offset, events)| ReadWarning::CutShort { offset, events }));
        warnings.extend(self.decoder.report_fault.clone().map(ReadWarning::BadReport));
        warnings
    }

    fn unused(&self) -> &[u8] {
        &self.buffer[self.used..]
    }

    fn position(&self) -> u64 {
        self.buffer_offset + self.used as u64
    }

    /// The unused bytes, of which there are at least `wanted` unless the file ends first. The buffer
    /// grows only as bytes arrive, whatever length the file claims.
    fn fill(&mut self, wanted: usize) -> io::Result<&[u8]> {
        if self.unused().len() < wanted {
            self.buffer_offset = self.position();
            self.buffer.drain(..std::mem::take(&mut self.used));
            let more = (wanted - self.buffer.len()).max(READ_BYTES);
            match self.bytes.by_ref().take(more as u64).read_to_end(&mut self.buffer) {
                // A compressed copy that is cut short ends this way.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ => {}
            }
        }
        Ok(self.unused())
    }

    /// Skips a file's header, if one comes next. Files may follow each other, as in a pipe.
    fn file_header(&mut self) -> Result<bool, ReadError> {
        let header = self.fill(HEADER_BYTES)?.get(..HEADER_BYTES);
        let version = header.and_then(|header| header.strip_prefix(&MAGIC)?.first_chunk().copied());
        match version.map(u32::from_le_bytes) {
            None => return Ok(false),
            Some(version) if version > VERSION => return Err(ReadError::NewerVersion(version)),
            Some(_) => {}
        }
        (self.used, self.expected_events) = (self.used + HEADER_BYTES, 0);
        Ok(true)
    }

    /// Moves on to the next byte that could begin a block.
    fn no_header_here(&mut self) {
        let rest = self.unused();
        let begins_a_block = block::MARKER.iter().zip(rest).all(|(wanted, byte)| wanted == byte);
        if rest.len() < block::HEADER_BYTES && begins_a_block {
            self.damage.cut = Some((self.position(), None));
            self.used = self.buffer.len();
        } else {
            self.damage.is_uncounted = true;
            self.skip_damage(1);
        }
    }

    /// Skips `least` bytes as damaged, and then every byte that cannot begin a header.
    fn skip_damage(&mut self, least: usize) {
        let (from, rest) = (self.position(), &self.unused()[least..]);
        let could_begin = |&byte: &u8| byte == block::MARKER[0] || byte == MAGIC[0];
        self.used += least + rest.iter().position(could_begin).unwrap_or(rest.len());
        self.damage.note(from, self.position());
    }

    /// Reads the block that has this header. Returns false if the whole block was lost.
    fn block(&mut self, header: Header, sink: &mut impl Sink) -> Result<bool, ReadError> {
        let (start, damage) = (self.position(), &mut self.damage);
        let missed = header.events_before.saturating_sub(self.expected_events);
        (damage.lost_events, damage.is_uncounted) =
            (damage.lost_events.saturating_add(missed), false);
        self.expected_events = header.events_before.saturating_add(header.events.into());
        let length = block::HEADER_BYTES + header.stored_bytes as usize;
        self.fill(length)?;
        let rest = &self.buffer[self.used..];
        let stored = rest.get(block::HEADER_BYTES..length);
        if !stored.is_some_and(|stored| header.unpack(stored, &mut self.records)) {
            // Bytes may be missing from this block, so the next block may begin before this one's stated end.
            let has_next = || rest[1..].windows(block::MARKER.len()).any(|it| it == block::MARKER);
            if stored.is_none() && !has_next() {
                self.damage.cut = Some((start, Some(header.events)));
                self.used = self.buffer.len();
            } else {
                self.damage.lose(header.events.into());
                self.skip_damage(block::HEADER_BYTES);
                self.pass_rest_of_damaged_block(start + length as u64)?;
            }
            return Ok(false);
        }
        self.used += length;
        let before = self.decoder.events;
        let events = header.events_before..self.expected_events;
        if self.decoder.block(&self.records, events, sink).is_none() {
            if self.decoder.has_repeat {
                return Err(ReadError::Repeated(start));
            }
            self.damage.lose(u64::from(header.events).saturating_sub(self.decoder.events - before));
            self.damage.note(start, self.position());
        }
        if self.decoder.is_over_limits() { Err(ReadError::TooManyNames) } else { Ok(true) }
    }

    /// Skips to `end`, the stated end of a damaged block. The block's header gave its number of events, so these bytes
    /// add no uncounted loss. Stops early at the next block or file, in case this block was cut short.
    fn pass_rest_of_damaged_block(&mut self, end: u64) -> io::Result<()> {
        while self.position() < end
            && !self.fill(block::HEADER_BYTES)?.is_empty()
            && Header::read(self.unused()).is_none()
            && !self.unused().starts_with(&MAGIC)
        {
            self.skip_damage(1);
        }
        Ok(())
    }
}

impl Damage {
    fn lose(&mut self, events: u64) {
        self.lost_events = self.lost_events.saturating_add(events);
    }

    fn note(&mut self, from: u64, to: u64) {
        if self.places == 0 || self.end != from {
            self.places += 1;
            self.listed.extend((self.listed.len() < PLACES_LISTED).then_some((from, to)));
        } else if let Some(last) = self.listed.last_mut().filter(|last| last.1 == from) {
            last.1 = to;
        }
        self.end = to;
    }
}
