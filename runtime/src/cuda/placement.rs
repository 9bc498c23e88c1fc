//! Where the memory of a pool or of a handle really is, and which of a handle's mappings is the one that counts.
//!
//! A callback must not call the driver, so this is learnt from the calls that make pools and handles. Each method marks the
//! thread as [`Busy`], so that the tables' own memory is not counted as the program's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;

use crate::catalog::IdMap;
use crate::ledger::{self, Device};
use crate::os;
use crate::record::Busy;

#[derive(Default)]
pub(super) struct Placements(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    pools: IdMap<u64, Device>,
    handles: IdMap<u64, Physical>,
    /// The handle that is mapped at each address.
    mappings: BTreeMap<u64, u64>,
}

/// The memory behind a handle. It is forgotten once it has no reference and no mapping.
struct Physical {
    /// None if it is counted elsewhere: in the process that exported it, or under the handles that a multicast object binds.
    device: Option<Device>,
    references: u32,
    /// The ledger has it at the first of these.
    addresses: Vec<u64>,
}

impl Placements {
    fn with<R>(&self, action: impl FnOnce(&mut Tables) -> R) -> R {
        let _busy = Busy::enter();
        action(&mut os::lock(&self.0))
    }

    /// With no device, the pool is forgotten.
    pub(super) fn set_pool(&self, pool: u64, device: Option<Device>) {
        self.with(|tables| match device {
            Some(device) => tables.pools.insert(pool, device),
            None => tables.pools.remove(&pool),
        });
    }

    pub(super) fn of_pool(&self, pool: u64) -> Option<Device> {
        self.with(|tables| tables.pools.get(&pool).copied())
    }

    pub(super) fn created(&self, handle: u64, device: Option<Device>) {
        let physical = Physical { device, references: 1, addresses: Vec::new() };
        self.with(|tables| drop(tables.handles.insert(handle, physical)));
    }

    pub(super) fn change_references(&self, handle: u64, by: i32) {
        self.with(|tables| {
            if let Some(physical) = tables.handles.get_mut(&handle) {
                physical.references = physical.references.saturating_add_signed(by);
            }
            tables.forget_if_unused(handle);
        });
    }

    /// A handle from before the recording is taken to be on `threads_device`.
    pub(super) fn mapped(&self, handle: u64, address: u64, size: u64, threads_device: Device) {
        let device = self.with(|tables| {
            let older =
                Physical { device: Some(threads_device), references: 0, addresses: Vec::new() };
            tables.mappings.insert(address, handle);
            let physical = tables.handles.entry(handle).or_insert(older);
            physical.addresses.push(address);
            physical.device.filter(|_| physical.addresses.len() == 1)
        });
        if let Some(device) = device {
            ledger::allocated(device, address, size);
        }
    }

    /// One call may unmap many handles, on several devices.
    pub(super) fn unmapped(&self, range: Range<u64>, likely_device: Device) {
        let busy = Busy::enter();
        let mut devices = BTreeSet::from([likely_device]);
        let mut moves = Vec::new();
        let mut tables = os::lock(&self.0);
        while let Some((&address, &handle)) = tables.mappings.range(range.clone()).next() {
            tables.mappings.remove(&address);
            let Some(physical) = tables.handles.get_mut(&handle) else { continue };
            let counted = physical.addresses.first().copied().filter(|it| range.contains(it));
            physical.addresses.retain(|it| !range.contains(it));
            if let Some((device, from)) = physical.device.zip(counted) {
                devices.insert(device);
                moves.extend(physical.addresses.first().map(|&to| (device, from, to)));
            }
            tables.forget_if_unused(handle);
        }
        drop(tables);
        drop(busy);
        for &(device, from, to) in &moves {
            ledger::moved(device, from, to);
        }
        for &device in &devices {
            ledger::freed_range(device, range.clone());
        }
        let _busy = Busy::enter();
        drop((moves, devices));
    }
}

impl Tables {
    fn forget_if_unused(&mut self, handle: u64) {
        let is_unused = |it: &Physical| it.references == 0 && it.addresses.is_empty();
        if self.handles.get(&handle).is_some_and(is_unused) {
            self.handles.remove(&handle);
        }
    }
}
