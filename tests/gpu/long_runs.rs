//! A CUPTI that harms a long run is stopped in time, and the report says so.

use opscope::{Config, Report, profile_scope};
use opscope_tests::{Bench, eventually};

use crate::faults::{kernels, launch};
use crate::with_nvidia;

fn is_stopped(report: &Report) -> bool {
    report.warnings.iter().any(|it| it.starts_with("GPU times stop early"))
}

#[test]
fn past_the_limit_launches_are_counted_and_memory_is_still_tracked() {
    with_nvidia(|nvidia| {
        let config = || Config::new().gpu_record_limit(10);
        let (report, _) = Bench::take().record(config(), || {
            profile_scope!("step", flops = 1000);
            launch(nvidia, 1..13);
            eventually("the tracing stops", || is_stopped(&opscope::report()));
            launch(nvidia, 13..33);
            opscope::pause();
            launch(nvidia, 40..50);
            opscope::resume();
            nvidia.call(243, &[std::ptr::from_ref(&64_u64) as u64, 10], 0);
        });
        assert_eq!((kernels(&report), report.lost.gpu_records), (12, 20));
        assert_eq!(report.row("step").unwrap().flops_per_s, None);
        assert_eq!(report.memory.as_ref().unwrap().devices[0].live_bytes, 10);
        assert!(!report.warnings.iter().any(|it| it.contains("another tool")), "{report}");

        // What CUPTI has gathered stays in the process, and so does the count.
        let (report, _) = Bench::take().record(config(), || launch(nvidia, 33..35));
        assert!(is_stopped(&report) && kernels(&report) == 0);
        let (report, _) =
            Bench::take().record(config().gpu_record_limit(0), || launch(nvidia, 35..37));
        assert!(!is_stopped(&report) && kernels(&report) == 2);
    });
}
