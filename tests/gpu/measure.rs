//! The GPU's collectors for one function.

use cudarc::driver::CudaContext;
use opscope::measure::{Allocations, CudaEvents, Device, GpuTime, Measurement, Options};
use opscope::{Config, profile_function, profile_scope};

use crate::stand_in::{Knob, LAUNCH, Nvidia, kernel};
use crate::{gpu_times, with_nvidia};

fn options() -> Options {
    Options::new().warm_up(2).repeats(3).calls(4)
}

/// Launches a kernel that stays in flight until a synchronisation.
fn launch(nvidia: &Nvidia, ns: u64) {
    nvidia.call(LAUNCH, &[], 1);
    nvidia.record(&kernel(c"gemm", 1, 7, (100, 100 + ns)), true);
}

fn timed(function: impl FnMut(), options: &Options) -> Measurement {
    profile_function(function, &mut [Box::new(GpuTime::new())], options).unwrap()
}

#[track_caller]
fn reason(result: &Measurement) -> &str {
    let why = result.metric("gpu_time").and_then(|metric| metric.unavailable.as_ref());
    &why.unwrap_or_else(|| panic!("{result}")).reason
}

#[test]
fn cupti_times_the_calls_kernels_and_not_those_of_the_set_up() {
    with_nvidia(|nvidia| {
        let function = |(): &mut ()| [3000, 500].map(|ns| launch(nvidia, ns));
        let setup = || launch(nvidia, 1_000_000);
        let collectors = &mut opscope::measure::collectors(["gpu_time", "gpu_kernels"]).unwrap();
        let result = opscope::measure::profile_with_setup(setup, function, collectors, &options());
        let result = result.unwrap();
        assert_eq!(
            (result.mean("gpu_time"), result.mean("gpu_kernels")),
            (Some(3500.0), Some(2.0))
        );
        assert!(result.to_string().contains("\ngpu_time (cuda:0) "), "{result}");
        assert_eq!((nvidia.get(Knob::Subscribed), opscope::is_recording()), (0, false));
    });
}

#[test]
fn a_running_recording_keeps_its_gpu_time_and_may_be_paused() {
    with_nvidia(|nvidia| {
        let profiler = Config::new().metrics("op", ["gpu_kernels"]).start().unwrap();
        let function = || {
            profile_scope!("op");
            launch(nvidia, 1000);
        };
        assert_eq!(timed(function, &options()).mean("gpu_kernel_time"), Some(1000.0));
        opscope::pause();
        assert_eq!(timed(function, &options()).mean("gpu_kernel_time"), Some(1000.0));
        let report = profiler.finish().unwrap();
        assert_eq!(gpu_times(&report, "op"), (14_000, 14_000));
        let kernels = report.row("op").unwrap().metric("gpu_kernels").unwrap();
        assert_eq!(kernels.value.as_ref().unwrap().number(), Some(14.0));
    });
}

#[test]
fn what_cupti_did_not_see_is_never_zero() {
    with_nvidia(|nvidia| {
        let function = || launch(nvidia, 1000);
        let elsewhere = timed(function, &options().devices([Device::Cuda(1)]));
        assert!(reason(&elsewhere).contains("no work"));

        let lossy = || {
            function();
            nvidia.set(Knob::Dropped, 5);
        };
        assert!(reason(&timed(lossy, &options())).contains("lost 5 records"));

        let blind = Config::new().gpu(false).start().unwrap();
        assert!(reason(&timed(function, &options())).contains("does not watch"));
        drop(blind);

        nvidia.set(Knob::Taken, 1);
        assert!(reason(&timed(function, &options())).contains("has taken CUPTI"));
    });
}

#[test]
fn events_time_a_stream_without_cupti() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::Taken, 1);
        let stream = CudaContext::new(1).unwrap().default_stream();
        let run = || nvidia.set(Knob::StreamNs, nvidia.get(Knob::StreamNs) + 250_000);
        let result = profile_function(run, &mut [Box::new(CudaEvents::new(&stream))], &options());
        let result = result.unwrap();
        assert_eq!(result.mean("stream_time"), Some(250_000.0));
        assert_eq!((result.metrics.len(), &*result.metrics[1].device), (2, "cuda:1"));
    });
}

#[test]
fn the_drivers_allocations_are_counted_and_an_untracked_host_says_so() {
    with_nvidia(|_| {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let allocate = || stream.alloc_zeros::<u8>(1 << 20).unwrap();
        let options = options().devices([Device::Cuda(0), Device::Host]);
        let result = profile_function(allocate, &mut [Box::new(Allocations::new())], &options);
        let result = result.unwrap();
        let means = ["allocations", "allocated_bytes", "peak_bytes"].map(|name| result.mean(name));
        assert_eq!(means, [1.0, 1_048_576.0, 1_048_576.0].map(Some));
        let host = result.metrics.last().unwrap().unavailable.as_ref().unwrap();
        assert!(host.remedy.contains("TrackingAllocator"), "{result}");
    });
}
