//! Whether the first finding of `opscope explain` comes true. The argument is the path of the command, and any more
//! choose programs.
//!
//! Each program has a planted cause. The benchmark makes the change that the first finding names, and measures it.

mod gpu;
mod services;
mod threads;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use opscope::{Config, OnFull};
use opscope_benches::median;

const ROUNDS: usize = 5;

/// One run of a program.
#[derive(Clone, Copy)]
struct Run {
    /// The operator or the group that is twice as fast.
    halved: &'static str,
    /// Where a program that opscope cannot record writes its own trace.
    trace: &'static Path,
}

impl Run {
    fn time(self, name: &str, ms: u64) -> Duration {
        let is_in_group = self.halved.strip_suffix('*').is_some_and(|stem| name.starts_with(stem));
        Duration::from_millis(ms) / if name == self.halved || is_in_group { 2 } else { 1 }
    }

    /// The programs sleep in place of computing, so that two cores are enough.
    fn sleep(self, name: &str, ms: u64) {
        std::thread::sleep(self.time(name, ms));
    }

    fn work(self, name: &str, ms: u64) {
        opscope::profile_scope!(name);
        self.sleep(name, ms);
    }
}

/// A title, the planted cause, the calls that `--within` names, and the program. It returns what it has measured itself:
/// its length, or the sum of those calls' latencies.
type Program = (&'static str, &'static str, Option<&'static str>, fn(Run) -> Duration);

const PROGRAMS: [Program; 14] = [
    ("diamond", "attention", None, threads::diamond),
    ("chain beside bulk", "chain", None, threads::chain_beside_bulk),
    ("close branches", "left", None, threads::close_branches),
    ("layers", "layers.*", None, threads::layers),
    ("rayon, parallel", "matmul", None, |run| threads::rayon(run, 10)),
    ("rayon, serial", "normalize", None, |run| threads::rayon(run, 40)),
    ("pipeline", "decode", None, threads::pipeline),
    ("idle queue", "embed", Some("request"), |run| services::queue(run, 1, 40)),
    ("overloaded queue", "embed", Some("request"), |run| services::queue(run, 1, 13)),
    ("batcher", "embed", Some("request"), |run| services::queue(run, 4, 24)),
    ("blocked executor", "flush_log", Some("request"), services::blocked_executor),
    ("slow lookup", "fetch", Some("request"), services::slow_lookup),
    ("GPU, bound by its host", "prepare", None, |run| gpu::steps(run, 10, 4)),
    ("GPU, not so bound", "gemm", None, |run| gpu::steps(run, 7, 10)),
];

fn measure_ms(program: fn(Run) -> Duration, run: Run) -> f64 {
    let own_trace = run.trace.with_extension("opscope");
    for old in [run.trace, &own_trace] {
        let _ = std::fs::remove_file(old);
    }
    let profiler =
        Config::new().trace(&own_trace).on_full(OnFull::Wait).start().expect("a recording");
    let time = program(run);
    profiler.finish().expect("the recording finishes");
    if !run.trace.exists() {
        std::fs::rename(own_trace, run.trace).expect("the trace is there");
    }
    1e3 * time.as_secs_f64()
}

/// The name in the first finding, and its saving in milliseconds.
fn first_finding(opscope: &str, trace: &Path, within: Option<&str>) -> (String, f64) {
    let mut command = Command::new(opscope);
    command
        .args(["explain", "-f", "json"])
        .arg(trace)
        .args(within.map(|it| format!("--within={it}")));
    let json: serde_json::Value =
        serde_json::from_slice(&command.output().expect("the command runs").stdout).expect("JSON");
    let first = &json["findings"][0];
    (
        first["name"].as_str().unwrap_or("nothing").to_owned(),
        first["ns"].as_f64().unwrap_or(0.0) / 1e6,
    )
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let opscope = arguments.next().expect("the path of the opscope command");
    let chosen = Vec::from_iter(arguments);
    let folder = tempfile::tempdir().expect("a temporary folder");
    let trace: &Path = folder.path().join("trace").leak();
    println!(
        "{:24}{:12}{:>7}{:>12}{:>15}{:>11}{:>8}",
        "program", "cause", "named", "before, ms", "predicted, ms", "saved, ms", "error"
    );
    let mut misses = 0;
    for (title, cause, within, program) in PROGRAMS {
        if !chosen.is_empty() && !chosen.iter().any(|it| title.contains(it)) {
            continue;
        }
        let (mut before, mut after, mut predicted, mut named) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        for _ in 0..ROUNDS {
            before.push(measure_ms(program, Run { halved: "", trace }));
            let (name, ms) = first_finding(&opscope, trace, within);
            named += usize::from(name == cause);
            predicted.push(ms);
            after.push(measure_ms(program, Run { halved: cause, trace }));
        }
        let [before, after, predicted] = [before, after, predicted].map(median);
        let saved = before - after;
        let error = 100.0 * (predicted / saved - 1.0);
        println!(
            "{title:24}{cause:12}{named:5}/{ROUNDS}{before:12.1}{predicted:15.1}{saved:11.1}{error:+7.1}%"
        );
        misses += usize::from(named < ROUNDS || error.abs() > 10.0);
    }
    assert_eq!(misses, 0, "programs whose first finding did not come true");
}
