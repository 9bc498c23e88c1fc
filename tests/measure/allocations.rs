//! The collectors that need the recorder.

use opscope::measure::{Allocations, Measurement, Options};
use opscope::profile_function;

use super::{MIB, exactly, turn, unavailable};

fn measured<R>(function: impl FnMut() -> R, options: &Options) -> Measurement {
    profile_function(function, &mut [Box::new(Allocations::new())], options).unwrap()
}

#[cfg(not(feature = "enable"))]
#[test]
fn compiled_out_they_say_how_to_switch_the_recorder_on() {
    let _turn = turn();
    let result = measured(|| vec![1_u8; MIB], &exactly(1, 2, 3));
    assert!(unavailable(&result, "peak_bytes").ends_with("`--features opscope/enable`"));
    assert!(result.mean("wall_time") > Some(0.0));

    let gpu = Box::new(opscope::measure::GpuTime::new());
    let result = profile_function(|| (), &mut [gpu], &exactly(0, 1, 1)).unwrap();
    assert!(unavailable(&result, "gpu_time").contains("compiled out"));
}

#[cfg(feature = "enable")]
mod recorded {
    use std::hint::black_box;

    use opscope::memory::{self, Device, Pool};
    use opscope::{Config, profile_scope};

    use super::*;

    /// Allocations and allocated MiB per call, and the peak in MiB.
    fn figures(result: &Measurement) -> [f64; 3] {
        let mean = |name| result.mean(name).unwrap_or_else(|| panic!("{result}"));
        [mean("allocations"), mean("allocated_bytes") / MIB as f64, mean("peak_bytes") / MIB as f64]
    }

    #[test]
    fn one_mebibyte_shows_as_one_and_the_private_recording_ends() {
        let _turn = turn();
        let result = measured(|| vec![1_u8; MIB], &exactly(2, 3, 5));
        assert_eq!(figures(&result), [1.0, 1.0, 1.0]);
        let table = format!("{result:200}");
        assert!(table.contains("1.00 MiB") && table.contains("under 131072 bytes are not counted"));
        assert!(!opscope::is_recording());
        assert_eq!(figures(&measured(|| (), &exactly(0, 1, 1))), [0.0; 3]);
    }

    #[test]
    fn the_peak_is_what_was_live_at_once_on_any_thread() {
        let _turn = turn();
        let function = || {
            let first = black_box(vec![1_u8; MIB]);
            std::thread::spawn(|| drop(black_box(vec![1_u8; 2 * MIB]))).join().unwrap();
            drop(first);
            vec![1_u8; 2 * MIB]
        };
        assert_eq!(figures(&measured(function, &exactly(1, 2, 4))), [3.0, 5.0, 3.0]);
    }

    #[test]
    fn a_running_recording_is_used_and_keeps_its_peak_and_its_rows() {
        let _turn = turn();
        let profiler = Config::new().gpu(false).start().unwrap();
        drop(black_box(vec![1_u8; 8 * MIB]));
        let _held = black_box(vec![1_u8; 2 * MIB]);
        let function = || {
            profile_scope!("measured");
            vec![1_u8; MIB]
        };
        assert_eq!(figures(&measured(function, &exactly(1, 2, 3))), [1.0, 1.0, 1.0]);
        opscope::pause();
        assert_eq!(figures(&measured(function, &exactly(1, 2, 3))), [1.0, 1.0, 1.0]);
        let report = profiler.finish().unwrap();
        assert_eq!(report.row("measured").unwrap().count, 7);
        assert_eq!(report.memory.unwrap().devices[0].peak_bytes, 8 * MIB as u64);
    }

    #[test]
    fn measurements_may_nest_and_a_panic_ends_the_private_recording() {
        let _turn = turn();
        let outer = || {
            let _held = black_box(vec![1_u8; 2 * MIB]);
            assert_eq!(figures(&measured(|| vec![1_u8; MIB], &exactly(0, 1, 1))), [1.0; 3]);
        };
        assert_eq!(figures(&measured(outer, &exactly(0, 2, 1))), [2.0, 3.0, 3.0]);
        assert!(std::panic::catch_unwind(|| measured(|| panic!(), &exactly(0, 1, 1))).is_err());
        assert!(!opscope::is_recording());
    }

    #[test]
    fn the_programs_own_start_wins_and_the_figures_are_withheld() {
        let _turn = turn();
        let mut profiler = None;
        let start = || profiler = Some(Config::new().gpu(false).start().unwrap());
        let result = measured(start, &exactly(0, 1, 1));
        assert!(unavailable(&result, "peak_bytes").contains("a recording began or ended"));
        assert!(opscope::is_recording());
    }

    #[test]
    fn a_device_that_nothing_feeds_is_unavailable_and_a_pool_feeds_it() {
        let _turn = turn();
        let _profiler = Config::new().gpu(false).start().unwrap();
        let options = exactly(1, 2, 2).devices([Device::Cuda(0)]);
        unavailable(&measured(|| (), &options), "allocations");
        let pool = Pool::new(Device::Cuda(0));
        let function = || {
            pool.allocated(0x1000, MIB as u64, MIB as u64, true);
            pool.freed(0x1000);
        };
        let result = measured(function, &options);
        assert_eq!(figures(&result), [1.0; 3]);
        assert!(result.metrics[1].note.as_ref().unwrap().starts_with("only pools"));
        let devices = memory::snapshot().devices;
        let is_used = Vec::from_iter(devices.iter().map(|it| (&*it.device, it.allocations > 0)));
        assert_eq!(is_used, [("host", false), ("cuda:0", true)]);
    }
}
