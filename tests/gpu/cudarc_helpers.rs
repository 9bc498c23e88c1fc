use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaContext, DriverError, result};
use opscope::cudarc::{Tagged, name, time_stream};
use opscope::{memory, profile_scope};
use opscope_tests::record;

use crate::stand_in::Knob;
use crate::{gpu_times, with_nvidia};

#[test]
fn tagged_slices_count_once_with_cupti_and_without() {
    with_nvidia(|nvidia| {
        let stream = CudaContext::new(0).unwrap().default_stream();
        for taken in [0, 1] {
            nvidia.set(Knob::Taken, taken);
            let (report, _) = record(|| {
                let _tag = memory::tag("decoder");
                let cache = Tagged::<f32>::zeros(&stream, 1000, "first name").unwrap();
                assert!(name(&cache, "kv_cache"));
                assert!(Tagged::<f32>::zeros(&stream, 1 << 40, "huge").is_err());
            });
            let memory = report.memory.unwrap();
            let (device, holder) = (&memory.devices[0], &memory.devices[0].holders[0]);
            assert_eq!((holder.label().as_str(), holder.at_peak_bytes), ("decoder:kv_cache", 4000));
            assert_eq!((device.allocations, device.live_bytes, device.unknown_frees), (1, 0, 0));
            assert_eq!(
                (memory.failed_allocations, memory.failures[0].requested_bytes),
                (1, 4 << 40)
            );
        }
    });
}

#[test]
fn events_time_marked_scopes_only_where_cupti_is_missing() {
    with_nvidia(|nvidia| {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let run = |ns| nvidia.set(Knob::StreamNs, nvidia.get(Knob::StreamNs) + ns);
        let work = || {
            run(90_000);
            profile_scope!("outer");
            let _outer = time_stream(&stream);
            run(1000);
            for _ in 0..2 {
                profile_scope!("inner");
                let _inner = time_stream(&stream);
                run(20_000);
            }
            run(2000);
        };
        assert!(record(work).0.gpu.is_none());
        nvidia.set(Knob::Taken, 1);
        let (report, _) = record(work);
        assert_eq!(
            ["outer", "inner"].map(|name| gpu_times(&report, name)),
            [(43_000, 3000), (40_000, 40_000)]
        );
        assert_eq!(nvidia.get(Knob::Syncs), 0);
    });
}

#[test]
fn timers_leave_the_context_a_kept_error_and_a_capture_alone() {
    with_nvidia(|nvidia| {
        let [timed, own] = [0, 1].map(|device| CudaContext::new(device).unwrap());
        let (stream, error) = (timed.default_stream(), DriverError(CUresult::CUDA_ERROR_UNKNOWN));
        own.bind_to_thread().unwrap();
        timed.record_err::<()>(Err(error));
        nvidia.set(Knob::Taken, 1);
        nvidia.set(Knob::Capturing, 1);
        let (report, _) = record(|| drop(time_stream(&stream)));
        assert_eq!(nvidia.get(Knob::Capturing), 1);
        assert_eq!(result::ctx::get_current(), Ok(Some(own.cu_ctx())));
        assert_eq!(timed.check_err(), Err(error));
        assert_eq!(report.gpu.unwrap().kernels[0].count, 1);
    });
}

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    with_nvidia(|nvidia| {
        let stream = CudaContext::new(0).unwrap().per_thread_stream();
        nvidia.set(Knob::Taken, 1);
        let (report, _) = record(|| {
            profile_scope!("first");
            let _timer = time_stream(&stream);
            let second = || {
                profile_scope!("second");
                let _timer = time_stream(&stream);
                nvidia.set(Knob::StreamNs, 5000);
            };
            std::thread::scope(|threads| _ = threads.spawn(second));
        });
        assert_eq!(["first", "second"].map(|name| gpu_times(&report, name).1), [5000, 5000]);
    });
}
