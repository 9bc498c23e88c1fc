//! The native trace: its size, what writing it costs, and how fast the command recomputes and exports it.
//!
//! Usage: `native PATH_TO_OPSCOPE`

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use opscope::{Config, OnFull, Report, profile_op, profile_scope};
use opscope_benches::{cpu_time, floor, median, per_call, shuffled_rounds, time_and_peak};

const PATHS: usize = 200;

/// Records operators of 1 to 40 µs, each on a random one of 200 paths. `work` lets the time pass.
fn record(config: Config, spans: u64, work: impl Fn(u64)) -> Result<(), opscope::Error> {
    // A child's peak of memory starts from its parent's, so the buffer is small.
    let profiler = config.buffer_mb(2).on_full(OnFull::Wait).start()?;
    let kinds = ["attention.qkv", "attention.out", "mlp.up", "mlp.down", "norm"];
    let name = |path: usize| format!("decoder.layers.{}.{}", path / 5, kinds[path % 5]);
    let (names, mut random) = (Vec::from_iter((0..PATHS).map(name)), fastrand::Rng::with_seed(1));
    for _ in 0..spans {
        profile_scope!(names[random.usize(..PATHS)]);
        work(random.u64(1000..40_000));
    }
    profiler.finish().map(drop)
}

fn sizes(opscope: &str, folder: &Path) -> Result<(), Box<dyn Error>> {
    const SPANS: u64 = 500_000;
    let trace = folder.join("sizes.opscope");
    record(Config::new().trace(&trace), SPANS, |ns| {
        let end = Instant::now() + Duration::from_nanos(ns);
        while Instant::now() < end {}
    })?;
    println!("Bytes a span, for {SPANS} operators of 1 to 40 µs on {PATHS} paths");
    for extension in ["opscope", "pftrace", "parquet", "json.gz", "json"] {
        let file = trace.with_extension(extension);
        if file != trace {
            time_and_peak(Command::new(opscope).arg("export").arg(&trace).arg("-o").arg(&file))?;
        }
        println!("{extension:>9}{:8.2}", file.metadata()?.len() as f64 / SPANS as f64);
    }
    Ok(())
}

#[inline(never)]
#[profile_op]
fn operator(value: u64) -> u64 {
    black_box(value)
}

fn all_cpu(folder: &Path) {
    const SPANS: u64 = 4_000_000;
    let files = ["cpu.opscope", "cpu.json"];
    let rounds = shuffled_rounds(11, files.len() + 1, |case| {
        let Some(trace) = files.get(case).map(|file| folder.join(file)) else {
            return floor(SPANS);
        };
        let _ = std::fs::remove_file(&trace);
        let before = cpu_time();
        let profiler = Config::new().trace(trace).on_full(OnFull::Wait).start().expect("it starts");
        per_call(SPANS, operator);
        assert_eq!(profiler.finish().expect("it finishes").lost.events, 0);
        (cpu_time() - before).as_nanos() as f64 / SPANS as f64
    });
    let medians = Vec::from_iter(rounds.into_iter().map(median));
    println!("\nAll CPU for a plain span, with a floor of {:.1} ns", medians[2]);
    for (file, ns) in files.iter().zip(&medians) {
        println!("{file:>12}{ns:7.1} ns{:6.2} floors", ns / medians[2]);
    }
}

fn recomputing(opscope: &str, folder: &Path) -> Result<(), Box<dyn Error>> {
    // The operators' time passes on a clock of our own, or recording them would take a quarter hour.
    static NOW: AtomicU64 = AtomicU64::new(0);
    let (trace, report) = (folder.join("long.opscope"), folder.join("report.json"));
    println!(
        "\n{:24}{:>9}{:>18}{:>14}{:>8}",
        "report or export", "seconds", "M spans a second", "bytes a span", "ratio"
    );
    for spans in [5_000_000, 50_000_000] {
        let config = Config::new().trace(&trace).clock(|| NOW.fetch_add(30, Relaxed));
        record(config, spans, |ns| _ = NOW.fetch_add(ns, Relaxed))?;
        let mut recomputed_seconds = None;
        for (case, arguments, output) in [
            ("--from-events", &["report", "--from-events"][..], &report),
            ("stored report", &["report"], &report),
            ("to Parquet", &["export"], &folder.join("long.parquet")),
            ("to protobuf", &["export"], &folder.join("long.pftrace")),
        ] {
            let mut command = Command::new(opscope);
            command.args(arguments).arg(&trace).arg("-o").arg(output);
            let runs =
                (0..3).map(|_| time_and_peak(&mut command)).collect::<Result<Vec<_>, _>>()?;
            let (seconds, peak) = (median(runs.iter().map(|run| run.0).collect()), runs[0].1);
            let rows = Report::from_json(&std::fs::read_to_string(&report)?)?.rows;
            assert_eq!(rows.iter().map(|row| row.count).sum::<u64>(), spans);
            let ratio = seconds / *recomputed_seconds.get_or_insert(seconds);
            let (case, spans) = (format!("{}M {case}", spans / 1_000_000), spans as f64);
            let (rate, bytes) = (spans / seconds / 1e6, peak / spans);
            println!("{case:24}{seconds:9.2}{rate:18.1}{bytes:14.1}{ratio:8.1}");
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let opscope = std::env::args().nth(1).ok_or("give the path of the opscope command")?;
    let folder = tempfile::tempdir()?;
    sizes(&opscope, folder.path())?;
    recomputing(&opscope, folder.path())?;
    all_cpu(folder.path());
    Ok(())
}
