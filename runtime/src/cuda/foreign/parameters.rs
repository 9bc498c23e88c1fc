//! Allocations and frees, read from the parameters of the driver's calls.

use super::Context;
use crate::cuda::Watch;
use crate::cuda::calls::Call;
use crate::ledger::{self, Device};

/// `CUDA_ARRAY_DESCRIPTOR`, with one extent after the width, and `CUDA_ARRAY3D_DESCRIPTOR`, with two.
#[repr(C)]
pub(in crate::cuda) struct Array<const MORE: usize> {
    width: usize,
    more_extents: [usize; MORE],
    pub(in crate::cuda) format: u32,
    pub(in crate::cuda) channels: u32,
}

impl<const MORE: usize> Array<MORE> {
    /// The array's bytes, without the driver's padding. Compressed and planar formats count one byte for each
    /// channel.
    fn size(&self, levels: u32) -> u64 {
        let channel_bytes = match self.format {
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => 1,
        };
        let extents = || [self.width].into_iter().chain(self.more_extents);
        let level = |level: u32| {
            extents()
                .fold(1_u64, |size, extent| size.saturating_mul(((extent as u64) >> level).max(1)))
        };
        let elements = (0..levels.clamp(1, 32)).map(level).fold(0, u64::saturating_add);
        elements.saturating_mul(channel_bytes * u64::from(self.channels))
    }
}

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::cuda) struct Location {
    kind: u32,
    pub(in crate::cuda) id: u32,
}

/// The start of a `CUmemAllocationProp`, and of a `CUmemPoolProps`.
#[repr(C)]
pub(in crate::cuda) struct Properties {
    kind: u32,
    handle_types: u32,
    pub(in crate::cuda) location: Location,
}

impl Location {
    pub(in crate::cuda) const DEVICE: u32 = 1;
    pub(in crate::cuda) const HOST: u32 = 2;
    pub(in crate::cuda) const THIS_THREADS_NODE: u32 = 4;
    /// A part of a device, whose ordinal is the first byte of the id.
    pub(in crate::cuda) const LOCALITY_DOMAIN: u32 = 6;

    fn device(self) -> Option<Device> {
        match self.kind {
            Self::DEVICE => self.id.try_into().ok().map(Device::Cuda),
            Self::LOCALITY_DOMAIN => Some(Device::Cuda(self.id.to_ne_bytes()[0].into())),
            Self::HOST..=Self::THIS_THREADS_NODE => Some(Device::Pinned),
            _ => None,
        }
    }
}

/// Those of a call that is for memory. Each takes one word.
pub(super) struct Parameters {
    call: Call,
    words: *const usize,
    succeeded: bool,
}

impl Parameters {
    pub(super) fn new(call: Call, words: *const usize, succeeded: bool) -> Self {
        Self { call, words, succeeded }
    }

    /// The call must have that parameter, and its type must be `T`.
    unsafe fn get<T: Copy>(&self, index: usize) -> T {
        // SAFETY: by the caller's promise.
        unsafe { *self.words.add(index).cast() }
    }

    /// That parameter must be null, or point to a `T`.
    unsafe fn input<T>(&self, index: usize) -> Option<&T> {
        // SAFETY: by the caller's promise.
        unsafe { self.get::<*const T>(index).as_ref() }
    }

    /// That parameter must be the place for an address, a handle or a size.
    unsafe fn output(&self, index: usize) -> Option<u64> {
        // SAFETY: by the caller's promise. The driver has set the outputs of a call that has succeeded.
        self.succeeded.then(|| unsafe { self.input(index) }.copied())?
    }

    /// The words must be the call's. If it has succeeded, its outputs must be set; if not, it must have run out of memory.
    pub(super) unsafe fn enter_in_ledger(&self, watch: &Watch, context: Context, ordinal: u16) {
        let threads_device = Device::Cuda(ordinal);
        let placements = &watch.placements;
        // SAFETY: by the caller's promise. Each arm reads only the parameters that its call has.
        unsafe {
            let set_pool = |device| self.output(0).map(|pool| placements.set_pool(pool, device));
            let located = |index| self.input::<Properties>(index)?.location.device();
            match self.call {
                Call::Free if self.get::<u64>(0) == 0 => {}
                Call::Free => {
                    let address = self.get(0);
                    watch.owned.forget(address);
                    ledger::freed(
                        ledger::driver_device(address).unwrap_or(threads_device),
                        address,
                    );
                }
                Call::CreatePool => _ = set_pool(located(1)),
                Call::GetDevicesPool => {
                    _ = set_pool(self.get::<i32>(1).try_into().ok().map(Device::Cuda))
                }
                Call::GetLocationsPool => {
                    _ = set_pool(self.input::<Location>(1).and_then(|it| it.device()))
                }
                Call::DestroyPool => placements.set_pool(self.get(0), None),
                Call::CreatePhysical => {
                    let device = located(2).unwrap_or(threads_device);
                    match self.output(0) {
                        Some(handle) => placements.created(handle, Some(device)),
                        None => _ = ledger::failed(device, self.get(1)),
                    }
                }
                Call::CreateAlias => {
                    _ = self.output(0).map(|handle| placements.created(handle, None))
                }
                Call::RetainHandle => {
                    _ = self.output(0).map(|it| placements.change_references(it, 1))
                }
                Call::ReleaseHandle => placements.change_references(self.get(0), -1),
                Call::Map if self.succeeded => {
                    placements.mapped(self.get(3), self.get(0), self.get(1), threads_device);
                }
                Call::Map => _ = ledger::failed(threads_device, self.get(1)),
                Call::Unmap => {
                    let start: u64 = self.get(0);
                    let likely = ledger::driver_device(start).unwrap_or(threads_device);
                    placements.unmapped(start..start.saturating_add(self.get(1)), likely);
                }
                _ => self.enter_allocation(watch, context, threads_device),
            }
        }
    }

    /// As [`Self::enter_in_ledger`], for a call whose first parameter is the place for its result.
    unsafe fn enter_allocation(&self, watch: &Watch, context: Context, threads_device: Device) {
        // SAFETY: by the caller's promise. Each arm reads only the parameters that its call has.
        let (device, size, address) = unsafe {
            let of_stream =
                |index| watch.device_of_stream(self.get(index), context).map(Device::Cuda);
            let device = match self.call {
                Call::AllocatePinned => Some(Device::Pinned),
                Call::AllocateOrdered => of_stream(2),
                Call::AllocateFromPool => {
                    watch.placements.of_pool(self.get(2)).or_else(|| of_stream(3))
                }
                _ => None,
            };
            let array_3d = |levels| self.input::<Array<2>>(1).map_or(0, |array| array.size(levels));
            let size = match self.call {
                Call::AllocatePitched => {
                    self.output(1).unwrap_or(self.get(2)).saturating_mul(self.get(3))
                }
                Call::CreateArray => self.input::<Array<1>>(1).map_or(0, |array| array.size(1)),
                Call::CreateArray3d => array_3d(1),
                Call::CreateMipmaps => array_3d(self.get(2)),
                _ => self.get(1),
            };
            (device.unwrap_or(threads_device), size, self.output(0))
        };
        let Some(address) = address else {
            ledger::failed(device, size);
            return;
        };
        ledger::allocated(device, address, size);
        let extent = match self.call {
            Call::AllocateOrdered | Call::AllocateFromPool => return,
            // An array is known by a handle, not by an address, so the range to free later covers only the handle.
            Call::CreateArray | Call::CreateArray3d | Call::CreateMipmaps => 1,
            _ => size,
        };
        watch.owned.note(context, device, address, extent);
    }
}
