//! Objects that are made in a loop use no more memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use opscope::{Domain, Event, MarkerScope, Timer};
use opscope_tests::{Bench, clock, times};

thread_local! {
    static HELD_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD_BYTES.set(HELD_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD_BYTES.set(HELD_BYTES.get() - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn make_and_use_everything() {
    let domain = Domain::new("loop");
    domain.task("task").start_with(|run| run.value("text", "some text")).stop();
    Timer::from(domain.frame("frame")).start().unwrap();
    drop(domain.event("event").enter());
    drop(domain.event("event").begin_async());
    drop(Event::custom("Operator").enter());
    domain.counter("counter").add(1);
    domain.marker("marker").mark(MarkerScope::Thread);
}

#[test]
fn making_objects_in_a_loop_leaks_nothing() {
    let _turn = Bench::take();
    let profiler = clock::config().start().unwrap();
    (0..10).for_each(|_| make_and_use_everything());
    let before = HELD_BYTES.get();
    (0..1000).for_each(|_| make_and_use_everything());
    assert_eq!(HELD_BYTES.get(), before);
    assert_eq!(times(&profiler.finish().unwrap(), "task").0, 1010);
}
