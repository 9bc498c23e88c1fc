//! The ledger: who owns each block of memory, on every device.
//!
//! The ledger lasts for one recording, and has a `DeviceLedger` for each device, all behind one lock. Most of the
//! host's allocations and frees do not take that lock: `lending` explains how.

mod device;
mod device_ledger;
mod holders;
pub(crate) mod installed;
mod lending;
mod locks;
mod pools;
mod reallocation;
mod shard;
mod summary;
pub(crate) mod tags;
mod tally;

pub(crate) use device_ledger::Source;
use device_ledger::{DeviceLedger, Failure};
pub(crate) use holders::Owner;
use holders::TagBytes;
use lending::{HOST_SLOTS, Shards};
pub(crate) use locks::{LockedForFork, is_open, lock, lock_for_fork};
use locks::{try_on_loan, with_ledger};
pub(crate) use pools::{pool_allocated, pool_freed, pool_released, pool_reserved, set_growing};
pub(crate) use reallocation::Reallocation;
use shard::{REGION_BYTES, Shard};
pub(crate) use summary::{mxnet_csv, summary};
pub(crate) use tally::{Tallied, Tally};

use crate::catalog::NameId;
pub(crate) use crate::device::Device;
use crate::limits;
use crate::record::Busy;
use crate::record::mode::{Epoch, Mode};
use opscope_format::record::MarkerScope;
use opscope_format::record::{ArgsWriter, Value};

#[derive(Default)]
pub(crate) struct Ledger {
    books: Vec<DeviceLedger>,
    /// The first few failed allocations, and the latest.
    failures: Vec<Failure>,
    failed: u64,
}

impl Ledger {
    #[inline]
    fn book(&mut self, device: Device) -> &mut DeviceLedger {
        let index = self.books.iter().position(|book| book.device == device);
        let index = index.unwrap_or_else(|| self.add_book(device));
        &mut self.books[index]
    }

    #[cold]
    fn add_book(&mut self, device: Device) -> usize {
        let index = self.books.partition_point(|book| book.device < device);
        let shards = (device == Device::Host).then(|| Shards::new(&HOST_SLOTS));
        self.books.insert(index, DeviceLedger::new(device, shards));
        index
    }

    fn settle(&mut self) {
        for book in &mut self.books {
            book.settle();
            book.confirm_peak();
        }
    }
}

/// Who makes a change to the ledger.
#[derive(Clone, Copy)]
struct Caller {
    /// `None` for the profiler's own allocations and frees, which have no owner.
    owner: Option<Owner>,
    /// The recording that the owner's path belongs to.
    epoch: Option<Epoch>,
    /// Whether the change is written to the trace, which needs the exact total.
    draws: bool,
}

/// Changes a device's ledger for the current owner, and writes the new total to the trace if there is one.
fn change(device: Device, action: impl FnOnce(&mut DeviceLedger, Option<Owner>)) {
    change_unless(|_| false, device, |book, caller| action(book, caller.current_owner()));
}

/// As [`change`], unless `is_done` has dealt with it without the ledger's lock.
#[inline]
fn change_unless(
    is_done: impl FnOnce(Caller) -> bool,
    device: Device,
    action: impl FnOnce(&mut DeviceLedger, Caller),
) {
    if !is_open() {
        return;
    }
    let mut busy = Busy::enter();
    let mut recorder = busy.as_mut().and_then(Busy::recorder);
    let caller = Caller {
        owner: recorder.as_ref().map(|recorder| Owner::new(recorder.path(), tags::current())),
        epoch: recorder.as_ref().map(|recorder| recorder.epoch()),
        draws: recorder.as_ref().is_some_and(|it| it.has_trace() && it.is_timing()),
    };
    if is_done(caller) {
        return;
    }
    let sample = with_ledger(|ledger| {
        let book = ledger.book(device);
        if caller.draws {
            book.settle();
        }
        let highest = book.live.max(book.peak);
        action(book, caller);
        let changed_tags = std::mem::take(&mut book.changed_tags);
        changed_tags[0]?;
        let had_undrawn_tags = std::mem::replace(&mut book.has_undrawn_tags, !caller.draws);
        let has_risen = book.live > highest;
        let recorder = recorder.as_mut().filter(|_| caller.draws || has_risen)?;
        // The clock is read under the lock, so that the totals have their times in the right order.
        let now = recorder.clock().now();
        if has_risen {
            book.rise_time = now;
        }
        caller.draws.then(|| {
            recorder.payload.clear();
            let args = &mut recorder.payload.args;
            if had_undrawn_tags {
                write_tags(args, book.holders.top_tags());
            } else {
                let changed = changed_tags.into_iter().flatten();
                write_tags(args, changed.map(|tag| book.holders.top_tag(tag)));
            }
            (now, book.live)
        })
    });
    if let Some((recorder, (now, live))) = recorder.zip(sample.flatten()) {
        recorder.memory_changed(device.name(), now, live);
    }
}

impl Caller {
    /// The owner, unless its recording has ended. Call this under the ledger's lock or a slot's: a thread may have
    /// been delayed on its way there until the next recording, in which its path's id means another path.
    #[inline]
    fn current_owner(self) -> Option<Owner> {
        self.owner.filter(|_| self.epoch == Mode::now().epoch())
    }

    /// Tries a change on a lent shard. That is possible only on the host, and only if the change is not written to
    /// the trace.
    #[inline]
    fn try_on_loan(
        self,
        device: Device,
        address: u64,
        change: impl FnOnce(&mut Shard) -> bool,
    ) -> bool {
        device == Device::Host && !self.draws && try_on_loan(address, change)
    }
}

#[inline]
fn write_tags(args: &mut ArgsWriter, tags: impl IntoIterator<Item = TagBytes>) {
    for (tag, bytes) in tags.into_iter().filter(|&(tag, _)| !tag.is_empty()) {
        args.push(tag, Value::Unsigned(bytes));
    }
}

/// What is live on each device: its name, its bytes, and those of its top-level tags.
pub(crate) fn live_bytes() -> Vec<(NameId, u64, ArgsWriter)> {
    let copy = |book: &DeviceLedger| (book.device, book.live, book.holders.top_tags());
    let books: Option<Vec<_>> = with_ledger(|ledger| {
        ledger.settle();
        ledger.books.iter().map(copy).collect()
    });
    let describe = |(device, live, tags): (Device, u64, Vec<_>)| {
        let mut args = ArgsWriter::default();
        write_tags(&mut args, tags);
        (device.name(), live, args)
    };
    books.into_iter().flatten().map(describe).collect()
}

/// Enters a block from a driver or from the host's allocator.
pub(crate) fn allocated(device: Device, address: u64, size: u64) {
    if pools::is_growing(device) {
        return;
    }
    let is_small = (1..REGION_BYTES).contains(&size);
    let is_done = |caller: Caller| {
        // The profiler's own blocks have no owner, and stay out of the ledger.
        let allocate = |shard: &mut Shard| {
            caller.current_owner().is_none_or(|owner| shard.allocate_on_loan(address, size, owner))
        };
        caller.owner.is_none() || is_small && caller.try_on_loan(device, address, allocate)
    };
    change_unless(is_done, device, |book, caller| {
        let Some(owner) = caller.current_owner() else { return };
        book.insert(address, size, size, Source::Direct, owner);
        if is_small && !caller.draws {
            book.lend_if_quiet(address, Some(owner));
        }
    });
}

/// Debits a block to its owner, whichever thread frees it.
pub(crate) fn freed(device: Device, address: u64) {
    let is_done =
        |caller: Caller| caller.try_on_loan(device, address, |shard| shard.free_on_loan(address));
    change_unless(is_done, device, |book, caller| {
        let was_in_shard = book.free(address, caller.owner.is_some());
        if was_in_shard && !caller.draws {
            book.lend_if_quiet(address, None);
        }
    });
}

/// The device that has a block at `address`, among those of the CUDA driver.
#[cfg(feature = "cuda")]
pub(crate) fn driver_device(address: u64) -> Option<Device> {
    let has_it = |book: &&DeviceLedger| {
        matches!(book.device, Device::Cuda(_) | Device::Pinned) && book.knows(address)
    };
    with_ledger(|ledger| ledger.books.iter().find(has_it).map(|book| book.device))?
}

/// Gives a block from the driver another address, at which the same memory is mapped.
#[cfg(feature = "cuda")]
pub(crate) fn moved(device: Device, from: u64, to: u64) {
    change(device, |book, _| {
        if let Some(block) = book.block_at(from).filter(|block| block.source == Source::Direct) {
            book.replace(from, to, block);
        }
    });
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
        change(device, |book, _| _ = book.free(address, false));
    }
}

/// Whether a block begins at `address`. On a GPU, only one that a pool has handed out counts.
pub(crate) fn has_block(device: Device, address: u64) -> bool {
    let block = with_ledger(|ledger| ledger.book(device).block_at(address)).flatten();
    block.is_some_and(|block| device == Device::Host || block.source != Source::Direct)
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
        // The latest failure is always kept, since it is the one that ends a program.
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
        ledger.settle();
        for book in &mut ledger.books {
            book.set_peak();
            book.peak_time = now.unwrap_or(book.peak_time);
        }
    });
}
