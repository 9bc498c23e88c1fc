//! Hosts that do what daemons, signal handlers, allocators and loaders do.

use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use opscope::{Config, Domain, counter, enter_scope, profile_op, profile_scope};
use opscope_tests::eventually;

use super::{op, ops, system};

/// Closes every descriptor, and takes each of those numbers for `data.txt`.
pub fn daemon() {
    ops(1);
    opscope::dump().unwrap();
    // The first time it leaves the numbers free, so the profiler gets the same ones again.
    system::close_all_above_stderr();
    ops(1);
    opscope::dump().unwrap();
    let numbers = system::descriptors_above_stderr();
    assert!(numbers.len() >= 2);
    system::close_all_above_stderr();
    // One is the trace itself, which the program has opened for reasons of its own.
    let open = |index| match index {
        0 => std::fs::File::open("trace.json").unwrap(),
        _ => std::fs::File::options().create(true).append(true).open("data.txt").unwrap(),
    };
    // A thread of the profiler's may have been quick enough to take one of them back.
    let mut files = Vec::from_iter(
        numbers
            .iter()
            .enumerate()
            .filter_map(|(index, &it)| system::moved_if_free(open(index), it)),
    );
    system::in_forked_child(|| assert!(files.iter().all(|file| file.metadata().is_ok())));
    ops(8);
    opscope::dump().unwrap();
    drop(Config::new().start().unwrap());
    assert!(files.iter().all(|file| file.metadata().is_ok()));
    files.last_mut().unwrap().write_all(b"mine").unwrap();
}

/// A handler calls `exit` while this thread does nothing but `work`.
pub fn exit_in_handler(work: &str) {
    extern "C" fn leave(_: libc::c_int) {
        system::exit(system::IS_RAISING.load(Relaxed).into());
    }
    let task = Domain::default().task("task");
    ops(5);
    counter!("spins", += 1);
    opscope::dump().unwrap();
    // For "chunk" no timer runs, and the allocator raises the signal.
    let micros = if work == "chunk" { 0 } else { 3000 + std::process::id() % 1000 };
    system::on_alarm(leave, micros, false);
    system::ALARMS_AT_CHUNKS.store(work == "chunk", Relaxed);
    loop {
        match work {
            "counter" | "chunk" => counter!("spins", += 1),
            "task" => drop(task.start()),
            "malloc" => system::allocate_and_free(5000),
            _ => drop(opscope::report()),
        }
    }
}

#[profile_op(args(n))]
fn numbered(n: u64) {}

/// Numbers its calls while a handler with sites interrupts it, its allocator and the profiler. Prints
/// its own calls, and the handler's.
pub fn sites_in_handler() {
    static TICKS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn tick(_: libc::c_int) {
        TICKS.fetch_add(1, Relaxed);
        profile_scope!("handler");
        profile_scope!("inside", flops = 1);
        counter!("ticks", += 1);
    }
    let profiler = Config::from_env().unwrap().start().unwrap();
    let mut calls = 0;
    system::on_alarm(tick, 200, true);
    while TICKS.load(Relaxed) < 3000 {
        // A new path, so that the handler's next call is a first one there.
        profile_scope!(format!("phase{}", TICKS.load(Relaxed)));
        calls += 1;
        numbered(calls);
        (0..10).for_each(|_| op());
        (0..50).for_each(|_| system::allocate_and_free(5000));
    }
    system::on_alarm(tick, 0, false);
    profiler.finish().unwrap();
    println!("{calls} {}", TICKS.load(Relaxed));
}

pub fn allocator_with_objects() {
    system::MAKES_OBJECTS.store(true, Relaxed);
    ops(3);
    let work =
        || (0..100).for_each(|n| _ = black_box(Domain::new("made").task(format!("task{n}"))));
    thread::scope(|scope| drop([scope.spawn(work), scope.spawn(work)]));
    // An object that is made in an argument is as good as any other.
    let mut made = None;
    drop(enter_scope!(
        "outer",
        flops = {
            made = Some(Domain::default().counter("in_argument"));
            1
        }
    ));
    made.unwrap().add(7);
    opscope::dump().unwrap();
    system::MAKES_OBJECTS.store(false, Relaxed);
}

/// The finish waits for a pipe that is full. Nothing else may wait for the finish.
pub fn slow_finish() {
    let pipe = opscope_tests::pipe::Pipe::new("pipe.json".as_ref());
    let profiler = Config::new().trace("pipe.json").start().unwrap();
    ops(5000);
    let finish = thread::spawn(|| profiler.finish());
    eventually("the finish has begun", || !opscope::is_recording());
    assert!(opscope::report().rows.is_empty());
    opscope::step();
    drop(enter_scope!("first use"));
    system::in_forked_child(|| Config::new().start().map(drop).unwrap());
    assert!(thread::spawn(|| panic!("the planned panic")).join().is_err());
    assert!(!finish.is_finished());
    drop(pipe);
    assert!(finish.join().unwrap().is_err());
}

/// A library's constructor, which holds the loader's lock, reaches a site while another thread is in
/// the first start, which needs that lock.
pub fn constructor(library: &str) {
    static IS_IN_CONSTRUCTOR: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_constructor() {
        IS_IN_CONSTRUCTOR.store(true, Relaxed);
        eventually("the start has begun", || std::path::Path::new("trace.json").exists());
        drop(Domain::default().event("made").enter());
    }
    static HAS_THREAD: AtomicBool = AtomicBool::new(false);
    let first_site = thread::spawn(|| {
        HAS_THREAD.store(true, Relaxed);
        eventually("the constructor runs", || IS_IN_CONSTRUCTOR.load(Relaxed));
        ops(3);
    });
    // A thread needs the loader's lock to begin.
    eventually("the thread has begun", || HAS_THREAD.load(Relaxed));
    system::load_with_callback(library, in_constructor);
    first_site.join().unwrap();
}

/// Something else removes or empties the outputs.
pub fn tampered(how: &str) {
    std::fs::create_dir("out").unwrap();
    let trace = format!("out/{}", how.trim_start_matches("truncate "));
    let profiler = Config::new().trace(&trace).report("out/report.json").start().unwrap();
    (1..=5).for_each(numbered);
    opscope::dump().unwrap();
    if how.starts_with("truncate") {
        std::fs::write(&trace, "").unwrap();
        opscope::dump().unwrap();
        (6..=8).for_each(numbered);
        println!("{}", profiler.finish().unwrap().to_json());
    } else {
        std::fs::remove_dir_all("out").unwrap();
        (6..=8).for_each(numbered);
        println!("{}\n{}", opscope::dump().unwrap_err(), profiler.finish().unwrap_err());
        println!("{}", opscope::report().to_json());
    }
}
