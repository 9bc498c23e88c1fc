//! The operating system's counts, and the perf path through its software events.
#![allow(unsafe_code)]

use std::sync::mpsc;
use std::time::Duration;

use opscope::measure::{Measurement, MetricCollector, PerfCounters, Usage};
use opscope::profile_function;

use super::{exactly, turn, unavailable};

pub const PAGES: usize = 2000;

pub fn touch_fresh_pages() {
    // SAFETY: the mapping is new and private, is written within its length, and is then removed.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let start = libc::mmap(std::ptr::null_mut(), PAGES * page, access, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        libc::madvise(start, PAGES * page, libc::MADV_NOHUGEPAGE);
        (0..PAGES).for_each(|index| start.cast::<u8>().add(index * page).write_volatile(1));
        libc::munmap(start, PAGES * page);
    }
}

#[track_caller]
fn assert_faults(result: &Measurement, name: &str, touches: usize) {
    let faults = result.metric(name).and_then(|metric| metric.statistics).map(|it| it.median);
    let expected = (touches * PAGES) as f64..(touches * PAGES + PAGES / 20) as f64;
    assert!(faults.is_some_and(|faults| expected.contains(&faults)), "{name} in\n{result}");
}

/// Each call touches pages here, on a worker that was there before, and on a new thread.
fn on_three_threads(collectors: &mut [Box<dyn MetricCollector>]) -> Measurement {
    let ((ask, asked), (answer, answered)) = (mpsc::channel(), mpsc::channel());
    std::thread::spawn(move || {
        for () in asked {
            touch_fresh_pages();
            answer.send(()).unwrap();
        }
    });
    let function = || {
        touch_fresh_pages();
        ask.send(()).unwrap();
        answered.recv().unwrap();
        std::thread::spawn(touch_fresh_pages).join().unwrap();
    };
    profile_function(function, collectors, &exactly(1, 5, 2)).unwrap()
}

#[test]
fn each_fresh_page_is_a_fault_on_the_threads_that_are_covered() {
    let _turn = turn();
    let result =
        on_three_threads(&mut [Box::new(Usage::process()), Box::new(Usage::calling_thread())]);
    assert_faults(&result, "page_faults", 3);
    assert_faults(&result, "page_faults#2", 1);
    assert!(result.mean("cpu_time") > result.mean("cpu_time#2"), "{result}");
    let table = format!("{result:200}");
    assert!(table.contains("all threads") && table.contains("calling thread"), "{table}");
}

#[test]
fn a_sleep_switches_and_takes_little_cpu_time() {
    let _turn = turn();
    let sleep = || std::thread::sleep(Duration::from_millis(10));
    let result =
        profile_function(sleep, &mut [Box::new(Usage::calling_thread())], &exactly(0, 2, 2));
    let result = result.unwrap();
    let mean = |name| result.mean(name).unwrap();
    assert_eq!(mean("context_switches") - mean("preemptions"), 1.0, "{result}");
    assert!(mean("cpu_time") > 0.0 && mean("cpu_time") < mean("wall_time") / 2.0, "{result}");
}

#[cfg(not(feature = "perf"))]
#[test]
fn without_the_feature_a_counter_names_it() {
    let counters = Box::new(PerfCounters::new(["ipc", "task_clock"]).unwrap());
    let result = profile_function(|| (), &mut [counters], &exactly(0, 1, 1)).unwrap();
    for name in ["ipc", "task_clock"] {
        assert!(unavailable(&result, name).ends_with("`--features opscope/perf`"));
    }
}

#[cfg(feature = "perf")]
mod perf {
    use super::*;

    /// Asks the kernel itself for a counter of this thread's own code.
    fn kernel_grants(kind: u64, event: u64) -> bool {
        const SIZE: u64 = 64;
        const NOT_KERNEL_OR_HYPERVISOR: u64 = 0b110_0000;
        let attributes = [kind | SIZE << 32, event, 0, 0, 0, NOT_KERNEL_OR_HYPERVISOR, 0, 0];
        // SAFETY: those are the first 64 bytes of a `perf_event_attr`, on a little-endian machine.
        unsafe {
            let counter = libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, 0);
            counter >= 0 && libc::close(counter as i32) == 0
        }
    }

    #[test]
    fn software_events_count_the_threads_that_are_covered() {
        let _turn = turn();
        let counters = || PerfCounters::new(["minor_faults", "task_clock"]).unwrap();
        let mut both: [Box<dyn MetricCollector>; 2] =
            [Box::new(counters()), Box::new(counters().calling_thread())];
        // The second round shows that collectors can be used again.
        for result in [on_three_threads(&mut both), on_three_threads(&mut both)] {
            if !kernel_grants(1, 5) {
                assert!(unavailable(&result, "minor_faults").contains("perf_event"));
                continue;
            }
            assert_faults(&result, "minor_faults", 3);
            assert_faults(&result, "minor_faults#2", 1);
            assert!(result.mean("task_clock") > result.mean("task_clock#2"), "{result}");
            assert!(result.metrics.iter().all(|metric| metric.counted_share.is_none()), "{result}");
            assert_eq!(result.metric("task_clock").unwrap().samples[0].unit(), "ns");
        }
    }

    #[test]
    fn a_hardware_counter_counts_or_says_why_not() {
        let _turn = turn();
        let counters = Box::new(PerfCounters::new(["instructions", "ipc"]).unwrap());
        let result = profile_function(touch_fresh_pages, &mut [counters], &exactly(1, 2, 4));
        let result = result.unwrap();
        if kernel_grants(0, 1) {
            assert!(result.mean("instructions") > Some(PAGES as f64), "{result}");
        } else if kernel_grants(1, 5) {
            assert!(unavailable(&result, "instructions").contains("virtual PMU"));
        } else {
            assert!(unavailable(&result, "ipc").contains("perf_event"));
        }
    }
}
