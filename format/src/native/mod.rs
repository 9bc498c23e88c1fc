//! The `.opscope` file. `docs/formats.md` specifies it.
//!
//! A file is a header and a run of blocks. Each block has checksums, and repeats the definitions
//! that its events need. So damage costs only the block that it is in.

mod block;
mod decode;
mod encode;
mod forms;
pub mod fuzzing;
mod packed;
mod reader;
#[cfg(feature = "samples")]
mod samples;
mod varint;

pub use encode::NativeEncoder;
pub use reader::{ReadError, ReadWarning, Reader};

/// The first bytes of a file.
pub const MAGIC: [u8; 8] = *b"\x89OPSCOPE";
/// The version of the format, which follows them.
pub const VERSION: u32 = 1;
/// The magic bytes, the version, and the id of the process that wrote the file.
const HEADER_BYTES: usize = 16;
/// More than the last block of a finished file takes.
pub const TAIL_BYTES: u64 = 2 << 20;

fn file_header(pid: u32) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &pid.to_le_bytes()].concat()
}

/// The id of the process that wrote a file, given its first bytes.
pub fn author(head: &[u8]) -> Option<u32> {
    let header = head.get(..HEADER_BYTES).filter(|header| header.starts_with(&MAGIC))?;
    header.last_chunk().copied().map(u32::from_le_bytes)
}

/// Whether a file that ends in `tail` was finished. The last [`TAIL_BYTES`] are enough.
pub fn has_end(tail: &[u8]) -> bool {
    let last_block = (0..tail.len()).rev().find_map(|at| {
        let header = block::Header::read(&tail[at..])?;
        Some((header, &tail[at + block::HEADER_BYTES..]))
    });
    let mut records = Vec::new();
    if !last_block.is_some_and(|(header, stored)| header.unpack(stored, &mut records)) {
        return false;
    }
    let mut records = varint::Cursor(&records);
    let next_kind = || records.number().filter(|_| records.bytes().is_some());
    std::iter::from_fn(next_kind).any(|it| it == kind::END)
}

/// The numbers that stand for the kinds of record in a block.
mod kind {
    pub(super) const START: u64 = 1;
    pub(super) const CLOCK: u64 = 2;
    pub(super) const NAME: u64 = 3;
    pub(super) const PATH: u64 = 4;
    pub(super) const SPANS: u64 = 5;
    pub(super) const MARKER: u64 = 6;
    pub(super) const COUNTER: u64 = 7;
    pub(super) const MEMORY: u64 = 8;
    pub(super) const GPU: u64 = 9;
    pub(super) const LOSS: u64 = 10;
    pub(super) const REPORT: u64 = 11;
    pub(super) const END: u64 = 12;
    #[cfg(feature = "samples")]
    pub(super) const SAMPLES: u64 = 13;
}

/// The flags of a name.
mod name_flag {
    pub(super) const HAS_MODULE: u64 = 1;
    pub(super) const HAS_VARIANT: u64 = 2;
    pub(super) const IS_AMBIGUOUS: u64 = 4;
}
