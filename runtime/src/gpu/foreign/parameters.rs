//! Allocations and frees, read from the parameters of the driver's calls.

use super::Context;
use crate::gpu::Watch;
use crate::gpu::calls::Call;
use crate::ledger::{self, Device};

/// `CUDA_ARRAY_DESCRIPTOR`, with one extent after the width, and `CUDA_ARRAY3D_DESCRIPTOR`, with two.
#[repr(C)]
pub(in crate::gpu) struct Array<const MORE: usize> {
    width: usize,
    more_extents: [usize; MORE],
    pub(in crate::gpu) format: u32,
    pub(in crate::gpu) channels: u32,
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

/// Enters an allocation or a free in the ledger. `parameters` must be those of `call`, each of which takes one word
/// here. If the call `succeeded`, its outputs must be set; if not, it must have run out of memory.
pub(super) unsafe fn enter_in_ledger(
    watch: &Watch,
    call: Call,
    parameters: *const usize,
    context: Context,
    ordinal: u16,
    succeeded: bool,
) {
    let device = if call == Call::AllocatePinned { Device::Pinned } else { Device::Cuda(ordinal) };
    // SAFETY: by the caller's promise. Each arm reads only the words that its call has, and follows
    // only its inputs, or its outputs after success.
    let (address, size) = unsafe {
        let word = |index: usize| *parameters.add(index) as u64;
        let pointer = |index: usize| *parameters.add(index).cast::<*const u64>();
        let output = |index: usize| pointer(index).as_ref().filter(|_| succeeded).copied();
        let array_3d = || pointer(1).cast::<Array<2>>().as_ref();
        let size = match call {
            Call::Free if word(0) == 0 => return,
            Call::Free => {
                watch.owned.forget(word(0));
                return ledger::freed(ledger::driver_device(word(0)).unwrap_or(device), word(0));
            }
            Call::Unmap => {
                let device = ledger::driver_device(word(0)).unwrap_or(device);
                return ledger::freed_range(device, word(0)..word(0).saturating_add(word(1)));
            }
            Call::CreatePhysical if succeeded => return,
            Call::AllocatePitched => output(1).unwrap_or(word(2)).saturating_mul(word(3)),
            Call::CreateArray => {
                pointer(1).cast::<Array<1>>().as_ref().map_or(0, |array| array.size(1))
            }
            Call::CreateArray3d => array_3d().map_or(0, |array| array.size(1)),
            Call::CreateMipmaps => {
                array_3d().map_or(0, |array| array.size(*parameters.add(2).cast::<u32>()))
            }
            _ => word(1),
        };
        (if call == Call::Map { succeeded.then(|| word(0)) } else { output(0) }, size)
    };
    let Some(address) = address else {
        ledger::failed(device, size);
        return;
    };
    ledger::allocated(device, address, size);
    let extent = match call {
        Call::AllocateOrdered | Call::Map => return,
        // An array is known by a handle, not by an address, so the range to free later covers only the handle.
        Call::CreateArray | Call::CreateArray3d | Call::CreateMipmaps => 1,
        _ => size,
    };
    watch.owned.note(context, device, address, extent);
}
