//! The scenarios by name, and the simplest of them.

mod chaos;
mod endings;
mod hostile;
mod limits;
mod outputs;
mod process;
mod system;

use opscope::{Config, marker, profile_op, profile_scope};

#[profile_op]
fn op() {}

fn ops(count: u32) {
    (0..count).for_each(|_| op());
}

pub fn run() {
    let mut arguments = std::env::args().skip(1);
    let (name, argument) = (arguments.next(), arguments.next().unwrap_or_default());
    match name.as_deref().unwrap_or_default() {
        "plain" => plain(),
        "paused_start" => {
            opscope::pause();
            ops(3);
            opscope::resume();
            ops(4);
        }
        "flood" => ops(200_000),
        "from_env" => from_env(),
        "own_start" => own_start(),
        "end" => endings::end(&argument),
        "end_own" => {
            let _profiler = Config::from_env().unwrap().start().unwrap();
            endings::end(&argument);
        }
        "killed_at_once" => endings::killed_at_once(),
        "exit_while_busy" => endings::exit_while_busy(),
        "limit" => limits::pass(&argument),
        "disk_full" => outputs::disk_full(&argument),
        "closed_pipe" => outputs::closed_pipe(),
        "stalled_pipe" => outputs::stalled_pipe(&argument),
        "unattended" => outputs::unattended(),
        "clock_step" => outputs::clock_step(),
        "any_order" => process::any_order(),
        "destructors" => process::destructors(),
        "allocator" => process::allocator(),
        "fork" => process::fork(),
        "spawn" => process::spawn(&argument),
        "plug_in" => process::plug_in(&argument),
        "daemon" => hostile::daemon(),
        "exit_in_handler" => hostile::exit_in_handler(&argument),
        "sites_in_handler" => hostile::sites_in_handler(),
        "allocator_with_objects" => hostile::allocator_with_objects(),
        "slow_finish" => hostile::slow_finish(),
        "constructor" => hostile::constructor(&argument),
        "tampered" => hostile::tampered(&argument),
        "chaos" => chaos::run(argument.parse().unwrap()),
        "options" => options(),
        other => panic!("no scenario {other:?}"),
    }
}

fn plain() {
    ops(10);
    profile_scope!("load", domain = "io");
    marker!("loaded");
}

/// Three steps, each with a long call and a short one.
fn options() {
    for n in 0..3 {
        op();
        profile_scope!("long", args(n));
        std::thread::sleep(std::time::Duration::from_millis(210));
        opscope::step();
    }
}

fn from_env() {
    match Config::from_env() {
        Ok(_) => println!("accepted"),
        Err(error) => println!("{error}"),
    }
}

fn own_start() {
    ops(3);
    let profiler = Config::new().trace("own.json").start().unwrap();
    assert_eq!(opscope_tests::Trace::read("trace.json".as_ref()).named("opscope_end").count(), 1);
    ops(4);
    assert!(matches!(Config::new().start(), Err(opscope::Error::AlreadyRunning)));
    profiler.finish().unwrap();
    plain();
    assert!(!opscope::is_recording());
}
