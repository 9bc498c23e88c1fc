//! The speed and the memory of `opscope explain`. The argument is the path of the command.

use std::path::Path;
use std::process::Command;

use opscope::{Config, OnFull, profile_scope};
use opscope_benches::{median, time_and_peak};
use opscope_engine::{Engine, Op, Threaded, Var};

fn record(path: &Path, work: impl FnOnce()) {
    let _ = std::fs::remove_file(path);
    let profiler = Config::new().trace(path).on_full(OnFull::Wait).start().expect("a recording");
    work();
    assert_eq!(profiler.finish().expect("the recording finishes").lost.events, 0);
}

/// Steps of ten spans on each of two threads, under 200 names.
fn nested(spans: u64) {
    let names = Vec::from_iter((0..200).map(|layer| format!("layer {layer}")));
    let steps = || {
        for step in 0..spans as usize / 20 {
            profile_scope!("step", args(step));
            for index in 0..9 {
                profile_scope!(&*names[(9 * step + index) % names.len()]);
            }
        }
    };
    std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(steps))));
}

/// Every span comes through a queue, and depends on an earlier one.
fn queued(spans: u64) {
    let (engine, vars) = (Threaded::with_workers(2).expect("two workers"), [(); 3].map(Var::new));
    for _ in 0..spans / 1000 {
        profile_scope!("step");
        (0..998).for_each(|it| engine.push(Op::named("op").writes(&vars[it % 3]).run(|_| Ok(()))));
        engine.wait_all().expect("no operator fails");
    }
}

fn main() {
    let opscope = std::env::args().nth(1).expect("the path of the opscope command");
    let folder = tempfile::tempdir().expect("a temporary folder");
    let trace = folder.path().join("trace.opscope");
    println!(
        "{:24}{:>8}{:>10}{:>16}{:>14}",
        "trace", "spans", "seconds", "M spans a second", "bytes a span"
    );
    for (name, work) in [("nested", nested as fn(u64)), ("queued", queued)] {
        for spans in [1_000_000, 10_000_000] {
            record(&trace, || work(spans));
            for flags in [&[][..], &["--within", "step"]] {
                let run = || {
                    time_and_peak(Command::new(&opscope).arg("explain").arg(&trace).args(flags))
                        .expect("the command runs")
                };
                let runs = [run(), run(), run()];
                let (seconds, millions) = (median(runs.map(|it| it.0).into()), spans as f64 / 1e6);
                let (name, bytes) =
                    (format!("{name} {}", flags.join(" ")), runs[0].1 / spans as f64);
                println!(
                    "{name:24}{millions:7}M{seconds:10.2}{:16.2}{bytes:14.0}",
                    millions / seconds
                );
            }
        }
    }
}
