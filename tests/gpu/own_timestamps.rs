//! An engine reports the times and the memory of a device of its own.

use opscope::gpu::{Gpu, Queue};
use opscope::{memory, profile_scope};
use opscope_tests::{Trace, advance, record_exactly};

use crate::gpu_times;

fn drawn(trace: &Trace) -> Vec<(u64, u64)> {
    let work = trace.spans().into_iter().filter(|span| span.domain == "gpu_kernel");
    work.map(|span| (span.start, span.end)).collect()
}

/// The work begins now, and is reported so much later.
fn run(queue: &Queue, ticks: std::ops::Range<u64>, waited_ns: u64) {
    let work = queue.begin("k").unwrap();
    advance(waited_ns);
    queue.report([(work, ticks)]);
}

#[test]
fn work_is_charged_to_the_path_that_began_it_whichever_thread_reports_it() {
    let gpu = Gpu::new(2.5);
    let queue = gpu.queue(3);
    let (report, trace) = record_exactly(|| {
        let mut work = {
            profile_scope!("attention");
            queue.begin("softmax").unwrap()
        };
        advance(100);
        work.submit();
        advance(5000);
        std::thread::scope(|threads| drop(threads.spawn(|| queue.report([(work, 7000..7400)]))));
    });
    assert_eq!((gpu_times(&report, "attention"), drawn(&trace)), ((1000, 1000), vec![(100, 1100)]));
    assert_eq!(report.gpu.unwrap().devices[0].device, gpu.device().to_string());
    assert!(trace.threads().values().any(|name| *name == format!("{} queue 3", gpu.device())));
    // The arrow starts after its caller has ended, so only the id links the two.
    let argument = |name, key| trace.named(name).next().unwrap()["args"][key].as_u64().unwrap();
    assert_eq!(argument("softmax", "op.parent"), argument("attention", "op.call"));
    trace.keep_for_viewer("own-timestamps");
}

#[test]
fn the_clock_moves_by_no_more_than_the_bounds_ask_for() {
    let gpu = Gpu::new(1.0);
    let queue = gpu.queue(0);
    let (_, trace) = record_exactly(|| {
        // The device's clock is 9,000 ahead, which this finds.
        gpu.calibrate(|| 9000);
        run(&queue, 9200..9300, 1000);
        // It has gained 500, so this work would end after its report.
        run(&queue, 10_500..11_500, 1000);
        run(&queue, 11_700..11_800, 1000);
        // It has lost 800, so this work would start before its submission.
        run(&queue, 11_900..12_000, 1000);
    });
    assert_eq!(drawn(&trace), [(200, 300), (1000, 2000), (2200, 2300), (3000, 3100)]);
}

#[test]
fn impossible_stamps_are_counted_and_a_clock_that_was_reset_is_followed() {
    let queue = Gpu::new(1.0).queue(0);
    let (report, trace) = record_exactly(|| {
        run(&queue, 50_000..50_100, 1000);
        let backwards = std::ops::Range { start: 60_000, end: 59_000 };
        for ticks in [0..0, 0..60_000, backwards, 60_000..1 << 40, 10..20] {
            run(&queue, ticks, 1000);
        }
        run(&queue, 1010..1020, 1000);
    });
    assert_eq!((report.lost.invalid_gpu_records, drawn(&trace)), (5, vec![(0, 100), (6000, 6010)]));
}

#[test]
fn a_block_has_its_tag_and_name_until_it_is_dropped() {
    let gpu = Gpu::new(1.0);
    let (report, _) = record_exactly(|| {
        let _tag = memory::tag("encoder");
        let freed = gpu.block(300, "scratch");
        std::mem::forget(gpu.block(4000, "weight"));
        freed.free();
    });
    let memory = report.memory.unwrap();
    let device = memory.device(gpu.device()).unwrap();
    assert_eq!((device.peak_bytes, device.live_bytes, device.unknown_frees), (4300, 4000, 0));
    assert_eq!(device.holders[0].label(), "encoder:weight");
}
