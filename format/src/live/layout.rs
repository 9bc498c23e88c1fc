//! Where things lie in a black box: a header, and then blocks. All is in words of 64 bits.

use serde::{Deserialize, Serialize};

use crate::report::Process;

/// The first word of the file.
pub const MAGIC: u64 = u64::from_le_bytes(*b"\x89OPSCBOX");
/// The version of everything in a black box. Version 2 adds forms and estimates, in words that version 1 left at zero.
pub const VERSION: u64 = 2;
/// How often a process stores its heartbeat.
pub const HEARTBEAT_PERIOD: std::time::Duration = std::time::Duration::from_millis(100);

/// The words of the file's header.
pub mod header {
    /// [`MAGIC`](super::MAGIC).
    pub const MAGIC: usize = 0;
    /// [`VERSION`](super::VERSION).
    pub const VERSION: usize = 1;
    /// Where the last block ends.
    pub const END: usize = 2;
    /// A bit for each kind of block that has had to be put on the heap.
    pub const MISSING_KINDS: usize = 3;
    /// The tick at which the recording began.
    pub const START: usize = 4;
    /// The best known rate of the clock.
    pub const RATE: usize = 5;
    /// The tick at which the process last showed that it runs.
    pub const HEARTBEAT: usize = 6;
    /// The same moment by the wall clock.
    pub const HEARTBEAT_UNIX_NS: usize = 7;
    /// The events that a ring has overwritten.
    pub const OVERWRITTEN: usize = 8;
    /// The number of the last [`Commit`](super::Commit).
    pub const COMMIT: usize = 9;
    /// The number of words in the header.
    pub const WORDS: usize = 32;

    /// The first word of the commit with this number. Commits alternate between two places, so the last one stays
    /// intact while the next is written.
    pub fn commit_at(number: u64) -> usize {
        16 + 8 * (number % 2) as usize
    }
}

/// The words that every block begins with.
pub mod block {
    /// Its size, with these words.
    pub const SIZE: usize = 0;
    /// A [`Kind`](super::Kind). It is stored last, when the block is ready to be read.
    pub const KIND: usize = 1;
    /// Of statistics and frames: the number of the thread's storage that they belong to. A later block with the same
    /// kind and number replaces an earlier one.
    pub const STORAGE: usize = 2;
    /// Of a journal: the words of text in it.
    pub const LENGTH: usize = 2;
    /// Of a chunk: its place in the order in which chunks were begun, or zero while it is emptied.
    pub const SERIAL: usize = 2;
    /// Of frames and of a chunk: the thread.
    pub const THREAD: usize = 3;
    /// Of frames: the words in each. Zero stands for 16, which leaves no room for arguments.
    pub const FRAME_WORDS: usize = 4;
    /// Of a chunk: the end of its events. The low half counts words from the block's start, and the high half events.
    pub const PUBLISHED: usize = 4;
    /// Of a chunk: how far the writer has read, in the same form.
    pub const READ: usize = 5;
    /// Of a chunk: the number of the commit from which `READ` is valid.
    pub const READ_COMMIT: usize = 6;
    /// Of a chunk: the value to use in place of `READ` before that commit.
    pub const READ_BEFORE: usize = 7;
    /// The number of words in a block's head.
    pub const HEAD_WORDS: usize = 8;
}

/// What a block holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Nothing.
    Unused = 0,
    /// [`Entry`] after entry, as lines of JSON. A line may go on in the next such block.
    Journal = 1,
    /// An [arena](super::arena).
    Statistics = 2,
    /// A stack of [frames](super::frames).
    Frames = 3,
    /// [Events](super::event).
    Chunk = 4,
}

impl Kind {
    /// Every kind, indexed by its number.
    pub const ALL: [Self; 5] =
        [Self::Unused, Self::Journal, Self::Statistics, Self::Frames, Self::Chunk];
}

/// How far the writer had come at one moment. The trace file up to `length`, and the chunks from their read positions
/// on, together hold each event once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Commit {
    /// Which of the journal's traces is being written, from 1.
    pub trace: u64,
    /// The bytes in that trace before compression, or [`Self::COMPLETE`].
    pub length: u64,
    /// The events in those bytes.
    pub events: u64,
    /// The tick up to which the trace file's map from ticks to nanoseconds can no longer change.
    pub settled: u64,
    /// The number of events that the file has lost is the wrapping sum of this offset, the events that threads have
    /// dropped, and those that the ring buffer has overwritten.
    pub loss_offset: u64,
}

impl Commit {
    /// The length of a trace that has been ended.
    pub const COMPLETE: u64 = u64::MAX;

    /// As it is stored.
    pub fn to_words(self) -> [u64; 5] {
        [self.trace, self.length, self.events, self.settled, self.loss_offset]
    }

    pub(super) fn from_words([trace, length, events, settled, loss_offset]: [u64; 5]) -> Self {
        Self { trace, length, events, settled, loss_offset }
    }
}

/// One line of the journal. It is written before anything that needs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Entry {
    Start { process: Process, program: String, min_duration_ns: u64 },
    Name { id: u32, domain: String, name: String, module: Option<String>, variant: Option<String> },
    Path { id: u32, parent: u32, name: u32 },
    Clock { ticks: u64, ns: u64, rate: u64 },
    Trace(TraceEntry),
}

impl Entry {
    /// The entry as a line of JSON, padded with spaces to a whole number of words.
    pub fn to_line(&self) -> String {
        let text = serde_json::to_string(self).unwrap_or_default();
        let spaces = " ".repeat(7 - text.len() % 8);
        text + &spaces + "\n"
    }
}

/// A trace file that the recording has begun.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceEntry {
    /// Its absolute path. A pipe or a device has none.
    pub path: Option<String>,
    /// The text that closes it, if it is JSON.
    pub json_tail: Option<String>,
    /// The time from the start of the recording to the start of this trace.
    pub from_ns: u64,
    /// What it adds to each time, because it extends an earlier recording's file.
    pub offset_ns: u64,
    /// Whether its events wait in a ring.
    pub is_ring: bool,
}
