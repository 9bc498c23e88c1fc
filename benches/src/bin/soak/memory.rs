//! Peak memory, with the default buffer of 64 MiB.

use std::fmt::Write;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::sync::Barrier;
use std::thread;

use opscope::{Config, OnFull, enter_scope, profile_scope};
use opscope_benches::peak_rss_mib;

const THREADS: u64 = 8;
const PATHS: u64 = 100;

#[derive(Clone, Copy)]
pub enum Load {
    Steady,
    ShortThreads,
    UniqueNames,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    Null,
    /// A pipe that is read only once the work is done.
    Stalled,
}

fn on_threads(count: u64, work: impl Fn(u64) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || work(index))));
}

/// Gives a description of what it ran.
fn run(load: Load, spans: u64) -> &'static str {
    let names = Vec::from_iter((0..PATHS).map(|n| format!("op {n}")));
    let cycle =
        |spans| names.iter().cycle().take(spans as usize).for_each(|name| _ = enter_scope!(name));
    match load {
        Load::Steady => {
            on_threads(THREADS, |_| cycle(spans / THREADS));
            "100 paths on 8 threads"
        }
        Load::ShortThreads => {
            (0..10_000 / THREADS).for_each(|_| on_threads(THREADS, |_| cycle(spans / 10_000)));
            "100 paths on 10,000 short threads"
        }
        Load::UniqueNames => {
            let mut name = String::new();
            for n in 0..spans {
                name.clear();
                write!(name, "request {n}").expect("a string takes any text");
                profile_scope!(name);
            }
            "a new name for every span"
        }
    }
}

/// Also checks that the report counts every span, and that kept plus lost is what was emitted.
pub fn soak(load: Load, spans: u64, on_full: OnFull, sink: Sink) {
    let (reader, writer) = std::io::pipe().expect("a pipe");
    let (path, output) = match sink {
        Sink::Null => ("/dev/null".to_owned(), "`/dev/null`"),
        Sink::Stalled => (format!("/dev/fd/{}", writer.as_raw_fd()), "stalled pipe"),
    };
    let before = peak_rss_mib();
    let profiler = Config::new().trace(path).on_full(on_full).start().expect("it starts");
    drop(writer);
    let what = run(load, spans);
    let counting = thread::spawn(|| {
        let lines = BufReader::new(reader).lines().map_while(Result::ok);
        lines.filter(|line| line.contains("\"ph\":\"X\"")).count() as u64
    });
    let report = profiler.finish().expect("it finishes");
    let (grown, lost) = (peak_rss_mib() - before, report.lost.events);
    assert_eq!(report.rows.iter().map(|row| row.count).sum::<u64>(), spans);
    assert!(sink == Sink::Null || counting.join().expect("a count") + lost == spans);
    let (policy, share) = (format!("{on_full:?}").to_lowercase(), lost as f64 / spans as f64);
    let millions = spans / crate::MILLION;
    println!("| {what} | {millions}M | `{policy}` | {output} | {:.0}% | {grown:.1} |", share * 1e2);
}

/// Each thread runs each path 20 times. The paths share a few hundred names, or have their own.
pub fn paths(threads: u64, paths: u64, own_names: bool) {
    let names = Vec::from_iter((0..paths).map(|n| format!("op {n}")));
    let (before, all_done) = (peak_rss_mib(), Barrier::new(threads as usize));
    let each = || (peak_rss_mib() - before) * 1048576.0 / paths as f64;
    let _profiler = Config::new().start().expect("it starts");
    on_threads(threads, |_| {
        for (index, name) in names.iter().enumerate() {
            let _outer = (!own_names).then(|| enter_scope!(names[index / 100], domain = "outer"));
            let name = if own_names { name } else { &names[index % 100] };
            (0..20).for_each(|_| _ = enter_scope!(name));
        }
        if all_done.wait().is_leader() {
            let recording = each();
            let rows = opscope::report().rows.len();
            println!("| {threads} | {paths} | {rows} | {recording:.0} | {:.0} |", each());
        }
        all_done.wait();
    });
}
