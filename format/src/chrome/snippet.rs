//! Text that is written again and again.

/// Text is copied in blocks of this size: a copy of a fixed size takes a few instructions, while one of variable size
/// calls `memcpy`.
const BLOCK: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Snippet {
    blocks: Vec<[u8; BLOCK]>,
    len: usize,
}

impl Snippet {
    pub(super) fn of(text: &[u8]) -> Self {
        let mut snippet = Self::default();
        snippet.set(text);
        snippet
    }

    pub(super) fn set(&mut self, text: &[u8]) {
        self.len = text.len();
        self.blocks.resize(text.len().div_ceil(BLOCK), [0; BLOCK]);
        self.blocks.as_flattened_mut()[..text.len()].copy_from_slice(text);
    }

    #[inline(always)]
    pub(super) fn append_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.len;
        for block in &self.blocks {
            out.extend_from_slice(block);
        }
        out.truncate(end);
    }
}
