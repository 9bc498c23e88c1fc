//! The list of open calls that are on no stack, for reports and for the end of a trace.
//!
//! It is bounded, and keeps the calls that came first, since the oldest are what a hang is found by. A call that finds it
//! full is still timed and counted.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use opscope_format::live::frames::Open;
use slab::Slab;

use crate::{limits, os};

/// Each shard starts with room for this many calls, and takes as many more at a time.
const BATCH: usize = 256;

/// A call's place in its shard.
#[derive(Clone, Copy)]
pub(super) struct Key(u32);

impl Key {
    const UNLISTED: Self = Self(u32::MAX);

    pub(super) fn is_listed(self) -> bool {
        self.0 != Self::UNLISTED.0
    }
}

#[derive(Default)]
pub(crate) struct OpenCalls {
    /// By the thread that began the call.
    shards: [Shard; 16],
    batches_taken: AtomicUsize,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Listed>);

#[derive(Default)]
struct Listed {
    calls: Slab<Open>,
    batches: usize,
    ever_unlisted: u64,
}

impl OpenCalls {
    fn shard(&self, thread: u32) -> os::Guard<'_, Listed> {
        os::lock(&self.shards[thread as usize % self.shards.len()].0)
    }

    /// Lists a call if there is room. `start` is called under the lock, so that a list of what is open at some moment
    /// lacks no call that had begun by then.
    #[inline(always)]
    pub(super) fn insert(
        &self,
        thread: u32,
        mut call: Open,
        start: impl FnOnce() -> u64,
    ) -> (Key, u64) {
        let mut shard = self.shard(thread);
        let start = start();
        if shard.calls.len() == (1 + shard.batches) * BATCH {
            let take = |taken: usize| (taken < limits::LISTED_CALLS / BATCH).then_some(taken + 1);
            if self.batches_taken.fetch_update(Relaxed, Relaxed, take).is_err() {
                shard.ever_unlisted += 1;
                return (Key::UNLISTED, start);
            }
            shard.batches += 1;
        }
        call.start = start;
        (Key(shard.calls.insert(call) as u32), start)
    }

    #[inline(always)]
    pub(super) fn remove(&self, thread: u32, key: Key) {
        if !key.is_listed() {
            return;
        }
        let mut shard = self.shard(thread);
        let call = shard.calls.try_remove(key.0 as usize);
        // A shard keeps no empty batch, so a call is refused only while more than the limit are open.
        if shard.batches > 0 && shard.calls.len() <= shard.batches * BATCH {
            shard.batches -= 1;
            self.batches_taken.fetch_sub(1, Relaxed);
        }
        // The arguments are freed after the lock is released.
        drop(shard);
        drop(call);
    }

    pub(super) fn copy_into(&self, all: &mut Vec<Open>) {
        for shard in &self.shards {
            all.extend(os::lock(&shard.0).calls.iter().map(|(_, open)| open.clone()));
        }
    }

    /// How many calls have found the list full.
    pub(crate) fn ever_unlisted(&self) -> u64 {
        self.shards.iter().map(|shard| os::lock(&shard.0).ever_unlisted).sum()
    }
}
