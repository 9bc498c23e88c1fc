//! Loads whose profiles are known. The tests of `--sample` run them, and so does its benchmark.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use opscope::{profile_op, profile_scope};

/// Runs the load with this name. Each round takes a few milliseconds.
pub fn run(load: &str, rounds: u64) {
    match load {
        "shares" => (0..rounds).for_each(|_| mixed()),
        "short" => (0..rounds * 1000).for_each(|_| short()),
        "shapes" => (0..rounds).for_each(|round| shaped(round % 2)),
        "sleeps" => (0..rounds).for_each(|_| naps()),
        "mutex" => contend(rounds),
        "neighbours" => beside_neighbours(rounds),
        "unannotated" => (0..rounds).for_each(|_| both()),
        "helper" => with_helper(rounds),
        "deep" => _ = black_box(descend(400, rounds)),
        _ => panic!("no load is named {load}"),
    }
}

/// It calls nothing even in a debug build, so all its time is the self time of the function that it is inlined into.
#[inline(always)]
fn steps(count: u64) {
    let mut state = 1_u64;
    let mut step = 0;
    while step < count {
        state = ((state ^ state >> 7) & 0xffff_ffff) * 0x9e37_79b9 + step;
        step += 1;
    }
    black_box(state);
}

#[inline(never)]
fn heavy() {
    steps(black_box(1_500_000));
}

#[inline(never)]
fn light() {
    steps(black_box(500_000));
}

#[inline(never)]
fn both() {
    heavy();
    light();
    black_box(());
}

#[inline(never)]
#[profile_op(flops = 2_000_000)]
fn mixed() {
    both();
}

#[profile_op]
fn short() {
    steps(black_box(2000));
}

#[inline(never)]
#[profile_op(args(shape))]
fn shaped(shape: u64) {
    if shape == 0 { heavy() } else { light() }
}

#[profile_op(flops = 500_000)]
fn naps() {
    light();
    thread::sleep(Duration::from_millis(20));
}

/// `holds` has the lock nearly always, and `wants_lock` waits for it.
fn contend(rounds: u64) {
    let lock = Mutex::new(());
    for _ in 0..rounds {
        thread::scope(|threads| {
            profile_scope!("holds");
            let _held = lock.lock();
            threads.spawn(|| {
                profile_scope!("wants_lock");
                drop(lock.lock());
            });
            (0..8).for_each(|_| heavy());
        });
    }
}

fn beside_neighbours(rounds: u64) {
    let is_done = AtomicBool::new(false);
    thread::scope(|threads| {
        for number in 0..3 * thread::available_parallelism().map_or(1, usize::from) {
            let neighbour = thread::Builder::new().name(format!("neighbour-{number}"));
            let spin = || {
                while !is_done.load(Relaxed) {
                    light();
                }
            };
            neighbour.spawn_scoped(threads, spin).expect("a thread");
        }
        (0..rounds).for_each(|_| mixed());
        is_done.store(true, Relaxed);
    });
}

/// An operator leaves its work to a thread with no scope, as a dependency's pool would have it.
fn with_helper(rounds: u64) {
    profile_scope!("delegates", flops = 1_000_000);
    let helper = thread::Builder::new().name("helper".to_owned());
    let helper = helper.spawn(move || (0..rounds).for_each(|_| heavy())).expect("a thread");
    helper.join().expect("it does not panic");
}

/// Its stack is deeper than any that is copied.
#[inline(never)]
fn descend(levels: u64, rounds: u64) -> u64 {
    let frame = black_box([levels; 64]);
    if levels == 0 {
        (0..rounds).for_each(|_| heavy());
        return 0;
    }
    descend(levels - 1, rounds) + black_box(&frame)[1]
}
