//! Whether `opscope explain` is right about real threads, and its speed and memory.
//! The argument is the path of the command.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use opscope::{Config, OnFull, profile_scope};
use opscope_benches::{median, time_and_peak};
use opscope_engine::{Engine, Op, Threaded, Var};

const ROUNDS: usize = 5;
/// A diamond: the two in the middle run side by side. They sleep, so that two cores are enough.
const OPERATORS: [(&str, u64); 4] = [("load", 20), ("attention", 80), ("embed", 30), ("merge", 10)];

fn record(path: &Path, work: impl FnOnce()) -> f64 {
    let _ = std::fs::remove_file(path);
    let profiler = Config::new().trace(path).on_full(OnFull::Wait).start().expect("a recording");
    let start = Instant::now();
    work();
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(profiler.finish().expect("the recording finishes").lost.events, 0);
    seconds
}

fn diamond(engine: &Threaded, halved: &str) {
    let vars = [(); 4].map(Var::new);
    let inputs: [&[usize]; 4] = [&[], &[0], &[0], &[1, 2]];
    for (((name, ms), output), inputs) in OPERATORS.into_iter().zip(&vars).zip(inputs) {
        let time = Duration::from_millis(ms) / if name == halved { 2 } else { 1 };
        let op = inputs.iter().fold(Op::named(name), |op, &input| op.reads(&vars[input]));
        engine.push(op.writes(output).run(move |_| {
            std::thread::sleep(time);
            Ok(())
        }));
    }
    engine.wait_all().expect("no operator fails");
}

/// Halves each operator in turn, and holds the gain against half of its share of the path.
fn experiment(opscope: &str, trace: &Path) {
    let engine = Threaded::with_workers(2).expect("two workers");
    let run_ms = |halved| {
        median((0..ROUNDS).map(|_| 1e3 * record(trace, || diamond(&engine, halved))).collect())
    };
    let whole_ms = run_ms("");
    let output = Command::new(opscope).args(["explain", "-f", "json"]).arg(trace).output();
    let json: serde_json::Value =
        serde_json::from_slice(&output.expect("the command runs").stdout).expect("JSON");
    let rows = json["critical_path"]["rows"].as_array().expect("rows");
    println!("A run of {whole_ms:.1} ms\n{:12}{:>14}{:>14}", "halved", "implied, ms", "saved, ms");
    for (name, _) in OPERATORS {
        let share = rows.iter().find(|row| row["name"] == name).and_then(|row| row["ns"].as_f64());
        let (implied_ms, saved_ms) = (share.unwrap_or(0.0) / 2e6, whole_ms - run_ms(name));
        println!("{name:12}{implied_ms:14.1}{saved_ms:14.1}");
        assert!((implied_ms - saved_ms).abs() < whole_ms / 20.0, "the path is wrong about {name}");
    }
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
    experiment(&opscope, &trace);
    println!(
        "\n{:24}{:>8}{:>10}{:>16}{:>14}",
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
