//! Forks, signals, exits, closed descriptors and restarts, at moments that a seed chooses.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use opscope::{Config, Domain, OnFull, Profiler, counter, enter_scope, marker, profile_scope};

use super::{ops, system};

static PROFILER: Mutex<Option<Profiler>> = Mutex::new(None);
static FILES: AtomicU64 = AtomicU64::new(0);
/// A daemon closes descriptors while its other threads are not opening any, its own or opscope's.
static OPENING: RwLock<()> = RwLock::new(());

fn new_path(random: &mut Rng) -> String {
    let extension = ["json", "opscope", "json.gz"][random.usize(..3)];
    format!("trace-{}-{}.{extension}", std::process::id(), FILES.fetch_add(1, Relaxed))
}

fn config(random: &mut Rng) -> Config {
    let on_full = [OnFull::Drop, OnFull::Wait, OnFull::Ring][random.usize(..3)];
    let mut config = Config::new()
        .gpu(false)
        .buffer_mb(1)
        .on_full(on_full)
        .flush_period(Duration::from_millis(2));
    if random.bool() {
        config = config.trace(new_path(random));
    }
    if random.bool() {
        config = config.dir("live");
    }
    if random.bool() { config.report("report-{pid}.json") } else { config }
}

fn record(random: &mut Rng) {
    match random.u32(..6) {
        0 => ops(random.u32(..500)),
        1 => drop(enter_scope!(format!("name{}", random.u32(..300)), args(n = 1), flops = 2)),
        2 => counter!("count", += 1),
        3 => marker!("mark"),
        4 => drop(Domain::default().task("task").start()),
        _ => thread::spawn(opscope::bind(|| ops(2))).join().unwrap(),
    }
}

/// Errors are allowed, since the other thread may have changed the state.
fn steer(random: &mut Rng) {
    let _opening = OPENING.read().unwrap();
    match random.u32(..8) {
        0 => drop(opscope::dump()),
        1 => drop(opscope::take_report()),
        2 => drop(opscope::switch_trace(new_path(random))),
        3 => drop(opscope::begin_trace(new_path(random))),
        4 => drop(opscope::end_trace()),
        5 => [opscope::pause, opscope::resume, opscope::resume][random.usize(..3)](),
        _ => {
            let mut profiler = PROFILER.lock().unwrap();
            drop(profiler.take());
            *profiler = config(random).start().ok();
        }
    }
}

fn end(random: &mut Rng) {
    extern "C" fn leave(_: libc::c_int) {
        system::exit(0);
    }
    match random.u32(..4) {
        0 => system::exit(0),
        1 => system::raise(libc::SIGKILL),
        2 => system::exit_at_once(),
        _ => {
            system::on_alarm(leave, random.u32(1..2000), false);
            loop {
                counter!("count", += 1);
                ops(1);
            }
        }
    }
}

pub fn run(seed: u64) {
    extern "C" fn tick(_: libc::c_int) {
        profile_scope!("handler");
        counter!("ticks", += 1);
    }
    let mut random = Rng::with_seed(seed);
    *PROFILER.lock().unwrap() = Some(config(&mut random).start().unwrap());
    // Only this thread takes the signal, so that a handler that exits interrupts no allocation.
    for (mut random, steers) in [(random.fork(), false), (random.fork(), true)] {
        let work = move || loop {
            if steers && random.u32(..20) == 0 { steer(&mut random) } else { record(&mut random) }
        };
        system::without_alarms(|| thread::spawn(work));
    }
    system::on_alarm(tick, 500, true);
    let mut own_files = Vec::new();
    for _ in 0..random.u32(20..120) {
        match random.u32(..20) {
            0 => {
                let mut random = random.fork();
                system::in_child_that_may_be_killed(|| {
                    let _own = random.bool().then(|| config(&mut random).start());
                    (0..random.u32(..20))
                        .for_each(|_| drop(enter_scope!(random.u32(..9).to_string())));
                    end(&mut random);
                });
            }
            1 => {
                let _nothing_opens = OPENING.write().unwrap();
                own_files.clear();
                let numbers = system::descriptors_above_stderr();
                system::close_all_above_stderr();
                let open =
                    || std::fs::File::options().create(true).append(true).open("data.txt").unwrap();
                // A write that had passed its check has ended by now.
                thread::sleep(Duration::from_millis(30));
                own_files
                    .extend(numbers.into_iter().filter_map(|it| system::moved_if_free(open(), it)));
            }
            2..6 => system::without_alarms(|| steer(&mut random)),
            _ => system::without_alarms(|| record(&mut random)),
        }
        ops(50);
        own_files.iter().for_each(|mut file| file.write_all(b".").unwrap());
    }
    end(&mut random);
}
