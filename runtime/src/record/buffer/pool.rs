//! The bounded pool of chunks. Its lock is taken once a chunk, and never held during output.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opscope_format::record::Thread;
use slab::Slab;

use super::chunk::Chunk;
use super::sync::atomic::AtomicBool;
use super::sync::{Arc, Condvar, Mutex, MutexGuard};
use crate::black_box::BlackBox;
use crate::os;
use crate::record::event::{Event, Scratch};
use crate::settings::OnFull;

/// This many full chunks are allowed even past the budget. Otherwise, with more threads than the budget has chunks,
/// the threads would starve each other.
const RESERVE: usize = if cfg!(opscope_loom) { 1 } else { 4 };

/// How many full chunks are read for each commit to a black box. They cannot be reused until that commit.
const CHUNKS_IN_COMMIT: usize = 32;

/// Takes the events out of a pool.
pub(crate) trait Reader {
    fn take(&mut self, thread: Thread, event: &Event<'_>);

    /// Called after the events of each chunk.
    fn end_chunk(&mut self) {}

    /// Writes every event taken so far to the trace file, and records the commit in the black box. It is called
    /// only if there is a black box.
    fn commit(&mut self);
}

pub(crate) struct Pool {
    state: Mutex<State>,
    room: Condvar,
    work: Condvar,
    /// Whether the pool has no chunk to give. It is only a hint, which lets a thread that is dropping events skip
    /// the lock.
    exhausted: AtomicBool,
    on_full: OnFull,
    budget_words: usize,
    chunk_words: usize,
    black_box: Option<std::sync::Arc<BlackBox>>,
}

/// A chunk that a thread is filling.
pub(super) struct OpenChunk {
    pub(super) chunk: Arc<Chunk>,
    /// Its place among the open chunks.
    key: usize,
}

#[derive(Default)]
struct State {
    free: Vec<Arc<Chunk>>,
    /// The chunks that threads are filling.
    open: Slab<Arc<Chunk>>,
    /// The full chunks, oldest first.
    sealed: VecDeque<Arc<Chunk>>,
    /// The number of sealed chunks that the reader has taken.
    being_read: usize,
    /// The events in the chunks being read, which are lost if the reader hangs.
    events_being_read: u64,
    allocated_words: usize,
    overwritten: u64,
    /// How many times a chunk has been given to a thread.
    serial: u64,
    /// Whether the reader has started. Until then, no thread waits for room.
    has_reader: bool,
    /// Whether a wait for room for GPU events has timed out, and they have got no chunk since.
    has_stalled: bool,
    woken: bool,
    closed: bool,
}

impl Pool {
    pub(crate) fn new(
        budget_bytes: usize,
        on_full: OnFull,
        black_box: Option<std::sync::Arc<BlackBox>>,
    ) -> Self {
        let chunk_words = 1 << (budget_bytes / 8 / 256).clamp(512, 4096).ilog2();
        Self { black_box, ..Self::with_chunks(budget_bytes / 8, chunk_words, on_full) }
    }

    pub(super) fn with_chunks(budget_words: usize, chunk_words: usize, on_full: OnFull) -> Self {
        Self {
            state: Mutex::new(State::default()),
            room: Condvar::new(),
            work: Condvar::new(),
            exhausted: AtomicBool::new(false),
            on_full,
            budget_words,
            chunk_words,
            black_box: None,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn on_full(&self) -> OnFull {
        self.on_full
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.exhausted.load(Relaxed)
    }

    /// Events that the ring has overwritten.
    pub(crate) fn overwritten(&self) -> u64 {
        self.lock().overwritten
    }

    pub(super) fn hand_in(&self, loan: OpenChunk) {
        self.seal(&mut self.lock(), loan);
    }

    /// Takes a full chunk, and gives one with room for `words` if the policy allows.
    pub(super) fn exchange(
        &self,
        full: Option<OpenChunk>,
        words: usize,
        thread: Thread,
    ) -> Option<OpenChunk> {
        if full.is_none() && self.is_exhausted() {
            return None;
        }
        let exchange = || self.seal_and_take_chunk(full, words, thread);
        // A signal handler that called `exit` here would leave the pool's lock or the allocator's taken, and the
        // recording could not be finished. A wait for room can be long, so there the program must get its signals.
        if self.on_full == OnFull::Wait { exchange() } else { os::with_signals_deferred(exchange) }
    }

    fn seal_and_take_chunk(
        &self,
        full: Option<OpenChunk>,
        words: usize,
        thread: Thread,
    ) -> Option<OpenChunk> {
        let words = words.max(self.chunk_words);
        let mut state = self.lock();
        if let Some(full) = full {
            self.seal(&mut state, full);
        }
        let chunk = loop {
            if state.closed {
                return None;
            }
            if let Some(chunk) = state.free.pop() {
                if words == self.chunk_words {
                    break chunk;
                }
                state.allocated_words -= chunk.size;
            }
            let starved = state.sealed.len() + state.being_read < RESERVE;
            let cannot_wait = self.on_full == OnFull::Wait && !state.has_reader;
            let may_grow =
                state.allocated_words + words <= self.budget_words || starved || cannot_wait;
            // A ring that has a chunk to overwrite grows only as far as its black box does.
            let is_optional =
                self.on_full == OnFull::Ring && state.sealed.len() + state.being_read > 0;
            let is_at_limit =
                is_optional && self.black_box.as_ref().is_some_and(|it| it.is_ring_at_limit());
            if is_at_limit && words > self.chunk_words {
                // Overwriting would empty the whole ring, and still give no chunk of this size.
                return None;
            }
            if may_grow && !is_at_limit {
                state.allocated_words += words;
                drop(state);
                let chunk = Chunk::new(self.black_box.as_ref(), words, is_optional).map(Arc::new);
                state = self.lock();
                match chunk {
                    Some(chunk) => break chunk,
                    None => state.allocated_words -= words,
                }
                continue;
            }
            if !state.free.is_empty() {
                continue;
            }
            match self.on_full {
                OnFull::Ring => self.overwrite_oldest(&mut state)?,
                // GPU events belong to no thread. Reports and the finish wait for them to be written, so this wait
                // has a time limit.
                OnFull::Wait if thread == Thread::NONE => {
                    if state.has_stalled {
                        return None;
                    }
                    self.wake_locked(&mut state);
                    let waited = self.room.wait_timeout(state, crate::limits::STALL);
                    let (guard, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
                    state = guard;
                    state.has_stalled = outcome.timed_out();
                }
                OnFull::Wait => {
                    self.wake_locked(&mut state);
                    state = self.room.wait(state).unwrap_or_else(PoisonError::into_inner);
                }
                OnFull::Drop => {
                    self.wake_locked(&mut state);
                    self.exhausted.store(true, Relaxed);
                    return None;
                }
            }
        };
        state.has_stalled &= thread != Thread::NONE;
        state.serial += 1;
        chunk.assign(thread, state.serial);
        Some(OpenChunk { key: state.open.insert(Arc::clone(&chunk)), chunk })
    }

    fn seal(&self, state: &mut State, OpenChunk { chunk, key }: OpenChunk) {
        if state.closed {
            return;
        }
        state.open.try_remove(key);
        state.sealed.push_back(chunk);
        // The writer is woken early enough to find the chunks still in the cache.
        let backlog = (self.budget_words / self.chunk_words / 4).min(32);
        if self.on_full != OnFull::Ring && state.sealed.len() >= backlog {
            self.wake_locked(state);
        }
    }

    fn overwrite_oldest(&self, state: &mut State) -> Option<()> {
        // A chunk that the reader holds is skipped. It may hold one that was still open when it began to read.
        let oldest = state.sealed.iter_mut().position(|chunk| Arc::get_mut(chunk).is_some())?;
        let chunk = state.sealed.remove(oldest)?;
        state.overwritten += chunk.unread_events();
        self.black_box.iter().for_each(|it| it.set_overwritten(state.overwritten));
        self.recycle(state, chunk);
        Some(())
    }

    fn recycle(&self, state: &mut State, chunk: Arc<Chunk>) {
        if chunk.size == self.chunk_words && !state.closed {
            state.free.push(chunk);
        } else {
            state.allocated_words -= chunk.size;
        }
    }

    /// Passes `reader` every event published before the call. Only one thread may call this.
    pub(crate) fn drain(&self, reader: &mut impl Reader) {
        let mut state = self.lock();
        let mut sealed = std::mem::take(&mut state.sealed);
        let open: Vec<_> = state.open.iter().map(|(_, chunk)| Arc::clone(chunk)).collect();
        state.being_read = sealed.len();
        state.events_being_read = sealed.iter().map(|chunk| chunk.unread_events()).sum();
        drop(state);
        let mut scratch = Scratch::default();
        let mut read = |chunks: &[Arc<Chunk>]| {
            let commit = self.black_box.as_ref().map_or(0, |it| it.next_commit());
            for chunk in chunks {
                chunk.read(
                    commit,
                    &mut scratch,
                    #[inline(always)]
                    |thread, event| reader.take(thread, event),
                );
                reader.end_chunk();
            }
            self.black_box.iter().for_each(|_| reader.commit());
        };
        let batch_size = if self.black_box.is_some() { CHUNKS_IN_COMMIT } else { 1 };
        while !sealed.is_empty() {
            let batch = Vec::from_iter(sealed.drain(..batch_size.min(sealed.len())));
            let events: u64 = batch.iter().map(|chunk| chunk.unread_events()).sum();
            read(&batch);
            let mut state = self.lock();
            state.events_being_read -= events;
            state.being_read -= batch.len();
            batch.into_iter().for_each(|chunk| self.recycle(&mut state, chunk));
            self.exhausted.store(state.closed, Relaxed);
            drop(state);
            self.room.notify_all();
        }
        read(&open);
    }

    /// Frees the chunks that are not in use, when a trace has ended.
    pub(crate) fn shrink(&self) {
        let mut state = self.lock();
        let free = std::mem::take(&mut state.free);
        state.allocated_words -= free.len() * self.chunk_words;
        drop(state);
    }

    /// Parks the reader until it is woken or `timeout` has passed.
    pub(crate) fn wait_for_work(&self, timeout: Duration) {
        let mut state = self.lock();
        state.has_reader = true;
        if !state.woken {
            state =
                self.work.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0;
        }
        state.woken = false;
    }

    pub(crate) fn wake(&self) {
        self.wake_locked(&mut self.lock());
    }

    fn wake_locked(&self, state: &mut State) {
        if !std::mem::replace(&mut state.woken, true) {
            self.work.notify_one();
        }
    }

    /// Frees the chunks and the waiting threads, and gives the number of events never read.
    pub(crate) fn close(&self) -> u64 {
        let mut state = self.lock();
        state.closed = true;
        self.exhausted.store(true, Relaxed);
        let (sealed, open) = (std::mem::take(&mut state.sealed), std::mem::take(&mut state.open));
        state.free = Vec::new();
        self.room.notify_all();
        let unread = sealed.into_iter().chain(open.into_iter().map(|(_, chunk)| chunk));
        state.events_being_read + unread.map(|chunk| chunk.unread_events()).sum::<u64>()
    }
}
