//! Ways for a process to end.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use opscope::{Config, profile_scope};

use super::{ops, system};

fn park_for_good() -> ! {
    loop {
        thread::park();
    }
}

extern "C" fn cannot_unwind() {
    panic!("the planned panic");
}

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("the second panic");
    }
}

/// Runs five scopes on a thread that then parks, and five here, inside `outer`.
pub fn end(how: &str) {
    system::leave_no_core();
    profile_scope!("outer");
    let (done, wait) = mpsc::channel();
    thread::spawn(move || {
        ops(5);
        done.send(()).unwrap();
        park_for_good()
    });
    wait.recv().unwrap();
    ops(5);
    match how {
        "return" => {}
        "exit" => std::process::exit(3),
        "exit_on_thread" => _ = thread::spawn(|| std::process::exit(3)).join(),
        "exit_in_argument" => {
            let leave = || -> u32 { std::process::exit(3) };
            profile_scope!("never", args(n = leave()));
        }
        "panic" => panic!("the planned panic"),
        "panic_in_extern" => cannot_unwind(),
        "panic_twice" => {
            let _bomb = PanicsOnDrop;
            panic!("the planned panic");
        }
        "panic_then_kill" => {
            assert!(thread::spawn(|| panic!("the planned panic")).join().is_err());
            system::raise(libc::SIGKILL);
        }
        signal => {
            // The test says when: it watches the file, and nothing here asks for a flush.
            std::io::stdin().read_line(&mut String::new()).unwrap();
            match signal.parse().unwrap() {
                libc::SIGSEGV => system::segfault(),
                signal => system::raise(signal),
            }
            park_for_good()
        }
    }
}

pub fn killed_at_once() {
    let _profiler = Config::new().trace("trace.json").start().unwrap();
    system::raise(libc::SIGKILL);
}

/// Leaves while four threads record as fast as they can.
pub fn exit_while_busy() {
    let (started, wait) = mpsc::channel();
    for _ in 0..4 {
        let started = started.clone();
        thread::spawn(move || {
            profile_scope!("worker");
            ops(1);
            started.send(()).unwrap();
            loop {
                ops(1000);
            }
        });
    }
    wait.iter().take(4).for_each(drop);
    thread::sleep(Duration::from_millis(2));
    std::process::exit(0);
}
