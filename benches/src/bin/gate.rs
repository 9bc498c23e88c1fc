//! How often `opscope diff --fail-above 10%` is wrong about the training example.
//! The arguments are the paths of the command and of the example, and then the number of trials.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use opscope::Report;
use opscope_benches::median;

const RUNS: usize = 5;
const THRESHOLD: f64 = 1.1;
/// The work that `matmul` gains in the baseline, in the same program again, and in the regression.
const SLOWDOWNS: [u32; 3] = [0, 0, 30];
const RULES: [&str; 3] = ["five runs a side", "the simple rule", "one run a side"];

/// The sides take turns, as they do under `diff --run`.
fn record(train: &str, folder: &Path) -> [Vec<PathBuf>; 3] {
    let mut sides: [Vec<PathBuf>; 3] = Default::default();
    for (run, side) in (0..RUNS).flat_map(|run| (0..3).map(move |side| (run, (run + side) % 3))) {
        let report = folder.join(format!("{side}-{run}.json"));
        let mut command = Command::new(train);
        command.arg("--trace").arg(folder.join("trace.opscope")).arg("--report").arg(&report);
        command.args(["--slow-matmul", &SLOWDOWNS[side].to_string()]).stdout(Stdio::null());
        assert!(command.status().expect("the example runs").success());
        sides[side].push(report);
    }
    sides
}

/// The gate's reasons, if it fails.
fn gate(opscope: &str, old: &[PathBuf], new: &[PathBuf]) -> Option<String> {
    let mut command = Command::new(opscope);
    command.args(["diff", "--fail-above", "10%", "--old"]).args(old).arg("--new").args(new);
    let output = command.output().expect("the command runs");
    let text = String::from_utf8_lossy(&output.stdout);
    match output.status.code() {
        Some(0) => None,
        Some(1) => Some(text.lines().filter(|line| line.starts_with("failed")).collect()),
        _ => panic!("{}", String::from_utf8_lossy(&output.stderr)),
    }
}

/// The rows whose medians of self time differ by the threshold, and whose ranges do not overlap.
fn simple_rule(old: &[PathBuf], new: &[PathBuf]) -> Option<String> {
    let read = |path| Report::from_json(&std::fs::read_to_string(path).expect("a report"));
    let [old, new] =
        [old, new].map(|side| Vec::from_iter(side.iter().map(|it| read(it).expect("a report"))));
    let times = |side: &[Report], name: &str| {
        let rows = side.iter().filter_map(|report| report.rows.iter().find(|it| it.name == name));
        Vec::from_iter(rows.map(|row| row.self_ns as f64))
    };
    // As in the gate, a gain of under 0.5% of the whole does not count.
    let floor = old[0].rows.iter().map(|row| row.self_ns as f64).sum::<f64>() / 200.0;
    let grew = |name: &&str| {
        let (old, new) = (times(&old, name), times(&new, name));
        let are_apart = old.iter().all(|old| new.iter().all(|new| new > old));
        let (old, new) = (median(old), median(new));
        are_apart && new > old * THRESHOLD && new - old > floor
    };
    let names = Vec::from_iter(old[0].rows.iter().map(|row| &*row.name).filter(grew));
    (!names.is_empty()).then(|| names.join(", "))
}

fn main() {
    let [opscope, train] = [1, 2].map(|it| std::env::args().nth(it).expect("two paths"));
    let trials = std::env::args().nth(3).map_or(100, |it| it.parse().expect("a number of trials"));
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (mut false_alarms, mut catches) = ([0; 3], [0; 3]);
    for _ in 0..trials {
        let [old, same, slow] = record(&train, folder.path());
        let judge = |new: &[PathBuf]| {
            [
                gate(&opscope, &old, new),
                simple_rule(&old, new),
                gate(&opscope, &old[..1], &new[..1]),
            ]
        };
        for (rule, (same, slow)) in judge(&same).into_iter().zip(judge(&slow)).enumerate() {
            false_alarms[rule] += u32::from(same.is_some());
            catches[rule] += u32::from(slow.is_some_and(|reasons| reasons.contains("matmul")));
        }
    }
    println!("{:20}{:>14}{:>16}", format!("of {trials} trials"), "false alarms", "matmul caught");
    for (rule, name) in RULES.into_iter().enumerate() {
        println!("{name:20}{:14}{:16}", false_alarms[rule], catches[rule]);
    }
}
