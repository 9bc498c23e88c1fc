//! Splits a file into its blocks' records, and builds a file with valid checksums from any records. Random damage never
//! gets past a checksum, so a fuzzer needs these functions to reach the decoder.

use super::block::{self, Header};
use super::{HEADER_BYTES, file_header};

/// The records of each block, up to the first that is not sound.
pub fn unpack_blocks(file: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = file.get(HEADER_BYTES..).unwrap_or_default();
    let next = || {
        let (header, mut records) = (Header::read(rest)?, Vec::new());
        let stored;
        (stored, rest) =
            rest[block::HEADER_BYTES..].split_at_checked(header.stored_bytes as usize)?;
        header.unpack(stored, &mut records).then_some(records)
    };
    std::iter::from_fn(next).collect()
}

/// A file of blocks with these records. Their headers count no events.
pub fn pack_blocks(blocks: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut file = file_header(0);
    blocks.iter().for_each(|records| block::write(&mut file, records.as_ref(), 0, 0));
    file
}
