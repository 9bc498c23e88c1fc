//! The chunk hand-off, checked by loom over every interleaving with few preemptions.

use std::time::Duration;

use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};
use opscope_format::live::layout::Kind;
use opscope_format::record::Thread;

use super::{Pool, Producer, Reader, Word};
use crate::OnFull;
use crate::black_box::BlackBox;
use crate::record::event::{Event, short_span};

/// Stands in for a block, with words that loom can watch.
pub(super) struct Block(Vec<Word>);

impl Block {
    pub(super) fn new(_: Option<&std::sync::Arc<BlackBox>>, _: Kind, words: usize) -> Self {
        Self((0..words).map(|_| Word::new(0)).collect())
    }

    pub(super) fn for_ring(_: Option<&std::sync::Arc<BlackBox>>, words: usize) -> Option<Self> {
        Some(Self::new(None, Kind::Chunk, words))
    }

    pub(super) fn publish(&self, _: Kind) {}
}

impl std::ops::Deref for Block {
    type Target = [Word];

    fn deref(&self) -> &[Word] {
        &self.0
    }
}

impl<F: FnMut(Thread, &Event<'_>)> Reader for F {
    fn take(&mut self, thread: Thread, event: &Event<'_>) {
        self(thread, event);
    }

    fn commit(&mut self) {}
}

/// Producers number their events from 1; the reader drains while they run. No event may be torn,
/// repeated, out of order, or lost without being counted.
fn check(on_full: OnFull, producers: u32, events: u64, records_per_chunk: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if producers == 1 { 3 } else { 2 });
    // A chunk's first event has the long form, and the others the short one.
    let chunk_words = 1 + 2 * records_per_chunk;
    model.check(move || {
        let pool = Arc::new(Pool::with_chunks(2 * chunk_words, chunk_words, on_full));
        pool.wake();
        pool.wait_for_work(Duration::ZERO);
        let produce = |id| {
            let (pool, done) = (Arc::clone(&pool), Arc::new(AtomicBool::new(false)));
            let finished = Arc::clone(&done);
            let thread = loom::thread::spawn(move || {
                let mut producer = Producer::new(Thread { id, name: 0 });
                let dropped = (1..=events).filter(|&n| {
                    producer.try_push(short_span(id, n, 7 * n as u32)).is_none()
                        && !producer.push(&pool, &Event::span(id, n, 8 * n))
                });
                let dropped = dropped.count() as u64;
                finished.store(true, SeqCst);
                pool.wake();
                dropped
            });
            (thread, done)
        };
        let threads: Vec<_> = (0..producers).map(produce).collect();
        let (mut last, mut kept) = ([0; 2], 0);
        let mut drain = || {
            pool.drain(&mut |thread: Thread, event: &Event<'_>| {
                assert_eq!((event.id, event.end), (thread.id, 8 * event.start));
                assert!(
                    std::mem::replace(&mut last[thread.id as usize], event.start) < event.start
                );
                kept += 1;
            });
        };
        // The second drain resumes a chunk that the first has read in part.
        drain();
        drain();
        while on_full == OnFull::Wait && !threads.iter().all(|(_, done)| done.load(SeqCst)) {
            pool.wait_for_work(Duration::MAX);
            drain();
        }
        let dropped: u64 = threads.into_iter().map(|(thread, _)| thread.join().unwrap()).sum();
        drain();
        assert_eq!(kept + dropped + pool.overwritten(), events * u64::from(producers));
        assert!(on_full != OnFull::Wait || kept == events * u64::from(producers));
        assert_eq!(pool.close(), 0);
    });
}

#[test]
fn drop_counts_what_it_loses() {
    check(OnFull::Drop, 1, 6, 2);
    check(OnFull::Drop, 2, 2, 1);
}

#[test]
fn wait_loses_nothing() {
    check(OnFull::Wait, 1, 6, 2);
    check(OnFull::Wait, 2, 2, 1);
}

#[test]
fn ring_never_overwrites_what_is_being_read() {
    check(OnFull::Ring, 1, 7, 2);
    check(OnFull::Ring, 2, 3, 1);
}
