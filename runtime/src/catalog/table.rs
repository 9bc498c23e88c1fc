//! A table that only grows, and is read without a lock.

use std::sync::OnceLock;

const FIRST_BLOCK: usize = 64;

/// Entries never move: each block is twice the size of the one before. Writers choose their
/// indices under a lock of their own.
pub(crate) struct Table<T> {
    blocks: [OnceLock<Box<[OnceLock<T>]>>; 27],
}

impl<T> Table<T> {
    pub(crate) const fn new() -> Self {
        Self { blocks: [const { OnceLock::new() }; 27] }
    }

    #[inline]
    fn locate(index: u32) -> (usize, usize) {
        let position = u64::from(index) + FIRST_BLOCK as u64;
        // A float's exponent is the logarithm. On Zen 3 a bit scan is microcoded, and costs more.
        let power = ((position as i64 as f64).to_bits() >> 52) as usize - 1023;
        (power - FIRST_BLOCK.ilog2() as usize, (position - (1 << power)) as usize)
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let (block, offset) = Self::locate(index);
        self.blocks[block].get()?[offset].get()
    }

    pub(crate) fn insert(&self, index: u32, value: T) -> &T {
        let (block, offset) = Self::locate(index);
        let empty = || (0..FIRST_BLOCK << block).map(|_| OnceLock::new()).collect();
        self.blocks[block].get_or_init(empty)[offset].get_or_init(|| value)
    }
}
