//! The black box's journal, which says what its ids stand for.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use opscope_format::live::layout::{Entry, Kind, block};

use super::{BlackBox, Block};
use crate::os;

const BLOCK_WORDS: usize = 2048;

#[derive(Default)]
pub(super) struct Journal {
    /// The block that is being filled, and the words of text in it.
    last: Option<(Block, usize)>,
}

impl BlackBox {
    /// Appends an entry. It must come before anything in the box refers to it.
    pub(crate) fn note(self: &Arc<Self>, entry: &Entry) {
        if !self.is_usable() {
            return;
        }
        let line = entry.to_line();
        let mut journal = os::lock(&self.journal);
        for &word in line.as_bytes().as_chunks().0 {
            journal.last.take_if(|(it, length)| *length == it.body().len());
            let (it, length) = journal.last.get_or_insert_with(|| {
                let it = Block::new(Some(self), Kind::Journal, BLOCK_WORDS);
                it.publish(Kind::Journal);
                (it, 0)
            });
            it.body()[*length].store(u64::from_le_bytes(word), Relaxed);
            *length += 1;
            it[block::LENGTH].store(*length as u64, Release);
        }
    }
}
