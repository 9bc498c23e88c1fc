//! The producer's end.

use std::sync::atomic::Ordering::Relaxed;

use opscope_format::record::Thread;

use super::chunk::Position;
use super::pool::{Loan, Pool};
use crate::record::event::Event;

pub(crate) struct Lane {
    loan: Option<Loan>,
    position: Position,
    thread: Thread,
}

impl Lane {
    pub(crate) fn new(thread: Thread) -> Self {
        Self { loan: None, position: Position::default(), thread }
    }

    /// Appends a record if this chunk has room for it.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, record: [u64; 3]) -> Option<()> {
        let chunk = &*self.loan.as_ref()?.chunk;
        let at = self.position.words();
        let slots = chunk.words.get(at..at + 3)?;
        slots.iter().zip(record).for_each(|(slot, word)| slot.store(word, Relaxed));
        self.position = self.position.after_event(3);
        chunk.publish(self.position);
        Some(())
    }

    pub(crate) fn has_room(&self, words: usize) -> bool {
        self.loan
            .as_ref()
            .is_some_and(|Loan { chunk, .. }| self.position.words() + words <= chunk.words.len())
    }

    /// Gives false if the event had to be dropped.
    #[inline]
    pub(crate) fn push(&mut self, pool: &Pool, event: &Event<'_>) -> bool {
        let words = event.words();
        if !self.has_room(words) {
            self.loan = pool.exchange(self.loan.take(), words, self.thread);
            self.position = Position::default();
        }
        let Some(Loan { chunk, .. }) = &self.loan else {
            return false;
        };
        let mut slots = chunk.words[self.position.words()..].iter();
        event.encode(|word| slots.next().into_iter().for_each(|slot| slot.store(word, Relaxed)));
        self.position = self.position.after_event(words);
        chunk.publish(self.position);
        true
    }

    pub(crate) fn close(&mut self, pool: &Pool) {
        if let Some(loan) = self.loan.take() {
            pool.hand_in(loan);
        }
    }
}
