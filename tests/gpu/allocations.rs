use opscope::Config;
use opscope::memory::{self, Device, Pool};
use opscope::report::DeviceMemory;
use opscope_tests::{Bench, record};

use crate::stand_in::Knob;
use crate::with_nvidia;

const MIB: u64 = 1 << 20;

fn at<T>(value: &T) -> u64 {
    std::ptr::from_ref(value) as u64
}

fn now(device: Device) -> DeviceMemory {
    memory::snapshot().device(device).cloned().unwrap_or_default()
}

#[test]
fn every_kind_of_allocation_is_caught_and_freed() {
    with_nvidia(|nvidia| {
        let (address, pitch) = (1_u64 << 30, 512_u64);
        // Float elements: the format in the low half of a word, and two channels in the high half.
        let (array, array_3d) = ([8_u64, 4, 0x20 | 2 << 32], [8_u64, 4, 2, 0x20 | 2 << 32]);
        let gpu = Device::Cuda(0);
        record(|| {
            for (allocate, parameters, free, device, size) in [
                (243, [at(&address), 100, 0, 0], 245, gpu, 100),
                (371, [at(&address), 200, 1, 0], 245, gpu, 200),
                (599, [at(&address), 300, 2, 0], 601, gpu, 300),
                (612, [at(&address), 400, 9, 2], 600, gpu, 400),
                (244, [at(&address), at(&pitch), 500, 3], 245, gpu, 1536),
                (39, [at(&address), 600, 0, 0], 38, Device::Pinned, 600),
                (294, [at(&address), 700, 0, 0], 38, Device::Pinned, 700),
                (272, [at(&address), at(&array), 0, 0], 89, gpu, 256),
                (274, [at(&address), at(&array_3d), 0, 0], 89, gpu, 512),
                (347, [at(&address), at(&array_3d), 2, 0], 349, gpu, 576),
                (551, [address, 800, 0, 5], 552, gpu, 800),
            ] {
                nvidia.call(allocate, &parameters, 0);
                assert_eq!(now(device).live_bytes, size, "call {allocate}");
                // From another device's context.
                nvidia.callback(free, None, &[address, size], 1, 0);
                assert_eq!(now(device).live_bytes, 0, "call {free}");
            }
            assert_eq!(
                (now(gpu).unknown_frees, now(Device::Cuda(1))),
                (0, DeviceMemory::default())
            );
        });
    });
}

#[test]
fn a_devices_memory_goes_with_its_context() {
    with_nvidia(|nvidia| {
        record(|| {
            (0..2).for_each(|device| {
                nvidia.callback(243, Some(0), &[at(&(MIB << device)), 10], device, 0)
            });
            nvidia.destroy_context(1);
            assert_eq!([0, 1].map(|device| now(Device::Cuda(device)).live_bytes), [10, 0]);
        });
    });
}

#[test]
fn pinned_memory_goes_with_its_context_and_ordered_and_mapped_memory_stay() {
    with_nvidia(|nvidia| {
        record(|| {
            nvidia.call(243, &[at(&MIB), 1], 0);
            nvidia.call(598, &[at(&(2 * MIB)), 20], 0);
            nvidia.call(551, &[3 * MIB, 300], 0);
            nvidia.call(294, &[at(&(4 * MIB)), 4000], 0);
            nvidia.callback(294, Some(0), &[at(&(5 * MIB)), 50_000], 1, 0);
            // This address was the context's, and is now a stream's.
            nvidia.call(243, &[at(&(6 * MIB)), 1], 0);
            nvidia.call(245, &[6 * MIB], 0);
            nvidia.call(598, &[at(&(6 * MIB)), 5], 0);
            nvidia.destroy_context(0);
            assert_eq!(
                [Device::Cuda(0), Device::Pinned].map(|it| now(it).live_bytes),
                [325, 50_000]
            );
        });
    });
}

#[test]
fn an_instance_under_mig_is_found_by_its_own_uuid() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::Mig, 1);
        nvidia.set(Knob::UsedBytes, 30);
        let (report, _) = record(|| nvidia.call(243, &[at(&MIB), 10], 0));
        assert_eq!(report.memory.unwrap().devices[0].untracked_bytes, Some(20));
    });
}

#[test]
fn live_pooled_and_untracked_are_told_apart() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::UsedBytes, 1331 * MIB);
        let (report, _) = record(|| {
            let (pool, base) = (Pool::new(Device::Cuda(0)), 1_u64 << 40);
            let growing = pool.grow();
            nvidia.call(243, &[at(&base), 1024 * MIB], 0);
            growing.reserved(base, 1024 * MIB);
            pool.allocated(base, 100 * MIB, 100 * MIB, false);
            let device = now(Device::Cuda(0));
            let figures =
                (device.peak_bytes, device.live_bytes, device.pooled_bytes, device.untracked_bytes);
            assert_eq!(figures, (100 * MIB, 100 * MIB, 924 * MIB, Some(307 * MIB)));
            assert!(
                memory::mxnet_csv()
                    .ends_with("\"nvml_amend\",\"321912832\",\"0\",\"321912832\",\"0\"\n")
            );
            nvidia.set(Knob::Hidden, 1);
            assert!(!memory::mxnet_csv().contains("nvml_amend"));
        });
        assert_eq!(report.memory.unwrap().devices[0].untracked_bytes, None);
        assert!(report.warnings[0].contains("a container hides it"));
    });
}

#[test]
fn a_pool_may_unmap_part_of_a_segment() {
    with_nvidia(|nvidia| {
        record(|| {
            let (pool, base) = (Pool::new(Device::Cuda(0)), 1_u64 << 40);
            let growing = pool.grow();
            (0..5).for_each(|page| nvidia.call(551, &[base + page * MIB, MIB], 0));
            growing.reserved(base, 5 * MIB);
            pool.allocated(base + MIB, MIB, MIB, false);
            for (page, pooled) in [(3, 3), (0, 2), (4, 1)] {
                // From another device's context.
                nvidia.callback(552, None, &[base + page * MIB, MIB], 1, 0);
                let device = now(Device::Cuda(0));
                assert_eq!((device.live_bytes, device.pooled_bytes), (MIB, pooled * MIB));
            }
        });
    });
}

#[test]
fn untracked_memory_is_absent_where_it_is_not_known() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::UsedBytes, MIB);
        let allocate = |size| move || Pool::new(Device::Cuda(0)).allocated(0, size, size, false);
        let (unwatched, _) = Bench::take().record(Config::new().gpu(false), allocate(10));
        assert_eq!(unwatched.memory.unwrap().devices[0].untracked_bytes, None);
        let (report, _) = record(allocate(2 * MIB));
        assert_eq!(report.memory.unwrap().devices[0].untracked_bytes, None);
        assert!(report.warnings[0].contains("the driver counts less"));
    });
}
