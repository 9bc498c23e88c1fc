//! When CUPTI fails or is shared with another tool, the report says so, and that tool is left alone.

use opscope_tests::{record, record_exactly};

use crate::stand_in::{Knob, LAUNCH, Nvidia, kernel};
use crate::{CUPTI_12_8, with_nvidia};

const LAUNCH_GRAPH: u32 = 514;

/// Kernels that run one after another, and have ended.
pub fn launch(nvidia: &Nvidia, ids: std::ops::Range<u32>) {
    for id in ids {
        nvidia.call(LAUNCH, &[], id);
        nvidia.record(&kernel(c"k", id, 7, (10 * u64::from(id), 10 * u64::from(id) + 5)), false);
    }
}

pub fn kernels(report: &opscope::Report) -> u64 {
    report.gpu.iter().flat_map(|gpu| &gpu.kernels).map(|kernel| kernel.count).sum()
}

#[test]
fn a_tool_that_takes_the_buffers_is_noticed_and_not_switched_off() {
    with_nvidia(|nvidia| {
        let (report, _) = record_exactly(|| {
            launch(nvidia, 1..4);
            opscope::report();
            (nvidia.intrude)();
            launch(nvidia, 4..24);
        });
        assert_eq!((kernels(&report), report.lost.gpu_records), (3, 20));
        assert!(report.warnings[0].contains("the last 20 launches got no record"));
        assert_eq!((nvidia.get(Knob::Disables), nvidia.get(Knob::Subscribed)), (0, 0));
    });
}

#[test]
fn an_earlier_tools_buffer_of_the_same_size_is_not_freed() {
    with_nvidia(|nvidia| {
        (nvidia.intrude)();
        let (report, _) = record_exactly(|| launch(nvidia, 1..4));
        assert!(report.warnings[0].contains("another tool was already tracing"));
        assert_eq!((kernels(&report), nvidia.get(Knob::Disables)), (3, 0));
    });
}

#[test]
fn tracing_that_was_left_on_gets_buffers_and_its_work_is_in_no_recording() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::Version, CUPTI_12_8);
        (nvidia.intrude)();
        record_exactly(|| launch(nvidia, 1..4));
        launch(nvidia, 4..6);
        (nvidia.flush)(0);
        assert_eq!((nvidia.get(Knob::Disables), nvidia.get(Knob::Declined)), (0, 0));

        // CUPTI still holds the buffer with this work when the next recording starts.
        launch(nvidia, 6..9);
        let (report, _) = record_exactly(|| launch(nvidia, 9..11));
        assert_eq!((kernels(&report), report.lost.gpu_records), (2, 0));
        assert!(report.warnings.is_empty(), "{report}");
    });
}

#[test]
fn a_few_last_launches_with_no_record_are_no_sign_of_another_tool() {
    with_nvidia(|nvidia| {
        let (report, _) = record_exactly(|| {
            launch(nvidia, 1..4);
            opscope::report();
            nvidia.call(LAUNCH, &[], 4);
        });
        assert!(report.warnings.is_empty() && nvidia.get(Knob::Disables) > 0);
    });
}

#[test]
fn launches_that_fail_or_come_during_the_finish_are_no_sign_of_another_tool() {
    with_nvidia(|nvidia| {
        let profiler = opscope::Config::new().start().unwrap();
        launch(nvidia, 1..4);
        opscope::report();
        for id in 4..24 {
            [None, Some(700)].into_iter().for_each(|it| nvidia.callback(LAUNCH, it, &[], 0, id));
        }
        nvidia.set(Knob::SlowSync, 1);
        let report = std::thread::scope(|threads| {
            let finishing = threads.spawn(|| profiler.finish().unwrap());
            opscope_tests::eventually("the finish waits", || nvidia.get(Knob::Syncs) > 0);
            (24..44).for_each(|id| nvidia.call(LAUNCH, &[], id));
            nvidia.set(Knob::SlowSync, 0);
            finishing.join().unwrap()
        });
        assert!(report.lost.gpu_records == 0 && nvidia.get(Knob::Disables) > 0, "{report}");
    });
}

#[test]
fn a_fatal_error_is_named_and_counted_and_the_next_recording_works() {
    with_nvidia(|nvidia| {
        let (report, _) = record_exactly(|| {
            launch(nvidia, 1..4);
            (nvidia.fail)();
        });
        assert_eq!((report.lost.gpu_records, nvidia.get(Knob::Syncs)), (3, 0));
        assert!(report.warnings[0].contains("shut itself down (error 999: out of buffers)"));
        assert_eq!(kernels(&record_exactly(|| launch(nvidia, 4..6)).0), 2);
    });
}

#[test]
fn an_incomplete_record_is_not_taken_for_the_end_of_its_buffer() {
    with_nvidia(|nvidia| {
        let (report, _) = record_exactly(|| {
            launch(nvidia, 1..3);
            nvidia.record(&[0; 216], false);
            launch(nvidia, 3..5);
        });
        assert_eq!((kernels(&report), report.lost.gpu_records), (2, 1));
        assert!(report.warnings[0].contains("with an incomplete record"));
    });
}

#[test]
fn a_stream_that_two_threads_use_in_turn_is_one_track() {
    with_nvidia(|nvidia| {
        let (_, trace) = record_exactly(|| {
            launch(nvidia, 1..2);
            std::thread::scope(|threads| drop(threads.spawn(|| launch(nvidia, 2..3))));
            launch(nvidia, 3..4);
        });
        let spans = trace.spans();
        assert!(spans.len() == 3 && spans.iter().all(|span| span.track == spans[0].track));
    });
}

#[test]
fn one_running_kernel_holds_back_those_that_have_ended() {
    with_nvidia(|nvidia| {
        let (report, _) = record_exactly(|| {
            launch(nvidia, 1..3);
            nvidia.record(&kernel(c"k", 2, 8, (30, 40)), true);
            assert_eq!(kernels(&opscope::report()), 0);
        });
        assert_eq!(kernels(&report), 3);
    });
}

fn warns_of_graphs(nvidia: &Nvidia) -> bool {
    let (report, _) = record(|| nvidia.call(LAUNCH_GRAPH, &[], 1));
    report.warnings.iter().any(|it| it.contains("before 13.1 Update 1"))
}

#[test]
fn an_old_cupti_warns_of_graphs_from_the_second_recording_on() {
    with_nvidia(|nvidia| assert_eq!([(); 2].map(|()| warns_of_graphs(nvidia)), [false, true]));
}

#[test]
fn a_mended_cupti_does_not_warn_of_graphs() {
    with_nvidia(|nvidia| {
        nvidia.set(Knob::Version, 130_101);
        assert_eq!([(); 2].map(|()| warns_of_graphs(nvidia)), [false, false]);
    });
}
