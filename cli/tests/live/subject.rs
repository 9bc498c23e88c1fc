//! The program that the tests watch. It is this one, run again with `SUBJECT` set.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use opscope::memory::{self, Device, Pool};
use opscope::{counter, enter_scope, marker, profile_op, profile_scope};
use opscope_tests::{advance, clock};

use crate::planted;
use crate::system::{self, end};

pub const HOSTILE: &str = "a \"b\"\\\n\u{1b}[2J";

#[profile_op(args(n))]
fn op(n: u64) {
    profile_scope!("inner");
}

/// Obeys each line of its input, and prints `done` after it.
#[test]
#[ignore = "it is the other tests' child process"]
fn subject() {
    if std::env::var_os("SUBJECT").is_none() {
        return;
    }
    let counts = system::shared_counts("counts".as_ref());
    let (mut scopes, mut profiler) = (Vec::new(), None);
    let mut tasks = Vec::new();
    let mut tokio = None;
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
        let (number, mut answer) = (rest.parse::<u64>().unwrap_or(0), String::new());
        match word {
            "ops" => ops(&counts[0], number),
            "planted" => {
                let (load, rounds) = rest.split_once(' ').unwrap();
                planted::run(load, rounds.parse().unwrap());
            }
            "planted_thread" => {
                let load = rest.to_owned();
                std::thread::spawn(move || planted::run(&load, u64::MAX));
            }
            "hammer" => hammer(counts),
            "serve" => _ = std::thread::spawn(serve),
            "enter" => scopes.push(enter_scope!(rest.to_owned())),
            "names" => (0..number).for_each(|n| drop(enter_scope!(format!("name{n}")))),
            "exact" => profiler = Some(exact()),
            "forks" => forks(counts),
            "workers" => workers(&counts[0], rest),
            "own_names" => own_names(number),
            "spawn" => spawn(rest),
            "cd" => std::env::set_current_dir(rest).unwrap(),
            "sleep" => std::thread::sleep(Duration::from_millis(number)),
            "own_recording" => profiler = Some(own_recording(rest)),
            "finish" => answer = profiler.take().unwrap().finish().unwrap().to_json(),
            "kill_at_step" => system::STEPS_TO_KILL.store(number, SeqCst),
            "start_and_exit" => {
                opscope::report();
                system::STEPS_TO_KILL.store(u64::MAX, SeqCst);
                end("exit");
            }
            "default_signals" => system::default_signals(),
            "count_signals" => system::count_signals(number as i32),
            "signals" => answer = system::SIGNALS.load(SeqCst).to_string(),
            "tokio_listen" => tokio = Some(tokio_listen()),
            "tokio_wait" => {
                let (runtime, signals) = tokio.as_mut().unwrap();
                runtime.block_on(signals.recv()).unwrap();
            }
            "hold" => hold(rest),
            "future" => future(number),
            "queue" => counter!("queue", number as i64),
            "task" => tasks.push(opscope::Domain::new("jobs").task(rest).start()),
            "end_task" => drop(tasks.remove(0)),
            "leave" => drop(scopes.pop()),
            "pause" => opscope::pause(),
            "take" => _ = opscope::take_report(),
            "dump" => answer = format!("{:?}", opscope::dump()),
            "switch" => answer = format!("{:?}", opscope::switch_trace(rest)),
            "begin" => answer = format!("{:?}", opscope::begin_trace(rest)),
            "stop" => answer = format!("{:?}", opscope::end_trace()),
            "report" => answer = opscope::report().to_json(),
            "limit" => system::limit_file_size(number),
            "nfs" => system::IS_ALL_NFS.store(true, Relaxed),
            "ops_and_end" => {
                let (count, how) = rest.split_once(' ').unwrap();
                ops(&counts[0], count.parse().unwrap());
                end(how);
            }
            _ => end(word),
        }
        println!("\ndone {answer}");
    }
    drop(profiler);
}

/// Numbers its calls from 1, and keeps the last number that has ended.
fn ops(count: &AtomicU64, calls: u64) {
    for _ in 0..calls {
        let n = count.load(Relaxed) + 1;
        op(n);
        count.store(n, SeqCst);
    }
}

/// `what` is as in `300 7 _exit`: so many workers, four at a time, make so many calls each and end so.
fn workers(count: &AtomicU64, what: &str) {
    let [workers, calls, how] = Vec::from_iter(what.split(' '))[..] else { panic!("{what}") };
    let work = || {
        for n in 0..calls.parse().unwrap() {
            op(n);
            count.fetch_add(1, SeqCst);
        }
        let _fatal = (how == "kill_in_call").then(|| enter_scope!("fatal"));
        end(how.trim_end_matches("_in_call"));
    };
    system::in_forked_children(workers.parse().unwrap(), 4, work);
}

/// Each worker makes a thousand names that no other has.
fn own_names(workers: u64) {
    for worker in 0..workers {
        system::in_forked_child(|| {
            (0..1000).for_each(|n| drop(enter_scope!(format!("{worker}.{n}"))))
        });
    }
}

/// Runs another subject, which obeys this one line.
fn spawn(line: &str) {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    crate::process::Subject::of(command.args(crate::process::SUBJECT)).end_by(line);
}

/// `options` are as in `report=r.json dir=own`.
fn own_recording(options: &str) -> opscope::Profiler {
    let mut config = opscope::Config::new().gpu(false);
    for (key, value) in options.split(' ').filter_map(|it| it.split_once('=')) {
        config = opscope::__bindings::set_option(config, key, value.as_ref()).unwrap();
    }
    config.start().unwrap()
}

fn tokio_listen() -> (tokio::runtime::Runtime, tokio::signal::unix::Signal) {
    use tokio::signal::unix::{SignalKind, signal};
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let signals = runtime.block_on(async { signal(SignalKind::terminate()).unwrap() });
    (runtime, signals)
}

/// Two threads that never rest, and a third that starts short ones and resets the statistics.
fn hammer(counts: &'static [AtomicU64]) {
    for (index, count) in counts.iter().enumerate().take(2) {
        let work = move || {
            profile_scope!("worker");
            loop {
                let n = count.load(Relaxed) + 1;
                drop(enter_scope!(["first", "second"][index], args(n)));
                count.store(n, SeqCst);
            }
        };
        std::thread::spawn(work);
    }
    std::thread::spawn(move || {
        loop {
            let n = counts[2].load(Relaxed) + 1;
            // Ever new names make the seat's statistics grow and move.
            let short = move || {
                profile_scope!(format!("new{}", n % 300));
                profile_scope!("short", args(n));
            };
            std::thread::spawn(short).join().unwrap();
            counts[2].store(n, SeqCst);
            opscope::take_report();
        }
    });
}

/// Makes a tag hold one block of so many bytes, or none. `what` is as in `weights 100`.
fn hold(what: &str) {
    let (tag, bytes) = what.split_once(' ').unwrap();
    let address = u64::from(tag.as_bytes()[0]) << 32;
    let pool = Pool::new(Device::Host);
    let _tag = memory::tag(tag);
    pool.freed(address);
    if let bytes @ 1.. = bytes.parse().unwrap() {
        pool.allocated(address, bytes, bytes, false);
    }
}

/// One future that is hardly busy, and takes `ms` from start to end.
fn future(ms: u64) {
    let mut is_first = true;
    let body = std::future::poll_fn(|_| {
        if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }
    });
    let mut future = std::pin::pin!(opscope::async_scope!("awaited").wrap(body));
    while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
        std::thread::sleep(Duration::from_millis(ms));
    }
}

fn serve() {
    profile_scope!("idle");
    let pool = Pool::new(Device::Host);
    let tag = memory::tag("weights");
    pool.allocated(0x1000, 3 << 20, 3 << 20, false);
    drop(tag);
    drop(enter_scope!(HOSTILE.to_owned()));
    for n in 1u64.. {
        profile_scope!("request", args(n), flops = 10);
        counter!("served", += 1);
        std::thread::sleep(Duration::from_millis(4));
    }
}

/// Calls of every kind, on a clock that only this moves.
fn exact() -> opscope::Profiler {
    let profiler = clock::config().dir("live").start().unwrap();
    let mut random = fastrand::Rng::with_seed(16);
    fn nest(random: &mut fastrand::Rng, depth: u32) {
        profile_scope!(["a", "b", "c"][random.usize(..3)], flops = random.u64(..1000), bytes = 8);
        advance(random.u64(1..100_000));
        (0..random.u32(..depth)).for_each(|_| nest(random, depth - 1));
        let waiting = opscope::waiting();
        advance(random.u64(..50));
        drop(waiting);
    }
    for _ in 0..20 {
        nest(&mut random, 5);
        let queued = opscope::bind(|| drop((enter_scope!("queued"), advance(70))));
        advance(9);
        std::thread::spawn(queued).join().unwrap();
        marker!("round");
    }
    profiler
}

/// Each child makes as many calls as its number, and ends in a way of its own.
fn forks(counts: &[AtomicU64]) {
    let mut open_at_the_fork = Some(enter_scope!("parent"));
    for (calls, how) in (1..).zip(["kill", "term", "_exit", "exit"]) {
        system::in_forked_child(|| {
            drop(open_at_the_fork.take());
            ops(&counts[calls as usize], calls);
            end(how);
        });
    }
    system::in_forked_child(|| system::in_forked_child(|| ops(&counts[5], 5)));
    // The child goes on with its parent's recorder, which was in use at the fork.
    let mut is_child = false;
    drop(enter_scope!(
        "forking",
        flops = {
            is_child = system::fork_and_wait();
            1
        }
    ));
    if is_child {
        (0..100).for_each(|n| drop(enter_scope!(format!("in_child{n}"))));
        end("_exit");
    }
}
