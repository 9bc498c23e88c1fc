//! opscope, with every feature built in, beside the floor and its peers. Each figure is a median
//! over shuffled rounds of fresh processes. It then runs `overhead`, which goes beyond one site.
//!
//! The argument is the number of rounds. With 0 it only builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use opscope_benches::{COMPARED_SPANS, median, shuffled_rounds};

/// Each row's name, and its programs for idling and for recording.
const ROWS: [(&str, &str, &str); 9] = [
    ("floor", "peer-floor", "peer-floor"),
    ("opscope, aggregates only", "peer-opscope", "peer-opscope"),
    ("opscope, with a trace", "peer-opscope", "peer-opscope"),
    ("tracy-client", "peer-tracy-on-demand", "peer-tracy"),
    ("fastrace", "peer-fastrace", "peer-fastrace"),
    ("hotpath", "peer-hotpath", "peer-hotpath"),
    ("puffin", "peer-puffin", "peer-puffin"),
    ("measureme", "peer-measureme", "peer-measureme"),
    ("tracing-chrome", "peer-tracing-chrome", "peer-tracing-chrome"),
];

/// Idle, and then recording on one thread and on two.
const MODES: usize = 3;

/// Gives the folder of the programs.
fn build() -> PathBuf {
    let folder = std::env::current_exe().expect("our own path").with_file_name("");
    let cargo = |features: &str, programs: &[&str]| {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo
            .args(["build", "--release", "--workspace", "--features", features])
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        cargo.args(programs.iter().flat_map(|program| ["--bin", program]));
        assert!(
            cargo
                .arg("--target-dir")
                .arg(folder.join(".."))
                .status()
                .expect("cargo runs")
                .success()
        );
    };
    cargo("every-feature,tracy-on-demand", &["peer-tracy"]);
    std::fs::copy(folder.join("peer-tracy"), folder.join("peer-tracy-on-demand"))
        .expect("the copy is made");
    cargo("every-feature", &Vec::from_iter(ROWS.iter().map(|row| row.2).chain(["overhead"])));
    folder
}

/// Nanoseconds on the thread, CPU nanoseconds, peak MiB, spans lost, and bytes written.
fn measure(programs: &Path, row: usize, threads: usize) -> Vec<f64> {
    let (name, idle, recording) = ROWS[row];
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut command = Command::new(programs.join(if threads == 0 { idle } else { recording }));
    command.arg(threads.to_string()).arg(folder.path()).env("HOTPATH_METRICS_SERVER_OFF", "1");
    command.envs(name.contains("aggregates").then_some(("PEER_AGGREGATES", "1")));
    let output = command.output().expect("the program runs");
    assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8_lossy(&output.stdout);
    let figures = text
        .lines()
        .last()
        .unwrap_or_default()
        .split(' ')
        .map(|figure| figure.parse().expect("a figure"));
    let files = folder.path().read_dir().expect("the folder").flatten();
    figures
        .chain([files.map(|file| file.metadata().map_or(0, |file| file.len())).sum::<u64>() as f64])
        .collect()
}

fn main() {
    let rounds =
        std::env::args().nth(1).map_or(7, |rounds| rounds.parse().expect("a number of rounds"));
    let programs = build();
    if rounds == 0 {
        return;
    }
    let results = shuffled_rounds(rounds, ROWS.len() * MODES, |case| {
        measure(&programs, case / MODES, case % MODES)
    });
    let figure = |row: usize, mode: usize, index: usize| {
        median(results[row * MODES + mode].iter().map(|run| run[index]).collect())
    };
    println!("{COMPARED_SPANS} spans, of which the second half is timed; ns for each span\n");
    println!(
        "{:26}{:>7}{:>10}{:>9}{:>11}{:>9}{:>10}{:>12}{:>7}",
        "", "idle", "1 thread", "× floor", "2 threads", "all CPU", "peak MiB", "bytes/span", "lost"
    );
    for (row, (name, ..)) in ROWS.iter().enumerate() {
        let lost =
            results[row * MODES..][..MODES].iter().flatten().map(|run| run[3]).fold(0.0, f64::max);
        let (idle, one, two) = (figure(row, 0, 0), figure(row, 1, 0), figure(row, 2, 0));
        let (cpu, peak, bytes) =
            (figure(row, 1, 1), figure(row, 1, 2), figure(row, 1, 4) / COMPARED_SPANS as f64);
        let idle = if idle.is_nan() { "-".to_owned() } else { format!("{idle:.1}") };
        println!(
            "{name:26}{idle:>7}{one:10.1}{:9.2}{two:11.1}{cpu:9.0}{peak:10.0}{bytes:12.0}{lost:7}",
            one / figure(0, 1, 0)
        );
    }
    println!();
    assert!(Command::new(programs.join("overhead")).status().expect("it runs").success());
}
