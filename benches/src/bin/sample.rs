//! What `opscope run --sample` finds in planted loads, and what it costs beside `perf record`.
//! The arguments are the path of the command, and then the number of rounds.

#[path = "../../../cli/tests/live/planted.rs"]
mod planted;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use opscope_benches::{median, shuffled_rounds};
use serde_json::Value;

/// The rounds of a load that take about a second.
const SECOND: u64 = 300;

struct Bench {
    opscope: String,
    folder: PathBuf,
}

/// Runs a load on each of `threads`, and prints its nanoseconds.
fn be_the_program(load: &str, rounds: u64, threads: u64) {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(|| planted::run(load, rounds));
        }
        planted::run(load, rounds);
    });
    println!("{}", start.elapsed().as_nanos());
}

impl Bench {
    /// `tool` is the words before the program's own. `opscope` among them stands for the command.
    fn command(&self, tool: &str, load: &str, rounds: u64, threads: usize) -> Command {
        let mut words = Vec::from_iter(
            tool.split_whitespace()
                .map(|word| PathBuf::from(if word == "opscope" { &self.opscope } else { word })),
        );
        words.push(std::env::current_exe().expect("this program's path"));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(["--load", load, &rounds.to_string(), &threads.to_string()]);
        command.current_dir(&self.folder).env("OPSCOPE_GPU", "0").stderr(Stdio::null());
        command
    }

    /// The nanoseconds that the load itself took.
    fn time(&self, tool: &str, load: &str, rounds: u64, threads: usize) -> f64 {
        let output = self.command(tool, load, rounds, threads).output().expect("the tool runs");
        assert!(output.status.success(), "{tool} has failed");
        String::from_utf8_lossy(&output.stdout).trim().parse().expect("a time")
    }

    fn json(&self, arguments: &[&str]) -> Value {
        let output = Command::new(&self.opscope).args(arguments).current_dir(&self.folder).output();
        serde_json::from_slice(&output.expect("the command runs").stdout).expect("JSON")
    }

    fn findings(&self) {
        self.time("opscope run --sample --trace t.opscope --", "shares", 2 * SECOND, 1);
        let report = self.json(&["report", "t.opscope", "-f", "json"]);
        let row = &report["rows"][0];
        println!("planted 75% and 25%, from {} samples:", row["samples"]);
        for function in &row["functions"].as_array().expect("functions")[..2] {
            let ns = |value: &Value| value.as_f64().expect("a time");
            let share = 100.0 * ns(&function["self_ns"]) / ns(&row["on_cpu_ns"]);
            println!("  {share:.1}% {}", function["name"]);
        }
        for (load, rounds) in [("sleeps", 40), ("mutex", 40), ("neighbours", SECOND / 2)] {
            self.time("opscope run --sample --trace t.opscope --", load, rounds, 1);
            println!("{load}:");
            let explanation = self.json(&["explain", "t.opscope", "-f", "json"]);
            for finding in explanation["findings"].as_array().expect("findings") {
                println!("  {}", finding["text"]);
            }
        }
    }

    fn cost(&self, threads: usize, rounds: usize) {
        let tools = [
            ("alone", "env", ""),
            ("opscope run --sample", "opscope run --sample --trace t.opscope --", "t.opscope"),
            (
                "perf record --call-graph dwarf",
                "perf record -q -N -e cpu-clock:u --call-graph dwarf -o perf.data --",
                "perf.data",
            ),
            (
                "the same at 499 Hz",
                "perf record -q -N -e cpu-clock:u -F 499 --call-graph dwarf -o 499.data --",
                "499.data",
            ),
        ];
        let runs = |(name, tool, _): &(&str, &str, &str)| {
            let has_run =
                self.command(tool, "shares", 1, 1).output().is_ok_and(|it| it.status.success());
            if !has_run {
                println!("left out, because it does not run here: {name}");
            }
            has_run
        };
        let tools = Vec::from_iter(tools.into_iter().filter(runs));
        let times = shuffled_rounds(rounds, tools.len(), |tool| {
            self.time(tools[tool].1, "shares", SECOND, threads)
        });
        println!("\n{threads} busy threads, over {rounds} rounds:");
        for ((name, _, file), own) in tools.iter().zip(&times).skip(1) {
            let mut slowdowns = Vec::from_iter(
                own.iter().zip(&times[0]).map(|(own, alone)| 100.0 * (own / alone - 1.0)),
            );
            slowdowns.sort_by(f64::total_cmp);
            let (low, high) = (slowdowns[rounds / 4], slowdowns[rounds * 3 / 4]);
            let kib = self.folder.join(file).metadata().expect("a file").len() / 1024;
            println!(
                "  {name:32} {:+.1}% (quartiles {low:+.1} to {high:+.1}), {kib} KiB",
                median(slowdowns)
            );
        }
    }

    fn memory(&self, load: &str, rounds: u64) {
        for rounds in [rounds, 10 * rounds] {
            let mut command =
                self.command("opscope run --sample --trace t.opscope --", load, rounds, 1);
            let start = Instant::now();
            let mut child = command.stdout(Stdio::null()).spawn().expect("the command runs");
            // The system's count for an ended process would include the program's memory.
            let mut peak_kib = 0;
            while child.try_wait().expect("its status").is_none() {
                peak_kib = peak_kib.max(peak_resident_kib(child.id()).unwrap_or(0));
                std::thread::sleep(Duration::from_millis(1));
            }
            println!("  {load} for {:.0?}: {:.1} MiB", start.elapsed(), peak_kib as f64 / 1024.0);
        }
    }
}

fn peak_resident_kib(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.trim().strip_suffix(" kB")?.parse().ok()
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let number = |index: usize| arguments.get(index).map(|it| it.parse::<u64>().expect("a number"));
    if let (Some("--load"), Some(rounds), Some(threads)) =
        (arguments.first().map(String::as_str), number(2), number(3))
    {
        return be_the_program(&arguments[1], rounds, threads);
    }
    let opscope = Path::new(arguments.first().expect("the path of the command")).canonicalize();
    let folder = tempfile::tempdir().expect("a folder");
    let bench = Bench {
        opscope: opscope.expect("the command").display().to_string(),
        folder: folder.path().to_owned(),
    };
    bench.findings();
    for threads in [1, std::thread::available_parallelism().map_or(1, usize::from)] {
        bench.cost(threads, number(1).unwrap_or(15) as usize);
    }
    println!("\nthe command's peak memory:");
    bench.memory("shares", 3 * SECOND);
    bench.memory("short", 3 * SECOND);
}
