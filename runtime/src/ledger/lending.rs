//! Lets threads allocate and free on the host without the ledger's lock, with the peak still exact.
//!
//! While the total stays below the peak, the order of different threads' changes does not matter. So the host's
//! `DeviceLedger` *lends* a shard: it moves the shard to a slot that has a lock of its own. It also grants the
//! shard an *allowance*, a part of the room between the total and the peak. The allowances never add up to more
//! than that room, so no allocation in a lent shard can make a new peak.
//!
//! The `DeviceLedger` *settles* before an allocation that might make a new peak, and before anything reads a total:
//! it takes every shard back, and applies the shards' changes. Only the holder of the ledger's lock can lend, so
//! the figures then stay exact until that lock is released.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::device_ledger::DeviceLedger;
use super::holders::Owner;
use super::shard::{SHARDS, Shard, shard_index};
use crate::os;

/// How many changes must pass without needing the exact total before shards are lent again. This spreads the cost
/// of taking them back, and keeps them from being lent while the peak is rising.
const CHANGES_BEFORE_LENDING: u32 = 32;
/// The largest allowance that a shard is granted, so that some room is left for the other shards.
const MOST_GRANTED: u64 = 1 << 20;

/// Where a shard is while it is lent. Its lock comes after the ledger's.
#[repr(align(128))]
pub(super) struct Slot {
    shard: Mutex<Option<Box<Shard>>>,
    /// Only a hint that saves locking an empty slot, so it is relaxed. A thread that reads a stale value finds the
    /// slot empty, or takes the ledger's lock, which is always correct.
    is_filled: AtomicBool,
}

pub(super) type Slots = [Slot; SHARDS];

/// The slots for the host's shards.
pub(super) static HOST_SLOTS: Slots = [const { Slot::new() }; SHARDS];

impl Slot {
    const fn new() -> Self {
        Self { shard: Mutex::new(None), is_filled: AtomicBool::new(false) }
    }

    #[inline]
    pub(super) fn seems_filled(&self) -> bool {
        self.is_filled.load(Relaxed)
    }

    #[inline]
    pub(super) fn lock(&self) -> os::Guard<'_, Option<Box<Shard>>> {
        os::lock(&self.shard)
    }

    #[cfg(test)]
    pub(super) fn is_locked(&self) -> bool {
        self.shard.try_lock().is_err()
    }

    fn replace(&self, shard: Option<Box<Shard>>) -> Option<Box<Shard>> {
        let mut place = self.lock();
        self.is_filled.store(shard.is_some(), Relaxed);
        std::mem::replace(&mut place, shard)
    }
}

/// A device's shards, and its account of those that are lent.
pub(super) struct Shards {
    slots: &'static Slots,
    /// The shards that are not lent. An entry is `None` if its shard is lent, or has never been used.
    in_book: Box<[Option<Box<Shard>>; SHARDS]>,
    lent: Vec<usize>,
    /// The sum of what the lent shards were granted. The true total is at most `DeviceLedger::live` plus this.
    granted: u64,
    changes_since_settled: u32,
}

impl Shards {
    pub(super) fn new(slots: &'static Slots) -> Self {
        let in_book = Box::new([const { None }; SHARDS]);
        Self { slots, in_book, lent: Vec::new(), granted: 0, changes_since_settled: 0 }
    }
}

impl DeviceLedger {
    /// The shard for an address, taken back if it was lent. Only the host has shards.
    #[inline]
    pub(super) fn shard(&mut self, address: u64) -> Option<&mut Shard> {
        let (shards, index) = (self.shards.as_ref()?, shard_index(address));
        if shards.in_book[index].is_none() {
            self.take_back(index);
        }
        Some(self.shards.as_mut()?.in_book[index].get_or_insert_default())
    }

    /// Takes every shard back, which makes all of this device's figures exact.
    #[inline]
    pub(super) fn settle(&mut self) {
        while let Some(&index) = self.shards.as_ref().and_then(|shards| shards.lent.last()) {
            self.take_back(index);
        }
        self.shards.iter_mut().for_each(|shards| shards.changes_since_settled = 0);
    }

    /// The bytes that can be allocated with no new peak, for the device or for a tally, whatever
    /// the lent shards do.
    #[inline]
    pub(super) fn spare_bytes(&self) -> u64 {
        let granted = self.shards.as_ref().map_or(0, |shards| shards.granted);
        self.tallies.lowest_peak().min(self.peak).saturating_sub(self.live + granted)
    }

    /// Counts a change at `address`, and lends its shard if `CHANGES_BEFORE_LENDING` have passed since the last
    /// `settle`.
    pub(super) fn lend_if_quiet(&mut self, address: u64, owner: Option<Owner>) {
        let granted = (self.spare_bytes() / 2).min(MOST_GRANTED);
        let Some(shards) = &mut self.shards else { return };
        if shards.changes_since_settled < CHANGES_BEFORE_LENDING {
            shards.changes_since_settled += 1;
            return;
        }
        let index = shard_index(address);
        let Some(mut shard) = shards.in_book[index].take() else { return };
        if let Some(owner) = owner {
            shard.remember_holding(owner, self.holders.index_of(owner));
        }
        let loan = &mut shard.loan;
        (loan.granted, loan.allowance, loan.peak_number) = (granted, granted, self.peak_number);
        shards.granted += granted;
        shards.lent.push(index);
        shards.slots[index].replace(Some(shard));
    }

    /// Takes a shard back from its slot, and applies its changes. It does nothing if the shard is not lent.
    fn take_back(&mut self, index: usize) {
        let Some(shards) = &mut self.shards else { return };
        let Some(position) = shards.lent.iter().rposition(|&lent| lent == index) else { return };
        shards.lent.swap_remove(position);
        let Some(shard) = shards.slots[index].replace(None) else { return };
        let loan = &mut shards.in_book[index].insert(shard).loan;
        shards.granted -= loan.granted;
        self.live = self.live + loan.granted - loan.allowance;
        self.frees += std::mem::take(&mut loan.frees);
        for (holding, change) in loan.changes.drain() {
            self.holders.apply(holding, change, self.peak_number);
            self.tallies.count(change.allocations, change.allocated);
            self.has_undrawn_tags = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{NameId, PathId};
    use crate::ledger::shard::REGION_BYTES;
    use crate::ledger::{Device, Source};
    use crate::limits;

    const FIRST: u64 = REGION_BYTES;
    const SECOND: u64 = 2 * REGION_BYTES;

    fn owner(number: u32) -> Owner {
        Owner { name: NameId(number), ..Owner::new(PathId::TOO_MANY, NameId::NONE) }
    }

    /// An empty `DeviceLedger` with a peak of 1,000 bytes, which has granted 500 to `FIRST`'s shard and 250 to
    /// `SECOND`'s.
    fn book_with_two_loans() -> (DeviceLedger, &'static Slots) {
        let slots = Box::leak(Box::new([const { Slot::new() }; SHARDS]));
        let mut book = DeviceLedger::new(Device::Host, Some(Shards::new(slots)));
        book.insert(FIRST, 1000, 1000, Source::Direct, owner(0));
        book.free(FIRST, true);
        book.free(SECOND, false);
        (0..=CHANGES_BEFORE_LENDING).for_each(|_| book.lend_if_quiet(FIRST, Some(owner(0))));
        book.lend_if_quiet(SECOND, Some(owner(1)));
        (book, slots)
    }

    fn on_loan<R>(slots: &Slots, address: u64, action: impl FnOnce(&mut Shard) -> R) -> R {
        action(slots[shard_index(address)].lock().as_mut().expect("the shard is lent"))
    }

    #[test]
    fn a_lent_shard_works_within_its_allowance_and_a_new_peak_takes_all_back() {
        let (mut book, slots) = book_with_two_loans();
        on_loan(slots, FIRST, |shard| {
            assert!(!shard.allocate_on_loan(FIRST, 501, owner(0)));
            assert!(shard.allocate_on_loan(FIRST, 500, owner(0)));
            assert!(shard.free_on_loan(FIRST) && !shard.free_on_loan(FIRST));
            assert!(shard.allocate_on_loan(FIRST, 400, owner(0)));
        });
        assert!(on_loan(slots, SECOND, |shard| shard.allocate_on_loan(SECOND, 250, owner(1))));
        book.insert(1 << 40, 351, 351, Source::Direct, owner(2));
        assert!(slots.iter().all(|slot| slot.lock().is_none() && !slot.seems_filled()));
        book.confirm_peak();
        let at_peak = book.holders.holdings.iter().map(|it| it.at_peak(book.peak_number));
        assert_eq!(Vec::from_iter(at_peak), [400, 250, 351]);
        assert_eq!((book.live, book.peak, book.frees), (1001, 1001, 2));
    }

    #[test]
    fn allowances_stay_under_the_peak_of_an_open_tally() {
        let (mut book, slots) = book_with_two_loans();
        book.begin_tally(7);
        book.insert(FIRST, 100, 100, Source::Direct, owner(0));
        book.free(FIRST, true);
        (0..=CHANGES_BEFORE_LENDING).for_each(|_| book.lend_if_quiet(FIRST, Some(owner(0))));
        on_loan(slots, FIRST, |shard| {
            assert!(!shard.allocate_on_loan(FIRST, 101, owner(0)));
            assert!(shard.allocate_on_loan(FIRST, 50, owner(0)));
        });
        book.insert(SECOND, 60, 60, Source::Direct, owner(0));
        book.confirm_peak();
        assert_eq!((book.tallies.lowest_peak(), book.peak), (110, 1000));
    }

    #[test]
    fn a_lent_shard_keeps_changes_for_a_bounded_number_of_holders() {
        let (mut book, slots) = book_with_two_loans();
        let addresses = FIRST..FIRST + 2 * limits::HOLDERS_IN_SHARD as u64;
        for address in addresses.clone() {
            book.insert(address, 1, 1, Source::Direct, owner(address as u32));
        }
        (0..=CHANGES_BEFORE_LENDING).for_each(|_| book.lend_if_quiet(FIRST, None));
        let freed =
            on_loan(slots, FIRST, |shard| addresses.filter(|&it| shard.free_on_loan(it)).count());
        book.settle();
        assert_eq!((freed, book.live as usize), (limits::HOLDERS_IN_SHARD, freed));
    }
}
