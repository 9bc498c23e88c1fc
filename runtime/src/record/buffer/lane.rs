//! The producer's end.

use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::chunk::{Chunk, Position};
use super::sync::Arc;
use crate::record::event::{Event, Thread};

pub(crate) struct Lane {
    chunk: Option<Arc<Chunk>>,
    position: Position,
    thread: Thread,
}

impl Lane {
    pub(crate) fn new(thread: Thread) -> Self {
        Self { chunk: None, position: Position::default(), thread }
    }

    /// Appends a record if this chunk has room for it.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, record: [u64; 3]) -> Option<()> {
        let chunk = self.chunk.as_deref()?;
        let at = self.position.words();
        let slots = chunk.words.get(at..at + 3)?;
        slots.iter().zip(record).for_each(|(slot, word)| slot.store(word, Relaxed));
        self.position = self.position.after_event(3);
        chunk.publish(self.position);
        Some(())
    }

    pub(crate) fn has_room(&self, words: usize) -> bool {
        self.chunk.as_ref().is_some_and(|chunk| self.position.words() + words <= chunk.words.len())
    }

    /// Gives false if the event had to be dropped.
    pub(crate) fn push(&mut self, pool: &Pool, event: &Event<'_>) -> bool {
        let words = event.words();
        if !self.has_room(words) {
            self.chunk = pool.exchange(self.chunk.take(), words, self.thread);
            self.position = Position::default();
        }
        let Some(chunk) = &self.chunk else {
            return false;
        };
        let mut slots = chunk.words[self.position.words()..].iter();
        event.encode(|word| slots.next().into_iter().for_each(|slot| slot.store(word, Relaxed)));
        self.position = self.position.after_event(words);
        chunk.publish(self.position);
        true
    }

    pub(crate) fn close(&mut self, pool: &Pool) {
        if let Some(chunk) = self.chunk.take() {
            pool.hand_in(chunk);
        }
    }
}
