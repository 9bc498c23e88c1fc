//! The frame round a block: its marker, lengths, counts and checksums.

/// The first bytes of a block, by which a reader finds the next one after damage.
pub(super) const MARKER: [u8; 8] = *b"\xf5BLOCK\r\n";
pub(super) const HEADER_BYTES: usize = 36;
/// The most events in a block, and the most bytes in its records.
pub(super) const MOST_EVENTS: u32 = 32_768;
pub(super) const MOST_BYTES: u32 = 64 << 20;

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// The length of the compressed records that follow.
    pub(super) stored_bytes: u32,
    pub(super) record_bytes: u32,
    /// The events in the file's earlier blocks. It tells a reader how many it has missed.
    pub(super) events_before: u64,
    pub(super) events: u32,
    checksum: u32,
}

/// Compresses `records`, and appends them as a block.
pub(super) fn write(out: &mut Vec<u8>, records: &[u8], events_before: u64, events: u32) {
    let (start, stored) = (out.len(), lz4_flex::block::compress(records));
    out.extend(MARKER);
    out.extend((stored.len() as u32).to_le_bytes());
    out.extend((records.len() as u32).to_le_bytes());
    out.extend(events_before.to_le_bytes());
    out.extend(events.to_le_bytes());
    out.extend(crc32fast::hash(&stored).to_le_bytes());
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    out.extend_from_slice(&stored);
}

impl Header {
    /// The header that `bytes` begin with, if it is whole and within the limits.
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let (fields, checksum) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        if !fields.starts_with(&MARKER) || crc32fast::hash(fields) != u32::from_le_bytes(*checksum)
        {
            return None;
        }
        let word = |at: usize| fields[at..].first_chunk().copied().map(u32::from_le_bytes);
        let header = Self {
            stored_bytes: word(8)?,
            record_bytes: word(12)?,
            events_before: u64::from(word(20)?) << 32 | u64::from(word(16)?),
            events: word(24)?,
            checksum: word(28)?,
        };
        // LZ4 makes nothing more than 255 times smaller, or noticeably larger.
        let (stored, records) = (u64::from(header.stored_bytes), u64::from(header.record_bytes));
        let is_possible = records <= 255 * stored && stored <= records + records / 8 + 64;
        (is_possible && header.record_bytes <= MOST_BYTES && header.events <= MOST_EVENTS)
            .then_some(header)
    }

    /// Puts the block's records in `records`. Gives false if `stored` is damaged.
    pub(super) fn unpack(&self, stored: &[u8], records: &mut Vec<u8>) -> bool {
        if crc32fast::hash(stored) != self.checksum {
            return false;
        }
        records.resize(self.record_bytes as usize, 0);
        lz4_flex::block::decompress_into(stored, records)
            .is_ok_and(|length| length == records.len())
    }
}
