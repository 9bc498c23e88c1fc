//! The speed and the memory of the `opscope` command, on large traces.
//!
//! Usage: `command PATH_TO_OPSCOPE [SHAPE:MILLIONS_OF_SPANS]...`

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::Command;

use opscope::{Config, OnFull, Report, profile_scope};
use opscope_benches::time_and_peak;

const CASES: [&str; 7] =
    ["own:2", "own:20", "queued:2", "pairs:2", "async:2", "pytorch:2", "merge:2"];

/// Steps of ten spans, recorded by opscope. Queued ones also have an arrow each.
fn record(path: &Path, spans: u64, is_queued: bool) -> Result<(), opscope::Error> {
    // A child's peak starts from its parent's, so the buffer is small.
    let profiler = Config::new().trace(path).buffer_mb(2).on_full(OnFull::Wait).start()?;
    let names: Vec<_> = (0..100).map(|index| format!("operator_{index}")).collect();
    let mut names = names.iter().cycle();
    for _ in 0..spans / 10 {
        profile_scope!("step");
        for name in names.by_ref().take(9) {
            let _entered = is_queued.then(|| opscope::Ticket::new().enter());
            profile_scope!(name);
        }
    }
    profiler.finish().map(drop)
}

/// Other tools' shapes, on four threads whose events take turns.
fn imitate(path: &Path, spans: u64, shape: &str) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    write!(out, r#"{{"traceEvents": [{{"ph": "M", "name": "thread_name", "pid": 1, "tid": 0}}"#)?;
    for index in 0..spans {
        let (tid, ts) = (index % 4, 7_000_000_000_000 + 10 * index);
        let mut event = |phase: &str, category: &str, ts: u64, rest: &str| {
            let name = index % 100;
            write!(
                out,
                ",\n{{\"ph\":\"{phase}\",\"cat\":\"{category}\",\"name\":\"operator_{name}\","
            )?;
            write!(out, "\"pid\":1,\"tid\":{tid},\"ts\":{ts}.125{rest}}}")
        };
        if shape == "pytorch" {
            let (category, id) =
                (["cpu_op", "cuda_runtime", "kernel"][index as usize % 3], index / 3 + 1);
            let args = format!(r#""External id":{id},"correlation":{id},"device":0,"stream":7"#);
            event("X", category, ts, &format!(r#","dur":8.5,"args":{{{args}}}"#))?;
        } else {
            let (begin, end, id) = match shape {
                "async" => ("b", "e", format!(",\"id\":{}", index + 4)),
                _ => ("B", "E", String::new()),
            };
            event(begin, "app", ts, &id)?;
            event(end, "app", ts + 8, &id)?;
        }
    }
    out.write_all(b"]}").and_then(|()| out.flush())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let opscope = arguments.next().ok_or("give the path of the opscope command")?;
    let chosen: Vec<_> = arguments.collect();
    let cases = if chosen.is_empty() { CASES.map(String::from).to_vec() } else { chosen };
    println!("{:<12}{:>8}{:>9}{:>8}{:>16}", "case", "MB", "seconds", "MB/s", "bytes per span");
    for case in cases {
        let (shape, millions) = case.split_once(':').ok_or("a case is SHAPE:MILLIONS")?;
        let (spans, folder) = (millions.parse::<u64>()? * 1_000_000, tempfile::tempdir()?);
        let (trace, report) = (folder.path().join("trace.json"), folder.path().join("report.json"));
        match shape {
            "own" | "queued" | "merge" => record(&trace, spans, shape == "queued")?,
            "pairs" | "async" | "pytorch" => imitate(&trace, spans, shape)?,
            _ => return Err(format!("the cases are like {CASES:?}").into()),
        }
        let mut command = Command::new(&opscope);
        let (seconds, peak) = match shape {
            "merge" => time_and_peak(command.arg("merge").arg(&trace).args(["-o", "-"]))?,
            _ => time_and_peak(
                command.arg("report").arg(&trace).args(["--from-events", "-o"]).arg(&report),
            )?,
        };
        if shape != "merge" {
            let report = Report::from_json(&std::fs::read_to_string(&report)?)?;
            let kernels = report.gpu.iter().flat_map(|gpu| &gpu.kernels).map(|kernel| kernel.count);
            assert_eq!(report.rows.iter().map(|row| row.count).chain(kernels).sum::<u64>(), spans);
        }
        let megabytes = trace.metadata()?.len() as f64 / 1e6;
        let (speed, size) = (megabytes / seconds, peak / spans as f64);
        println!("{case:<12}{megabytes:>8.0}{seconds:>9.2}{speed:>8.0}{size:>16.1}");
    }
    Ok(())
}
