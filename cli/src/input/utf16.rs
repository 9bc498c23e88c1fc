//! UTF-16, which PowerShell's `>` writes, as UTF-8.

use std::io::{self, Cursor, Read};

pub struct Utf16<R> {
    bytes: R,
    unit: fn([u8; 2]) -> u16,
    /// The first half of a surrogate pair whose second half is in the next block.
    held: Option<u16>,
    ready: Cursor<Vec<u8>>,
}

impl<R> Utf16<R> {
    pub fn new(bytes: R, unit: fn([u8; 2]) -> u16) -> Self {
        Self { bytes, unit, held: None, ready: Cursor::default() }
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            let mut block = Vec::new();
            self.bytes.by_ref().take(1 << 16).read_to_end(&mut block)?;
            let units = block.as_chunks().0.iter().copied().map(self.unit);
            let mut units: Vec<_> = self.held.take().into_iter().chain(units).collect();
            self.held = units.pop_if(|last| (0xd800..0xdc00).contains(last));
            let text = String::from_utf16(&units).map_err(io::Error::other)?;
            self.ready = Cursor::new(text.into_bytes());
        }
        self.ready.read(into)
    }
}
