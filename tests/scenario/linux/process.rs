//! Threads, destructors, allocators, forks and other processes.

use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use opscope::{Config, Error, OnFull, counter, profile_scope};

use super::{op, ops, system};

/// Three threads make every call in an order of their own, each recording in new files.
pub fn any_order() {
    let (before, files) = (system::resources(), AtomicU32::new(0));
    let new_file = |extension| format!("{}.{extension}", files.fetch_add(1, Relaxed));
    let steer = |mut random: u64| {
        let mut profiler = None;
        for _ in 0..400 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            match (random >> 33) % 9 {
                0 | 1 => {
                    let on_full = [OnFull::Drop, OnFull::Wait, OnFull::Ring][random as usize % 3];
                    let config = Config::new().trace(new_file("json")).report(new_file("csv"));
                    match config.on_full(on_full).start() {
                        Ok(started) => profiler = Some(started),
                        Err(error) => assert!(matches!(error, Error::AlreadyRunning), "{error}"),
                    }
                }
                2 => _ = profiler.take().map(|profiler| profiler.finish().unwrap()),
                3 => opscope::pause(),
                4 => opscope::resume(),
                5 => opscope::dump().unwrap(),
                6 => drop(opscope::take_report()),
                7 => {
                    let outcome = opscope::switch_trace(new_file("json.gz"));
                    assert!(matches!(outcome, Ok(()) | Err(Error::NoTrace)), "{outcome:?}");
                }
                _ => opscope::step(),
            }
            ops(3);
        }
    };
    thread::scope(|scope| (1..=3).for_each(|seed| _ = scope.spawn(move || steer(seed))));
    system::assert_resources(before);
}

struct RecordsOnDrop;

impl Drop for RecordsOnDrop {
    fn drop(&mut self) {
        op();
        counter!("dropped", += 1);
    }
}

/// Three sites in destructors: made before a thread's first site, after it, and as its only one.
pub fn destructors() {
    thread_local! {
        static EARLY: RecordsOnDrop = const { RecordsOnDrop };
        static LATE: RecordsOnDrop = const { RecordsOnDrop };
    }
    let both = || {
        EARLY.with(|_| ());
        profile_scope!("body");
        LATE.with(|_| ());
    };
    thread::spawn(both).join().unwrap();
    thread::spawn(|| EARLY.with(|_| ())).join().unwrap();
}

/// The first site of all is in the allocator. Each of 20 threads allocates 4,321 bytes 500 times.
pub fn allocator() {
    system::ALLOCATOR.0.store(true, Relaxed);
    for _ in 0..20 {
        let builder = thread::Builder::new().name("a name too long for the kernel".to_owned());
        let work = || (0..500).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(4321))));
        builder.spawn(work).unwrap().join().unwrap();
    }
    opscope::dump().unwrap();
    assert!(opscope::report().open.is_empty());
}

/// Forks 20 times while other threads take every lock that the profiler has.
pub fn fork() {
    let [_, descriptors] = system::resources();
    let mut profiler = Some(Config::from_env().unwrap().start().unwrap());
    let done = AtomicBool::new(false);
    let until_done = |work: fn(u32)| (0..).take_while(|_| !done.load(Relaxed)).for_each(work);
    thread::scope(|scope| {
        scope.spawn(|| until_done(|_| opscope::dump().unwrap()));
        scope.spawn(|| {
            until_done(|n| {
                let name = format!("name {}", n % 500);
                thread::spawn(move || drop(opscope::enter_scope!(name))).join().unwrap();
            })
        });
        for _ in 0..20 {
            let mut open = Some(opscope::enter_scope!("forking"));
            system::in_forked_child(|| {
                assert!(!opscope::is_recording());
                // One more is a file that another thread had open for a moment.
                assert!(system::resources()[1] <= descriptors + 1);
                ops(100);
                opscope::dump().unwrap();
                let inherited = profiler.take().unwrap().finish().unwrap();
                assert!(inherited.warnings[0].contains("parent"));
                // The exit finishes it.
                std::mem::forget(Config::new().trace("trace.json").start().unwrap());
                drop(open.take());
                ops(2);
            });
            op();
        }
        done.store(true, Relaxed);
    });
}

/// Runs `scenario plain` with the same variables, before, during or after its own three scopes.
pub fn spawn(when: &str) {
    let run_child = || {
        let program = std::env::current_exe().unwrap();
        assert!(Command::new(program).arg("plain").status().unwrap().success());
    };
    // Files' times and processes' starts are known only to a tick of the scheduler.
    let let_ticks_pass = || thread::sleep(std::time::Duration::from_millis(50));
    match when {
        "before" => {
            let_ticks_pass();
            run_child();
            ops(3);
        }
        "during" => {
            ops(3);
            run_child();
        }
        _ => {
            let profiler = Config::from_env().unwrap().start().unwrap();
            ops(3);
            profiler.finish().unwrap();
            let_ticks_pass();
            run_child();
        }
    }
}

pub fn plug_in(path: &str) {
    ops(3);
    thread::scope(|scope| _ = scope.spawn(|| system::run_plug_in(path)));
}
