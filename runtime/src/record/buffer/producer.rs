//! A thread's end of the buffer: it appends events to the chunk that the thread has from the pool.

use std::sync::atomic::Ordering::Relaxed;

use opscope_format::record::Thread;

use super::chunk::Position;
use super::pool::{OpenChunk, Pool};
use crate::record::event::{self, Event, Slots};
use crate::record::single_writer::SingleWriterU64;

pub(crate) struct Producer {
    loan: Option<OpenChunk>,
    position: Position,
    thread: Thread,
}

impl Producer {
    pub(crate) fn new(thread: Thread) -> Self {
        Self { loan: None, position: Position::FIRST, thread }
    }

    /// Appends a short span if this chunk has room for it.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, record: [u64; 2]) -> Option<()> {
        let chunk = &*self.loan.as_ref()?.chunk;
        let at = self.position.words();
        // No iterator is used: if the compiler did not inline it, the call would cost a tenth of the span.
        let [first, second] = chunk.words.get(at..at + 2)? else { return None };
        first.store(record[0], Relaxed);
        second.store(record[1], Relaxed);
        self.position = self.position.after_event(2);
        chunk.publish(self.position);
        Some(())
    }

    /// Appends an event of `first` and then `rest`, if this chunk has room for it.
    #[inline(always)]
    pub(crate) fn try_push_long<const N: usize>(
        &mut self,
        first: [u64; N],
        rest: &[SingleWriterU64],
    ) -> Option<()> {
        let (chunk, words) = (&*self.loan.as_ref()?.chunk, N + rest.len());
        let at = self.position.words();
        let (first_slots, slots) = chunk.words.get(at..at + words)?.split_first_chunk::<N>()?;
        for index in 0..N {
            first_slots[index].store(first[index], Relaxed);
        }
        for index in 0..rest.len() {
            slots[index].store(rest[index].get(), Relaxed);
        }
        self.position = self.position.after_event(words);
        chunk.publish_long(self.position);
        Some(())
    }

    #[inline(always)]
    pub(crate) fn has_room(&self, words: usize) -> bool {
        self.loan.as_ref().is_some_and(|OpenChunk { chunk, .. }| {
            self.position.words() + words <= chunk.words.len()
        })
    }

    pub(crate) fn would_get_none(&self, pool: &Pool) -> bool {
        self.loan.is_none() && pool.is_exhausted()
    }

    /// Trades the chunk for one with room for `words`. Gives false if the policy allows none.
    pub(crate) fn renew(&mut self, pool: &Pool, words: usize) -> bool {
        self.loan = pool.exchange(self.loan.take(), words, self.thread);
        self.position = Position::FIRST;
        self.loan.is_some()
    }

    /// Appends an event that the chunk has room for. `fill` writes it, and gives the words that it took.
    #[inline(always)]
    pub(crate) fn write(&mut self, fill: impl FnOnce(Slots<'_>) -> usize) {
        if let Some(OpenChunk { chunk, .. }) = &self.loan {
            let free = chunk.words.get(self.position.words()..).unwrap_or_default();
            self.position = self.position.after_event(fill(free));
            chunk.publish_long(self.position);
        }
    }

    /// Gives false if the event had to be dropped.
    pub(crate) fn push(&mut self, pool: &Pool, event: &Event<'_>) -> bool {
        let has_room = self.has_room(event.words()) || self.renew(pool, event.words());
        self.write(|slots| event::encode(event, slots));
        has_room
    }

    pub(crate) fn close(&mut self, pool: &Pool) {
        if let Some(loan) = self.loan.take() {
            pool.hand_in(loan);
        }
    }
}
