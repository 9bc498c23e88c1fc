//! CUPTI is given opscope's clock once, and again only when it has lost it.

use opscope::{Config, Report};
use opscope_tests::{Bench, record_exactly};

use crate::faults::{kernels, launch};
use crate::stand_in::{Knob, Nvidia};
use crate::with_nvidia;

const WARNING: &str = "another tool had replaced CUPTI's clock";

fn five_kernels(nvidia: &Nvidia) -> Report {
    record_exactly(|| launch(nvidia, 1..6)).0
}

fn later_recordings_lose_no_kernels(nvidia: &Nvidia) {
    for _ in 0..4 {
        let report = five_kernels(nvidia);
        assert_eq!((kernels(&report), report.lost.invalid_gpu_records), (5, 0));
        assert!(report.warnings.is_empty(), "{report}");
    }
    assert_eq!(nvidia.get(Knob::ClocksSet), 1);
}

#[test]
fn the_clock_is_set_once() {
    with_nvidia(later_recordings_lose_no_kernels);
}

#[test]
fn the_clock_is_set_once_if_cupti_does_not_show_which_it_uses() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::HidesClock, 1);
        later_recordings_lose_no_kernels(nvidia);
    });
}

#[test]
fn the_clock_is_set_again_after_a_teardown_and_after_a_fatal_error() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::HidesClock, 1);
        Bench::take().record(Config::new().gpu_teardown(true), || launch(nvidia, 1..2));
        assert_eq!((nvidia.get(Knob::Teardowns), nvidia.get(Knob::ClocksSet)), (1, 1));
        record_exactly(|| (nvidia.fail)());
        assert_eq!(nvidia.get(Knob::ClocksSet), 2);
        for _ in 0..2 {
            let report = five_kernels(nvidia);
            assert_eq!((kernels(&report), nvidia.get(Knob::ClocksSet)), (5, 3));
            assert!(report.warnings.is_empty(), "{report}");
        }
    });
}

#[test]
fn a_clock_that_another_tool_replaced_is_set_again_with_a_warning() {
    with_nvidia(|nvidia| {
        five_kernels(nvidia);
        (nvidia.set_clock)();
        for _ in 0..2 {
            let report = five_kernels(nvidia);
            assert_eq!((report.lost.invalid_gpu_records, nvidia.get(Knob::ClocksSet)), (2, 2));
            assert!(report.warnings.iter().any(|it| it.contains(WARNING)), "{report}");
        }
    });
}

#[test]
fn a_mended_cupti_takes_the_clock_again_with_no_warning() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::Version, 130_100);
        five_kernels(nvidia);
        (nvidia.set_clock)();
        let report = five_kernels(nvidia);
        assert_eq!((kernels(&report), nvidia.get(Knob::ClocksSet)), (5, 2));
        assert!(report.warnings.is_empty(), "{report}");
    });
}
