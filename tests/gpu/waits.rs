//! The driver's blocking calls are marked waits.

use opscope::{Config, profile_scope};
use opscope_tests::{advance, record_exactly};

use crate::stand_in::Nvidia;
use crate::with_nvidia;

const STREAM_SYNCHRONIZE: u32 = 126;

/// A call that takes 100 ns.
fn block(nvidia: &Nvidia, id: u32, status: u32) {
    nvidia.callback(id, None, &[], 0, 1);
    advance(100);
    nvidia.callback(id, Some(status), &[], 0, 1);
}

fn self_and_waited(work: impl FnOnce()) -> (u64, u64) {
    let (report, _) = record_exactly(|| {
        profile_scope!("caller");
        advance(7);
        work();
        advance(3);
    });
    assert_eq!(report.open, []);
    report.row("caller").map(|row| (row.self_ns, row.waited_ns)).unwrap()
}

#[test]
fn synchronisations_and_copies_with_the_host_are_waits_even_if_they_fail() {
    let synchronisations = [17, 800, 121, STREAM_SYNCHRONIZE, 440];
    let copies = [276, 277, 278, 279, 305, 306, 422];
    with_nvidia(|nvidia| {
        for id in synchronisations.into_iter().chain(copies) {
            for status in [0, 700] {
                assert_eq!(self_and_waited(|| block(nvidia, id, status)), (10, 100), "{id}");
            }
        }
    });
}

#[test]
fn launches_memsets_and_copies_within_the_device_are_not() {
    with_nvidia(|nvidia| {
        for id in [307, 514, 216, 280, 281, 319] {
            assert_eq!(self_and_waited(|| block(nvidia, id, 0)), (110, 0), "{id}");
        }
    });
}

#[test]
fn a_wait_that_the_program_has_marked_too_counts_once() {
    with_nvidia(|nvidia| {
        let work = || {
            let _waiting = opscope::waiting();
            block(nvidia, STREAM_SYNCHRONIZE, 0);
        };
        assert_eq!(self_and_waited(work), (10, 100));
    });
}

#[test]
fn a_call_that_spans_the_start_or_the_finish_leaves_nothing_open() {
    with_nvidia(|nvidia| {
        let profiler = Config::new().start().unwrap();
        nvidia.callback(STREAM_SYNCHRONIZE, None, &[], 0, 1);
        profiler.finish().unwrap();
        let work = || {
            nvidia.callback(STREAM_SYNCHRONIZE, Some(0), &[], 0, 1);
            block(nvidia, STREAM_SYNCHRONIZE, 0);
        };
        assert_eq!(self_and_waited(work), (10, 100));
    });
}
