//! The ledger: who owns each block of memory, on every device.
//!
//! It lasts for one recording. Its lock is a leaf: nothing else is locked while it is held, so an
//! allocator may take it wherever it is called.

mod book;
mod device;
mod pools;
mod summary;
pub(crate) mod tags;
mod tally;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use book::{Book, Failure};
pub(crate) use book::{Owner, Source};
pub use device::Device;
pub(crate) use summary::{mxnet_csv, summary};
pub(crate) use tally::{Tallied, Tally};

use crate::catalog::NameId;
use crate::record::Busy;
use crate::{limits, os};
use opscope_format::record::MarkerScope;
use opscope_format::record::{ArgsWriter, Value};

#[derive(Default)]
pub(crate) struct Ledger {
    books: Vec<Book>,
    /// The first few.
    failures: Vec<Failure>,
    failed: u64,
}

static LEDGER: Mutex<Option<Ledger>> = Mutex::new(None);
/// A hint that keeps allocations off the lock when nothing is recorded.
static IS_OPEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set while this thread holds the lock, whose own allocations must not come back to it.
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Locked {
    ledger: MutexGuard<'static, Option<Ledger>>,
    /// Or an allocation under the lock would make a recorder, which takes other locks.
    _busy: Option<Busy>,
}

/// Gives nothing to the thread that holds the lock.
pub(crate) fn lock() -> Option<Locked> {
    (!HOLDS_LOCK.replace(true)).then(|| Locked { _busy: Busy::enter(), ledger: os::lock(&LEDGER) })
}

impl Drop for Locked {
    fn drop(&mut self) {
        HOLDS_LOCK.set(false);
    }
}

impl Locked {
    /// Begins an empty ledger, or ends this one.
    pub(crate) fn set_open(&mut self, open: bool) {
        *self.ledger = open.then(Ledger::default);
        IS_OPEN.store(open, Relaxed);
    }
}

#[inline]
pub(crate) fn is_open() -> bool {
    IS_OPEN.load(Relaxed)
}

fn with_ledger<R>(action: impl FnOnce(&mut Ledger) -> R) -> Option<R> {
    lock()?.ledger.as_mut().map(action)
}

impl Ledger {
    fn book(&mut self, device: Device) -> &mut Book {
        let index = self.books.partition_point(|book| book.device < device);
        if self.books.get(index).is_none_or(|book| book.device != device) {
            self.books.insert(index, Book::new(device));
        }
        &mut self.books[index]
    }
}

/// Changes a device's book for the current owner, and draws what has changed.
///
/// Inside the profiler there is no owner, and nothing can be drawn.
fn change(device: Device, action: impl FnOnce(&mut Book, Option<Owner>)) {
    if !is_open() {
        return;
    }
    let mut busy = Busy::enter();
    let recorder = busy.as_mut().and_then(Busy::recorder);
    let owner = recorder.as_ref().map(|recorder| Owner::new(recorder.path(), tags::current()));
    let clock = recorder.as_ref().map(|recorder| recorder.clock());
    let recorder = recorder.filter(|recorder| recorder.has_trace() && recorder.is_timing());
    let changed = with_ledger(|ledger| {
        let book = ledger.book(device);
        // Read under the lock, so that the values are drawn in their order.
        book.now = clock.map_or(book.now, |clock| clock.now());
        action(book, owner);
        let changed = std::mem::take(&mut book.changed_tags);
        changed[0]?;
        let was_behind = std::mem::replace(&mut book.is_behind, recorder.is_none());
        let all = (was_behind && recorder.is_some()).then(|| book.top_tags());
        Some((book.now, book.live, changed, all))
    });
    if let Some((recorder, (now, live, changed, all))) = recorder.zip(changed.flatten()) {
        recorder.payload.clear();
        match all {
            Some(all) => write_tags(&mut recorder.payload.args, all),
            None => write_tags(&mut recorder.payload.args, changed.into_iter().flatten()),
        }
        recorder.memory_changed(device.name(), now, live);
    }
}

fn write_tags(args: &mut ArgsWriter, tags: impl IntoIterator<Item = (&'static str, u64)>) {
    for (tag, bytes) in tags.into_iter().filter(|&(tag, _)| !tag.is_empty()) {
        args.push(tag, Value::Unsigned(bytes));
    }
}

/// What is live on each device: its name, its bytes, and those of its top-level tags.
pub(crate) fn live_bytes() -> Vec<(NameId, u64, ArgsWriter)> {
    let copy = |book: &Book| (book.device, book.live, book.top_tags());
    let books: Option<Vec<_>> = with_ledger(|ledger| ledger.books.iter().map(copy).collect());
    let describe = |(device, live, tags): (Device, u64, Vec<_>)| {
        let mut args = ArgsWriter::default();
        write_tags(&mut args, tags);
        (device.name(), live, args)
    };
    books.into_iter().flatten().map(describe).collect()
}

/// Enters a block from a driver or from the host's allocator.
pub(crate) fn allocated(device: Device, address: u64, size: u64) {
    if !pools::is_growing(device) {
        change(device, |book, owner| {
            owner
                .into_iter()
                .for_each(|owner| book.insert(address, size, size, Source::Direct, owner))
        });
    }
}

/// Debits a block to its owner, whichever thread frees it.
pub(crate) fn freed(device: Device, address: u64) {
    change(device, |book, owner| book.free(address, owner.is_some()));
}

/// The device that has a block at `address`, among those of the CUDA driver.
#[cfg(feature = "cuda")]
pub(crate) fn driver_device(address: u64) -> Option<Device> {
    let has_it = |book: &&Book| book.device != Device::Host && book.knows(address);
    with_ledger(|ledger| ledger.books.iter().find(has_it).map(|book| book.device))?
}

/// Frees all that begins in a range, which has been unmapped or has lost its context.
#[cfg(feature = "cuda")]
pub(crate) fn freed_range(device: Device, range: std::ops::Range<u64>) {
    let addresses = with_ledger(|ledger| {
        let book = ledger.book(device);
        // A pool may unmap some pages of what it reserved as one block.
        [range.start, range.end].into_iter().for_each(|address| book.backing.split_at(address));
        book.addresses_in(range)
    });
    for address in addresses.into_iter().flatten() {
        change(device, |book, _| book.free(address, false));
    }
}

/// Gives a block a name, and the current tag if there is one. Gives false if there is no block.
pub(crate) fn rename(device: Device, address: u64, name: NameId) -> bool {
    let mut found = false;
    change(device, |book, _| found = book.rename(address, tags::current(), name));
    found
}

/// Notes a request that could not be met. Gives its number in this recording, from 1.
pub(crate) fn failed(device: Device, size: u64) -> Option<u64> {
    let mut busy = Busy::enter()?;
    let recorder = busy.recorder()?;
    let (owner, now) = (Owner::new(recorder.path(), tags::current()), recorder.clock().now());
    let (number, live) = with_ledger(|ledger| {
        let failure = ledger.book(device).failure(size, owner, now);
        let live = failure.live;
        // The last is kept too: of many, it is the one that ends a program.
        ledger.failures.truncate(limits::FAILURES - 1);
        ledger.failures.push(failure);
        ledger.failed += 1;
        (ledger.failed, live)
    })?;
    recorder.payload.clear();
    recorder.payload.args.push("device", Value::Text(&device.to_string()));
    recorder.payload.args.push("requested_bytes", Value::Unsigned(size));
    recorder.payload.args.push("live_bytes", Value::Unsigned(live));
    let name = crate::catalog::Name::plain(device::DOMAIN, "allocation failed");
    recorder.mark(crate::catalog::names::constant(name), MarkerScope::Process);
    Some(number)
}

pub(crate) fn reset_peaks() {
    let mut busy = Busy::enter();
    let now = busy.as_mut().and_then(Busy::recorder).map(|recorder| recorder.clock().now());
    with_ledger(|ledger| {
        ledger.books.iter_mut().for_each(|book| book.set_peak(now.unwrap_or(book.now)))
    });
}

pub(crate) use pools::{pool_allocated, pool_freed, pool_released, pool_reserved, set_growing};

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
}
