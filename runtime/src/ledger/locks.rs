//! The ledger's lock and those of the lent shards, made safe to take inside an allocator.
//!
//! The ledger's lock comes before a slot's. No other lock is taken while either is held.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Ledger;
use super::lending::{HOST_SLOTS, Slot};
use super::shard::{Shard, shard_index};
use crate::os;
use crate::record::Busy;

/// Aligned so that taking the lock does not evict statics that every allocation reads.
#[repr(align(128))]
struct LedgerLock(Mutex<Option<Ledger>>);

static LEDGER: LedgerLock = LedgerLock(Mutex::new(None));
/// A hint that keeps allocations off the locks when nothing is recorded.
static IS_OPEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// It has no destructor, so it can be read while the thread ends.
    static IS_IN_LEDGER: Cell<bool> = const { Cell::new(false) };
}

/// Marks a thread that holds the ledger's lock or a slot's, so that the ledger's own allocations and frees do not
/// enter the ledger again.
struct InLedger {
    /// Without this, an allocation under the lock could make the thread's recorder, which takes other locks.
    _busy: Option<Busy>,
}

impl InLedger {
    #[inline]
    fn enter() -> Option<Self> {
        (!IS_IN_LEDGER.replace(true)).then(|| Self { _busy: Busy::enter() })
    }
}

impl Drop for InLedger {
    #[inline]
    fn drop(&mut self) {
        IS_IN_LEDGER.set(false);
    }
}

pub(crate) struct Locked {
    ledger: os::Guard<'static, Option<Ledger>>,
    _in_ledger: InLedger,
}

/// Locks the ledger. Returns `None` if this thread already holds the ledger's lock or a slot's.
#[inline]
pub(crate) fn lock() -> Option<Locked> {
    InLedger::enter().map(|_in_ledger| Locked { ledger: os::lock(&LEDGER.0), _in_ledger })
}

impl Locked {
    /// Begins an empty ledger, or ends this one.
    pub(crate) fn set_open(&mut self, open: bool) {
        // The slots outlive the ledger, and must be empty for the next one.
        self.ledger.iter_mut().for_each(Ledger::settle);
        *self.ledger = open.then(Ledger::default);
        IS_OPEN.store(open, Relaxed);
    }
}

/// All of the ledger's locks, held across a fork.
pub(crate) struct LockedForFork {
    /// Every slot is locked, even an empty one: a thread that has read a stale `is_filled` locks it for a moment.
    slots: Vec<os::Guard<'static, Option<Box<Shard>>>>,
    ledger: Locked,
}

pub(crate) fn lock_for_fork() -> Option<LockedForFork> {
    lock()
        .map(|ledger| LockedForFork { slots: HOST_SLOTS.iter().map(Slot::lock).collect(), ledger })
}

impl LockedForFork {
    /// Ends the ledger, which is the parent's.
    pub(crate) fn close_in_child(mut self) {
        self.slots.clear();
        self.ledger.set_open(false);
    }
}

#[inline]
pub(crate) fn is_open() -> bool {
    IS_OPEN.load(Relaxed)
}

#[inline]
pub(super) fn with_ledger<R>(action: impl FnOnce(&mut Ledger) -> R) -> Option<R> {
    lock()?.ledger.as_mut().map(action)
}

/// Tries a change on the host's shard for an address. Gives false if the shard is not lent, or if
/// `change` gives false.
#[inline]
pub(super) fn try_on_loan(address: u64, change: impl FnOnce(&mut Shard) -> bool) -> bool {
    let slot = &HOST_SLOTS[shard_index(address)];
    slot.seems_filled()
        && InLedger::enter()
            .is_some_and(|_in_ledger| slot.lock().as_deref_mut().is_some_and(change))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_under_the_lock_reaches_neither_it_nor_a_recorder() {
        let locked = lock();
        assert!(locked.is_some() && lock().is_none() && Busy::enter().is_none());
        drop(locked);
        assert!(Busy::enter().is_some());
    }

    #[test]
    fn a_fork_holds_the_lock_of_every_slot() {
        let _locked = lock_for_fork().unwrap();
        assert!(lock().is_none() && HOST_SLOTS.iter().all(Slot::is_locked));
    }
}
