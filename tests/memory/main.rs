//! The ledger, fed by the host's allocator and by pools.

mod host;
mod pools;
mod property;
#[cfg(all(target_os = "linux", not(opscope_portable)))]
mod resident;
mod threads;

use opscope::memory::{self, Device, TrackingAllocator};
use opscope::report::{DeviceMemory, Holder};

/// Above what the test harness allocates on other threads.
const THRESHOLD: usize = 512 << 10;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(std::alloc::System, THRESHOLD);

const MIB: u64 = 1 << 20;

fn now(device: Device) -> DeviceMemory {
    memory::snapshot().device(device).cloned().unwrap_or_default()
}

/// The label and one figure of each holder for which that is not zero, by label.
fn held(device: &DeviceMemory, figure: fn(&Holder) -> u64) -> Vec<(String, u64)> {
    let mut held: Vec<_> =
        device.holders.iter().map(|holder| (holder.label(), figure(holder))).collect();
    held.retain(|&(_, figure)| figure > 0);
    held.sort();
    held
}
