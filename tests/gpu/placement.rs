//! Each block counts once, on the device that really has it. The calling thread is always on device 0.

use opscope::memory::{self, Device};
use opscope_tests::record;

use crate::stand_in::Nvidia;
use crate::with_nvidia;

const CREATE: u32 = 549;
const RELEASE: u32 = 550;
const MAP: u32 = 551;
const UNMAP: u32 = 552;
const IMPORT: u32 = 555;
const ON_DEVICE: u32 = 1;
const ON_HOSTS_NODE: u32 = 3;

fn at<T>(value: &T) -> u64 {
    std::ptr::from_ref(value) as u64
}

fn live() -> [u64; 3] {
    let now = memory::snapshot();
    [Device::Cuda(0), Device::Cuda(1), Device::Pinned]
        .map(|device| now.device(device).map_or(0, |it| it.live_bytes))
}

fn create(nvidia: &Nvidia, handle: u64, kind: u32, id: u32) {
    nvidia.call(CREATE, &[at(&handle), 100, at(&[1, 0, kind, id])], 0);
}

#[test]
fn mapped_memory_is_where_its_handle_is() {
    with_nvidia(|nvidia| {
        record(|| {
            for (handle, kind, id) in [(1, ON_DEVICE, 0), (2, ON_DEVICE, 1), (3, ON_HOSTS_NODE, 1)]
            {
                create(nvidia, handle, kind, id);
                nvidia.call(MAP, &[1000 + 100 * handle, 100, 0, handle], 0);
                nvidia.call(RELEASE, &[handle], 0);
            }
            assert_eq!(live(), [100, 100, 100]);
            nvidia.call(UNMAP, &[1100, 300], 0);
            assert_eq!(live(), [0, 0, 0]);
        });
    });
}

#[test]
fn memory_that_is_mapped_twice_counts_once_until_its_last_mapping_ends() {
    with_nvidia(|nvidia| {
        let (report, _) = record(|| {
            create(nvidia, 9, ON_DEVICE, 1);
            for (tag, address) in [("first", 1000), ("second", 2000), ("third", 3000)] {
                let _tag = memory::tag(tag);
                nvidia.call(MAP, &[address, 100, 0, 9], 0);
            }
            // The process that exported this memory has counted it.
            nvidia.call(IMPORT, &[at(&10_u64)], 0);
            nvidia.call(MAP, &[4000, 100, 0, 10], 0);
            for address in [2000, 1000, 4000, 3000] {
                assert_eq!(live(), [0, 100, 0]);
                nvidia.call(UNMAP, &[address, 100], 0);
            }
            assert_eq!(live(), [0, 0, 0]);
        });
        let device = &report.memory.unwrap().devices[0];
        assert_eq!((device.peak_bytes, device.allocations, device.unknown_frees), (100, 1, 0));
        assert_eq!(device.holders[0].tag.as_deref(), Some("first"));
    });
}

#[test]
fn ordered_memory_is_where_its_pool_or_its_stream_is() {
    with_nvidia(|nvidia| {
        record(|| {
            (nvidia.create_context)(2);
            // The stand-in gives a stream of 256 or more to the context in its second byte.
            let stream_of_device_1 = 2 << 8;
            nvidia.call(598, &[at(&1000_u64), 1, stream_of_device_1], 0);
            nvidia.call(606, &[at(&77_u64), 1], 0);
            nvidia.call(611, &[at(&2000_u64), 20, 77, 7], 0);
            nvidia.call(607, &[at(&78_u64), at(&[1, 0, ON_HOSTS_NODE, 0])], 0);
            nvidia.call(611, &[at(&3000_u64), 300, 78, stream_of_device_1], 0);
            nvidia.call(598, &[at(&4000_u64), 4000, 7], 0);
            assert_eq!(live(), [4000, 21, 300]);
            for address in [1000, 2000, 3000, 4000] {
                nvidia.call(600, &[address], 0);
            }
            assert_eq!(live(), [0, 0, 0]);
        });
    });
}
